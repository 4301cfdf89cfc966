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

// Release takes out every line that the watermarks have passed. A stream's last
// release is through End.
func (j *Window[P]) Release() []Release[P] {
	// Even an empty stream's end must wait: until Begin, the backend has no ledger to enter it in.
	if !j.begun {
		return nil
	}
	j.verdicts.settle(j.marks.Least())
	var releases []Release[P]
	for _, s := range j.changed {
		r := j.release(s)
		if r.Through > s.releasedThrough || len(r.Kept) > 0 || len(r.Spent) > 0 {
			s.releasedThrough = r.Through
			j.memory.passed -= r.SpentBytes
			j.memory.leaving += r.SpentBytes
			releases = append(releases, r)
		}
	}
	j.changed = j.changed[:0]
	return releases
}

func (j *Window[P]) release(s *stream[P]) Release[P] {
	r := Release[P]{Stream: s.id, Line: s.passedLine, Through: s.watermark}
	s.changed = false
	for s.releasedLine < s.passedLine {
		b := s.batches.items[0]
		to := b.index(s.passedLine)
		r.Kept = j.appendKept(r.Kept, b, b.index(s.releasedLine), to)
		s.releasedLine = b.before + int64(to)
		if to == len(b.IDs) {
			r.Spent, r.SpentBytes = append(r.Spent, s.batches.pop().Payload), r.SpentBytes+b.Bytes
		}
	}
	s.passed = 0
	if len(s.batches.items) > 0 {
		b := s.batches.items[0]
		r.Through = max(s.passedGreatest, b.position(b.index(s.passedLine))) - j.clock.Disorder - 1
	}
	return r
}

func (j *Window[P]) appendKept(kept []KeptLine[P], b batch[P], from, to int) []KeptLine[P] {
	v, ids := j.verdicts, b.IDs[:to]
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
