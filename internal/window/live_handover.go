package window

import (
	"iter"
	"time"

	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/tailbatch/tailbatch/internal/policy"
	"github.com/tailbatch/tailbatch/internal/wire"
)

// A window outlives a reload or a restart as its undecided spans, which the
// next one judges afresh by its own policies, and its final verdicts.

// Held yields each payload that has undecided spans, with the ids of their traces.
func (l *Live[P]) Held() iter.Seq2[P, []pcommon.TraceID] {
	ids := map[*liveBatch[P]][]pcommon.TraceID{}
	for t := range l.traces.all() {
		for _, h := range t.holds {
			ids[h.batch] = append(ids[h.batch], t.key.ID)
		}
	}
	return func(yield func(P, []pcommon.TraceID) bool) {
		for b, held := range ids {
			if !yield(b.payload, held) {
				return
			}
		}
	}
}

// Verdicts returns the final verdicts that are remembered.
func (l *Live[P]) Verdicts() []wire.TraceVerdict {
	var all []wire.TraceVerdict
	for t := range l.traces.all() {
		if t.isFinal() {
			all = append(all, t.verdict)
		}
	}
	return all
}

// TakeJournal returns the final verdicts since the last call.
func (l *Live[P]) TakeJournal() []wire.TraceVerdict {
	journal := l.journal
	l.journal = nil
	return journal
}

// Recall takes an earlier window's verdicts, and publishes them again: the log
// may have gone down with it.
func (l *Live[P]) Recall(now time.Duration, earlier *wire.Tick) {
	l.advance(int64(now))
	for _, v := range earlier.Verdicts {
		v.Verdict.Charges = nil
		if earlier.Policies != l.hash {
			v.Verdict.Policies, v.Cause = nil, policy.NoPolicy
		}
		l.hearVerdict(l.self, v, true, true)
		l.announce(v)
	}
}
