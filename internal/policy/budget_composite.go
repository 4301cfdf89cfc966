package policy

import (
	"slices"
	"time"

	"github.com/tailbatch/tailbatch/internal/evidence"
)

const (
	// shareDebt is in seconds. It is far below debtSeconds, since a small share is soon overdrawn, and may be that of errors.
	shareDebt = 5
	// mostWithheld is a little above the half of a bucket that a steady flood keeps spent.
	mostWithheld = 0.55
)

// A compositeBudget lets a composite's sub-policies borrow from its total what the others leave unspent.
//
// Every trace is charged to the total. A trace that fits in its sub-policy's share may overdraw the total, so
// borrowers cannot keep a sub-policy from its share. Any other trace needs the total to have room, and must leave
// some for each earlier sub-policy that is borrowing. The borrowers pay off an overdraft: they can borrow no more,
// and if that is not enough, they lose their own shares for a while.
type compositeBudget struct {
	shares []shareState
	// overbooked says that the shares add up to more than the total.
	overbooked bool
}

type shareState struct {
	// share is the sub-policy's own budget.
	share uint16
	// last is when the sub-policy last tried to borrow, if asked is set.
	last  time.Duration
	asked bool
}

func (s *shareState) isBorrowing(budgets *Budgets) bool {
	return s.asked && budgets.now-s.last < budgets.pause+2*time.Second
}

// addComposites gives b a compositeBudget for each of plan.policies, which is empty unless that is a composite.
func (plan *budgetPlan) addComposites(b *Budgets) {
	b.composites = make([]compositeBudget, len(plan.policies))
	for i := range plan.policies {
		p, l := &plan.policies[i], &b.composites[i]
		shares, left := plan.sharesOf(p)
		for j, share := range shares {
			limits := p.rules[j].shares
			own := limits[len(limits)-1].budget
			if len(limits) == 1 {
				own = uint16(len(b.buckets))
				b.buckets = append(b.buckets, newBucket(bucketSpec{share, share}))
			}
			b.buckets[own].mostDebt = shareDebt * share
			l.shares = append(l.shares, shareState{share: own})
			l.overbooked = left < 0
		}
	}
}

// allowCredit lets each share take a trace as large as its composite's total can.
func (plan *budgetPlan) allowCredit(b *Budgets) {
	for i, l := range b.composites {
		for _, rule := range l.shares {
			b.buckets[rule.share].largest = b.buckets[plan.policies[i].rules[0].shares[0].budget].capacity
		}
	}
}

// sharesOf returns each rule's own spans a second, or nil for a limiter, and what they leave of the total.
// An always_sample with no percent has all that the others were not given.
func (plan *budgetPlan) sharesOf(p *budgetedPolicy) (shares []int64, left int64) {
	if p.rules[0].shares == nil {
		return nil, 0
	}
	shares = make([]int64, len(p.rules))
	left = plan.buckets[p.rules[0].shares[0].budget].perSecond
	for i, b := range p.rules {
		if len(b.shares) > 1 {
			shares[i] = plan.buckets[b.shares[1].budget].perSecond
			left = max(left-shares[i], -1)
		}
	}
	if i := slices.IndexFunc(p.rules, func(b budgetedRule) bool { return len(b.shares) == 1 }); i >= 0 && left > 0 {
		shares[i], left = left, 0
	}
	return shares, left
}

// admit reports whether a rule can pay for a trace, from its share, or else by borrowing, or else by putting its share in debt.
func (l *compositeBudget) admit(index int, total limit, sum *evidence.Summary, charges *pendingCharges) bool {
	own, budgets, mark := &l.shares[index], charges.budgets, len(charges.ifKept)
	pool := &budgets.buckets[total.budget]
	overdraft := pool.capacity + pool.mostDebt
	if l.overbooked {
		overdraft = (pool.perSecond + 19) / 20 // this is enough for shares to go before borrowing
	}
	if !l.overbooked && own.isBorrowing(budgets) && pool.withheld > mostWithheld*float64(pool.capacity) {
		budgets.buckets[own.share].forfeit()
	}
	overdrawn := limit{budget: total.budget, cost: spanCount, reserve: -overdraft}
	if charges.meets([]limit{overdrawn, {budget: own.share, cost: spanCount}}, sum) {
		return true
	}
	charges.ifKept = charges.ifKept[:mark]
	var ahead int64
	for i := range l.shares[:index] {
		if l.shares[i].isBorrowing(budgets) {
			ahead++
		}
	}
	total.reserve = max(total.reserve, pool.capacity-pool.capacity/(ahead+1))
	lent := charges.meets([]limit{total}, sum)
	if !lent && budgets.buckets[own.share].takesOnCredit(sum.Spans) && charges.meets([]limit{overdrawn}, sum) {
		charges.ifKept = append(charges.ifKept, evidence.Charge{Budget: own.share, Cost: sum.Spans})
		return true
	}
	own.asked, own.last = true, budgets.now
	return lent
}
