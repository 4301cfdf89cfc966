package decide

import (
	"slices"
	"time"

	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/tailbatch/tailbatch/internal/evidence"
	"github.com/tailbatch/tailbatch/internal/wire"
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

// Tenants lists those that have a trace with this id waiting or remembered. It has to walk every table.
func (d *Decider) Tenants(id pcommon.TraceID) (tenants []uint64) {
	for t := range d.traces.all() {
		if t.key.ID == id {
			tenants = append(tenants, t.key.Tenant)
		}
	}
	for i := range d.memory.size {
		if d.memory.at(i).id == id {
			tenants = append(tenants, d.memory.key(i).Tenant)
		}
	}
	slices.Sort(tenants)
	return slices.Compact(tenants)
}

// Explain reports whether anything is known of a trace, and what.
func (d *Decider) Explain(key wire.Key) (Explanation, bool) {
	t, p := d.find(key)
	if t == nil && !p.found {
		return Explanation{Tenant: key.Tenant, Lost: true}, d.dropped.has(key)
	}
	if t == nil {
		t = &trace{local: evidence.Summary{Leaves: p.own, Spans: p.spans}, gate: p.gate, lost: p.lost}
	}
	e := Explanation{Tenant: key.Tenant, Open: t.round != nil, Rule: p.rule, Spans: int64(t.local.Spans), ByID: p.byID, Silent: p.silent, Linked: p.linked, Lost: t.lost, Capped: t.gate == refused}
	for h := t.first; h != nil; h = h.next {
		e.Held += int64(h.spans)
	}
	if t.first != nil {
		e.Remaining = max(t.first.batch.arrived+d.Wait-d.now, 0)
	}
	if e.Open {
		p.witnesses, e.Linked = t.round.witnesses, t.round.linked
	}
	for _, node := range p.witnesses {
		if node != "" {
			e.Witnesses = append(e.Witnesses, node)
		}
	}
	switch early := d.Policies.Early(key.ID, t.local); {
	case !p.isFinal() && !e.Open && early.Kind == evidence.Veto:
		e.Kind, e.Policies = evidence.Veto, []uint16{d.Policies.Cause(key.ID, t.local, early)}
	case e.Open || p.kind == evidence.Undecided:
		e.Policies = d.Policies.Matching(key.ID, merged(t, &p))
	default:
		if e.Kind, e.Policies = p.kind, p.verdict().Policies; e.Policies == nil {
			e.Policies = []uint16{p.cause}
		}
		if e.Dated = p.decided > 0; e.Dated {
			e.Author, e.Age = p.author, max(d.now-p.decided, 0)
		}
	}
	return e, true
}
