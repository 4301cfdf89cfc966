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

	"github.com/dustin/go-humanize"
	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/tailbatch/tailbatch/internal/lab/recording"
	"github.com/tailbatch/tailbatch/internal/live/sim"
	"github.com/tailbatch/tailbatch/internal/status"
	"github.com/tailbatch/tailbatch/internal/status/progress"
)

// Config describes a run.
type Config struct {
	// Against may be nil.
	Sampler, Against *Sampler
	Files            []string
	// Nodes is the size of the fleet whose memory and exchange are measured. The answers are those of one node.
	Nodes int
}

// side is one config, on one node, and on a fleet unless that is nil.
type side struct {
	*Sampler
	alone, fleet *trial
}

// run has one clock for all its trials, which begins at 0.
type run struct {
	sides  []side
	trials []*trial
	traces *traces
	now    time.Duration
	// origin is the spans' time when now is 0, but for waits and skips. first and last are spans' times too.
	origin, first, last time.Duration
	// wait is the least decision_wait. After quiet, no node remembers a trace.
	wait, quiet time.Duration
	// behind counts the spans that came over a window after their time, and setBack the times that the clock was.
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
	r := &run{traces: newTraces(), first: line.tracks[0].begin, origin: line.tracks[0].begin, wait: math.MaxInt64}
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
	i, added := len(r.sides), side{Sampler: s}
	added.alone, err = newTrial(s, 1, filepath.Join(dir, "alone"), func(id pcommon.TraceID, verdict status.Finding) { r.traces.decided(r.now, i, id, verdict) })
	if err != nil {
		return err
	}
	added.alone.Backend = func(n *sim.Node, e sim.Export) error {
		r.traces.exported(r.now, i, e.Traces, n.Costs.CountedAs)
		return nil
	}
	r.trials = append(r.trials, added.alone)
	if nodes > 1 {
		if added.fleet, err = newTrial(s, nodes, dir, nil); err != nil {
			return err
		}
		r.trials = append(r.trials, added.fleet)
	}
	r.sides, r.wait, r.quiet = append(r.sides, added), min(r.wait, s.settings.DecisionWait), max(r.quiet, 2*s.settings.DecisionWait+s.settings.TTL())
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
			r.origin, r.first, r.last = r.origin-(r.last-a.at), r.first-(r.last-a.at), a.at
			r.setBack++
		}
		r.advance(ctx, a.at-r.origin)
		r.first, r.last = cmp.Or(r.first, a.at), max(r.last, a.at)
		if r.last-a.ended > r.wait {
			r.behind += int64(a.SpanCount())
		}
		r.traces.arrived(r.now, a.Traces)
		for _, t := range r.trials {
			for !t.give(a.Request) && ctx.Err() == nil { // its sender tries again, and all that follows waits
				r.step()
				r.origin -= sim.Tick
			}
		}
		fraction, text := float64(progress.Unknown), humanize.IBytes(uint64(line.read))
		if line.size > 0 {
			fraction, text = float64(line.read)/float64(line.size), text+" of "+humanize.IBytes(uint64(line.size))
		}
		progress.Set(ctx, fraction, text+" read")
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

// advance runs up to a time. Once no span is held, a node that is alone jumps there, or past all that it remembers, and a fleet waits.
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
		r.now, r.origin, to = r.now+jump-skipped, r.origin+skipped, to-skipped
	}
}

// longestKeep is how long recall has dropped spans.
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
