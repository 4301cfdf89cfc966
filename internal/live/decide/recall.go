package decide

import (
	"cmp"
	"slices"
	"time"

	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/tailbatch/tailbatch/internal/evidence"
	"github.com/tailbatch/tailbatch/internal/wire"
)

// Archive has the spans that were dropped. It answers later, through a Recall.
type Archive interface {
	// Nominated is told of each new round, in case a drop has matched spans that are otherwise forgotten.
	Nominated(evidence.TraceKey)
	// Kept is told of each new keep. lost says that this node is known to have dropped spans of it.
	Kept(key evidence.TraceKey, why Outcome, lost bool)
}

// Recall is what changes a Decider's mind from outside its window.
type Recall struct{ verdicts *verdicts }

// Keep keeps every tenant's trace with one of these ids that has spans waiting, whatever the policies say. It returns how many each id had.
func (r Recall) Keep(now time.Duration, ids []pcommon.TraceID) (spans []uint64) {
	v, index := r.verdicts, make(map[pcommon.TraceID]int, len(ids))
	v.now, spans = now, make([]uint64, len(ids))
	for i, id := range ids {
		index[id] = i
	}
	var waiting []*trace
	for t := range v.traces.all() {
		if _, asked := index[t.key.ID]; asked && t.first != nil {
			waiting = append(waiting, t)
		}
	}
	slices.SortFunc(waiting, func(a, b *trace) int {
		return cmp.Or(index[a.key.ID]-index[b.key.ID], cmp.Compare(a.key.Tenant, b.key.Tenant))
	})
	for _, t := range waiting {
		for h := t.first; h != nil; h = h.next {
			spans[index[t.key.ID]] += uint64(h.spans)
		}
		m := wire.TraceVerdict{
			Key: t.key, Round: v.pastOf(t).round + 1, Cause: evidence.NoPolicy, Rule: evidence.ByRequest,
			Verdict: evidence.Verdict{Kind: evidence.Keep, Threshold: evidence.UnknownThreshold},
		}
		v.conclude(t, &m, origin{author: v.fleet.ID, unheard: true, untold: true})
	}
	return spans
}

// Veto proposes to veto a candidate, of which a drop has matched earlier spans. Peers keep a silent one whatever is said.
func (r Recall) Veto(now time.Duration, key evidence.TraceKey, cause uint16) {
	v := r.verdicts
	v.now = now
	if t := v.traces.get(key); t != nil && t.round != nil && t.round.proposal == nil && !t.round.silent {
		v.propose(t, wire.TraceVerdict{Key: key, Round: t.round.number, Verdict: evidence.Verdict{Kind: evidence.Veto}, Cause: cause}, true)
	}
}

// Found says whether all of a kept trace's dropped spans were still there. It is only for one that is known to have some.
func (r Recall) Found(key evidence.TraceKey, all bool) {
	v := r.verdicts
	if p := v.recent.get(key); !all {
		v.stats.Partial++
	} else if p.kind == evidence.Keep {
		p.lost = false
		v.recent.put(key, &p)
	}
}
