package policy

import (
	"slices"
	"time"

	"github.com/tailbatch/tailbatch/internal/evidence"
)

const (
	// shareDebt is in seconds. It is far below debtSeconds, since a small share is soon overdrawn, and may be that of errors.
	shareDebt = 5
	// mostStanding is a little above the half of a bucket that a steady flood keeps spent.
	mostStanding = 0.55
)

// loans let a composite's branches borrow from its total what the others leave unspent.
//
// Every trace is charged to the total. One within its branch's share may overdraw that, so no loan can keep a branch from
// its share. One over its share needs the total to have room, and must leave some for each earlier branch that borrows.
// An overdraft is paid off by the borrowers: they get no loans, and if that is not enough, not their shares either.
type loans struct {
	branches []borrower
	// overbooked says that the shares add up to more than the total.
	overbooked bool
}

type borrower struct {
	// share is the branch's own budget.
	share uint16
	// last is when it last asked for a loan, if it has.
	last  time.Duration
	asked bool
}

func (b *borrower) isAsking(budgets *Budgets) bool {
	return b.asked && budgets.now-b.last < budgets.pause+2*time.Second
}

// addLoans gives b a loans for each of plan.policies, which is empty unless that is a composite.
func (plan *budgetPlan) addLoans(b *Budgets) {
	b.loans = make([]loans, len(plan.policies))
	for i := range plan.policies {
		p, l := &plan.policies[i], &b.loans[i]
		shares, left := plan.sharesOf(p)
		for j, share := range shares {
			limits := p.branches[j].shares
			own := limits[len(limits)-1].budget
			if len(limits) == 1 {
				own, b.buckets = uint16(len(b.buckets)), append(b.buckets, newBucket(bucketSpec{share, share}))
			}
			b.buckets[own].mostDebt = shareDebt * share
			l.branches, l.overbooked = append(l.branches, borrower{share: own}), left < 0
		}
	}
}

// allowCredit lets each share take a trace as large as its composite's total can.
func (plan *budgetPlan) allowCredit(b *Budgets) {
	for i, l := range b.loans {
		for _, branch := range l.branches {
			b.buckets[branch.share].largest = b.buckets[plan.policies[i].branches[0].shares[0].budget].capacity
		}
	}
}

// sharesOf returns each branch's own spans a second, or nil for a limiter, and what they leave of the total.
// An always_sample with no percent has all that the others were not given.
func (plan *budgetPlan) sharesOf(p *budgetedPolicy) (shares []int64, left int64) {
	if p.branches[0].shares == nil {
		return nil, 0
	}
	shares, left = make([]int64, len(p.branches)), plan.buckets[p.branches[0].shares[0].budget].perSecond
	for i, b := range p.branches {
		if len(b.shares) > 1 {
			shares[i] = plan.buckets[b.shares[1].budget].perSecond
			left = max(left-shares[i], -1)
		}
	}
	if i := slices.IndexFunc(p.branches, func(b branch) bool { return len(b.shares) == 1 }); i >= 0 && left > 0 {
		shares[i], left = left, 0
	}
	return shares, left
}

// admit reports whether a branch can pay for a trace, from its share, or else with a loan, or else by putting its share in debt.
func (l *loans) admit(index int, total limit, sum *evidence.Summary, bill *bill) bool {
	own, budgets, mark := &l.branches[index], bill.budgets, len(bill.ifKept)
	pool := &budgets.buckets[total.budget]
	overdraft := pool.capacity + pool.mostDebt
	if l.overbooked {
		overdraft = (pool.perSecond + 19) / 20 // which is enough for shares to go before loans
	}
	if !l.overbooked && own.isAsking(budgets) && pool.standing > mostStanding*float64(pool.capacity) {
		budgets.buckets[own.share].forfeit()
	}
	overdrawn := limit{budget: total.budget, cost: spanCount, reserve: -overdraft}
	if bill.meets([]limit{overdrawn, {budget: own.share, cost: spanCount}}, sum) {
		return true
	}
	bill.ifKept = bill.ifKept[:mark]
	var ahead int64
	for i := range l.branches[:index] {
		if l.branches[i].isAsking(budgets) {
			ahead++
		}
	}
	total.reserve = max(total.reserve, pool.capacity-pool.capacity/(ahead+1))
	lent := bill.meets([]limit{total}, sum)
	if !lent && budgets.buckets[own.share].takesOnCredit(sum.Spans) && bill.meets([]limit{overdrawn}, sum) {
		bill.ifKept = append(bill.ifKept, evidence.Charge{Budget: own.share, Cost: sum.Spans})
		return true
	}
	own.asked, own.last = true, budgets.now
	return lent
}
