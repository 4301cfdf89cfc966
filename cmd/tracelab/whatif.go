package main

import (
	"encoding/json"
	"errors"

	"github.com/spf13/cobra"

	"github.com/tailbatch/tailbatch/internal/lab/whatif"
)

func newWhatIfCommand() *cobra.Command {
	var (
		cfg                         whatif.Config
		config, against             []string
		processor, againstProcessor string
		asJSON                      bool
	)
	cmd := &cobra.Command{
		Use:   "whatif --config NEW [--against OLD] FILE...",
		Short: "Say what a config would keep and cost, on recorded traffic",
		Long: `Run the sampler of a collector's config, tailbatch or tail_sampling, over recorded traffic, on the spans' own times.

A FILE is what the file exporter writes, in JSON or protobuf; a segment of a journal; one OTLP request; or a download
from Jaeger, Tempo or Zipkin. It may be in gzip, zstd or tar. A folder stands for the files and the journals in it.
Files are merged by time.`,
		Example: "  tracelab whatif --config new.yaml --against old.yaml traces.jsonl",
		RunE: func(cmd *cobra.Command, files []string) (err error) {
			cfg.Files = files
			switch {
			case len(files) == 0:
				return errors.New("give at least one file of recorded traffic")
			case cfg.Nodes < 1 || cfg.Nodes > 64:
				return errors.New("--nodes must be 1 to 64")
			}
			cfg.Sampler, err = whatif.Load(cmd.Context(), config, processor)
			if err == nil && len(against) > 0 {
				cfg.Against, err = whatif.Load(cmd.Context(), against, againstProcessor)
			}
			if err != nil {
				return err
			}
			result, err := whatif.Run(cmd.Context(), cfg)
			if err != nil {
				return err
			}
			if !asJSON {
				return result.Print(cmd.OutOrStdout())
			}
			encoder := json.NewEncoder(cmd.OutOrStdout())
			encoder.SetIndent("", "  ")
			return encoder.Encode(result)
		},
	}
	flags := cmd.Flags()
	flags.StringArrayVar(&config, "config", nil, "a collector's config: a file, or preset:NAME; a second one is laid over the first")
	flags.StringArrayVar(&against, "against", nil, "the config to compare it with, likewise")
	flags.StringVar(&processor, "processor", "", "the sampler's id, if --config has several")
	flags.StringVar(&againstProcessor, "against-processor", "", "the sampler's id, if --against has several")
	flags.IntVar(&cfg.Nodes, "nodes", 3, "size of the fleet whose memory and exchange traffic are measured; 1 is quicker")
	flags.BoolVar(&asJSON, "json", false, "print JSON")
	cobra.CheckErr(cmd.MarkFlagRequired("config"))
	return cmd
}
