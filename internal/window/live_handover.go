package window

import (
	"iter"
	"slices"
	"time"

	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/tailbatch/tailbatch/internal/evidence"
	"github.com/tailbatch/tailbatch/internal/wire"
)

// A window outlives a reload or a restart as its undecided spans, which the
// next one judges afresh by its own policies, its final verdicts, and its Testament.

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

// Testament returns what else the next run must Recall: the peers to wait for, whom an emptied log
// would not name, and the drop matches that nobody has been told of.
func (l *Live[P]) Testament() []wire.Message {
	var messages []wire.Message
	for id, who := range l.known {
		if who.waited && id != l.self {
			messages = append(messages, wire.Message{Member: id, Tick: &wire.Tick{Policies: who.policies, Node: who.node}})
		}
	}
	var vetoes []wire.TraceSummary
	for t := range l.traces.all() {
		if t.lost && l.vetoedQuietly(t) {
			vetoes = append(vetoes, wire.TraceSummary{Key: t.key, Summary: evidence.Summary{Leaves: t.local.Leaves, Spans: 1}})
		}
	}
	for some := range slices.Chunk(vetoes, wire.MaxRecords) {
		messages = append(messages, wire.Message{Tick: &wire.Tick{Policies: l.hash, Summaries: some}})
	}
	return messages
}

// vetoedQuietly reports whether this node would answer any nomination with a veto, but has had none.
func (l *Live[P]) vetoedQuietly(t *trace[P]) bool {
	return !t.isFinal() && !t.isOpen() && l.Policies.Early(t.key.ID, t.local).Kind == evidence.Veto
}

// Recall takes an earlier window's verdicts, or a message of its Testament. It publishes
// the verdicts again: the log may have gone down with it.
func (l *Live[P]) Recall(now time.Duration, m wire.Message) {
	l.advance(int64(now))
	earlier := m.Tick
	if m.Member != ownClock && l.known[m.Member] == nil {
		who := l.meet(m.Member, l.now)
		who.node, who.policies = earlier.Node, earlier.Policies
	}
	for _, s := range earlier.Summaries {
		if earlier.Policies == l.hash {
			t := l.trace(s.Key)
			t.local.Merge(s.Summary)
			t.lost = true
			l.consider(t, true)
			l.retire(t)
		}
	}
	l.recalling = true
	defer func() { l.recalling = false }()
	for _, v := range earlier.Verdicts {
		v.Verdict.Charges = nil
		if earlier.Policies != l.hash {
			v.Verdict.Policies, v.Cause = nil, evidence.NoPolicy
		}
		l.hearVerdict(l.self, v, true, true)
		l.announce(v)
	}
}
