package decide

import (
	"slices"
	"time"

	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/tailbatch/tailbatch/internal/evidence"
)

// Traces is what a node knows of each trace. One is tracked while its spans or a round wait, then remembered for a
// while, and then left to the Observer.
//
// Invariant: each span that is counted in a trace's summary is reported as Forgotten once.
type Traces struct {
	// ClosedUntil is when this node may take spans again, after evidence that it had no room for.
	ClosedUntil time.Duration

	*environment
	tracked traceTable
	recent  recentVerdicts
	dropped droppedFilter
	links   links
	matches ruleMatches
	swept   time.Duration
}

func newTraces(env *environment) *Traces {
	return &Traces{
		environment: env, swept: env.now, tracked: newTraceTable(), recent: newRecentVerdicts(env.account), dropped: droppedFilter{account: env.account},
		links:   links{account: env.account, most: env.MaxLinks, from: map[*trace][]pcommon.TraceID{}},
		matches: ruleMatches{account: env.account, of: map[*trace]*matched{}},
	}
}

// Count is how many are tracked or remembered.
func (ts *Traces) Count() int { return ts.tracked.size + ts.recent.size }

// Free gives back the memory outside the heap, and forgets every verdict.
func (ts *Traces) Free() { ts.recent.free() }

// Tenants lists those that have a trace with this id tracked or remembered. It has to walk every table.
func (ts *Traces) Tenants(id pcommon.TraceID) (tenants []uint64) {
	for t := range ts.tracked.all() {
		if t.key.ID == id {
			tenants = append(tenants, t.key.Tenant)
		}
	}
	for i := range ts.recent.size {
		if ts.recent.at(i).id == id {
			tenants = append(tenants, ts.recent.key(i).Tenant)
		}
	}
	slices.Sort(tenants)
	return slices.Compact(tenants)
}

// Explain reports whether anything is known of a trace, and what.
func (ts *Traces) Explain(key evidence.TraceKey) (Explanation, bool) {
	t, record := ts.find(key)
	if t == nil && record.state == recordAbsent {
		return Explanation{}, false
	}
	e := ts.explanation(key, t, &record)
	if e.Kind == evidence.Undecided && t != nil {
		e.Policies = ts.Policies.Explainer.Matching(key.ID, t.whole(&record))
	}
	return e, true
}

// ForgetAll tells the Observer of every trace, at the end of a run.
func (ts *Traces) ForgetAll() {
	for i := range ts.recent.size {
		if key := ts.recent.key(i); ts.tracked.get(key) == nil {
			ts.forget(key, nil, new(ts.recent.read(i)))
		}
	}
	for _, t := range ts.tracked.sorted() {
		ts.forget(t.key, t, new(ts.recordOf(t)))
	}
}

// find returns a trace, which is nil unless it is tracked, and its record.
func (ts *Traces) find(key evidence.TraceKey) (*trace, verdictRecord) {
	t := ts.tracked.get(key)
	if t == nil {
		return nil, ts.recent.get(key)
	}
	return t, ts.recordOf(t)
}

func (ts *Traces) recordOf(t *trace) (record verdictRecord) {
	if t.remembered {
		record = ts.recent.get(t.key)
	}
	return record
}

// track takes up a trace where its record left off.
func (ts *Traces) track(key evidence.TraceKey, record *verdictRecord) *trace {
	ofTrace, _ := ts.costs()
	ts.account.Force(ofTrace)
	t := record.trace(key)
	ts.tracked.add(t)
	return t
}

// untrack reports whether t was still tracked.
func (ts *Traces) untrack(t *trace) bool {
	if !ts.tracked.remove(t) {
		return false
	}
	ofTrace, _ := ts.costs()
	ts.account.Release(ofTrace)
	ts.links.take(t)
	ts.matches.forget(t)
	ts.owners.Forget(t.key)
	return true
}

// retire stops tracking a trace that has nothing to wait for. The conditions that
// its spans met are remembered, since a late nomination may need them, and a veto above all.
func (ts *Traces) retire(t *trace) {
	if t.isWaiting() || t.round != nil || !ts.untrack(t) {
		return
	}
	record := ts.recordOf(t)
	if t.lostSpans && record.kind == evidence.Undecided {
		if !t.cap.isRefused() {
			record.budget = ts.Policies.Explainer.DroppedBy(t.key.ID, t.local, false)
		}
		ts.logDecision(t.key, t, &record)
	}
	if t.remembered || !t.local.Conditions.Empty() || t.cap.isRefused() {
		record.toldAt = ts.now
		ts.remember(t, &record)
	} else if t.lostSpans {
		ts.dropped.add(ts.now, t.key)
		ts.Observer.Forgotten(t.key.ID, Explanation{Tenant: t.key.Tenant, Spans: int64(t.local.Spans), Budget: ts.Policies.Explainer.BudgetName(record.budget)})
	}
}

func (ts *Traces) remember(t *trace, record *verdictRecord) {
	record.noteLocal(t)
	t.remembered = true
	ts.recent.put(t.key, record)
}

// sweep forgets some of the verdicts that no span can need any longer. It looks at each four times in a window.
func (ts *Traces) sweep() {
	ts.recent.sweep(4*float64(ts.now-ts.swept)/float64(ts.Wait), func(key evidence.TraceKey, toldAt time.Duration, from source) bool {
		if from != fromID {
			toldAt += ts.TTL + ts.slack()
		}
		isOver := ts.isPast(toldAt) && ts.tracked.get(key) == nil
		if isOver {
			ts.forget(key, nil, new(ts.recent.get(key)))
		}
		return isOver
	})
	ts.dropped.forget(ts.now - ts.TTL)
	ts.swept = ts.now
}

// forget leaves a trace to the Observer, but for its spans that wait. t may be nil. Of one that had no span here, only a final verdict matters.
func (ts *Traces) forget(key evidence.TraceKey, t *trace, record *verdictRecord) {
	e := ts.explanation(key, t, record)
	e.Spans = max(e.Spans-e.Held, 0)
	e.Held = 0
	e.Open = false
	if e.Spans > 0 || record.isFinal() {
		ts.Observer.Forgotten(key.ID, e)
	}
}

// hasDroppedSpans reports whether this node has dropped spans of a trace, even before it was last tracked.
func (ts *Traces) hasDroppedSpans(t *trace) bool { return t.lostSpans || ts.dropped.has(t.key) }

// ignoreEvidence counts evidence that there is no room for, and closes the node to the spans that it could concern.
func (ts *Traces) ignoreEvidence() {
	ts.counts.Ignored++
	ts.ClosedUntil = ts.now + ts.Wait
}
