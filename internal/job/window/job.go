package window

import (
	"fmt"
	"slices"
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
	return fmt.Sprintf("starts %v before an earlier line; raise window::disorder, or sort the file by start time", e.Behind)
}

// Job is one processor's window in a job. P is whatever holds the lines.
//
// What it keeps depends on positions alone: it acts on evidence, its own too,
// only when that comes back from the log, and only once the rule has passed.
type Job[P any] struct {
	rule     rule
	clock    wire.Clock
	verdicts *jobVerdicts
	local    map[uint64]*stream[P]
	memory   jobMemory
}

// stream is one that this node reads.
type stream[P any] struct {
	batches queue[*batch[P]]
	// lines counts those added, and greatest is their greatest position.
	lines, greatest int64
	watermark       int64

	unsent      []wire.Finding
	unsentBytes int
	sent        int64 // the last watermark published

	releasedLine, releasedThrough int64
}

// batch is Lines[from:to]. By time, a block of a sparse stream is cut into
// several, or it would hold up the backend for as long as it spans.
type batch[P any] struct {
	lines    *Lines[P]
	from, to int
	// before counts the stream's lines before Lines.
	before int64
	// No line of this batch or a later one lies before floor, and none of this one after end.
	floor, end int64
	// watermark is the stream's once this batch was read.
	watermark int64
	// bytes is set on the last batch of its Lines.
	bytes int
}

func (b *batch[P]) position(i int) int64 {
	if b.lines.Starts != nil {
		return b.lines.Starts[i]
	}
	return b.before + int64(i) + 1
}

// unknownStreams stands in the rule for the streams that nobody has claimed yet.
const unknownStreams = 0

// NewJob returns a window that releases nothing until Begin.
func NewJob[P any](clock wire.Clock, policies *policy.Set, maxBytes int) *Job[P] {
	j := &Job[P]{
		rule:     newRule(clock.Window),
		clock:    clock,
		verdicts: newJobVerdicts(clock.Window, policies),
		local:    map[uint64]*stream[P]{},
		memory:   newJobMemory(maxBytes),
	}
	j.rule.mark(unknownStreams, Beginning)
	return j
}

// Direct reports whether one line is enough to keep a trace, for good. If not,
// the job needs a summary of every line.
func (j *Job[P]) Direct() bool { return j.verdicts.direct }

// Begin names every stream of the job.
func (j *Job[P]) Begin(streams []wire.Stream) {
	for _, s := range streams {
		j.rule.mark(s.ID, Beginning)
	}
	j.rule.forget(unknownStreams)
}

func (j *Job[P]) stream(id uint64) *stream[P] {
	s := j.local[id]
	if s == nil {
		s = &stream[P]{greatest: Beginning, watermark: Beginning, sent: Beginning, releasedThrough: Beginning}
		j.local[id] = s
	}
	return s
}

// Add takes a stream's next lines, of which there must be some, once Admit allows.
func (j *Job[P]) Add(id uint64, lines *Lines[P]) error {
	s := j.stream(id)
	batches, err := j.cut(s, lines)
	if err != nil {
		return err
	}
	batches[len(batches)-1].bytes = lines.Bytes
	for _, b := range batches {
		s.batches.push(b)
		s.unsent = j.appendFindings(s.unsent, b)
	}
	s.lines += int64(len(lines.IDs))
	s.unsentBytes += lines.Bytes
	j.memory.held += lines.Bytes
	lines.Keeps, lines.Summaries = nil, nil
	return nil
}

// cut moves the stream's clock over lines, and divides them into batches.
func (j *Job[P]) cut(s *stream[P], lines *Lines[P]) ([]*batch[P], error) {
	if !j.clock.ByTime {
		s.greatest = s.lines + int64(len(lines.IDs))
		s.watermark = s.greatest
		return []*batch[P]{{lines: lines, to: len(lines.IDs), before: s.lines, floor: s.lines + 1, end: s.greatest, watermark: s.watermark}}, nil
	}
	var batches []*batch[P]
	var b *batch[P]
	var limit int64
	for i, start := range lines.Starts {
		if start <= s.watermark {
			return nil, &DisorderError{Index: i, Behind: time.Duration(min(s.greatest-start, End/1000)) * time.Microsecond}
		}
		s.greatest = max(s.greatest, start)
		s.watermark = s.greatest - j.clock.Disorder - 1
		if b == nil || s.greatest > limit {
			b = &batch[P]{lines: lines, from: i, before: s.lines, floor: s.watermark + 1}
			batches, limit = append(batches, b), Plus(s.greatest, j.clock.Window/4)
		}
		b.to, b.end, b.watermark = i+1, s.greatest, s.watermark
	}
	return batches, nil
}

// appendFindings adds one finding for each trace that b has something to say of.
func (j *Job[P]) appendFindings(findings []wire.Finding, b *batch[P]) []wire.Finding {
	at := map[pcommon.TraceID]int{}
	note := func(i int, summary evidence.Summary) {
		id := b.lines.IDs[i]
		if k, ok := at[id]; ok {
			findings[k].Position = min(findings[k].Position, b.position(i))
			findings[k].Summary.Merge(summary)
			return
		}
		at[id] = len(findings)
		findings = append(findings, wire.Finding{ID: id, Position: b.position(i), Summary: summary})
	}
	if !j.Direct() {
		for i := b.from; i < b.to; i++ {
			note(i, b.lines.Summaries[i])
		}
		return findings
	}
	first, _ := slices.BinarySearch(b.lines.Keeps, uint32(b.from))
	last, _ := slices.BinarySearch(b.lines.Keeps, uint32(b.to))
	for _, i := range b.lines.Keeps[first:last] {
		note(int(i), evidence.Summary{})
	}
	return findings
}

// Finish ends a stream.
func (j *Job[P]) Finish(id uint64) { j.stream(id).watermark = End }

// Evidence returns the messages that a stream has to publish. Unless told to
// flush, it waits for a good share of the read-ahead to pile up, since a
// message costs far more than a block. Flush before waiting on Admit, after
// Finish, and now and then.
func (j *Job[P]) Evidence(id uint64, flush bool) []*wire.Evidence {
	s := j.stream(id)
	if s.watermark == s.sent && len(s.unsent) == 0 || !flush && s.unsentBytes < j.share()/3 {
		return nil
	}
	var messages []*wire.Evidence
	for len(s.unsent) > wire.MaxRecords {
		messages = append(messages, &wire.Evidence{Stream: id, Watermark: s.sent, Findings: s.unsent[:wire.MaxRecords]})
		s.unsent = s.unsent[wire.MaxRecords:]
	}
	messages = append(messages, &wire.Evidence{Stream: id, Watermark: s.watermark, Findings: s.unsent})
	s.unsent, s.unsentBytes, s.sent = nil, 0, s.watermark
	return messages
}

// Hear takes the log's next evidence. Each message must come exactly once.
func (j *Job[P]) Hear(e *wire.Evidence) {
	j.verdicts.learn(e.Findings)
	j.rule.mark(e.Stream, e.Watermark)
}

// Traces is how many traces evidence has kept so far.
func (j *Job[P]) Traces() int { return len(j.verdicts.kept) }
