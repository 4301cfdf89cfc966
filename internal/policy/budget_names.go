package policy

import (
	"math"
	"slices"

	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/tailbatch/tailbatch/internal/evidence"
)

// WantsBudget reports whether a whole trace matches a policy that would keep it if its budget had room.
func (s *Set) WantsBudget(id pcommon.TraceID, sum evidence.Summary) bool {
	return s.firstBudget(&view{id: id, sum: sum, whole: true}) != 0
}

// A BudgetNumber counts a Set's limiters and composites' sub-policies from 1, in order. The adaptive policy comes last. 0 is none.
type BudgetNumber uint16

// DroppedBy returns the budget that accounts for a trace not being kept. whole says that sum covers every span.
func (s *Set) DroppedBy(id pcommon.TraceID, sum evidence.Summary, whole bool) BudgetNumber {
	if n := s.firstBudget(&view{id: id, sum: sum, whole: whole}); n != 0 || s.questions.adaptive == nil {
		return n
	}
	return adaptiveNumber
}

const adaptiveNumber = math.MaxUint16

// firstBudget leaves out the rules that match only once a budget has run dry.
func (s *Set) firstBudget(v *view) BudgetNumber {
	var n BudgetNumber
	for i := range s.budgeted {
		for j := range s.budgeted[i].branches {
			n++
			r := &s.budgeted[i].branches[j].rule
			if r.test(v) == yes && !slices.ContainsFunc(r.limits, func(l limit) bool { return l.negate }) {
				return n
			}
		}
	}
	return 0
}

// Budget names a limiter, one share of a composite, or the adaptive policy.
type Budget struct {
	Policy, Share string
	// Order is its BudgetNumber.
	Order int
}

// Budget returns the names for a number, which are empty for 0.
func (s *Set) Budget(n BudgetNumber) Budget {
	switch n {
	case 0:
		return Budget{}
	case adaptiveNumber:
		return Budget{Policy: s.names[s.questions.adaptive.policy], Order: int(n)}
	}
	i, branch := 0, int(n)-1
	for ; branch >= len(s.budgeted[i].branches); i++ {
		branch -= len(s.budgeted[i].branches)
	}
	index := s.budgeted[i].index
	b := Budget{Policy: s.names[index], Order: int(n)}
	if shares := s.shareNames[index]; shares != nil {
		b.Share = shares[branch]
	}
	return b
}
