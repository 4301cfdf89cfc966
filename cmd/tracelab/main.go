// Command tracelab generates trace data, plays the contest's scorer, replays live load, and benchmarks the collector.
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
		Short:         "Generate trace data, play the contest's scorer, replay live load, and benchmark the collector",
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	root.AddCommand(
		newGenCommand(),
		newScoreCommand(),
		newReplayCommand(),
		newChaosCommand(),
		newBenchCommand(),
		newBenchLiveCommand(),
		newFloorCommand(),
	)
	return root
}
