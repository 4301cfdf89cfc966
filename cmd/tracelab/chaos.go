package main

import (
	"github.com/spf13/cobra"

	"github.com/tailbatch/tailbatch/internal/lab/chaos"
)

func newChaosCommand() *cobra.Command {
	var cfg chaos.Config
	cmd := &cobra.Command{
		Use:   "chaos",
		Short: "Run a fleet and a NATS cluster under faults, and count the traces that are lost",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			cfg.Out = cmd.OutOrStdout()
			return chaos.Run(cmd.Context(), cfg)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&cfg.Collector, "collector", defaultCollector, "collector to start")
	flags.StringVar(&cfg.NATS, "nats", defaultNATS, "NATS server to start")
	flags.BoolVar(&cfg.Short, "short", false, "shorter outages and smaller fleets")
	flags.IntVar(&cfg.Parallel, "parallel", 4, "scenarios to run at once")
	addOnlyFlag(cmd, &cfg.Only, "scenario", chaos.Names())
	return cmd
}
