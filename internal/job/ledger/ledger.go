// Package ledger works out when the backend has every kept span of a job, and
// hashes each trace as soon as it is whole. Spans and the counts that account
// for them travel separately, so either may come first, and spans may come twice.
package ledger

import (
	"errors"
	"fmt"
	"slices"

	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/tailbatch/tailbatch/internal/job/line"
	"github.com/tailbatch/tailbatch/internal/job/window"
	"github.com/tailbatch/tailbatch/internal/wire"
)

// Ledger holds the lines of unfinished traces only. It is not safe for concurrent use.
type Ledger struct {
	clock wire.Clock
	// tolerant lists a trace wider than the window as incomplete, instead of failing.
	tolerant bool
	streams  map[uint64]*stream
	open     map[pcommon.TraceID]*trace
	results  map[pcommon.TraceID]result
	// through is the position that every stream is complete through.
	through int64
	hasher  hasher
}

type stream struct {
	name string
	// Every kept line up to this one has arrived, and all others lie beyond through.
	line, through int64
	// arrived holds the numbers of the kept lines beyond line, in ascending order.
	arrived   []int64
	announced []wire.Released
}

// New returns an empty ledger.
func New(clock wire.Clock, streams []wire.Stream, tolerant bool) *Ledger {
	l := &Ledger{
		clock:    clock,
		tolerant: tolerant,
		streams:  map[uint64]*stream{},
		open:     map[pcommon.TraceID]*trace{},
		results:  map[pcommon.TraceID]result{},
		through:  window.Beginning,
	}
	for _, s := range streams {
		l.streams[s.ID] = &stream{name: s.Name, through: window.Beginning}
	}
	return l
}

// ErrUnknownStream is for data of some other job.
var ErrUnknownStream = errors.New("a span from a stream that is not in this job")

// Add takes a kept line, and keeps text. Call Settle after some.
func (l *Ledger) Add(streamID uint64, number int64, text []byte) error {
	s := l.streams[streamID]
	if s == nil {
		return ErrUnknownStream
	}
	at, repeat := len(s.arrived), false
	if at > 0 && number <= s.arrived[at-1] {
		at, repeat = slices.BinarySearch(s.arrived, number)
	}
	if repeat || number <= s.line {
		return nil
	}
	f, err := line.Parse(text)
	if err != nil {
		return fmt.Errorf("%s: span line %d was changed on its way here: %w", s.name, number, err)
	}
	s.arrived = slices.Insert(s.arrived, at, number)
	position := number
	if l.clock.ByTime {
		position = f.Start
	}

	t := l.open[f.TraceID]
	if t == nil {
		if r, finished := l.results[f.TraceID]; finished {
			r.incomplete = true
			l.results[f.TraceID] = r
			return l.breach(f, s, number)
		}
		t = &trace{first: position, last: position, spans: l.hasher.spareSpans()}
		l.open[f.TraceID] = t
	}
	t.first, t.last = min(t.first, position), max(t.last, position)
	t.spans = append(t.spans, span{text: text, start: f.Start, position: position, id: f.SpanID, parent: f.ParentID})
	if t.last-t.first > l.clock.Window {
		return l.breach(f, s, number)
	}
	return nil
}

func (l *Ledger) breach(f line.Fields, s *stream, number int64) error {
	if l.tolerant {
		return nil
	}
	setting := fmt.Sprintf("window::lines (%d); raise that, or use window::span_time for files that do not line up", l.clock.Window)
	if l.clock.ByTime {
		setting = fmt.Sprintf("window::span_time (%gs); raise that", float64(l.clock.Window)/1e6)
	}
	return fmt.Errorf("trace %s, seen at span line %d of %s, is wider than %s, or set the checksum exporter's on_breach to mark", f.Spelling, number, s.name, setting)
}

// Announce takes a stream's next count. Call Settle after it.
func (l *Ledger) Announce(r wire.Released) error {
	s := l.streams[r.Stream]
	if s == nil {
		return ErrUnknownStream
	}
	s.announced = append(s.announced, r)
	return nil
}

// Settle matches counts with lines, and hashes the traces that are now whole.
func (l *Ledger) Settle() error {
	through := window.End
	for _, s := range l.streams {
		if err := s.settle(); err != nil {
			return err
		}
		through = min(through, s.through)
	}
	if through == l.through {
		return nil
	}
	l.through = through
	for id, t := range l.open {
		// Any line beyond this is a breach, which Add will see.
		if window.Plus(t.first, l.clock.Window) <= through {
			l.results[id] = l.hasher.finish(t, l.clock.Window)
			delete(l.open, id)
		}
	}
	return nil
}

func (s *stream) settle() error {
	for len(s.announced) > 0 {
		next := s.announced[0]
		have, _ := slices.BinarySearch(s.arrived, next.Line+1)
		if n := int64(have); n < next.Kept {
			return nil
		} else if n > next.Kept {
			return fmt.Errorf("%s: %d of span lines %d to %d arrived, but %d were kept: another pipeline feeds this exporter too", s.name, n, s.line+1, next.Line, next.Kept)
		}
		s.arrived = slices.Delete(s.arrived, 0, have)
		s.line, s.through, s.announced = next.Line, next.Through, s.announced[1:]
	}
	if s.through == window.End && len(s.arrived) > 0 {
		return fmt.Errorf("%s: spans arrived from beyond its last span line, %d: another job feeds this exporter too", s.name, s.line)
	}
	return nil
}

// Complete reports whether every stream has ended and every kept line has arrived.
func (l *Ledger) Complete() bool { return l.through == window.End }

// Missing names a count that still waits for lines, or returns nil.
func (l *Ledger) Missing() error {
	for _, s := range l.streams {
		if len(s.announced) > 0 {
			return fmt.Errorf("%s: some of the %d spans kept from span lines %d to %d", s.name, s.announced[0].Kept, s.line+1, s.announced[0].Line)
		}
	}
	return nil
}

// Hashed is how many traces are finished.
func (l *Ledger) Hashed() int { return len(l.results) }
