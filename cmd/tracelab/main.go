// Command tracelab tries configs on recorded traffic, generates trace data, plays the contest's scorer, replays live load, and benchmarks the collector.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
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
