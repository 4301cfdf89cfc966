package main

import (
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/tailbatch/tailbatch/internal/lab/bench"
)

func newBenchCommand() *cobra.Command {
	var (
		cfg                      bench.Config
		files, hedging, upstream bool
		baseline                 string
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
			cfg.Floor, cfg.Args, cfg.Out = []string{self, floorCommand}, args, cmd.OutOrStdout()
			switch {
			case files:
				return bench.Files(cmd.Context(), cfg)
			case hedging:
				return bench.Hedging(cmd.Context(), cfg)
			case upstream:
				return bench.Upstream(cmd.Context(), cfg, baseline)
			default:
				return bench.Contest(cmd.Context(), cfg)
			}
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&cfg.Dir, "dir", "", "folder that gen wrote")
	flags.StringVar(&cfg.Collector, "collector", defaultCollector, "collector to start")
	flags.StringVar(&cfg.Beside, "beside", "", "a collector to time in place of the floor, without COLLECTOR-ARGS or --whole")
	flags.BoolVar(&cfg.Whole, "whole", false, "set window::whole on the collectors that read")
	flags.IntVar(&cfg.Runs, "runs", 5, "number of pairs")
	flags.BoolVar(&files, "files", false, "time preset:files beside only reading the files")
	flags.BoolVar(&hedging, "hedging", false, "time the contest with and without hedged reads, on a stalling and a healthy source")
	flags.BoolVar(&upstream, "upstream", false, "time preset:files beside tracefile feeding upstream's tail_sampling")
	flags.StringVar(&baseline, "baseline", defaultBaseline, "upstream's collector, with --upstream")
	flags.Uint64Var(&cfg.Seed, "seed", 1, "chooses the requests that stall, with --hedging")
	flags.DurationVar(&cfg.Timeout, "timeout", 10*time.Minute, "give up on a run after this long")
	cmd.MarkFlagsMutuallyExclusive("files", "hedging", "upstream")
	cmd.MarkFlagsMutuallyExclusive("beside", "hedging", "upstream")
	cmd.MarkFlagsMutuallyExclusive("whole", "hedging", "upstream")
	cobra.CheckErr(cmd.MarkFlagRequired("dir"))
	return cmd
}
