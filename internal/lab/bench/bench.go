// Package bench times the collector in interleaved pairs of runs, so that a machine whose speed drifts
// slows both sides of each ratio. Every run's answer is checked.
package bench

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/tailbatch/tailbatch/internal/lab/gen"
	"github.com/tailbatch/tailbatch/internal/lab/scorer"
	"github.com/tailbatch/tailbatch/internal/lab/testbed"
)

// Config describes a benchmark.
type Config struct {
	// Dir holds a set of two files, and its answers.
	Dir string
	// Collector is the program under test, and Args are added to each of its command lines.
	Collector string
	Args      []string
	// Floor is the command line of a program that runs FloorMain.
	Floor []string
	// Beside, if set, is another collector that takes the place of the floor. It gets neither Args nor Whole.
	Beside string
	// Whole sets window::whole on the collectors that read.
	Whole bool
	// Runs is the number of pairs.
	Runs int
	// Timeout bounds each run.
	Timeout time.Duration
	// Seed chooses the requests that stall.
	Seed uint64
	// Out gets the figures, as they come.
	Out io.Writer
}

func (cfg *Config) readerArgs() []string {
	if cfg.Whole {
		return []string{"--set", "processors.tailbatch.window.whole=true"}
	}
	return nil
}

// Contest compares the three collectors with two processes that only download one file each.
// Neither clock includes process start.
func Contest(ctx context.Context, cfg Config) error {
	want, err := prepare(ctx, cfg)
	if err != nil {
		return err
	}
	server, err := testbed.Serve(0, testbed.FileServer(cfg.Dir))
	if err != nil {
		return err
	}
	defer server.Close()
	floor := func(ctx context.Context) (sample, error) {
		times, err := runFloor(ctx, cfg, func(path string) string { return server.URL(filepath.Base(path)) })
		return sample{elapsed: times.reading}, err
	}
	return compareWithFloor(ctx, cfg, floor, func(ctx context.Context, cfg Config) (sample, error) {
		result, err := scorer.Play(ctx, scorer.Config{
			Dir: cfg.Dir, Want: want, Collector: cfg.Collector, Args: cfg.Args, FilterArgs: cfg.readerArgs(), Env: []string{gcTraceEnv()},
		})
		return sample{elapsed: result.Elapsed, exits: result.Exits}, err
	})
}

// compareWithFloor has run try the collector, beside the floor or beside another collector.
func compareWithFloor(ctx context.Context, cfg Config, floor func(context.Context) (sample, error), run func(context.Context, Config) (sample, error)) error {
	base := side{"floor", floor}
	if cfg.Beside != "" {
		other := cfg
		other.Collector, other.Args, other.Whole = cfg.Beside, nil, false
		base = side{filepath.Base(cfg.Beside), func(ctx context.Context) (sample, error) { return run(ctx, other) }}
	}
	return compare(ctx, cfg, base, side{"tailbatch", func(ctx context.Context) (sample, error) { return run(ctx, cfg) }})
}

// Files compares one collector on local files with two processes that only read one file each.
// Both clocks run from process start to exit.
func Files(ctx context.Context, cfg Config) error {
	want, err := prepare(ctx, cfg)
	if err != nil {
		return err
	}
	floor := func(ctx context.Context) (sample, error) {
		times, err := runFloor(ctx, cfg, func(path string) string { return path })
		return sample{elapsed: times.whole}, err
	}
	return compareWithFloor(ctx, cfg, floor, func(ctx context.Context, cfg Config) (sample, error) { return runFiles(ctx, cfg, want) })
}

func runFiles(ctx context.Context, cfg Config, want gen.Answers) (sample, error) {
	started := time.Now()
	process, err := testbed.Start(testbed.ProcessSpec{
		Name: "collector",
		Path: cfg.Collector,
		Args: slices.Concat([]string{"--config", "preset:files"}, cfg.readerArgs(), cfg.Args),
		Env:  []string{"TRACE_FILES=" + strings.Join(gen.ContestFiles(cfg.Dir), ","), gcTraceEnv()},
	})
	if err != nil {
		return sample{}, err
	}
	defer context.AfterFunc(ctx, func() { process.Kill() })()
	exit := process.Wait()
	elapsed := time.Since(started)
	if err := exit.Failure(); err != nil {
		return sample{}, errors.Join(context.Cause(ctx), err)
	}
	report, err := gen.ParseAnswers([]byte(exit.Stdout))
	if err != nil {
		return sample{}, fmt.Errorf("standard output: %w", err)
	}
	return sample{elapsed: elapsed, exits: []testbed.Exit{exit}}, scorer.Compare(want, report).Err()
}

// Hedging compares whole contests with and without hedged reads: on a source that stalls 1% of range
// requests for a second, and then on a healthy one.
func Hedging(ctx context.Context, cfg Config) error {
	want, err := prepare(ctx, cfg)
	if err != nil {
		return err
	}
	run := func(hedge bool, stallShare float64) func(context.Context) (sample, error) {
		seed := cfg.Seed
		return func(ctx context.Context) (sample, error) {
			// Both sides count alike, so each pair meets its own stalls, and both its runs the same.
			staller := &testbed.Staller{Seed: seed, Share: stallShare, Delay: time.Second}
			seed++
			result, err := scorer.Play(ctx, scorer.Config{
				Dir: cfg.Dir, Want: want, Collector: cfg.Collector, Args: cfg.Args, Wrap: staller.Wrap,
				FilterArgs: []string{
					"--set", "receivers.tracefile.http.ranges.mode=always",
					"--set", fmt.Sprintf("receivers.tracefile.http.hedge.enabled=%t", hedge),
				},
			})
			requests, stalled := staller.Counts()
			if err == nil && requests == 0 {
				err = errors.New("the filters made no range request, so there was nothing to hedge")
			}
			return sample{elapsed: result.Elapsed, note: fmt.Sprintf(" (%d ranges, %d stalled)", requests, stalled)}, err
		}
	}
	fmt.Fprintln(cfg.Out, "\nA source that stalls 1% of range requests for 1 s")
	if err := compare(ctx, cfg, side{"hedged", run(true, 0.01)}, side{"unhedged", run(false, 0.01)}); err != nil {
		return err
	}
	fmt.Fprintln(cfg.Out, "\nA healthy source")
	return compare(ctx, cfg, side{"unhedged", run(false, 0)}, side{"hedged", run(true, 0)})
}

// prepare loads the answers, and reads the files into the page cache.
func prepare(ctx context.Context, cfg Config) (gen.Answers, error) {
	if cfg.Runs < 1 {
		return nil, fmt.Errorf("runs is %d: it must be at least 1", cfg.Runs)
	}
	want, err := gen.ReadAnswers(cfg.Dir)
	if err != nil {
		return nil, err
	}
	var total int64
	for _, path := range gen.ContestFiles(cfg.Dir) {
		n, err := drain(ctx, path)
		if err != nil {
			return nil, err
		}
		total += n
	}
	fmt.Fprintf(cfg.Out, "%.2f GB in two files, %d kept traces, %d CPUs\n", float64(total)/1e9, len(want), runtime.NumCPU())
	return want, nil
}
