// Package gen writes seeded trace files shaped like the contest's, with the right answers beside them.
//
// The answers come from what the generator planted. It never parses a line, and shares no code with
// the product, so a fault in the product's parser cannot hide in them.
package gen

import (
	"context"
	"errors"
	"fmt"
	"math"
)

// Profile names a kind of data.
type Profile string

const (
	// Plain is shaped like the contest's published sets.
	Plain Profile = "plain"
	// BigTags is Plain with 3 KB of tags on one line in 40 of the second file, so that byte offsets drift apart.
	BigTags Profile = "bigtags"
	// Nasty keeps every promise that the contest makes, and breaks the habits that its data merely had.
	Nasty Profile = "nasty"
)

const (
	// Window is the most that the first and last line numbers of a trace differ by, across both files.
	Window = 20_000
	// ContestKeep is the share of traces that the contest's sets keep.
	ContestKeep = 0.01

	maxHosts = 999
)

// Options describes a set. Equal options give equal bytes.
type Options struct {
	// Profile is the kind of data. Empty means Plain.
	Profile Profile
	// Lines is the exact number of lines in each of the two files. Set it or Size.
	Lines int64
	// Size is the approximate number of bytes in each of the two files, not counting big tags.
	Size int64
	// Seed selects one of the sets that fit the other options.
	Seed uint64
	// Keep is the chance that a trace is kept. Zero keeps none, and one keeps all.
	Keep float64
	// Hosts deals the lines of both files over this many files of very different lengths, which line up
	// only by time: start times in a file are out of order by less than 1 s, and those of a trace lie
	// within 30 s. Zero writes the contest's two files.
	Hosts int
	// Progress, if set, is told now and then what fraction of the set is written.
	Progress func(fraction float64)
}

func (o Options) validate() error {
	switch {
	case o.Profile != "" && o.Profile != Plain && o.Profile != BigTags && o.Profile != Nasty:
		return fmt.Errorf("unknown profile %q: use %s, %s or %s", o.Profile, Plain, BigTags, Nasty)
	case o.Lines < 0 || o.Size < 0 || (o.Lines == 0) == (o.Size == 0):
		return errors.New("give either a positive size or a positive number of lines")
	case math.IsNaN(o.Keep) || o.Keep < 0 || o.Keep > 1:
		return fmt.Errorf("keep is %v: it must be from 0 to 1", o.Keep)
	case o.Hosts < 0 || o.Hosts > maxHosts:
		return fmt.Errorf("hosts is %d: it must be from 0 to %d", o.Hosts, maxHosts)
	}
	return nil
}

// Set describes what Generate wrote.
type Set struct {
	// Files holds the paths of the data files.
	Files []string
	// Answers is the exact report.
	Answers Answers
	// Traces, Lines and Bytes are totals over all files.
	Traces, Lines, Bytes int64
}

// Generate writes a set into dir, which it creates if need be, in place of any earlier set.
// The answers are written last, so a folder that has them is complete.
// Memory grows only with the number of answers.
func Generate(ctx context.Context, dir string, opts Options) (Set, error) {
	if err := opts.validate(); err != nil {
		return Set{}, err
	}
	out, err := createOutput(dir, opts.Hosts)
	if err != nil {
		return Set{}, err
	}
	s := newSchedule(opts, out)
	if err := errors.Join(s.run(ctx), out.close()); err != nil {
		return Set{}, err
	}
	if err := s.answers.write(dir); err != nil {
		return Set{}, err
	}
	return Set{Files: out.paths, Answers: s.answers, Traces: s.traces, Lines: s.slot, Bytes: out.bytes}, nil
}
