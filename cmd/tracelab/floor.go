package main

import (
	"github.com/spf13/cobra"

	"github.com/tailbatch/tailbatch/internal/lab/bench"
)

const floorCommand = "floor"

func newFloorCommand() *cobra.Command {
	return &cobra.Command{
		Use:    floorCommand,
		Short:  "Read one file and look at nothing, for bench",
		Hidden: true,
		Args:   cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return bench.FloorMain(cmd.Context(), cmd.InOrStdin(), cmd.OutOrStdout())
		},
	}
}
