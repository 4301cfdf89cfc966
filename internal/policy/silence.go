package policy

import (
	"slices"

	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/tailbatch/tailbatch/internal/evidence"
)

// Presumes reports whether a trace with this id is kept unless some node Objects. Every node then
// knows it for a candidate, and silence is the keep. Each one's own spans give the same Verdict.
func (s *Set) Presumes(id pcommon.TraceID) bool { return s.presumer(id) != nil }

// presumer returns the first rule that only a leaf could stop from keeping a trace, provided that every drop needs a leaf.
func (s *Set) presumer(id pcommon.TraceID) *rule {
	nothing := view{id: id, whole: true}
	i := slices.IndexFunc(s.free, func(p plainPolicy) bool { return p.rule.needsNoSpan() && p.rule.test(&nothing) == yes })
	if i < 0 {
		return nil
	}
	nothing.whole = false
	for j := range s.drops {
		if r := &s.drops[j].rule; r.some.Empty() && r.test(&nothing) != no {
			return nil
		}
	}
	return &s.free[i].rule
}

func (r *rule) needsNoSpan() bool { return r.some.Empty() && len(r.bounds) == 0 }

// Objects reports whether a node that holds these spans of a trace that s Presumes must tell the others.
// However the trace is scattered, if exact policies would give it another Verdict then some node objects.
// With Stamps and NeedsBriefs, that node may be the trace's owner, whose call counts as an objection.
func (s *Set) Objects(id pcommon.TraceID, local evidence.Summary) bool {
	v := view{id: id, sum: local}
	if s.Stamps() {
		return !local.Leaves.Empty() || slices.ContainsFunc(s.free, func(p plainPolicy) bool { return len(p.rule.bounds) > 0 && p.rule.nominates(&v) })
	}
	for i := range s.drops {
		if r := &s.drops[i].rule; local.Leaves.Has(r.anchor) && r.test(&v) != no {
			return true
		}
	}
	return local.Leaves.HasAny(&s.presumer(id).none)
}

// Matters reports whether a node's own spans could change the Verdict on a candidate, given what other
// nodes have told of it. If not, it need not answer, however much more they tell.
func (s *Set) Matters(id pcommon.TraceID, others, local evidence.Summary) bool {
	v, news := view{id: id, sum: others}, local.Leaves.Without(others.Leaves)
	// Where thresholds are tracked, a keep by chance is not the last word.
	kept := slices.ContainsFunc(s.free, func(p plainPolicy) bool {
		return p.rule.test(&v) == yes && (!s.tracksThresholds() || len(p.rule.draws) == 0)
	})
	if s.opts.RecordPolicies || s.opts.Thresholds || s.tracksThresholds() && s.HasDrop() {
		return true
	}
	// A Pass must know every leaf, or one would reopen it.
	if !kept && (!news.Empty() || len(s.budgeted) > 0) {
		return true
	}
	isOpen := func(b bound) bool { return b.test(&v) == open }
	needs := func(p plainPolicy) bool {
		r := &p.rule
		return r.test(&v) != no && (len(r.limits) > 0 || slices.ContainsFunc(r.bounds, isOpen) || news.HasAny(&r.some) || news.HasAny(&r.none))
	}
	return slices.ContainsFunc(s.drops, needs) || !kept && slices.ContainsFunc(s.free, needs)
}

// NeedsBriefs reports whether a match can go unnoticed unless some node sees the duration and size of whole traces, and that is asked for.
func (s *Set) NeedsBriefs() bool { return s.opts.AllSummaries && len(s.bounded) > 0 }

// Briefs reports whether a trace with these spans could be such a match.
func (s *Set) Briefs(id pcommon.TraceID, local evidence.Summary) bool {
	v := view{id: id, sum: local}
	return slices.ContainsFunc(s.bounded, func(r *rule) bool { return r.test(&v) != no })
}

// LeastBounds returns the least duration, and the least size, at which a trace could be one.
func (s *Set) LeastBounds() (least evidence.Bounds) {
	for _, r := range s.bounded {
		if b := r.anchorBound(); b.measure == durationMs {
			least = least.Least(evidence.Bounds{Milliseconds: b.low})
		} else {
			least = least.Least(evidence.Bounds{Spans: b.low})
		}
	}
	return least
}

// computeBounded lists the rules that nominate by a lower bound.
func (s *Set) computeBounded() (bounded []*rule) {
	keeping := Set{free: s.free, budgeted: s.budgeted}
	for _, r := range keeping.rules {
		if r.anchorBound() != nil {
			bounded = append(bounded, r)
		}
	}
	return bounded
}
