// Package ledger works out when the backend has every kept span of a job, and
// hashes each trace as soon as it is whole. Spans and the counts that account
// for them travel separately, so either may come first, and spans may come twice.
package ledger

import (
	"bytes"
	"errors"
	"fmt"
	"slices"

	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/tailbatch/tailbatch/internal/job"
	"github.com/tailbatch/tailbatch/internal/job/line"
	"github.com/tailbatch/tailbatch/internal/job/window"
	"github.com/tailbatch/tailbatch/internal/wire"
)

// Ledger holds the lines of unfinished traces only. It is not safe for concurrent use.
type Ledger struct {
	clock wire.Clock
	// rereading is set once the second reading has begun. It hashes no trace before its end.
	rereading bool
	// tolerant lists a trace that cannot be had whole as incomplete, instead of failing.
	tolerant bool
	account  *job.MemoryAccount
	streams  map[uint64]*stream
	// changed lists the streams that Settle has to look at, and through has how far each is complete.
	changed []*stream
	through window.Watermarks
	// unannounced counts the streams whose last count has yet to come.
	unannounced int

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
	l := &Ledger{clock: clock, tolerant: tolerant, account: account, streams: map[uint64]*stream{}, traces: window.NewIDTable[trace]()}
	for _, s := range streams {
		l.streams[s.ID] = &stream{Stream: s}
	}
	l.beginReading()
	return l
}

func (l *Ledger) beginReading() {
	l.through = window.Watermarks{}
	l.unannounced = len(l.streams)
	for id, s := range l.streams {
		*s = stream{Stream: s.Stream, through: window.Beginning}
		l.through.Raise(id, window.Beginning)
	}
}

// Wide lists the traces whose lines lay more than a window apart, once the ledger is Complete.
func (l *Ledger) Wide() (ids []pcommon.TraceID) {
	for i := range l.traces.Len() {
		if e := l.traces.At(i); e.Value.state == traceIncomplete {
			ids = append(ids, e.ID)
		}
	}
	return ids
}

// Reread begins the second reading, once the ledger is Complete. That brings all the lines of some traces, or none if they are not kept after all.
func (l *Ledger) Reread(ids []pcommon.TraceID) {
	l.rereading = true
	l.beginReading()
	for _, id := range ids {
		if t := l.traces.Find(id); t != nil && t.state != traceWithdrawn {
			*t = trace{state: traceWithdrawn, spelling: t.spelling}
			l.hashed--
		}
	}
}

// Lose marks a trace as incomplete, once the ledger is Complete.
func (l *Ledger) Lose(id pcommon.TraceID) {
	i, fresh := l.traces.Add(id)
	t := &l.traces.At(i).Value
	t.state = traceIncomplete
	if fresh {
		t.spelling.digits = uint8(len(window.SpellID(id)))
	}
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

// Add takes a kept line, and copies text. Call Settle after some. A line of the second reading must not come before Reread.
func (l *Ledger) Add(streamID uint64, reread bool, number int64, text []byte) error {
	s := l.streams[streamID]
	if s == nil {
		return ErrUnknownStream
	}
	if reread != l.rereading {
		return nil // a late retry of the first reading
	}
	at, repeat := len(s.arrived), false
	if at > 0 && number <= s.arrived[at-1] {
		at, repeat = slices.BinarySearch(s.arrived, number)
	}
	if repeat || number <= s.line {
		return nil
	}
	var f line.Head
	if !f.Read(text) {
		_, err := line.Parse(text)
		return fmt.Errorf("%s: span line %d was changed on its way here: %w", s.Name, number, err)
	}
	if at == len(s.arrived) {
		s.arrived = append(s.arrived, number)
	} else {
		s.arrived = slices.Insert(s.arrived, at, number)
	}
	l.markChanged(s)
	var position int64
	width := l.clock.Window
	switch {
	case l.clock.Whole || l.rereading:
		width = window.End
	case l.clock.ByTime:
		position = f.Start
	default:
		position = number
	}

	i, fresh := l.traces.Index(&f.TraceID), false
	if i < 0 {
		i, fresh = l.traces.Add(f.TraceID)
	}
	t := &l.traces.At(i).Value
	if t.state == traceWithdrawn {
		t.state = traceOpen
		fresh = true
	}
	if t.state != traceOpen {
		t.state = traceIncomplete
		return l.breach(text, s, number)
	}
	if fresh || position < t.first {
		// Any line beyond this is a breach, which Add will see.
		t.first = position
		l.open.Push(window.Plus(t.first, width), i)
	}
	t.last = max(t.last, position)
	t.latest = l.store.add(&f, position, text, t.latest)
	t.spans++
	l.longest = max(l.longest, int(t.spans))
	if t.last-t.first > width {
		return l.breach(text, s, number)
	}
	return nil
}

// breach is for a line beyond the window. Unless that is trusted, the trace will be read again.
func (l *Ledger) breach(text []byte, s *stream, number int64) error {
	if l.tolerant || !l.clock.Trust {
		return nil
	}
	return fmt.Errorf("trace %s, seen at span line %d of %s, is wider than %s; set window::trust to false, which reads such a trace again, or the checksum exporter's on_breach to mark",
		text[:bytes.IndexByte(text, '|')], number, s.Name, window.DescribeWidth(l.clock))
}

// Announce takes a stream's next count. Call Settle after it.
func (l *Ledger) Announce(r wire.Released) error {
	s := l.streams[r.Stream]
	if s == nil {
		return ErrUnknownStream
	}
	s.announced = append(s.announced, r)
	if r.Through == window.End {
		l.unannounced--
	}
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
	whole := make([]*trace, 0, tracesTogether)
	for i := range l.open.PopThrough(l.through.Least()) {
		whole = append(whole, &l.traces.At(i).Value)
		if len(whole) == tracesTogether {
			l.finish(whole)
			whole = whole[:0]
		}
	}
	l.finish(whole)
	l.hasher.batch.Flush()
	return nil
}

// tracesTogether is how many are fetched from memory side by side.
const tracesTogether = 16

func (l *Ledger) finish(traces []*trace) {
	var latest [tracesTogether]spanRef
	for i, t := range traces {
		latest[i] = t.latest
	}
	l.store.prefetch(latest[:])
	for _, t := range traces {
		if t.state == traceOpen {
			l.hasher.finish(t, &l.store, l.clock.Window)
			l.hashed++
		}
	}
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

// IsAnnounced reports whether every stream's last count has come, so that all lines should have been exported.
func (l *Ledger) IsAnnounced() bool { return l.unannounced == 0 }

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
