package window

import (
	"fmt"
	"time"

	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/tailbatch/tailbatch/internal/evidence"
	"github.com/tailbatch/tailbatch/internal/wire"
)

// stream holds the lines of one stream that this node reads. A line is added, then ready to leave, and then released.
type stream[P any] struct {
	id     uint64
	clock  wire.Clock
	blocks queue[heldBlock[P]]
	// lines counts those that were added, and greatest is their greatest position.
	lines, greatest int64
	watermark       int64

	// unsent is the findings in the last unsentBytes of lines. sent is the last watermark that was published.
	unsent      []wire.Finding
	unsentBytes int
	sent        int64

	ready                          readyLines
	releasedLines, releasedThrough int64
	// changed is set while the stream is on the window's list for the next release.
	changed bool
}

// readyLines describes the lines, from the start of a stream, that may leave.
type readyLines struct {
	// blocks is how many of the held blocks they fill.
	blocks          int
	lines, greatest int64
}

func newStream[P any](id uint64, clock wire.Clock) *stream[P] {
	return &stream[P]{
		id: id, clock: clock, greatest: Beginning, watermark: Beginning, sent: Beginning,
		ready: readyLines{greatest: Beginning}, releasedThrough: Beginning,
	}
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

// add holds lines, and moves the watermark over them.
func (s *stream[P]) add(lines *Lines[P]) (heldBlock[P], error) {
	b := heldBlock[P]{Lines: lines, before: s.lines}
	for i, start := range lines.Starts {
		if start <= s.watermark {
			return b, &DisorderError{Index: i, Behind: time.Duration(min(s.greatest-start, End/1000)) * time.Microsecond}
		}
		s.greatest = max(s.greatest, start)
		s.watermark = s.greatest - s.clock.Disorder - 1
	}
	s.lines += int64(len(lines.IDs))
	if !s.clock.ByTime {
		s.greatest, s.watermark = s.lines, s.lines
	}
	b.end = s.greatest
	s.blocks.push(b)
	return b, nil
}

// markReady moves ready over the lines that the slowest watermark has passed. It returns the size of
// the blocks that became ready, and the watermark that the next line waits for, if there is such a line.
func (s *stream[P]) markReady(slowest int64) (bytes int, awaited int64) {
	for _, b := range s.blocks.items[s.ready.blocks:] {
		if next := b.end; Plus(next, s.clock.Window) > slowest {
			// By time a block leaves line by line, or one of a sparse stream would hold up the backend for as long as it spans.
			for i := b.index(s.ready.lines); s.clock.ByTime; i++ {
				next = max(s.ready.greatest, b.Starts[i])
				if Plus(next, s.clock.Window) > slowest {
					break
				}
				s.ready.lines++
				s.ready.greatest = next
			}
			return bytes, Plus(next, s.clock.Window)
		}
		s.ready = readyLines{blocks: s.ready.blocks + 1, lines: b.before + int64(len(b.IDs)), greatest: b.end}
		bytes += b.Bytes
	}
	return bytes, End
}

// release takes out the lines that are ready. The result's Kept is kept, with its own lines appended.
func (s *stream[P]) release(v *Verdicts, kept []KeptLine[P]) Release[P] {
	r := Release[P]{Stream: s.id, Kept: kept, Line: s.ready.lines, Through: s.watermark}
	for s.releasedLines < s.ready.lines {
		b := s.blocks.items[0]
		to := b.index(s.ready.lines)
		r.Kept = b.appendKept(r.Kept, v, b.index(s.releasedLines), to)
		s.releasedLines = b.before + int64(to)
		if to == len(b.IDs) {
			r.Spent = append(r.Spent, s.blocks.pop().Payload)
			r.SpentBytes += b.Bytes
		}
	}
	s.ready.blocks = 0
	if len(s.blocks.items) > 0 {
		b := s.blocks.items[0]
		r.Through = max(s.ready.greatest, b.position(b.index(s.ready.lines))) - s.clock.Disorder - 1
	}
	return r
}

// messages divides findings among messages, of which the last moves the watermark.
func (s *stream[P]) messages(findings []wire.Finding, watermark int64) (messages []*wire.Evidence) {
	for ; len(findings) > wire.MaxRecords; findings = findings[wire.MaxRecords:] {
		messages = append(messages, &wire.Evidence{Stream: s.id, Watermark: s.sent, Findings: findings[:wire.MaxRecords]})
	}
	s.sent = watermark
	return append(messages, &wire.Evidence{Stream: s.id, Watermark: watermark, Findings: findings})
}

// heldBlock is some Lines, and their place in their stream.
type heldBlock[P any] struct {
	*Lines[P]
	// before counts the stream's lines before it, and end is the stream's greatest position after it.
	before, end int64
}

func (b heldBlock[P]) position(i int) int64 {
	if b.Starts != nil {
		return b.Starts[i]
	}
	return b.before + int64(i) + 1
}

// index is the place in b of the line that follows so many of the stream's.
func (b heldBlock[P]) index(lines int64) int { return int(min(lines-b.before, int64(len(b.IDs)))) }

// appendFindings adds one finding for each trace that has a summary or a keep in b.
func (b heldBlock[P]) appendFindings(findings []wire.Finding) []wire.Finding {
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

// appendKept adds the kept lines among b's lines from one index up to another.
func (b heldBlock[P]) appendKept(kept []KeptLine[P], v *Verdicts, from, to int) []KeptLine[P] {
	ids := b.IDs[:to]
	for i := from; i < to; i++ {
		if !v.byID {
			i += v.filter.skip(ids[i:])
			if i == to {
				break
			}
		}
		if verdict, ok := v.keeps(ids[i], b.position(i)); ok {
			kept = append(kept, KeptLine[P]{Payload: b.Payload, Index: i, Line: b.before + int64(i) + 1, Verdict: verdict})
		}
	}
	return kept
}
