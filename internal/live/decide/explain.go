package decide

import (
	"slices"
	"time"

	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/tailbatch/tailbatch/internal/evidence"
	"github.com/tailbatch/tailbatch/internal/policy"
)

// Explanation is what a node knows of one tenant's trace.
type Explanation struct {
	Tenant uint64
	// Kind is that of the last verdict, or Undecided if there is none or Open is set.
	Kind evidence.Kind
	Open bool
	// Policies caused the verdict or, without one, match so far.
	Policies []uint16
	// Rule is as in a wire.TraceVerdict.
	Rule uint64
	// Budget is the one that had no room for it.
	Budget policy.BudgetName
	// Witnesses are the first nodes that had evidence. If Dated, Author wrote the verdict, Age ago.
	// A veto that nobody needed is never written, and an earlier run's verdicts come without their dates.
	Witnesses []string
	Dated     bool
	Author    string
	Age       time.Duration
	// Spans were received here, of which Held are in the window. The oldest stay for at least Remaining.
	Spans, Held int64
	Remaining   time.Duration
	// Lost says that this node dropped some spans with no final verdict.
	// Silent says that it was kept as presumed, which nodes without spans are not told.
	ByID, Linked, Lost, Capped, Silent bool
}

// Observer is told what becomes of traces.
type Observer interface {
	// Decided, if it Logs, is told of each verdict that this node was the first to write or keeps to itself, and of each trace that it drops without one.
	Logs() bool
	Decided(pcommon.TraceID, Explanation)
	// Forgotten is told of spans that Explain will no longer count.
	Forgotten(pcommon.TraceID, Explanation)
	// Kept is told of spans as they are kept, with what is known of their trace. It may be told more of that with no spans.
	Kept(key evidence.TraceKey, cause uint16, known evidence.Summary, spans, bytes int64)
}

// Tenants lists those that have a trace with this id waiting or remembered. It has to walk every table.
func (d *Decider) Tenants(id pcommon.TraceID) (tenants []uint64) {
	for t := range d.traces.all() {
		if t.key.ID == id {
			tenants = append(tenants, t.key.Tenant)
		}
	}
	for i := range d.recent.size {
		if d.recent.at(i).id == id {
			tenants = append(tenants, d.recent.key(i).Tenant)
		}
	}
	slices.Sort(tenants)
	return slices.Compact(tenants)
}

// Explain reports whether anything is known of a trace, and what.
func (d *Decider) Explain(key evidence.TraceKey) (Explanation, bool) {
	t, p := d.find(key)
	if t == nil && !p.found {
		return Explanation{}, false
	}
	e := d.explain(key, t, &p)
	if e.Kind == evidence.Undecided && t != nil {
		e.Policies = d.Policies.Explainer.Matching(key.ID, merged(t, &p))
	}
	return e, true
}

// ForgetAll tells the Observer of every trace, at the end of a run.
func (d *Decider) ForgetAll() {
	for i := range d.recent.size {
		if key := d.recent.key(i); d.traces.get(key) == nil {
			d.forget(key, nil, new(d.recent.read(i)))
		}
	}
	for _, t := range d.traces.sorted() {
		d.forget(t.key, t, new(d.pastOf(t)))
	}
}

// explain takes a nil trace for one that is not tracked.
func (h *holdings) explain(key evidence.TraceKey, t *trace, p *verdictRecord) Explanation {
	if t == nil {
		t = &trace{local: evidence.Summary{Conditions: p.own, Spans: p.spans}, gate: p.gate, lost: p.lost}
	}
	e := Explanation{Tenant: key.Tenant, Open: t.round != nil, Rule: p.rule, Spans: int64(t.local.Spans), ByID: p.byID, Silent: p.silent, Linked: p.linked, Lost: t.lost, Capped: t.gate.isRefused()}
	for held := t.first; held != nil; held = held.next {
		e.Held += int64(held.spans)
	}
	if t.first != nil {
		e.Remaining = max(t.first.batch.arrived+h.Wait-h.now, 0)
	}
	witnesses := p.witnesses
	if e.Open {
		witnesses, e.Linked = t.round.witnesses, t.round.linked
	}
	for _, node := range witnesses {
		if node != "" {
			e.Witnesses = append(e.Witnesses, node)
		}
	}
	switch early := h.Policies.Rules.DecideEarly(key.ID, t.local); {
	case !p.isFinal() && !e.Open && early.Kind == evidence.Veto:
		e.Kind, e.Policies = evidence.Veto, []uint16{h.Policies.Explainer.Cause(key.ID, t.local, early)}
	case !e.Open && p.kind != evidence.Undecided:
		e.Kind, e.Policies = p.kind, p.verdict().Policies
		if e.Policies == nil {
			e.Policies = []uint16{p.cause}
		}
		e.Dated = p.decided > 0
		if e.Dated {
			e.Author, e.Age = p.author, max(h.now-p.decided, 0)
		}
	}
	if !e.Open && e.Kind != evidence.Veto {
		e.Budget = h.Policies.Explainer.BudgetName(p.budget)
	}
	return e
}
