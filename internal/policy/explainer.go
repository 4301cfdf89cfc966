package policy

import (
	"math"
	"slices"

	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/tailbatch/tailbatch/internal/evidence"
)

// Explainer says which policy or budget accounts for a verdict. It has no part in reaching one.
type Explainer struct {
	rules *Rules
	names []string
	// shareNames are the names of each composite's sub-policies, by the index of the policy.
	shareNames map[uint16][]string
	adaptive   *adaptivePolicy // nil if there is none
}

// Cause returns the index of the first top-level policy that accounts for a Keep or a Veto on sum.
// A policy that no further span could stop from matching goes before the others.
func (e *Explainer) Cause(id pcommon.TraceID, sum evidence.Summary, verdict evidence.Verdict) uint16 {
	plain := e.rules.unbudgeted
	switch {
	case verdict.Kind == evidence.Veto:
		plain = e.rules.drops
	case verdict.Kind != evidence.Keep:
		return evidence.NoPolicy
	case len(verdict.Policies) > 0:
		return verdict.Policies[0]
	}
	v := traceView{id: id, sum: sum}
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
	for _, p := range e.rules.budgeted {
		for i := range p.rules {
			if b := &p.rules[i]; b.rule.test(&v) == yes && !slices.ContainsFunc(b.rule.limits, unmet) && (b.shares == nil || !unmet(b.shares[0])) {
				return p.index
			}
		}
	}
	return evidence.NoPolicy
}

// Matching returns the indexes of the policies that would match if sum were the whole trace, and budgets had room.
func (e *Explainer) Matching(id pcommon.TraceID, sum evidence.Summary) []uint16 {
	v := traceView{id: id, sum: sum, whole: true}
	var matching []uint16
	for index, r := range e.rules.all {
		if r.test(&v) == yes {
			matching = append(matching, index)
		}
	}
	slices.Sort(matching)
	return slices.Compact(matching)
}

// CanOverlap reports whether a trace that a policy has kept could be kept without it. Budgets are left
// out: none is asked about a trace that another policy keeps, so what it would have said is not known.
func (e *Explainer) CanOverlap(cause uint16) bool {
	return len(e.rules.unbudgeted) > 1 && slices.ContainsFunc(e.rules.unbudgeted, func(p plainPolicy) bool { return p.index == cause })
}

// Overlaps reports whether a policy other than cause is sure to match. whole says that sum covers every span.
func (e *Explainer) Overlaps(id pcommon.TraceID, sum evidence.Summary, cause uint16, whole bool) bool {
	v := traceView{id: id, sum: sum, whole: whole}
	for i := range e.rules.unbudgeted {
		if p := &e.rules.unbudgeted[i]; p.index != cause && p.rule.test(&v) == yes {
			return true
		}
	}
	return false
}

// OverlapsByID reports whether two policies match on the id alone.
func (e *Explainer) OverlapsByID(id pcommon.TraceID) bool {
	v, matches := traceView{id: id}, 0
	for i := range e.rules.unbudgeted {
		if e.rules.unbudgeted[i].rule.test(&v) == yes {
			matches++
		}
	}
	return matches > 1
}

// KeepsEveryMatch reports whether a policy keeps every trace that meets its conditions, whatever its id.
func (e *Explainer) KeepsEveryMatch(policy uint16) bool {
	return slices.ContainsFunc(e.rules.unbudgeted, func(p plainPolicy) bool { return p.index == policy && len(p.rule.draws) == 0 && !p.rule.adaptive })
}

// A BudgetNumber counts a Set's limiters and composites' sub-policies from 1, in order. The adaptive policy comes last. 0 is none.
type BudgetNumber uint16

// DroppedBy returns the budget that accounts for a trace not being kept. whole says that sum covers every span.
func (e *Explainer) DroppedBy(id pcommon.TraceID, sum evidence.Summary, whole bool) BudgetNumber {
	if n := firstBudget(e.rules.budgeted, &traceView{id: id, sum: sum, whole: whole}); n != 0 || e.adaptive == nil {
		return n
	}
	return adaptiveNumber
}

const adaptiveNumber = math.MaxUint16

// BudgetName names a limiter, one share of a composite, or the adaptive policy.
type BudgetName struct {
	Policy, Share string
	// Order is its BudgetNumber.
	Order int
}

// BudgetName returns the names for a number, which are empty for 0.
func (e *Explainer) BudgetName(n BudgetNumber) BudgetName {
	switch n {
	case 0:
		return BudgetName{}
	case adaptiveNumber:
		return BudgetName{Policy: e.names[e.adaptive.policy], Order: int(n)}
	}
	i, rule := 0, int(n)-1
	for ; rule >= len(e.rules.budgeted[i].rules); i++ {
		rule -= len(e.rules.budgeted[i].rules)
	}
	index := e.rules.budgeted[i].index
	b := BudgetName{Policy: e.names[index], Order: int(n)}
	if shares := e.shareNames[index]; shares != nil {
		b.Share = shares[rule]
	}
	return b
}

// firstBudget leaves out the rules that match only once a budget has run dry.
func firstBudget(policies []budgetedPolicy, v *traceView) BudgetNumber {
	var n BudgetNumber
	for i := range policies {
		for j := range policies[i].rules {
			n++
			r := &policies[i].rules[j].rule
			if r.test(v) == yes && !slices.ContainsFunc(r.limits, func(l limit) bool { return l.negate }) {
				return n
			}
		}
	}
	return 0
}
