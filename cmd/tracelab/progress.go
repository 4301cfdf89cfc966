package main

import (
	"time"

	"github.com/spf13/cobra"

	"github.com/tailbatch/tailbatch/internal/status/progress"
)

// lineEvery spaces the lines that stand for a bar where there is no terminal.
const lineEvery = 5 * time.Second

// withProgress gives a command's context a meter on standard error, and keeps its output clear of that.
func withProgress(cmd *cobra.Command) *cobra.Command {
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
