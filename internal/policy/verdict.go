package policy

import (
	"slices"
	"time"

	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/tailbatch/tailbatch/internal/evidence"
)

// Early returns Keep or Veto if no further spans, anywhere, could change the Verdict that Decide
// would give. Otherwise it returns Undecided. It allocates only to fill Policies.
func (s *Set) Early(id pcommon.TraceID, sum evidence.Summary) evidence.Verdict {
	v := view{id: id, sum: sum}
	vetoed, floor := s.testDrops(&v, nil)
	switch vetoed {
	case yes:
		return evidence.Verdict{Kind: evidence.Veto}
	case open:
		return evidence.Verdict{}
	}
	return s.keepFree(&v, floor)
}

// HasDrop reports whether any policy is a drop.
func (s *Set) HasDrop() bool { return len(s.drops) > 0 }

// Spares reports whether no further spans could make a drop match.
func (s *Set) Spares(id pcommon.TraceID, sum evidence.Summary) bool {
	vetoed, _ := s.testDrops(&view{id: id, sum: sum}, nil)
	return vetoed == no
}

// Prospect returns Keep if a policy without a budget would keep the trace, were no more spans to come.
func (s *Set) Prospect(id pcommon.TraceID, sum evidence.Summary) evidence.Verdict {
	v := view{id: id, sum: sum, whole: true}
	vetoed, floor := s.testDrops(&v, nil)
	if vetoed == yes {
		return evidence.Verdict{}
	}
	return s.keepFree(&v, floor)
}

// Decide returns Keep, Pass or Veto for a whole trace. now is any monotonic clock; going backwards
// counts as standing still.
//
// A budget is spent only on a trace that is kept, and that no policy without a budget keeps. So it
// does not matter whether Early or Decide saw the trace. The exception is a limiter whose match
// loses a trace, as in not(rate_limiting): it could never run dry, so it is spent on a Pass or Veto too.
func (s *Set) Decide(id pcommon.TraceID, sum evidence.Summary, b *Budgets, now time.Duration) evidence.Verdict {
	return s.DecideWithout(id, sum, evidence.Leaves{}, 0, b, now)
}

// DecideWithout is Decide for a trace with spans of which some questions were never asked.
// A drop that needs one of those to be false does not match. The budgets of the branches without count as empty.
func (s *Set) DecideWithout(id pcommon.TraceID, sum evidence.Summary, unasked evidence.Leaves, without Branches, b *Budgets, now time.Duration) evidence.Verdict {
	v := view{id: id, sum: sum, whole: true, unasked: unasked.Without(sum.Leaves)}
	b.advance(now)
	bill := bill{budgets: b, without: without}
	verdict := evidence.Verdict{Kind: evidence.Veto}
	if vetoed, floor := s.testDrops(&v, &bill); vetoed == no {
		verdict = s.keepFree(&v, floor)
		if verdict.Kind != evidence.Keep {
			verdict = s.keepBudgeted(&v, &bill)
		}
	}
	verdict.Charges = bill.settle(verdict.Kind == evidence.Keep)
	return verdict
}

// testDrops reports whether a drop matches, and if none does, the least threshold that the drops
// leave to a keep. Without a bill, limits are open.
func (s *Set) testDrops(v *view, bill *bill) (vetoed truth, floor uint64) {
	for i := range s.drops {
		r := &s.drops[i].rule
		if r.restsOn(&v.unasked) {
			continue
		}
		t := r.test(v)
		if t == yes && len(r.limits) == 0 {
			return yes, 0
		}
		if bill == nil && t != no {
			vetoed = open
		}
		if s.tracksThresholds() && len(r.draws)+len(r.limits) > 0 {
			switch r.testFilters(v) {
			case yes:
				floor = max(floor, r.escapeThreshold())
			case open:
				vetoed = open
			}
		}
	}
	// Limits come last, so that a trace which Early vetoes costs nothing here either.
	for i := 0; bill != nil && i < len(s.drops); i++ {
		if r := &s.drops[i].rule; len(r.limits) > 0 && !r.restsOn(&v.unasked) && r.test(v) == yes && bill.meets(r.limits, &v.sum) {
			return yes, 0
		}
	}
	return vetoed, floor
}

// keepFree returns Keep if a policy without a budget matches and nothing in that Verdict is open.
func (s *Set) keepFree(v *view, floor uint64) evidence.Verdict {
	var (
		kept             bool
		room             [16]uint16
		matched          = room[:0]
		least, leastOpen = evidence.UnknownThreshold, evidence.UnknownThreshold
	)
	for i := range s.free {
		p := &s.free[i]
		listing := s.opts.RecordPolicies && (!kept || !s.opts.FirstMatch)
		switch p.rule.test(v) {
		case yes:
			if !s.Stamps() {
				return evidence.Verdict{Kind: evidence.Keep, Threshold: s.untrackedThreshold(v.id)}
			}
			kept, least = true, min(least, p.rule.threshold(v))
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
	case !s.tracksThresholds():
		verdict.Threshold = s.untrackedThreshold(v.id)
	case max(leastOpen, floor) < max(least, floor):
		return evidence.Verdict{}
	default:
		verdict.Threshold = max(least, floor)
	}
	verdict.Policies = slices.Concat(matched) // a copy, so that room stays on the stack
	return verdict
}

func (s *Set) keepBudgeted(v *view, bill *bill) evidence.Verdict {
	verdict := evidence.Verdict{Kind: evidence.Pass}
	for i := range s.budgeted {
		p := &s.budgeted[i]
		if !p.admits(v, bill, &bill.budgets.loans[i]) {
			continue
		}
		verdict.Kind, verdict.Threshold = evidence.Keep, evidence.UnknownThreshold
		if s.opts.RecordPolicies {
			verdict.Policies = append(verdict.Policies, p.index)
		}
		if s.opts.FirstMatch {
			break
		}
	}
	return verdict
}

func (p *budgetedPolicy) admits(v *view, bill *bill, loans *loans) bool {
	without := bill.without
	bill.without >>= len(p.branches)
	for i := range p.branches {
		b := &p.branches[i]
		if b.rule.test(v) != yes {
			continue
		}
		mark, asked := len(bill.ifKept), without>>i&1 == 0
		matches := (asked || len(b.rule.limits) == 0) && bill.meets(b.rule.limits, &v.sum)
		if matches && asked && (b.shares == nil || loans.admit(i, b.shares[0], &v.sum, bill)) {
			return true
		}
		bill.ifKept = bill.ifKept[:mark]
		if matches {
			break // a trace that its branch cannot pay for does not move on to the next branch
		}
	}
	return false
}
