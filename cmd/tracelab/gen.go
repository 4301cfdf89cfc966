package main

import (
	"fmt"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/tailbatch/tailbatch/internal/lab/gen"
	"github.com/tailbatch/tailbatch/internal/status/progress"
)

func newGenCommand() *cobra.Command {
	var (
		dir, size string
		opts      gen.Options
	)
	cmd := &cobra.Command{
		Use:   "gen --dir DIR",
		Short: "Write seeded trace files and their answers",
		Long: `Write trace1.data, trace2.data and answers.json, in place of any earlier set in the folder.

Profiles:
  plain    shaped like the contest's published sets
  bigtags  3 KB of tags on one line in 40 of trace2.data
  nasty    near-miss tags, ties, duplicates, short and similar ids, traces as wide as the window

With --hosts, the same number of lines is dealt over host001.data, host002.data and so on. These have
very different lengths and line up only by time: start times in a file are out of order by less than
1 s, and those of a trace lie within 30 s.`,
		Example: "  tracelab gen --dir data --profile nasty --size 400MB --seed 7",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if !cmd.Flags().Changed("lines") {
				bytes, err := humanize.ParseBytes(size)
				if err != nil {
					return fmt.Errorf("--size %q is not a size such as 400MB or 4GiB", size)
				}
				opts.Size = int64(bytes)
			}
			opts.Progress = func(done float64) { progress.Set(cmd.Context(), done, fmt.Sprintf("%.0f%% generated", 100*done)) }
			set, err := gen.Generate(cmd.Context(), dir, opts)
			if err != nil {
				return err
			}
			fmt.Fprintf(cmd.OutOrStdout(), "%s: %d files, %s, %s lines, %s traces, %s kept\n",
				dir, len(set.Files), humanize.Bytes(uint64(set.Bytes)),
				humanize.Comma(set.Lines), humanize.Comma(set.Traces), humanize.Comma(int64(len(set.Answers))))
			return nil
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&dir, "dir", "", "folder to write to")
	flags.StringVar((*string)(&opts.Profile), "profile", string(gen.Plain), "plain, bigtags or nasty")
	flags.StringVar(&size, "size", "400MB", "approximate size of each of the two files, not counting big tags")
	flags.Int64Var(&opts.Lines, "lines", 0, "exact number of lines in each of the two files, instead of --size")
	flags.Uint64Var(&opts.Seed, "seed", 1, "the same seed gives the same bytes")
	flags.Float64Var(&opts.Keep, "keep", gen.ContestKeep, "share of traces to keep, from 0 to 1")
	flags.IntVar(&opts.Hosts, "hosts", 0, "write this many per-host files instead of two")
	cmd.MarkFlagsMutuallyExclusive("size", "lines")
	cobra.CheckErr(cmd.MarkFlagRequired("dir"))
	return cmd
}
