package policy

import (
	"slices"

	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/tailbatch/tailbatch/internal/evidence"
)

// Nominator says what a node must tell its peers about the spans that it holds of a trace.
type Nominator struct {
	rules *Rules
	// bounded are the rules that nominate by a lower bound on a trace's duration or size.
	bounded      []*rule
	nominating   evidence.ConditionSet
	allSummaries bool
}

func newNominator(rules *Rules, allSummaries bool) *Nominator {
	n := &Nominator{rules: rules, allSummaries: allSummaries}
	for _, r := range rules.keeping {
		if r.nominatingBound() != nil {
			n.bounded = append(n.bounded, r)
		}
		if !r.some.Empty() {
			n.nominating.Add(r.rarest)
		}
		if d := r.strictestW3CDraw(); d != nil {
			n.nominating.Add(d.rvPasses)
		}
	}
	return n
}

// NominatingConditions are those that can make a node nominate a trace.
func (n *Nominator) NominatingConditions() evidence.ConditionSet { return n.nominating }

// Nominates reports whether a node that holds these spans of a trace must tell the others.
// However a trace is scattered, if an exact policy would keep it then some node nominates it.
// That includes the traces of Rules.KeepsByID, which a caller should ask first.
// The rules in without are left out.
func (n *Nominator) Nominates(id pcommon.TraceID, local evidence.Summary, without BudgetMask) bool {
	v := traceView{id: id, sum: local}
	if !n.wanted(&v, without) {
		return false
	}
	vetoed, _ := n.rules.testDrops(&v, nil)
	return vetoed != yes
}

func (n *Nominator) wanted(v *traceView, without BudgetMask) bool {
	for i := range n.rules.unbudgeted {
		if n.rules.unbudgeted[i].rule.nominates(v) {
			return true
		}
	}
	for i := range n.rules.budgeted {
		rules := n.rules.budgeted[i].rules
		for j := range rules {
			if without&1 == 0 && rules[j].rule.nominates(v) {
				return true
			}
			without >>= 1
		}
	}
	return false
}

// PresumesKeep reports whether a trace with this id is kept unless some node contests the keep. Every node then
// knows it for a candidate, and silence is the keep. Each one's own spans give the same Verdict.
func (n *Nominator) PresumesKeep(id pcommon.TraceID) bool { return n.presumingRule(id) != nil }

// presumingRule returns the first rule that only a condition could stop from keeping a trace, provided that every drop needs a condition.
func (n *Nominator) presumingRule(id pcommon.TraceID) *rule {
	nothing := traceView{id: id, whole: true}
	i := slices.IndexFunc(n.rules.unbudgeted, func(p plainPolicy) bool { return p.rule.needsNoSpan() && p.rule.test(&nothing) == yes })
	if i < 0 {
		return nil
	}
	nothing.whole = false
	for j := range n.rules.drops {
		if r := &n.rules.drops[j].rule; r.some.Empty() && r.test(&nothing) != no {
			return nil
		}
	}
	return &n.rules.unbudgeted[i].rule
}

// ContestsKeep reports whether a node that holds these spans of a trace whose keep is presumed must tell the others.
// However the trace is scattered, if exact policies would give it another Verdict then some node contests it.
// With NeedsBriefs and a stamp that depends on spans, that node may be the trace's owner, whose call counts as contesting it.
func (n *Nominator) ContestsKeep(id pcommon.TraceID, local evidence.Summary) bool {
	v := traceView{id: id, sum: local}
	if n.rules.records.dependsOnSpans() {
		return !local.Conditions.Empty() || slices.ContainsFunc(n.rules.unbudgeted, func(p plainPolicy) bool { return len(p.rule.bounds) > 0 && p.rule.nominates(&v) })
	}
	for i := range n.rules.drops {
		if r := &n.rules.drops[i].rule; local.Conditions.Has(r.rarest) && r.test(&v) != no {
			return true
		}
	}
	return local.Conditions.HasAny(&n.presumingRule(id).none)
}

// CouldChangeVerdict reports whether a node's own spans could change the Verdict on a candidate, given what other
// nodes have told of it. If not, it need not answer, however much more they tell.
func (n *Nominator) CouldChangeVerdict(id pcommon.TraceID, others, local evidence.Summary) bool {
	v, news := traceView{id: id, sum: others}, local.Conditions.Without(others.Conditions)
	// Where thresholds are tracked, a keep by chance is not the last word.
	kept := slices.ContainsFunc(n.rules.unbudgeted, func(p plainPolicy) bool {
		return p.rule.test(&v) == yes && (!n.rules.records.tracksThresholds() || len(p.rule.draws) == 0)
	})
	if n.rules.records.policies || n.rules.records.chance == recordThreshold || n.rules.records.tracksThresholds() && n.rules.HasDrop() {
		return true
	}
	// A Pass must know every condition, or one would reopen it.
	if !kept && (!news.Empty() || len(n.rules.budgeted) > 0) {
		return true
	}
	isOpen := func(b bound) bool { return b.test(&v) == open }
	needs := func(p plainPolicy) bool {
		r := &p.rule
		return r.test(&v) != no && (len(r.limits) > 0 || slices.ContainsFunc(r.bounds, isOpen) || news.HasAny(&r.some) || news.HasAny(&r.none))
	}
	return slices.ContainsFunc(n.rules.drops, needs) || !kept && slices.ContainsFunc(n.rules.unbudgeted, needs)
}

// NeedsBriefs reports whether a match can go unnoticed unless some node sees the duration and size of whole traces, and that is asked for.
func (n *Nominator) NeedsBriefs() bool { return n.allSummaries && len(n.bounded) > 0 }

// NeedsBriefOf reports whether a trace with these spans could match a policy by its whole duration or size.
func (n *Nominator) NeedsBriefOf(id pcommon.TraceID, local evidence.Summary) bool {
	v := traceView{id: id, sum: local}
	return slices.ContainsFunc(n.bounded, func(r *rule) bool { return r.test(&v) != no })
}

// BriefBounds returns the least duration, and the least size, at which a trace could match such a policy.
func (n *Nominator) BriefBounds() (least evidence.Bounds) {
	for _, r := range n.bounded {
		if b := r.nominatingBound(); b.measure == durationMs {
			least = least.Least(evidence.Bounds{Milliseconds: b.low})
		} else {
			least = least.Least(evidence.Bounds{Spans: b.low})
		}
	}
	return least
}
