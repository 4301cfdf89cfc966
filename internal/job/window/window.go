// Package window decides which of a job's lines are kept.
//
// Window is the state machine. It has no goroutine, socket or clock: blocks of lines and evidence go
// in, and evidence to publish and kept lines come out. Sampler runs it with goroutines and a lock,
// and is the only type here that is safe for concurrent use.
//
// A line may leave once every stream's watermark has reached the line's position plus the window.
// A job may have thousands of streams, so no step visits them all.
package window

import (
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
// only when that comes back from the log, and only once the watermarks have passed.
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
	changed   []*stream[P]
	firstPass firstPass
}

// unknownStreams stands among the watermarks for the streams that nobody has claimed yet.
const unknownStreams = 0

// New returns a window that releases nothing until Begin.
func New[P any](clock wire.Clock, policies *policy.Set, maxBytes int) *Window[P] {
	w := &Window[P]{Admission: newAdmission(maxBytes, clock.Whole), Verdicts: newVerdicts(clock, policies), clock: clock, local: map[uint64]*stream[P]{}}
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
	w.Admission.slowest = w.marks.Least()
	w.Admission.wakeStalled()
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
	if !w.clock.Whole {
		s.unsent = b.appendFindings(s.unsent)
		s.unsentBytes += lines.Bytes
	}
	lines.Keeps, lines.Summaries = nil, nil
	w.Admission.hold(id, s.watermark, lines.Bytes)
	if s.ready.lines == b.before {
		w.markReady(s)
	}
	return nil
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
	w.markChanged(s)
}

// Evidence returns the messages that a stream has to publish. Unless told to
// flush, it waits for a good share of the read-ahead to pile up, since a
// message costs far more than a block. Flush before waiting to be admitted, after
// Finish or FinishFirstPass, and now and then.
func (w *Window[P]) Evidence(id uint64, flush bool) []*wire.Evidence {
	s := w.stream(id)
	if w.clock.Whole {
		return w.firstPassEvidence(s, flush)
	}
	if s.watermark == s.sent && len(s.unsent) == 0 || !flush && s.unsentBytes < w.Admission.bytesPerMessage() {
		return nil
	}
	messages := s.messages(s.unsent, s.watermark)
	s.unsent, s.unsentBytes = nil, 0
	return messages
}

// Hear takes the log's next evidence. Each message must come exactly once.
func (w *Window[P]) Hear(e *wire.Evidence) {
	w.Verdicts.learn(e.Findings)
	w.marks.Raise(e.Stream, e.Watermark)
	w.Admission.slowest = w.marks.Least()
	for s := range w.pending.PopThrough(w.marks.Least()) {
		w.markReady(s)
	}
	if w.clock.Whole {
		w.hearFirstPass(e)
	}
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
}

// Release takes out every line that the watermarks have passed. A stream's last release is through End.
func (w *Window[P]) Release() (releases []Release[P]) {
	// Even an empty stream's end must wait: until Begin, the backend has no ledger to enter it in.
	if !w.begun {
		return nil
	}
	w.Verdicts.settle(w.marks.Least())
	for _, s := range w.changed {
		s.changed = false
		r := s.release(w.Verdicts)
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
