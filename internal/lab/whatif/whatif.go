// Package whatif runs the real core over recorded traffic, on the spans' own times, to say what a config would keep and cost.
package whatif

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"time"

	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/tailbatch/tailbatch/internal/lab/recording"
	"github.com/tailbatch/tailbatch/internal/live/sim"
	"github.com/tailbatch/tailbatch/internal/status"
)

// Config describes a run.
type Config struct {
	// Against may be nil.
	Sampler, Against *Sampler
	Files            []string
	// Nodes is the size of the fleet whose memory and exchange are measured. The answers are those of one node.
	Nodes int
}

// side is one of the configs that are compared. It is tried on one node, and also on a fleet unless fleet is nil.
type side struct {
	*Sampler
	alone, fleet *trial
	exports      exportCounts
}

// run plays the recorded traffic to every trial, on one virtual clock that begins at 0.
type run struct {
	sides  []side
	trials []*trial
	traces *traceCounter
	now    time.Duration
	// origin is what to take from a span's time to get the virtual clock's. It moves when the clock waits for room or skips a silence.
	origin time.Duration
	// first and last are the earliest and the latest of the spans' times so far.
	first, last time.Duration
	// wait is the least decision_wait. No node remembers a trace that has had no span for as long as quiet.
	wait, quiet time.Duration
	// behind counts the spans that came over a window after their time. setBack counts how often the spans' times went back for good.
	behind, setBack int64
}

// Run streams the files through each config.
func Run(ctx context.Context, cfg Config) (*Result, error) {
	dir, err := os.MkdirTemp("", "tailbatch-whatif-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	files, err := recording.Files(cfg.Files...)
	if err == nil {
		files, err = recording.Unpack(files, dir)
	}
	var line timeline
	defer line.close()
	if err == nil {
		err = line.add(files)
	}
	if err != nil {
		return nil, err
	}
	if len(line.tracks) == 0 {
		return nil, fmt.Errorf("%s: there is no span in it", cfg.Files[0])
	}
	r := &run{traces: newTraceCounter(), first: line.tracks[0].begin, origin: line.tracks[0].begin, wait: math.MaxInt64}
	defer r.close()
	for i, s := range []*Sampler{proposed: cfg.Sampler, current: cfg.Against} {
		if s != nil {
			err = errors.Join(err, r.addSide(s, cfg.Nodes, filepath.Join(dir, fmt.Sprint(i))))
		}
	}
	if err == nil {
		err = r.play(ctx, &line)
	}
	if err != nil {
		return nil, err
	}
	return r.result(len(files), line.empty), nil
}

func (r *run) addSide(s *Sampler, nodes int, dir string) (err error) {
	i, added := len(r.sides), side{Sampler: s, exports: exportCounts{}}
	added.alone, err = newTrial(s, 1, filepath.Join(dir, "alone"), func(id pcommon.TraceID, verdict status.Finding) { r.traces.decided(r.now, i, id, verdict) })
	if err != nil {
		return err
	}
	added.alone.Backend = func(n *sim.Node, e sim.Export) error {
		r.traces.exported(r.now, i, e.Traces, n.Costs.CountedAs)
		added.exports.add(r.now+r.origin-r.first, e.SpanCount())
		return nil
	}
	r.trials = append(r.trials, added.alone)
	if nodes > 1 {
		added.fleet, err = newTrial(s, nodes, dir, nil)
		if err != nil {
			return err
		}
		r.trials = append(r.trials, added.fleet)
	}
	r.sides = append(r.sides, added)
	r.wait = min(r.wait, s.settings.DecisionWait)
	r.quiet = max(r.quiet, 2*s.settings.DecisionWait+s.settings.TTL())
	return nil
}

func (r *run) play(ctx context.Context, line *timeline) error {
	for ctx.Err() == nil {
		a, more, err := line.next()
		if err != nil {
			return err
		} else if !more {
			r.advance(ctx, math.MaxInt64/2)
			break
		}
		if r.last-a.latest > r.wait && a.ahead >= leastAhead {
			// Time has gone back for good. Standing still until it is here again would put all that follows in one window.
			r.origin -= r.last - a.at
			r.first -= r.last - a.at
			r.last = a.at
			r.setBack++
		}
		r.advance(ctx, a.at-r.origin)
		r.first = cmp.Or(r.first, a.at)
		r.last = max(r.last, a.at)
		if r.last-a.ended > r.wait {
			r.behind += int64(a.SpanCount())
		}
		r.traces.arrived(r.now, a.Traces)
		for _, t := range r.trials {
			// A request that finds no room is sent again, and all later ones wait for it.
			for !t.give(a.Request) && ctx.Err() == nil {
				r.step()
				r.origin -= sim.Tick
			}
		}
		line.showProgress(ctx)
	}
	return context.Cause(ctx)
}

func (r *run) step() {
	r.now += sim.Tick
	for _, t := range r.trials {
		t.step()
	}
	r.traces.settle(r.now - r.quiet)
}

// advance runs the clock up to a time. Once no span is held, it skips the silence. A single node's clock then jumps ahead, though
// no further than it takes to forget every trace, and a fleet's clock stands still.
func (r *run) advance(ctx context.Context, to time.Duration) {
	for began := r.now; r.now+sim.Tick <= to && ctx.Err() == nil; r.step() {
		if r.now-began < time.Second || slices.ContainsFunc(r.trials, func(t *trial) bool { return !t.isIdle() }) {
			continue
		}
		jump := (to - r.now).Truncate(sim.Tick) - sim.Tick
		skipped := max(jump-max(r.quiet, longestKeep(r.sides)), 0)
		for _, s := range r.sides {
			s.alone.Now += jump - skipped
		}
		r.now += jump - skipped
		r.origin += skipped
		to -= skipped
	}
}

// longestKeep is the longest that a dropped span can stay on disk for recall.
func longestKeep(sides []side) (longest time.Duration) {
	for _, s := range sides {
		if recall := s.settings.Recall.Get(); recall != nil {
			longest = max(longest, 2*recall.KeepFor)
		}
	}
	return longest
}

func (r *run) close() {
	for _, t := range r.trials {
		t.Close()
	}
}
