package decide

import (
	"github.com/tailbatch/tailbatch/internal/evidence"
	"github.com/tailbatch/tailbatch/internal/policy"
)

// capState is where a trace stands with the cap.
type capState uint8

const (
	capUnasked capState = iota
	capAdmitted
	capRefused
	// capRefusedBudget is for a trace that only a budget wanted. It is asked again if another policy comes to want it.
	capRefusedBudget
	// capRefusedHealthy is for a trace that had not failed. It is asked again if it does.
	capRefusedHealthy
)

func (s capState) isRefused() bool { return s >= capRefused }

func capRefusal(failed bool) capState {
	if failed {
		return capRefused
	}
	return capRefusedHealthy
}

// capGate decides when a trace must ask the cap before it becomes a candidate.
type capGate struct {
	*environment
	traces    *Traces
	quotas    *quotas
	nominator *nominator
	// refusedBefore has the traces that an earlier run's cap refused, if they are known.
	refusedBefore map[evidence.TraceKey]capState
	// restorable is how many more of that run's spans this one admits.
	restorable float64
}

// ask sets t's capState, the first time that this node's own spans make it a candidate. One that the fleet already knows of goes on.
//
// A budget's candidates meet the cap at their verdict. But while it refuses others, none is nominated, since an error
// in a trace that has a round open would get past it.
func (g *capGate) ask(t *trace) {
	id, c := t.key.ID, &g.quotas.cap
	if g.MaxKeptRate == 0 || t.cap == capAdmitted || t.cap == capRefused || g.Policies.Rules.KeepsByID(id) {
		return
	}
	failed := g.quotas.hasFailed(&t.local)
	if t.cap == capRefusedHealthy && (!failed || t.lostSpans) {
		return
	}
	early := g.Policies.Rules.DecideEarly(id, t.local).Kind
	wanted := early == evidence.Keep || early != evidence.Veto && g.nominator.nominates(t, t.local, policy.AllBudgets)
	switch {
	case wanted && t.round == nil:
		t.cap = g.admit(t, failed)
	case wanted && !c.hasRoom(failed):
		c.thin()
	case t.round == nil && (c.thins() || g.earlierState(t).isRefused()) && g.Policies.Nominator.Nominates(id, t.local, g.quotas.excluded(id)):
		t.cap = capRefusedBudget
	}
}

// earlierState is capUnasked unless an earlier run's spans are being added, and its cap refused their trace.
func (g *capGate) earlierState(t *trace) capState {
	if !g.quotas.restoring {
		return capUnasked
	}
	return g.refusedBefore[t.key]
}

// admit takes a new candidate. An earlier run's come all at once, and that run has paid for them.
func (g *capGate) admit(t *trace, failed bool) capState {
	switch earlier := g.earlierState(t); {
	case !g.quotas.restoring:
		return g.quotas.cap.ask(policy.Rank(t.key.ID), t.local.Spans, failed)
	case earlier == capRefused, earlier == capRefusedHealthy, g.restorable <= 0:
		return capRefusal(failed)
	}
	g.restorable -= float64(t.local.Spans)
	return capAdmitted
}

// foresee has the cap thin from the start of an arrival that it has no room for, since the first of its traces leave before any is refused.
func (g *capGate) foresee(in *Arrival) {
	c := &g.quotas.cap
	if g.MaxKeptRate == 0 || in.Origin != Received || c.thins() {
		return
	}
	var taken float64
	for i := range in.Parts {
		part := &in.Parts[i]
		if !g.willAsk(in.Tenant, part) {
			continue
		}
		if taken >= c.room(g.quotas.hasFailed(&part.Summary)) {
			c.thin()
			return
		}
		taken += float64(part.Summary.Spans) * max(c.costOfSpan, 1)
	}
}

func (g *capGate) willAsk(tenant uint64, part *Part) bool {
	if g.Policies.Rules.KeepsByID(part.ID) {
		return false
	}
	early := g.Policies.Rules.DecideEarly(part.ID, part.Summary).Kind
	if early != evidence.Keep && (early == evidence.Veto || !g.Policies.Nominator.Nominates(part.ID, part.Summary, policy.AllBudgets)) {
		return false
	}
	t, record := g.traces.find(evidence.TraceKey{Tenant: tenant, ID: part.ID})
	return !record.isFinal() && (t == nil || t.round == nil && t.cap == capUnasked)
}
