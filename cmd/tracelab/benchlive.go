package main

import (
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/tailbatch/tailbatch/internal/lab/livebench"
)

const defaultBaseline = "bin/baseline"

func newBenchLiveCommand() *cobra.Command {
	var cfg livebench.Config
	cmd := &cobra.Command{
		Use:   "bench-live [FILE...]",
		Short: "Measure live nodes beside upstream's tail_sampling",
		Long: `Replay the files, as replay does, into each layout of a comparison in turn, and print the CPU, memory and
traffic that a span costs. The floods instead send a fixed load as fast as it is taken. Every run's kept traces are checked. It needs Linux.`,
		RunE: func(cmd *cobra.Command, files []string) (err error) {
			if cfg.Requests, err = loadSample(files, 1); err != nil {
				return err
			}
			cfg.Out = cmd.OutOrStdout()
			return livebench.Run(cmd.Context(), cfg)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&cfg.Collector, "collector", defaultCollector, "collector to start")
	flags.StringVar(&cfg.Baseline, "baseline", defaultBaseline, "upstream's collector")
	flags.StringVar(&cfg.NATS, "nats", defaultNATS, "NATS server to start")
	flags.StringSliceVar(&cfg.Only, "only", nil, "comparisons to run, of: "+strings.Join(livebench.Names(), ", "))
	flags.Float64Var(&cfg.SpansPerSecond, "rate", 20_000, "spans a second")
	flags.DurationVar(&cfg.Window, "window", 10*time.Second, "decision_wait")
	flags.DurationVar(&cfg.Measure, "measure", 10*time.Second, "how long to measure each run, after its warm-up")
	flags.IntVar(&cfg.Runs, "runs", 3, "runs of each layout")
	return cmd
}
