package bench

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/tailbatch/tailbatch/internal/lab/replay"
	"github.com/tailbatch/tailbatch/internal/lab/testbed"
)

const (
	floodSpans = 2_000_000
	// floodWindow is short, so that the window turns over while the flood lasts.
	floodWindow = 2 * time.Second
	// floodRate sizes tail_sampling's tables.
	floodRate = 400_000
)

type floodCost struct {
	// micros is CPU time a span. lockShare is the time spent waiting for locks, as a share of the CPU time.
	micros, perSecond, lockShare float64
}

// flooded returns a benchmark at saturation, which sends each layout a fixed number of spans as fast as it takes them.
func flooded(sent load, layouts ...layout) func(context.Context, Live) {
	layouts = slices.Insert(layouts, 0, receiveOnly)
	return func(ctx context.Context, b Live) {
		b.Window = floodWindow
		b.SpansPerSecond = floodRate
		flood := b.traffic(sent, 1).Flood(floodSpans)
		fmt.Fprintf(b.Out, "%d spans, %d a request, a window of %v, medians of %d\n", flood.Spans, replay.SpanCount(b.Requests)/len(b.requests(sent)), b.Window, b.Runs)
		costs := inTurns(ctx, b.Runs, namesOf(layouts), func(i, _ int) (cost floodCost) {
			onRig(ctx, 5*time.Minute, func(r *testbed.Rig) { cost = b.measureFlood(r, layouts[i], flood) })
			return cost
		})
		micros := func(i int) series { return seriesOf(costs[i], func(c floodCost) float64 { return c.micros }) }
		table := newTable(b.Out, "layout\tCPU a span\tx receiving\tspans a second\twaiting for locks")
		for i, l := range layouts {
			fmt.Fprintf(table, "%s\t%.2f µs\t%.2f\t%.0f\t", l.name, micros(i).median(), micros(i).over(micros(0)).median(),
				seriesOf(costs[i], func(c floodCost) float64 { return c.perSecond }).median())
			if l.name == profiledNode.name {
				fmt.Fprintf(table, "%.2f%%", 100*seriesOf(costs[i], func(c floodCost) float64 { return c.lockShare }).median())
			}
			fmt.Fprintln(table)
		}
		testbed.Check(table.Flush())
	}
}

// measureFlood counts CPU until the last window has passed, so that it has all the work that the spans cause.
func (b Live) measureFlood(r *testbed.Rig, l layout, flood *replay.Flood) (cost floodCost) {
	r.Use(flood.Replay)
	d := b.deploy(r, l)
	before := d.usage()
	testbed.Check(flood.Send(r.Ctx))
	cost.perSecond = float64(flood.Spans) / time.Since(before.at).Seconds()
	if l.sampler != noSampler {
		r.Sleep(b.Window + 1500*time.Millisecond)
	}
	cpu := d.usage().nodes.CPU - before.nodes.CPU
	cost.micros = float64(cpu.Microseconds()) / float64(flood.Spans)
	if l.name == profiledNode.name {
		profile := testbed.Must(d.entries[0].Call(r.Ctx, http.MethodGet, "/debug/pprof/mutex?debug=1", ""))
		cost.lockShare = lockWait(string(profile)) / cpu.Seconds()
	}
	if l.sampler != noSampler {
		d.checkAnswer()
	}
	return cost
}

// lockWait sums the seconds in a mutex profile.
func lockWait(profile string) (seconds float64) {
	_, samples, found := strings.Cut(profile, "cycles/second=")
	testbed.Require(found, "the mutex profile has no clock rate")
	var perSecond float64
	testbed.Must(fmt.Sscan(samples, &perSecond))
	for line := range strings.Lines(samples) {
		var cycles, count float64
		if _, err := fmt.Sscanf(line, "%f %f @", &cycles, &count); err == nil {
			seconds += cycles / perSecond
		}
	}
	return seconds
}
