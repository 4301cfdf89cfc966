package main

import (
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/tailbatch/tailbatch/internal/lab/scorer"
	"github.com/tailbatch/tailbatch/internal/lab/testbed"
	"github.com/tailbatch/tailbatch/internal/status/progress"
)

func newScoreCommand() *cobra.Command {
	var (
		cfg       scorer.Config
		freePorts bool
		timeout   time.Duration
	)
	cmd := &cobra.Command{
		Use:   "score --dir DIR [-- COLLECTOR-ARGS]",
		Short: "Play the contest's scorer against three collectors",
		Long: `Serve a generated set, start two filters and a backend on ports 8000 to 8004, and judge their report.
The exit status is 0 only if the one report is exact and every collector exits cleanly.`,
		Args: collectorArgs,
		RunE: func(cmd *cobra.Command, args []string) error {
			cfg.Args = args
			if !freePorts {
				cfg.Ports = scorer.ContestPorts()
			}
			ctx, cancel := testbed.WithTimeout(cmd.Context(), timeout)
			defer cancel()
			stop := progress.Timed(ctx, 0, "waiting for the report")
			result, err := scorer.Play(ctx, cfg)
			stop()
			printResult(cmd.OutOrStdout(), result, err == nil)
			return err
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&cfg.Dir, "dir", "", "folder that gen wrote")
	flags.StringVar(&cfg.Collector, "collector", defaultCollector, "collector to start")
	flags.BoolVar(&cfg.External, "external", false, "score processes that someone else starts on ports 8000 to 8002")
	flags.BoolVar(&freePorts, "free-ports", false, "use any free ports instead of the contest's")
	flags.DurationVar(&timeout, "timeout", 10*time.Minute, "give up after this long")
	cmd.MarkFlagsMutuallyExclusive("external", "collector")
	cmd.MarkFlagsMutuallyExclusive("external", "free-ports")
	cobra.CheckErr(cmd.MarkFlagRequired("dir"))
	return cmd
}

func printResult(out io.Writer, result scorer.Result, passed bool) {
	if result.Reports > 0 {
		fmt.Fprintf(out, "time       %.3f s\n", result.Elapsed.Seconds())
		fmt.Fprintf(out, "F1         %.6f\n", result.Score.F1())
	}
	for _, exit := range result.Exits {
		fmt.Fprintf(out, "%-10s peak RSS %.0f MB, CPU %.2f s\n", exit.Name, float64(exit.PeakRSS)/1e6, exit.CPU.Seconds())
	}
	if passed {
		fmt.Fprintf(out, "PASS: exact, with all %d checksums right\n", result.Score.Right)
	} else {
		fmt.Fprintln(out, "FAIL")
	}
}
