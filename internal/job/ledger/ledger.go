// Package ledger works out when the backend has every kept span of a job, and
// hashes each trace as soon as it is whole. Spans and the counts that account
// for them travel separately, so either may come first, and spans may come twice.
package ledger

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"github.com/tailbatch/tailbatch/internal/job"
	"github.com/tailbatch/tailbatch/internal/job/line"
	"github.com/tailbatch/tailbatch/internal/job/window"
	"github.com/tailbatch/tailbatch/internal/wire"
)

// Ledger holds the lines of unfinished traces only. It is not safe for concurrent use.
type Ledger struct {
	clock wire.Clock
	// tolerant lists a trace wider than the window as incomplete, instead of failing.
	tolerant bool
	account  *job.MemoryAccount
	streams  map[uint64]*stream
	// changed lists the streams that Settle has to look at, and through has how far each is complete.
	changed []*stream
	through window.Watermarks

	traces *window.IDTable[trace]
	// open has each open trace's number under the position that finishes it, and again if that moves back.
	open   window.Heap[int]
	store  store
	hasher hasher
	// hashed counts the finished traces, and longest is the most spans that a trace has had.
	hashed, longest int
}

type stream struct {
	wire.Stream
	changed bool
	// Every kept line up to this one has arrived, and all others lie beyond through.
	line, through int64
	// arrived holds the numbers of the kept lines beyond line, in ascending order.
	arrived   []int64
	announced []wire.Released
}

// New returns an empty ledger.
func New(clock wire.Clock, streams []wire.Stream, tolerant bool, account *job.MemoryAccount) *Ledger {
	l := &Ledger{
		clock:    clock,
		tolerant: tolerant,
		account:  account,
		streams:  map[uint64]*stream{},
		traces:   window.NewIDTable[trace](),
	}
	for _, s := range streams {
		l.streams[s.ID] = &stream{Stream: s, through: window.Beginning}
		l.through.Raise(s.ID, window.Beginning)
	}
	return l
}

func (l *Ledger) bytes() int {
	const openBytes = 16 * 4 // in a slice that grows, on the heap
	return l.store.bytes + l.traces.Bytes() + openBytes*l.open.Len() + hasherBytes*l.longest
}

func (l *Ledger) markChanged(s *stream) {
	if !s.changed {
		s.changed = true
		l.changed = append(l.changed, s)
	}
}

// ErrUnknownStream is for data of some other job.
var ErrUnknownStream = errors.New("a span from a stream that is not in this job")

// Add takes a kept line, and copies text. Call Settle after some.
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
		return fmt.Errorf("%s: span line %d was changed on its way here: %w", s.Name, number, err)
	}
	s.arrived = slices.Insert(s.arrived, at, number)
	l.markChanged(s)
	kept := span{text: text, start: f.Start, id: binary.BigEndian.Uint64(f.SpanID[:]), parent: binary.BigEndian.Uint64(f.ParentID[:])}
	if l.clock.ByTime {
		kept.position = f.Start
	} else if !l.clock.Whole {
		kept.position = number
	}

	i, fresh := l.traces.Add(f.TraceID)
	t := &l.traces.At(i).Value
	if t.state != traceOpen {
		t.state = traceIncomplete
		return l.breach(f, s, number)
	}
	if fresh || kept.position < t.first {
		// Any line beyond this is a breach, which Add will see.
		t.first = kept.position
		l.open.Push(window.Plus(t.first, l.clock.Window), i)
	}
	t.last = max(t.last, kept.position)
	t.latest = l.store.add(&kept, t.latest)
	t.spans++
	l.longest = max(l.longest, int(t.spans))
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
	return fmt.Errorf("trace %s, seen at span line %d of %s, is wider than %s, or set window::whole, which reads twice and is exact at any width, or the checksum exporter's on_breach to mark", f.Spelling, number, s.Name, setting)
}

// Announce takes a stream's next count. Call Settle after it.
func (l *Ledger) Announce(r wire.Released) error {
	s := l.streams[r.Stream]
	if s == nil {
		return ErrUnknownStream
	}
	s.announced = append(s.announced, r)
	l.markChanged(s)
	return nil
}

// Settle matches counts with lines, and hashes the traces that are now whole. It fails if the ledger has outgrown its account.
func (l *Ledger) Settle() error {
	if err := l.account.Set(job.ForChecksums, l.bytes()); err != nil {
		return err
	}
	for _, s := range l.changed {
		if err := s.settle(); err != nil {
			return err
		}
		s.changed = false
		l.through.Raise(s.ID, s.through)
	}
	l.changed = l.changed[:0]
	for i := range l.open.PopThrough(l.through.Least()) {
		if t := &l.traces.At(i).Value; t.state == traceOpen {
			l.hasher.finish(t, &l.store, l.clock.Window)
			l.hashed++
		}
	}
	l.hasher.batch.Flush()
	return nil
}

func (s *stream) settle() error {
	for len(s.announced) > 0 {
		next := s.announced[0]
		have, _ := slices.BinarySearch(s.arrived, next.Line+1)
		if n := int64(have); n < next.Kept {
			return nil
		} else if n > next.Kept {
			return fmt.Errorf("%s: %d of span lines %d to %d arrived, but %d were kept: another pipeline feeds this exporter too", s.Name, n, s.line+1, next.Line, next.Kept)
		}
		s.arrived = slices.Delete(s.arrived, 0, have)
		s.line, s.through = next.Line, next.Through
		s.announced = s.announced[1:]
	}
	if s.through == window.End && len(s.arrived) > 0 {
		return fmt.Errorf("%s: spans arrived from beyond its last span line, %d: another job feeds this exporter too", s.Name, s.line)
	}
	return nil
}

// Complete reports whether every stream has ended and every kept line has arrived.
func (l *Ledger) Complete() bool { return l.through.Least() == window.End }

// Missing names a count that still waits for lines, or returns nil.
func (l *Ledger) Missing() error {
	for _, s := range l.streams {
		if len(s.announced) > 0 {
			return fmt.Errorf("%s: some of the %d spans kept from span lines %d to %d", s.Name, s.announced[0].Kept, s.line+1, s.announced[0].Line)
		}
	}
	return nil
}

// Hashed is how many traces are finished.
func (l *Ledger) Hashed() int { return l.hashed }
