package decide

import (
	"time"

	"github.com/tailbatch/tailbatch/internal/evidence"
	"github.com/tailbatch/tailbatch/internal/live/peers"
	"github.com/tailbatch/tailbatch/internal/memory"
)

// holdings is what a node has of each trace: tracked while spans or a round wait, then remembered, and then
// left to the Observer. It lets spans go when it is told to, and opens no round and gives no verdict.
//
// Invariant: each span that is counted in a trace's summary is reported as Forgotten once.
type holdings struct {
	Config
	fleet   *peers.Fleet
	account *memory.Account
	now     time.Duration

	window  window
	traces  table
	recent  recentVerdicts
	dropped dropped
	links   links
	matches matches

	owners  *peers.Owners
	journal *journal
	stats   Stats
	// doubtsRestored says that the spans of an earlier run count as unconfirmed.
	doubtsRestored bool
}

// find returns a trace, which is nil unless it is tracked, and its past.
func (h *holdings) find(key evidence.TraceKey) (t *trace, p verdictRecord) {
	t = h.traces.get(key)
	if t == nil || t.remembered {
		p = h.recent.get(key)
	}
	return t, p
}

func (h *holdings) pastOf(t *trace) (p verdictRecord) {
	if t.remembered {
		p = h.recent.get(t.key)
	}
	return p
}

// track takes up a trace where its past left off.
func (h *holdings) track(key evidence.TraceKey, p *verdictRecord) *trace {
	ofTrace, _ := h.costs()
	h.account.Force(ofTrace)
	t := &trace{key: key, local: evidence.Summary{Conditions: p.own, Spans: p.spans}, followed: p.followed, gate: p.gate, lost: p.lost, remembered: p.found}
	h.traces.add(t)
	return t
}

// retire stops tracking a trace that has nothing to wait for. Its leaves may be needed to answer a late nomination, with a veto above all.
func (h *holdings) retire(t *trace) {
	if t.first != nil || t.round != nil || !h.untrack(t) {
		return
	}
	p := h.pastOf(t)
	if t.lost && p.kind == evidence.Undecided {
		if !t.gate.isRefused() {
			p.budget = h.Policies.Explainer.DroppedBy(t.key.ID, t.local, false)
		}
		h.announce(t.key, t, &p)
	}
	if t.remembered || !t.local.Conditions.Empty() || t.gate.isRefused() {
		p.told = h.now
		h.remember(t, &p)
	} else if t.lost {
		h.dropped.add(h.now, t.key)
		h.Observer.Forgotten(t.key.ID, Explanation{Tenant: t.key.Tenant, Spans: int64(t.local.Spans), Budget: h.Policies.Explainer.BudgetName(p.budget)})
	}
}

// announce is for the decision log. t may be nil.
func (h *holdings) announce(key evidence.TraceKey, t *trace, p *verdictRecord) {
	if h.Observer.Logs() {
		h.Observer.Decided(key.ID, h.explain(key, t, p))
	}
}

// forget leaves a trace to the Observer, but for its spans that wait. t may be nil. Of one that had no span here, only a final verdict matters.
func (h *holdings) forget(key evidence.TraceKey, t *trace, p *verdictRecord) {
	e := h.explain(key, t, p)
	e.Spans, e.Held, e.Open = max(e.Spans-e.Held, 0), 0, false
	if e.Spans > 0 || p.isFinal() {
		h.Observer.Forgotten(key.ID, e)
	}
}

func (h *holdings) untrack(t *trace) (was bool) {
	was = h.traces.remove(t)
	if was {
		ofTrace, _ := h.costs()
		h.account.Release(ofTrace)
		h.links.take(t)
		h.matches.forget(t)
		h.owners.Forget(t.key)
	}
	return was
}

func (h *holdings) remember(t *trace, p *verdictRecord) {
	p.own, p.spans, p.followed, p.gate, p.lost = t.local.Conditions, t.local.Spans, t.followed, t.gate, t.lost
	t.remembered = true
	if p.isFinal() {
		p.own, p.known = evidence.Conditions{}, evidence.Conditions{}
	}
	h.recent.put(t.key, p)
}

// noteKeep is for a trace that has just come to be kept, of which spans may have been dropped at any time before.
func (h *holdings) noteKeep(t *trace, p *verdictRecord) {
	t.lost = t.lost || h.dropped.has(t.key)
	if h.Archive != nil {
		h.Archive.Kept(t.key, p.outcome(t.key.ID), t.lost)
	} else if t.lost {
		h.stats.Partial++
	}
	if p.decided > 0 {
		h.matches.count(p.rule, 1, 0)
	}
}

// release keeps or drops all of a trace's spans that wait.
func (h *holdings) release(t *trace, why Outcome) {
	for t.first != nil {
		bytes := int64(t.first.size)
		spans := h.window.end(t, &why)
		if why.Verdict.Kind != evidence.Keep {
			h.stats.Dropped += spans
			continue
		}
		h.stats.Kept += spans
		h.Observer.Kept(t.key, why.Cause, t.local, spans, bytes)
		h.matches.count(why.Rule, 0, spans)
	}
}

// withoutVerdict is why a trace's spans are dropped as things stand. The archive must know of a veto that nobody needed.
func (h *holdings) withoutVerdict(t *trace) Outcome {
	why := Outcome{ID: t.key.ID, Cause: evidence.NoPolicy}
	if h.Archive != nil && h.Policies.Rules.HasDrop() {
		if early := h.Policies.Rules.DecideEarly(why.ID, t.local); early.Kind == evidence.Veto {
			why.Verdict, why.Cause = early, h.Policies.Explainer.Cause(why.ID, t.local, early)
		}
	}
	return why
}

// dropExpired drops the spans that have had their wait.
func (h *holdings) dropExpired(t *trace) {
	// After a crash some of the spans may be back, and must not pass for the whole trace.
	if h.journal != nil && t.first != nil && (t.first.batch.expired || t.ended) && (!t.local.Conditions.Empty() || (h.AllSummaries || h.Policies.Nominator.Nominates(t.key.ID, evidence.Summary{Spans: 1}, 0)) || t.remembered) {
		h.journal.addDropped(t.key, t.local.Conditions)
	}
	for t.first != nil && (t.first.batch.expired || t.ended) {
		doubted := h.isDoubted(t.first.batch)
		if t.gate.isRefused() && !t.lost {
			h.stats.Capped++
		}
		why := h.withoutVerdict(t)
		spans := h.window.end(t, &why)
		h.stats.Dropped, t.lost = h.stats.Dropped+spans, true
		if doubted {
			h.stats.Unconfirmed += spans
		}
	}
}
