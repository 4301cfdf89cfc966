package decide

import (
	"cmp"
	"slices"
	"time"

	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/tailbatch/tailbatch/internal/evidence"
)

// Archive has the spans that were dropped. It answers later, through a Recall.
type Archive interface {
	// Nominated is told of each new round, in case a drop has matched spans that are otherwise forgotten.
	Nominated(evidence.TraceKey)
	// Kept is told of each new keep. lost says that this node is known to have dropped spans of it.
	Kept(key evidence.TraceKey, why Outcome, lost bool)
}

// Recall is what changes a Decider's mind from outside its window.
type Recall struct {
	*environment
	judge  *judge
	traces *Traces
}

// Keep keeps every tenant's trace with one of these ids that has spans waiting, whatever the policies say. It returns how many each id had.
func (r Recall) Keep(now time.Duration, ids []pcommon.TraceID) []uint64 {
	r.now = now
	index := make(map[pcommon.TraceID]int, len(ids))
	for i, id := range ids {
		index[id] = i
	}
	var waiting []*trace
	for t := range r.traces.tracked.all() {
		if _, asked := index[t.key.ID]; asked && t.isWaiting() {
			waiting = append(waiting, t)
		}
	}
	slices.SortFunc(waiting, func(a, b *trace) int {
		return cmp.Or(index[a.key.ID]-index[b.key.ID], cmp.Compare(a.key.Tenant, b.key.Tenant))
	})
	spans := make([]uint64, len(ids))
	for _, t := range waiting {
		spans[index[t.key.ID]] += uint64(t.waitingSpans())
		r.judge.publish(t, decision{
			Verdict: evidence.Verdict{Kind: evidence.Keep, Threshold: evidence.UnknownThreshold},
			round:   r.traces.recordOf(t).round + 1, cause: evidence.NoPolicy, rule: evidence.ByRequest,
		}, false)
	}
	return spans
}

// Veto proposes to veto a candidate, of which a drop has matched earlier spans. Peers keep a presumed one whatever is said.
func (r Recall) Veto(now time.Duration, key evidence.TraceKey, cause uint16) {
	r.now = now
	if t := r.traces.tracked.get(key); t != nil && t.round != nil && t.round.phase != proposed && t.round.phase != presumed {
		r.judge.publish(t, decision{Verdict: evidence.Verdict{Kind: evidence.Veto}, round: t.round.number, cause: cause}, true)
	}
}

// Found says whether all of a kept trace's dropped spans were still there. It is only for one that is known to have some.
func (r Recall) Found(key evidence.TraceKey, all bool) {
	if record := r.traces.recent.get(key); !all {
		r.counts.Partial++
	} else if record.kind == evidence.Keep {
		record.lostSpans = false
		r.traces.recent.put(key, &record)
	}
}
