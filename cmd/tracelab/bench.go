package main

import (
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/tailbatch/tailbatch/internal/lab/bench"
)

const floorCommand = "floor"

func newBenchCommand() *cobra.Command {
	var (
		job                      bench.Job
		files, hedging, upstream bool
	)
	cmd := &cobra.Command{
		Use:   "bench --dir DIR [-- COLLECTOR-ARGS]",
		Short: "Time the collector beside the floor",
		Long: `Time the contest in pairs with the floor: two processes that each download one file and look at
nothing. The page cache is warmed first, and every run's answer is checked. Process start is outside
both clocks, except with --files or --upstream, where it is inside both. Memory and CPU cover each process's whole life.`,
		Args: collectorArgs,
		RunE: func(cmd *cobra.Command, args []string) error {
			self, err := os.Executable()
			if err != nil {
				return err
			}
			job.Floor = []string{self, floorCommand}
			job.Args = args
			job.Out = cmd.OutOrStdout()
			switch {
			case files:
				job.Mode = bench.Files
			case hedging:
				job.Mode = bench.Hedging
			case upstream:
				job.Mode = bench.Upstream
			}
			return job.Run(cmd.Context())
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&job.Dir, "dir", "", "folder that gen wrote")
	flags.StringVar(&job.Collector, "collector", defaultCollector, "collector to start")
	flags.StringVar(&job.Beside, "beside", "", "a collector to time in place of the floor, without COLLECTOR-ARGS or --whole")
	flags.BoolVar(&job.Whole, "whole", false, "set window::whole on the collectors that read")
	flags.IntVar(&job.Runs, "runs", 5, "number of pairs")
	flags.BoolVar(&files, "files", false, "time preset:files beside only reading the files")
	flags.BoolVar(&hedging, "hedging", false, "time the contest with and without hedged reads, on a stalling and a healthy source")
	flags.BoolVar(&upstream, "upstream", false, "time preset:files beside tracefile feeding upstream's tail_sampling")
	flags.StringVar(&job.Baseline, "baseline", defaultBaseline, "upstream's collector, with --upstream")
	flags.Uint64Var(&job.Seed, "seed", 1, "chooses the requests that stall, with --hedging")
	flags.DurationVar(&job.Timeout, "timeout", 10*time.Minute, "give up on a run after this long")
	cmd.MarkFlagsMutuallyExclusive("files", "hedging", "upstream")
	cmd.MarkFlagsMutuallyExclusive("beside", "hedging", "upstream")
	cmd.MarkFlagsMutuallyExclusive("whole", "hedging", "upstream")
	cobra.CheckErr(cmd.MarkFlagRequired("dir"))
	return cmd
}

func newFloorCommand() *cobra.Command {
	return &cobra.Command{
		Use:    floorCommand + " LOCATION",
		Short:  "Read one file and look at nothing, for bench",
		Hidden: true,
		Args:   cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return bench.FloorMain(cmd.Context(), args[0], cmd.InOrStdin(), cmd.OutOrStdout(), cmd.ErrOrStderr())
		},
	}
}

func newBenchLiveCommand() *cobra.Command {
	var live bench.Live
	cmd := &cobra.Command{
		Use:   "bench-live [FILE...]",
		Short: "Measure live nodes beside upstream's tail_sampling",
		Long: `Replay the files, as replay does, into each layout of a comparison in turn, and print the CPU, memory and
traffic that a span costs. The floods instead send a fixed load as fast as it is taken. Every run's kept traces are checked. It needs Linux.`,
		RunE: func(cmd *cobra.Command, files []string) (err error) {
			live.Requests, err = loadSample(files, 1)
			if err != nil {
				return err
			}
			live.Out = cmd.OutOrStdout()
			return live.Run(cmd.Context())
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&live.Collector, "collector", defaultCollector, "collector to start")
	flags.StringVar(&live.Baseline, "baseline", defaultBaseline, "upstream's collector")
	flags.StringVar(&live.NATS, "nats", defaultNATS, "NATS server to start")
	flags.Float64Var(&live.SpansPerSecond, "rate", 20_000, "spans a second")
	flags.DurationVar(&live.Window, "window", 10*time.Second, "decision_wait")
	flags.DurationVar(&live.Measure, "measure", 10*time.Second, "how long to measure each run, after its warm-up")
	flags.IntVar(&live.Runs, "runs", 3, "runs of each layout")
	flags.Float64Var(&live.Size, "size", 1, "share of the full size, for disk, outage and day")
	addOnlyFlag(cmd, &live.Only, "comparison", bench.LiveNames())
	return cmd
}
