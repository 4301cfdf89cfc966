// Command tracelab tries configs on recorded traffic, generates trace data, plays the contest's scorer, replays live load, and benchmarks the collector.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/tailbatch/tailbatch/internal/status/progress"
)

const (
	defaultCollector = "bin/otelcol-tailbatch"
	defaultBaseline  = "bin/baseline"
	defaultNATS      = "bin/nats-server"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := newRootCommand().ExecuteContext(ctx)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "tracelab:", err)
		os.Exit(1)
	}
}

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:           "tracelab",
		Short:         "Try configs on recorded traffic, generate trace data, play the contest's scorer, replay live load, and benchmark the collector",
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	root.AddCommand(
		withProgress(newWhatIfCommand()),
		withProgress(newGenCommand()),
		withProgress(newScoreCommand()),
		withProgress(newReplayCommand()),
		withProgress(newChaosCommand()),
		withProgress(newBenchCommand()),
		withProgress(newBenchLiveCommand()),
		newFloorCommand(),
	)
	return root
}

// withProgress gives a command's context a meter on standard error, and keeps its output clear of that.
func withProgress(cmd *cobra.Command) *cobra.Command {
	// Where there is no terminal, lines this far apart stand for the bar.
	const lineEvery = 5 * time.Second
	run := cmd.RunE
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		meter := progress.New(cmd.ErrOrStderr(), "tracelab", lineEvery)
		defer meter.EndBar()
		cmd.SetContext(progress.With(cmd.Context(), meter))
		cmd.SetOut(meter.Above(cmd.OutOrStdout()))
		return run(cmd, args)
	}
	return cmd
}

// collectorArgs accepts arguments only after "--", where they are meant for the collector.
func collectorArgs(cmd *cobra.Command, args []string) error {
	if len(args) > 0 && cmd.ArgsLenAtDash() != 0 {
		return fmt.Errorf("unexpected argument %q: put arguments for the collector after --", args[0])
	}
	return nil
}

// addOnlyFlag adds --only, which chooses among names. Without it, all are chosen.
func addOnlyFlag(cmd *cobra.Command, only *[]string, kind string, names []string) {
	cmd.Flags().StringSliceVar(only, "only", nil, kind+"s to run, of: "+strings.Join(names, ", "))
	cmd.PreRunE = func(*cobra.Command, []string) error {
		for _, name := range *only {
			if !slices.Contains(names, name) {
				return fmt.Errorf("there is no %s %q: choose from %s", kind, name, strings.Join(names, ", "))
			}
		}
		if len(*only) == 0 {
			*only = names
		}
		return nil
	}
}
