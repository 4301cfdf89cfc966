package policy

import (
	"slices"
	"time"

	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/tailbatch/tailbatch/internal/evidence"
)

// DecideEarly returns Keep or Veto if no further spans, anywhere, could change the Verdict that Decide
// would give. Otherwise it returns Undecided. It allocates only to fill Policies.
func (rs *Rules) DecideEarly(id pcommon.TraceID, sum evidence.Summary) evidence.Verdict {
	v := traceView{id: id, sum: sum}
	vetoed, floor := rs.testDrops(&v, nil)
	switch vetoed {
	case yes:
		return evidence.Verdict{Kind: evidence.Veto}
	case open:
		return evidence.Verdict{}
	}
	return rs.keepUnbudgeted(&v, floor)
}

// CannotVeto reports whether no further spans could make a drop match.
func (rs *Rules) CannotVeto(id pcommon.TraceID, sum evidence.Summary) bool {
	vetoed, _ := rs.testDrops(&traceView{id: id, sum: sum}, nil)
	return vetoed == no
}

// KeepIfComplete returns Keep if a policy without a budget would keep the trace, were no more spans to come.
func (rs *Rules) KeepIfComplete(id pcommon.TraceID, sum evidence.Summary) evidence.Verdict {
	v := traceView{id: id, sum: sum, whole: true}
	vetoed, floor := rs.testDrops(&v, nil)
	if vetoed == yes {
		return evidence.Verdict{}
	}
	return rs.keepUnbudgeted(&v, floor)
}

// Decide returns Keep, Pass or Veto for a whole trace. now is any monotonic clock; going backwards
// counts as standing still.
//
// A budget is spent only on a trace that is kept, and that no policy without a budget keeps. So it
// does not matter whether DecideEarly or Decide saw the trace. The exception is a limiter whose match
// loses a trace, as in not(rate_limiting): it could never run dry, so it is spent on a Pass or Veto too.
func (rs *Rules) Decide(id pcommon.TraceID, sum evidence.Summary, b *Budgets, now time.Duration) evidence.Verdict {
	return rs.DecideWithout(id, sum, evidence.ConditionSet{}, 0, b, now)
}

// DecideWithout is Decide for a trace with spans of which some questions were never asked.
// A drop that needs one of those to be false does not match. The budgets of the rules without count as empty.
func (rs *Rules) DecideWithout(id pcommon.TraceID, sum evidence.Summary, unasked evidence.ConditionSet, without BudgetMask, b *Budgets, now time.Duration) evidence.Verdict {
	v := traceView{id: id, sum: sum, whole: true, unasked: unasked.Without(sum.Conditions)}
	b.advance(now)
	charges := pendingCharges{budgets: b, without: without}
	verdict := evidence.Verdict{Kind: evidence.Veto}
	if vetoed, floor := rs.testDrops(&v, &charges); vetoed == no {
		verdict = rs.keepUnbudgeted(&v, floor)
		if verdict.Kind != evidence.Keep {
			verdict = rs.keepBudgeted(&v, &charges)
		}
	}
	verdict.Charges = charges.settle(verdict.Kind == evidence.Keep)
	return verdict
}

// testDrops reports whether a drop matches, and if none does, the least threshold that the drops
// leave to a keep. Without charges, limits are open.
func (rs *Rules) testDrops(v *traceView, charges *pendingCharges) (vetoed truth, floor uint64) {
	for i := range rs.drops {
		r := &rs.drops[i].rule
		if r.restsOn(&v.unasked) {
			continue
		}
		t := r.test(v)
		if t == yes && len(r.limits) == 0 {
			return yes, 0
		}
		if charges == nil && t != no {
			vetoed = open
		}
		if rs.records.tracksThresholds() && len(r.draws)+len(r.limits) > 0 {
			switch r.testFilters(v) {
			case yes:
				floor = max(floor, r.escapeThreshold())
			case open:
				vetoed = open
			}
		}
	}
	// Limits come last, so that a trace which DecideEarly vetoes costs nothing here either.
	for i := 0; charges != nil && i < len(rs.drops); i++ {
		if r := &rs.drops[i].rule; len(r.limits) > 0 && !r.restsOn(&v.unasked) && r.test(v) == yes && charges.meets(r.limits, &v.sum) {
			return yes, 0
		}
	}
	return vetoed, floor
}

// keepUnbudgeted returns Keep if a policy without a budget matches and nothing in that Verdict is open.
func (rs *Rules) keepUnbudgeted(v *traceView, floor uint64) evidence.Verdict {
	var (
		kept             bool
		room             [16]uint16
		matched          = room[:0]
		least, leastOpen = evidence.UnknownThreshold, evidence.UnknownThreshold
	)
	for i := range rs.unbudgeted {
		p := &rs.unbudgeted[i]
		listing := rs.records.policies && (!kept || !rs.firstMatch)
		switch p.rule.test(v) {
		case yes:
			if !rs.records.dependsOnSpans() {
				return evidence.Verdict{Kind: evidence.Keep, Threshold: rs.untrackedThreshold(v.id)}
			}
			kept = true
			least = min(least, p.rule.threshold(v))
			if listing {
				matched = append(matched, p.index)
			}
		case open:
			if listing {
				return evidence.Verdict{}
			}
			leastOpen = min(leastOpen, p.rule.threshold(v))
		}
	}
	if !kept {
		return evidence.Verdict{}
	}
	verdict := evidence.Verdict{Kind: evidence.Keep}
	switch {
	case !rs.records.tracksThresholds():
		verdict.Threshold = rs.untrackedThreshold(v.id)
	case max(leastOpen, floor) < max(least, floor):
		return evidence.Verdict{}
	default:
		verdict.Threshold = max(least, floor)
	}
	verdict.Policies = slices.Concat(matched) // a copy, so that room stays on the stack
	return verdict
}

func (rs *Rules) keepBudgeted(v *traceView, charges *pendingCharges) evidence.Verdict {
	verdict := evidence.Verdict{Kind: evidence.Pass}
	for i := range rs.budgeted {
		p := &rs.budgeted[i]
		if !p.admits(v, charges, &charges.budgets.composites[i]) {
			continue
		}
		verdict.Kind = evidence.Keep
		verdict.Threshold = evidence.UnknownThreshold
		if rs.records.policies {
			verdict.Policies = append(verdict.Policies, p.index)
		}
		if rs.firstMatch {
			break
		}
	}
	return verdict
}

func (p *budgetedPolicy) admits(v *traceView, charges *pendingCharges, composite *compositeBudget) bool {
	without := charges.without
	charges.without >>= len(p.rules)
	for i := range p.rules {
		b := &p.rules[i]
		if b.rule.test(v) != yes {
			continue
		}
		mark, asked := len(charges.ifKept), without>>i&1 == 0
		matches := (asked || len(b.rule.limits) == 0) && charges.meets(b.rule.limits, &v.sum)
		if matches && asked && (b.shares == nil || composite.admit(i, b.shares[0], &v.sum, charges)) {
			return true
		}
		charges.ifKept = charges.ifKept[:mark]
		if matches {
			break // a trace that its rule cannot pay for does not move on to the next rule
		}
	}
	return false
}

// untrackedThreshold is that of a keep without a budget, where thresholds are not tracked. It is unknown if chance may have had
// a part in the keep. That goes by the id alone, so that no keep has to wait for it, and every node finds the same.
func (rs *Rules) untrackedThreshold(id pcommon.TraceID) uint64 {
	v := traceView{id: id}
	for i := range rs.unbudgeted {
		if r := &rs.unbudgeted[i].rule; len(r.draws) > 0 && r.testDraws(&v) == yes {
			return evidence.UnknownThreshold
		}
	}
	for i := range rs.drops {
		if r := &rs.drops[i].rule; len(r.limits) > 0 || r.testDraws(&v) == no {
			return evidence.UnknownThreshold
		}
	}
	return 0
}

// WantsBudget reports whether a whole trace matches a policy that would keep it if its budget had room.
func (rs *Rules) WantsBudget(id pcommon.TraceID, sum evidence.Summary) bool {
	return firstBudget(rs.budgeted, &traceView{id: id, sum: sum, whole: true}) != 0
}
