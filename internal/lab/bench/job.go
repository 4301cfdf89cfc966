package bench

import (
	"context"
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

// JobMode says which job is timed, and beside what.
type JobMode int

const (
	// Contest compares the contest's three collectors with two processes that only download one file each. Neither clock includes process start.
	Contest JobMode = iota
	// Files compares one collector on local files with two processes that only read one file each. Both clocks run from process start to exit.
	Files
	// Upstream compares the collector of Files with tracefile feeding upstream's tail_sampling, on the same clocks.
	Upstream
	// Hedging compares contests with and without hedged reads, on a source that stalls and then on a healthy one.
	Hedging
)

// Job describes a benchmark of jobs.
type Job struct {
	Programs
	Mode JobMode
	// Dir holds a set of two files, and its answers.
	Dir string
	// Args are added to each of the collector's command lines.
	Args []string
	// Whole sets window::whole on the collectors that read.
	Whole bool
	// Floor is the command line of a program that runs FloorMain.
	Floor []string
	// Beside, if set, is another collector that takes the place of the floor. It gets neither Args nor Whole.
	Beside string
	// Runs is the number of pairs, and Timeout bounds each run.
	Runs    int
	Timeout time.Duration
	// Seed chooses the requests that stall.
	Seed uint64
	// Out gets the figures.
	Out io.Writer

	want gen.Answers
}

// Run reads the files into the page cache, and then prints the comparison.
func (j Job) Run(ctx context.Context) error {
	return testbed.Try(func() {
		testbed.Require(j.Runs > 0, "runs is %d: it must be at least 1", j.Runs)
		j.want = testbed.Must(gen.ReadAnswers(j.Dir))
		var total int64
		for _, path := range gen.ContestFiles(j.Dir) {
			total += drain(ctx, path)
		}
		fmt.Fprintf(j.Out, "%.2f GB in two files, %d kept traces, %d CPUs\n", float64(total)/1e9, len(j.want), runtime.NumCPU())
		switch j.Mode {
		case Contest:
			j.compareWithFloor(ctx, j.downloadFloor, Job.contest)
		case Files:
			j.compareWithFloor(ctx, j.readFloor, Job.files)
		case Upstream:
			j.compare(ctx, side{"tailbatch", j.files}, side{"tail_sampling", j.upstream})
		case Hedging:
			fmt.Fprintln(j.Out, "\nA source that stalls 1% of range requests for 1 s")
			j.compare(ctx, side{"hedged", j.hedged(true, 0.01)}, side{"unhedged", j.hedged(false, 0.01)})
			fmt.Fprintln(j.Out, "\nA healthy source")
			j.compare(ctx, side{"unhedged", j.hedged(false, 0)}, side{"hedged", j.hedged(true, 0)})
		}
	})
}

// compareWithFloor times the collector beside the floor, or beside another collector that does the same work.
func (j Job) compareWithFloor(ctx context.Context, floor func(*testbed.Rig) sample, work func(Job, *testbed.Rig) sample) {
	base := side{"floor", floor}
	if j.Beside != "" {
		other := Job{Programs: Programs{Collector: j.Beside}, Dir: j.Dir, want: j.want}
		base = side{filepath.Base(j.Beside), func(r *testbed.Rig) sample { return work(other, r) }}
	}
	j.compare(ctx, base, side{"tailbatch", func(r *testbed.Rig) sample { return work(j, r) }})
}

func (j Job) readerArgs() []string {
	if j.Whole {
		return []string{"--set", "processors.tailbatch.window.whole=true"}
	}
	return nil
}

func (j Job) contest(r *testbed.Rig) sample {
	result := testbed.Must(scorer.Play(r.Ctx, scorer.Config{
		Dir: j.Dir, Want: j.want, Collector: j.Collector, Args: j.Args, FilterArgs: j.readerArgs(), Env: []string{gcTraceEnv()},
	}))
	return sample{elapsed: result.Elapsed, exits: result.Exits}
}

func (j Job) files(r *testbed.Rig) sample {
	started := time.Now()
	exit := testbed.Must(r.Fleet.Start(testbed.ProcessSpec{
		Name: "collector",
		Path: j.Collector,
		Args: slices.Concat([]string{"--config", "preset:files"}, j.readerArgs(), j.Args),
		Env:  []string{"TRACE_FILES=" + strings.Join(gen.ContestFiles(j.Dir), ","), gcTraceEnv()},
	})).WaitOrKill(r.Ctx)
	elapsed := time.Since(started)
	testbed.Check(exit.Failure())
	testbed.Check(scorer.Compare(j.want, testbed.Must(gen.ParseAnswers([]byte(exit.Stdout)))).Err())
	return sample{elapsed: elapsed, exits: []testbed.Exit{exit}}
}

// hedged returns one side of Hedging. Both sides count their seeds alike, so the two runs of a pair meet the same stalls.
func (j Job) hedged(hedge bool, stallShare float64) func(*testbed.Rig) sample {
	seed := j.Seed
	return func(r *testbed.Rig) sample {
		stalls := &staller{seed: seed, share: stallShare}
		seed++
		result := testbed.Must(scorer.Play(r.Ctx, scorer.Config{
			Dir: j.Dir, Want: j.want, Collector: j.Collector, Args: j.Args, Wrap: stalls.wrap,
			FilterArgs: []string{"--set", "receivers.tracefile.http.ranges.mode=always", "--set", fmt.Sprint("receivers.tracefile.http.hedge.enabled=", hedge)},
		}))
		requests := stalls.requests.Load()
		testbed.Require(requests > 0, "the filters made no range request, so there was nothing to hedge")
		return sample{elapsed: result.Elapsed, note: fmt.Sprintf(" (%d ranges, %d stalled)", requests, stalls.stalled.Load())}
	}
}
