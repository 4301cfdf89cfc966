package window

import (
	"fmt"
	"time"

	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/tailbatch/tailbatch/internal/evidence"
	"github.com/tailbatch/tailbatch/internal/policy"
	"github.com/tailbatch/tailbatch/internal/wire"
)

// Lines is the next run of span lines of a stream. Job borrows IDs and Starts
// until it releases them.
type Lines[P any] struct {
	IDs []pcommon.TraceID
	// Starts has each line's start time, if the clock goes by time.
	Starts []int64
	// Keeps lists the lines that keep their trace, if the job is Direct.
	Keeps []uint32
	// Summaries has each line's summary, if it is not.
	Summaries []evidence.Summary
	// Bytes is the memory that Payload holds.
	Bytes   int
	Payload P
}

// DisorderError is a line whose start time lies behind its stream's watermark.
type DisorderError struct {
	// Index is the line's place in Lines.
	Index  int
	Behind time.Duration
}

func (e *DisorderError) Error() string {
	return fmt.Sprintf("starts %v before an earlier line; raise window::disorder, sort the file by start time, or set window::whole, which needs no order", e.Behind)
}

// Window is one processor's window in a job. P is whatever holds the lines.
//
// What it keeps depends on positions alone: it acts on evidence, its own too,
// only when that comes back from the log, and only once the watermarks have passed.
type Window[P any] struct {
	marks    Watermarks
	begun    bool
	clock    wire.Clock
	verdicts *verdicts
	local    map[uint64]*stream[P]
	// pending has each stream with lines that may not leave yet, under the watermark that the first of them waits for.
	pending Heap[*stream[P]]
	// changed lists the streams that Release has to look at.
	changed []*stream[P]
	memory  jobMemory
	survey  survey
}

// stream is one that this node reads.
type stream[P any] struct {
	id      uint64
	batches queue[batch[P]]
	// lines counts those added, and greatest is their greatest position.
	lines, greatest int64
	watermark       int64
	ahead           readAhead

	unsent      []wire.Finding
	unsentBytes int
	sent        int64 // the last watermark published
	surveyed    bool

	// The lines up to passedLine may leave. They fill the first passed batches, and passedGreatest is their greatest position.
	passed                     int
	passedLine, passedGreatest int64
	changed                    bool

	releasedLine, releasedThrough int64
}

// batch is one call of Add. By time it leaves line by line, or a block of a
// sparse stream would hold up the backend for as long as it spans.
type batch[P any] struct {
	*Lines[P]
	// before counts the stream's lines before it, and end is the stream's greatest position after it.
	before, end int64
}

func (b batch[P]) position(i int) int64 {
	if b.Starts != nil {
		return b.Starts[i]
	}
	return b.before + int64(i) + 1
}

// index is the place in b of the line that follows so many of the stream's.
func (b batch[P]) index(lines int64) int { return int(min(lines-b.before, int64(len(b.IDs)))) }

// unknownStreams stands among the watermarks for the streams that nobody has claimed yet.
const unknownStreams = 0

// New returns a window that releases nothing until Begin.
func New[P any](clock wire.Clock, policies *policy.Set, maxBytes int) *Window[P] {
	j := &Window[P]{
		clock:    clock,
		verdicts: newVerdicts(clock, policies),
		local:    map[uint64]*stream[P]{},
		memory:   jobMemory{limit: maxBytes, pace: shared},
	}
	j.marks.Raise(unknownStreams, Beginning)
	return j
}

// Direct reports whether one line is enough to keep a trace, for good. If not,
// the job needs a summary of every line.
func (j *Window[P]) Direct() bool { return j.verdicts.direct }

// Begin names every stream of the job.
func (j *Window[P]) Begin(streams []wire.Stream) {
	for _, s := range streams {
		j.marks.Raise(s.ID, Beginning)
	}
	j.marks.Raise(unknownStreams, End)
	j.begun = true
	j.memory.ease()
}

func (j *Window[P]) stream(id uint64) *stream[P] {
	s := j.local[id]
	if s == nil {
		s = &stream[P]{id: id, greatest: Beginning, watermark: Beginning, sent: Beginning, passedGreatest: Beginning, releasedThrough: Beginning}
		j.local[id] = s
	}
	return s
}

// Add takes a stream's next lines, of which there must be some, once Admit allows.
func (j *Window[P]) Add(id uint64, lines *Lines[P]) error {
	s := j.stream(id)
	if err := j.advance(s, lines); err != nil {
		return err
	}
	b := batch[P]{Lines: lines, before: s.lines, end: s.greatest}
	s.batches.push(b)
	if !j.clock.Whole {
		s.unsent = j.appendFindings(s.unsent, b)
		s.unsentBytes += lines.Bytes
		s.ahead.add(s.watermark, lines.Bytes)
	}
	s.lines += int64(len(lines.IDs))
	j.memory.held += lines.Bytes
	lines.Keeps, lines.Summaries = nil, nil
	if s.passedLine == b.before {
		j.pass(s)
	}
	return nil
}

// advance moves the stream's clock over lines.
func (j *Window[P]) advance(s *stream[P], lines *Lines[P]) error {
	if !j.clock.ByTime {
		s.greatest = s.lines + int64(len(lines.IDs))
		s.watermark = s.greatest
		return nil
	}
	for i, start := range lines.Starts {
		if start <= s.watermark {
			return &DisorderError{Index: i, Behind: time.Duration(min(s.greatest-start, End/1000)) * time.Microsecond}
		}
		s.greatest = max(s.greatest, start)
		s.watermark = s.greatest - j.clock.Disorder - 1
	}
	return nil
}

// pass counts the lines that may now leave, of a stream that is not pending.
func (j *Window[P]) pass(s *stream[P]) {
	j.touch(s)
	for least := j.marks.Least(); s.passed < len(s.batches.items); s.passed++ {
		b := s.batches.items[s.passed]
		if next := b.end; Plus(next, j.clock.Window) > least {
			for i := b.index(s.passedLine); j.clock.ByTime; i++ {
				next = max(s.passedGreatest, b.Starts[i])
				if Plus(next, j.clock.Window) > least {
					break
				}
				s.passedLine, s.passedGreatest = s.passedLine+1, next
			}
			j.pending.Push(Plus(next, j.clock.Window), s)
			return
		}
		s.passedLine, s.passedGreatest = b.before+int64(len(b.IDs)), b.end
		j.memory.passed += b.Bytes
	}
}

func (j *Window[P]) touch(s *stream[P]) {
	if !s.changed {
		s.changed, j.changed = true, append(j.changed, s)
	}
}

// appendFindings adds one finding for each trace that b has something to say of.
func (j *Window[P]) appendFindings(findings []wire.Finding, b batch[P]) []wire.Finding {
	if j.Direct() && len(b.Keeps) == 0 {
		return findings
	}
	at := map[pcommon.TraceID]int{}
	note := func(i int, summary evidence.Summary) {
		id := b.IDs[i]
		if k, ok := at[id]; ok {
			findings[k].Position = min(findings[k].Position, b.position(i))
			findings[k].Summary.Merge(summary)
			return
		}
		at[id] = len(findings)
		findings = append(findings, wire.Finding{ID: id, Position: b.position(i), Summary: summary})
	}
	for i, summary := range b.Summaries {
		note(i, summary)
	}
	for _, i := range b.Keeps {
		note(int(i), evidence.Summary{})
	}
	return findings
}

// Finish ends a stream.
func (j *Window[P]) Finish(id uint64) {
	s := j.stream(id)
	s.watermark = End
	j.touch(s)
}

// Evidence returns the messages that a stream has to publish. Unless told to
// flush, it waits for a good share of the read-ahead to pile up, since a
// message costs far more than a block. Flush before waiting on Admit, after
// Finish or FinishSurvey, and now and then.
func (j *Window[P]) Evidence(id uint64, flush bool) []*wire.Evidence {
	s := j.stream(id)
	if j.clock.Whole {
		return j.surveyEvidence(s, flush)
	}
	if s.watermark == s.sent && len(s.unsent) == 0 || !flush && s.unsentBytes < j.share()/j.memory.pace.messages {
		return nil
	}
	messages := s.tell(s.unsent, s.watermark)
	s.unsent, s.unsentBytes = nil, 0
	return messages
}

// tell divides findings among messages, of which the last moves the watermark.
func (s *stream[P]) tell(findings []wire.Finding, watermark int64) (messages []*wire.Evidence) {
	for ; len(findings) > wire.MaxRecords; findings = findings[wire.MaxRecords:] {
		messages = append(messages, &wire.Evidence{Stream: s.id, Watermark: s.sent, Findings: findings[:wire.MaxRecords]})
	}
	s.sent = watermark
	return append(messages, &wire.Evidence{Stream: s.id, Watermark: watermark, Findings: findings})
}

// Hear takes the log's next evidence. Each message must come exactly once.
func (j *Window[P]) Hear(e *wire.Evidence) {
	j.verdicts.learn(e.Findings)
	j.marks.Raise(e.Stream, e.Watermark)
	for s := range j.pending.PopThrough(j.marks.Least()) {
		j.pass(s)
	}
	if j.clock.Whole {
		j.hearSurvey(e)
	}
}

// Traces is how many traces evidence has kept so far.
func (j *Window[P]) Traces() int { return j.verdicts.kept.Len() }

// TraceBytes is the memory of the kept ids, and of the summaries of undecided traces.
func (j *Window[P]) TraceBytes() int { return j.verdicts.bytes() }
