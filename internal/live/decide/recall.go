package decide

import (
	"cmp"
	"slices"
	"time"

	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/tailbatch/tailbatch/internal/evidence"
	"github.com/tailbatch/tailbatch/internal/memory"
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

// Keep keeps every tenant's trace with one of these ids, whatever the policies say: its spans that wait, and any that come within TTL.
// It returns how many each id had waiting.
func (r Recall) Keep(now time.Duration, ids []pcommon.TraceID) []uint64 {
	r.now = now
	index := make(map[pcommon.TraceID]int, len(ids))
	for i, id := range ids {
		index[id] = i
		r.judge.asked.add(now, id)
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
		r.judge.keepByRequest(t)
	}
	r.judge.logs.keepAsked()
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

// Asked lists the ids that Keep still holds for.
func (r Recall) Asked() (ids []pcommon.TraceID) {
	for _, one := range r.judge.asked.order {
		if r.judge.asked.at[one.id] == one.at {
			ids = append(ids, one.id)
		}
	}
	return ids
}

// askedIDs are those that operators have lately asked for. A request names no tenant, so they cannot be verdicts yet.
type askedIDs struct {
	account *memory.Account
	// at has the last time of each. order is oldest first, and has an id again for each later time.
	at    map[pcommon.TraceID]time.Duration
	order []askedID
}

type askedID struct {
	id pcommon.TraceID
	at time.Duration
}

func (a *askedIDs) add(now time.Duration, id pcommon.TraceID) {
	if at, known := a.at[id]; (!known || at != now) && a.account.Spare(askedCost) {
		a.account.Force(askedCost)
		a.at[id], a.order = now, append(a.order, askedID{id, now})
	}
}

func (a *askedIDs) has(id pcommon.TraceID) bool {
	_, has := a.at[id]
	return has
}

func (a *askedIDs) forget(before time.Duration) {
	for ; len(a.order) > 0 && a.order[0].at <= before; a.order = a.order[1:] {
		if oldest := a.order[0]; a.at[oldest.id] == oldest.at {
			delete(a.at, oldest.id)
		}
		a.account.Release(askedCost)
	}
}
