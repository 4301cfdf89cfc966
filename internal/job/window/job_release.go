package window

import "github.com/tailbatch/tailbatch/internal/evidence"

// Release is what leaves one stream's window.
type Release[P any] struct {
	Stream uint64
	Kept   []KeptLine[P]
	// Spent lists the payloads that the window is done with, once Kept is read.
	// Pass SpentBytes to Free after that.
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

// Release takes out every batch that the rule has passed. A stream's last
// release is through End.
func (j *Job[P]) Release() []Release[P] {
	// Even an empty stream's end must wait: until Begin, the backend has no ledger to enter it in.
	if _, early := j.rule.marks[unknownStreams]; early {
		return nil
	}
	j.verdicts.settle(j.rule.least)
	var releases []Release[P]
	for id, s := range j.local {
		r := Release[P]{Stream: id}
		for b := range s.batches.popWhile(func(b *batch[P]) bool { return j.rule.passed(b.end) }) {
			r.Kept = j.appendKept(r.Kept, b)
			s.releasedLine = b.before + int64(b.to)
			if b.to == len(b.lines.IDs) {
				r.Spent, r.SpentBytes = append(r.Spent, b.lines.Payload), r.SpentBytes+b.bytes
			}
		}
		r.Line, r.Through = s.releasedLine, s.watermark
		if len(s.batches.items) > 0 {
			r.Through = s.batches.items[0].floor - 1
		}
		if r.Through > s.releasedThrough || len(r.Kept) > 0 || len(r.Spent) > 0 {
			s.releasedThrough = r.Through
			j.memory.leaving += r.SpentBytes
			releases = append(releases, r)
		}
	}
	return releases
}

func (j *Job[P]) appendKept(kept []KeptLine[P], b *batch[P]) []KeptLine[P] {
	v, ids := j.verdicts, b.lines.IDs[:b.to]
	for i := b.from; i < len(ids); i++ {
		if !v.byID {
			if i += v.filter.skip(ids[i:]); i == len(ids) {
				break
			}
		}
		if verdict, ok := v.keeps(ids[i], b.position(i)); ok {
			kept = append(kept, KeptLine[P]{Payload: b.lines.Payload, Index: i, Line: b.before + int64(i) + 1, Verdict: verdict})
		}
	}
	return kept
}
