// Package window decides which of a job's lines are kept.
//
// Window is the state machine. It has no goroutine, socket or clock: blocks of lines and evidence go
// in, and evidence to publish and kept lines come out. Sampler runs it with goroutines and a lock,
// and is the only type here that is safe for concurrent use.
//
// Nothing promises that a trace fits the window. So a Sampler also notes which traces each block had, finds at the end
// those that it has not handed on whole, and has their blocks read again.
//
// A line may leave once every stream's watermark has reached the line's position plus the window.
// A job may have thousands of streams, so no step visits them all.
package window

import (
	"slices"

	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/tailbatch/tailbatch/internal/evidence"
	"github.com/tailbatch/tailbatch/internal/policy"
	"github.com/tailbatch/tailbatch/internal/wire"
)

// Lines is the next run of span lines of a stream. The window borrows IDs and Starts until it releases them.
type Lines[P any] struct {
	IDs []pcommon.TraceID
	// Starts has each line's start time, if the clock goes by time.
	Starts []int64
	// Keeps lists the lines that keep their trace, if the verdicts are Direct.
	Keeps []uint32
	// Summaries has each line's summary, if they are not.
	Summaries []evidence.Summary
	// Bytes is the memory that Payload holds.
	Bytes   int
	Payload P
}

// Window is one processor's window in a job. P is whatever holds the lines.
//
// What it keeps depends on positions alone. It acts on evidence, its own too,
// only when it is given to Hear, and only once the watermarks have passed.
type Window[P any] struct {
	Admission *Admission
	Verdicts  *Verdicts

	clock wire.Clock
	marks Watermarks
	begun bool
	local map[uint64]*stream[P]
	// pending has each stream with lines that may not leave yet, under the watermark that the first of them waits for.
	pending Heap[*stream[P]]
	// changed lists the streams that Release has to look at.
	changed []*stream[P]
	// pooled has the unsent findings of all this node's streams with window::whole, where no watermark moves before a stream's end.
	pooled []wire.Finding
	// kept has the lines of the last releases. Its memory is used again.
	kept []KeptLine[P]
}

// unknownStreams stands among the watermarks for the streams that nobody has claimed yet.
const unknownStreams = 0

// New returns a window that releases nothing until Begin.
func New[P any](clock wire.Clock, policies *policy.Set, maxBytes int) *Window[P] {
	w := &Window[P]{Admission: newAdmission(maxBytes), Verdicts: newVerdicts(clock, policies), clock: clock, local: map[uint64]*stream[P]{}}
	w.marks.Raise(unknownStreams, Beginning)
	return w
}

// Begin names every stream of the job.
func (w *Window[P]) Begin(streams []wire.Stream) {
	for _, s := range streams {
		w.marks.Raise(s.ID, Beginning)
	}
	w.marks.Raise(unknownStreams, End)
	w.begun = true
	w.followWatermarks()
	w.Admission.wakeStalled()
}

func (w *Window[P]) followWatermarks() {
	w.Admission.slowest = w.marks.Least()
	for s := range w.pending.PopThrough(w.marks.Least()) {
		w.markReady(s)
	}
}

func (w *Window[P]) stream(id uint64) *stream[P] {
	if w.local[id] == nil {
		w.local[id] = newStream[P](id, w.clock)
	}
	return w.local[id]
}

// Add takes a stream's next lines, of which there must be some, once Admission allows.
func (w *Window[P]) Add(id uint64, lines *Lines[P]) error {
	s := w.stream(id)
	b, err := s.add(lines)
	if err != nil {
		return err
	}
	s.unsent = b.appendFindings(s.unsent)
	s.unsentBytes += lines.Bytes
	lines.Keeps, lines.Summaries = nil, nil
	w.Admission.hold(id, s.watermark, lines.Bytes)
	if s.ready.lines == b.before {
		w.markReady(s)
	}
	return nil
}

// Survey takes the place of Add with window::whole. The lines only yield evidence, and are not held.
func (w *Window[P]) Survey(lines *Lines[P]) {
	w.pooled = heldBlock[P]{Lines: lines}.appendFindings(w.pooled)
}

// markReady finds the lines that may now leave a stream, which must not be pending.
func (w *Window[P]) markReady(s *stream[P]) {
	w.markChanged(s)
	bytes, awaited := s.markReady(w.marks.Least())
	w.Admission.ready += bytes
	if s.ready.lines < s.lines {
		w.pending.Push(awaited, s)
	}
}

func (w *Window[P]) markChanged(s *stream[P]) {
	if !s.changed {
		s.changed = true
		w.changed = append(w.changed, s)
	}
}

// Finish ends a stream.
func (w *Window[P]) Finish(id uint64) {
	s := w.stream(id)
	s.watermark = End
	if !w.clock.Whole {
		w.markChanged(s)
	}
}

// IsAwaited reports whether the job's lowest watermark is the last that a stream has published.
func (w *Window[P]) IsAwaited(id uint64) bool { return w.stream(id).sent <= w.marks.Least() }

// HasReady reports whether Release has anything to do.
func (w *Window[P]) HasReady() bool {
	return len(w.changed) > 0 || w.Verdicts.waiting.Len() > 0 || w.IsOver()
}

// IsOver reports whether all evidence is in. The next Release then leaves the window empty.
func (w *Window[P]) IsOver() bool { return w.marks.Least() == End }

// Evidence returns the messages that a stream has to publish. Unless told to
// flush, it waits for a good share of the read-ahead to pile up, since a
// message costs far more than a block. Flush before a stream that IsAwaited
// waits to be admitted, after Finish, and now and then.
func (w *Window[P]) Evidence(id uint64, flush bool) []*wire.Evidence {
	s := w.stream(id)
	if w.clock.Whole {
		return w.pooledEvidence(s, flush)
	}
	if s.watermark == s.sent && len(s.unsent) == 0 || !flush && s.unsentBytes < w.Admission.bytesPerMessage() {
		return nil
	}
	messages := s.messages(s.unsent, s.watermark)
	s.unsent, s.unsentBytes = nil, 0
	return messages
}

func (w *Window[P]) pooledEvidence(s *stream[P], flush bool) []*wire.Evidence {
	findings := w.pooled
	if s.watermark == s.sent && (s.sent == End || len(findings) == 0 || !flush && len(findings) < wire.MaxRecords) {
		return nil
	}
	w.pooled = nil
	return s.messages(findings, s.watermark)
}

// Hear takes a stream's next evidence. Each finding must come exactly once.
func (w *Window[P]) Hear(e *wire.Evidence) {
	w.Verdicts.learn(e.Findings)
	w.marks.Raise(e.Stream, e.Watermark)
	w.followWatermarks()
}

// Release is what leaves one stream's window.
type Release[P any] struct {
	Stream uint64
	Kept   []KeptLine[P]
	// Spent lists the payloads that the window is done with, once Kept is read.
	// Pass SpentBytes to Admission.Free after that.
	Spent      []P
	SpentBytes int
	// Line counts the stream's lines that have left, and all others lie beyond Through.
	Line, Through int64
}

// KeptLine is a line of a kept trace.
type KeptLine[P any] struct {
	Payload P
	// Index is the line's place in its Lines, and Line its number in the stream.
	Index int
	Line  int64
	// Verdict is nil where the policies stamp nothing on spans.
	Verdict *evidence.Verdict
	// Repeated is set in a second reading, on a line that the first has handed on. Only a checksum exporter needs it again.
	Repeated bool
}

// Release takes out every line that the watermarks have passed. A stream's last release is through End.
// The result is valid until the next call.
func (w *Window[P]) Release() (releases []Release[P]) {
	// Even an empty stream's end must wait: until Begin, the backend has no ledger to enter it in.
	if !w.begun {
		return nil
	}
	w.Verdicts.settle(w.marks.Least())
	w.kept = slices.Delete(w.kept, 0, len(w.kept))
	for _, s := range w.changed {
		s.changed = false
		r := s.release(w.Verdicts, w.kept)
		w.kept, r.Kept = r.Kept, r.Kept[len(w.kept):]
		if r.Through > s.releasedThrough || len(r.Kept) > 0 || len(r.Spent) > 0 {
			s.releasedThrough = r.Through
			w.Admission.ready -= r.SpentBytes
			w.Admission.leaving += r.SpentBytes
			releases = append(releases, r)
		}
	}
	w.changed = w.changed[:0]
	return releases
}
