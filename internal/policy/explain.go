package policy

import (
	"context"
	"slices"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/tailbatch/tailbatch/internal/evidence"
)

// Cause returns the index of the first top-level policy that accounts for a Keep or a Veto on sum.
// A policy that no further span could stop from matching goes before the others.
func (s *Set) Cause(id pcommon.TraceID, sum evidence.Summary, verdict evidence.Verdict) uint16 {
	plain := s.free
	switch {
	case verdict.Kind == evidence.Veto:
		plain = s.drops
	case verdict.Kind != evidence.Keep:
		return evidence.NoPolicy
	case len(verdict.Policies) > 0:
		return verdict.Policies[0]
	}
	v := view{id: id, sum: sum}
	for _, v.whole = range []bool{false, true} {
		for i := range plain {
			if r := &plain[i].rule; r.test(&v) == yes && (v.whole || len(r.limits) == 0) {
				return plain[i].index
			}
		}
	}
	// A limit that had room was charged, and a negated one holds if it was not.
	unmet := func(l limit) bool {
		return l.negate == slices.ContainsFunc(verdict.Charges, func(c evidence.Charge) bool { return c.Budget == l.budget })
	}
	for _, p := range s.budgeted {
		for i := range p.branches {
			if b := &p.branches[i]; b.rule.test(&v) == yes && !slices.ContainsFunc(b.rule.limits, unmet) && (b.shares == nil || !unmet(b.shares[0])) {
				return p.index
			}
		}
	}
	return evidence.NoPolicy
}

// Matching returns the indexes of the policies that would match if sum were the whole trace, and budgets had room.
func (s *Set) Matching(id pcommon.TraceID, sum evidence.Summary) []uint16 {
	v := view{id: id, sum: sum, whole: true}
	var matching []uint16
	for index, r := range s.rules {
		if r.test(&v) == yes {
			matching = append(matching, index)
		}
	}
	slices.Sort(matching)
	return slices.Compact(matching)
}

// CanOverlap reports whether a trace that a policy has kept could be kept without it. Budgets are left
// out: none is asked about a trace that another policy keeps, so what it would have said is not known.
func (s *Set) CanOverlap(cause uint16) bool {
	return len(s.free) > 1 && slices.ContainsFunc(s.free, func(p plainPolicy) bool { return p.index == cause })
}

// Overlaps reports whether a policy other than cause is sure to match. whole says that sum covers every span.
func (s *Set) Overlaps(id pcommon.TraceID, sum evidence.Summary, cause uint16, whole bool) bool {
	v := view{id: id, sum: sum, whole: whole}
	for i := range s.free {
		if p := &s.free[i]; p.index != cause && p.rule.test(&v) == yes {
			return true
		}
	}
	return false
}

// OverlapsByID reports whether two policies match on the id alone.
func (s *Set) OverlapsByID(id pcommon.TraceID) bool {
	v, matches := view{id: id}, 0
	for i := range s.free {
		if s.free[i].rule.test(&v) == yes {
			matches++
		}
	}
	return matches > 1
}

// rules yields every rule, with the index of its policy.
func (s *Set) rules(yield func(uint16, *rule) bool) {
	for _, plain := range [][]plainPolicy{s.drops, s.free} {
		for i := range plain {
			if !yield(plain[i].index, &plain[i].rule) {
				return
			}
		}
	}
	for _, p := range s.budgeted {
		for i := range p.branches {
			if !yield(p.index, &p.branches[i].rule) {
				return
			}
		}
	}
}

// Rehearsal returns a function that does one policy's part of the work on a request, to be timed.
// Policies that ask the same question share its answer, so their parts add up to more than the whole.
func (s *Set) Rehearsal(policy uint16) func(context.Context, ptrace.Traces) {
	var asked evidence.Leaves
	var rules []*rule
	for index, r := range s.rules {
		if index != policy {
			continue
		}
		rules, asked = append(rules, r), asked.Or(r.some).Or(r.none)
		for _, d := range r.draws {
			if d.w3c {
				asked.Add(d.rvPasses)
			}
		}
	}
	alone := Set{opts: s.opts, questions: s.questions.only(asked), rehearsing: true}
	return func(ctx context.Context, td ptrace.Traces) {
		alone.Summarize(ctx, td, func(span ptrace.Span, sum evidence.Summary) {
			for _, r := range rules {
				r.test(&view{id: span.TraceID(), sum: sum})
			}
		})
	}
}

func (q questions) only(asked evidence.Leaves) questions {
	q.attributes = slices.DeleteFunc(slices.Clone(q.attributes), func(a attributeQuestion) bool { return !asked.Has(a.leaf) })
	q.spans = slices.DeleteFunc(slices.Clone(q.spans), func(a spanQuestion) bool { return !asked.Has(a.leaf) })
	q.randomness = slices.DeleteFunc(slices.Clone(q.randomness), func(a randomnessQuestion) bool { return !asked.Has(a.leaf) })
	q.conditions = slices.DeleteFunc(slices.Clone(q.conditions), func(a conditionQuestion) bool { return !asked.Has(a.leaf) })
	if q.adaptive != nil && !asked.Has(q.adaptive.leaf) {
		q.adaptive = nil
	}
	return q
}
