package policy

import (
	"slices"
	"time"

	"github.com/tailbatch/tailbatch/internal/evidence"
)

// shareDebt is in bucketfuls. It is far below maxDebt, since a small share is soon overdrawn, and may be that of errors.
const shareDebt = 5

// loans let a composite's branches borrow from its total what the others leave unspent.
//
// Every trace is charged to the total. One over its branch's share needs the total to have room. Whoever has
// precedence may overdraw it instead, and so is served first: a trace within its share, and then the branches in order.
// In the first second of borrowing hardly any overdraft is allowed, so a burst is held to the total.
type loans struct {
	branches []borrower
	// total is a second's worth. overbooked says that the shares add up to more.
	total      int64
	overbooked bool
}

type borrower struct {
	// share is the branch's own budget.
	share uint16
	// It has asked this node for loans from since until last, with no long pause.
	since, last time.Duration
	asked       bool
}

func (b *borrower) isAsking(budgets *Budgets) bool {
	return b.asked && budgets.now-b.last < 3*time.Second+10*budgets.Delay
}

func (b *borrower) keepsAsking(budgets *Budgets) bool {
	return b.isAsking(budgets) && budgets.now-b.since >= time.Second
}

// addLoans gives b a loans for each of s.budgeted, which is empty unless that is a composite.
func (s *Set) addLoans(b *Budgets) {
	b.loans = make([]loans, len(s.budgeted))
	for i := range s.budgeted {
		p, l := &s.budgeted[i], &b.loans[i]
		shares, left := s.sharesOf(p)
		for j, share := range shares {
			limits := p.branches[j].shares
			own := limits[len(limits)-1].budget
			if len(limits) == 1 { // it comes after the budgets of the first release, which ignores it
				own, b.buckets = uint16(len(b.buckets)), append(b.buckets, bucket{bucketSpec: bucketSpec{share, share}, level: share})
			}
			b.buckets[own].mostDebt = shareDebt * share
			l.branches, l.total, l.overbooked = append(l.branches, borrower{share: own}), s.buckets[limits[0].budget].perSecond, left < 0
		}
	}
}

// sharesOf returns each branch's own spans a second, or nil for a limiter, and what they leave of the total.
// An always_sample with no percent has all that the others were not given.
func (s *Set) sharesOf(p *budgetedPolicy) (shares []int64, left int64) {
	if p.branches[0].shares == nil {
		return nil, 0
	}
	shares, left = make([]int64, len(p.branches)), s.buckets[p.branches[0].shares[0].budget].perSecond
	for i, b := range p.branches {
		if len(b.shares) > 1 {
			shares[i] = s.buckets[b.shares[1].budget].perSecond
			left = max(left-shares[i], -1)
		}
	}
	if i := slices.IndexFunc(p.branches, func(b branch) bool { return len(b.shares) == 1 }); i >= 0 && left > 0 {
		shares[i], left = left, 0
	}
	return shares, left
}

// admit reports whether a branch can pay for a trace, from its share or else with a loan.
func (l *loans) admit(index int, total limit, sum *evidence.Summary, bill *bill) bool {
	own, budgets, mark := &l.branches[index], bill.budgets, len(bill.ifKept)
	if bill.meets([]limit{{budget: total.budget, cost: spanCount, reserve: -l.sharesOverdraft(total, budgets)}, {budget: own.share, cost: spanCount}}, sum) {
		return true
	}
	if !own.isAsking(budgets) {
		own.since = budgets.now
	}
	bill.ifKept, own.asked, own.last = bill.ifKept[:mark], true, budgets.now
	total.reserve -= l.overdraft(index, budgets)
	return bill.meets([]limit{total}, sum)
}

// sharesOverdraft lets no loan, nor the debt that one has left, keep a branch from its share.
func (l *loans) sharesOverdraft(total limit, budgets *Budgets) int64 {
	least := (l.total + 19) / 20
	lending := slices.ContainsFunc(l.branches, func(b borrower) bool { return b.keepsAsking(budgets) })
	if !l.overbooked && (lending || budgets.Delay > 0 || budgets.buckets[total.budget].level < -least) {
		return maxDebt * l.total
	}
	return least
}

// overdraft is deeper than that of each later branch that keeps asking, by as much as loans can swing the total before they are known.
func (l *loans) overdraft(index int, budgets *Budgets) (overdraft int64) {
	lendable := l.total
	for _, b := range l.branches {
		if b.isAsking(budgets) {
			lendable -= budgets.buckets[b.share].perSecond
		}
	}
	for i := index + 1; i < len(l.branches) && !l.overbooked; i++ {
		if l.branches[i].keepsAsking(budgets) {
			overdraft = min(overdraft+lendable/2+lendable/4*int64(4*budgets.Delay/time.Second), maxDebt/4*l.total)
		}
	}
	return overdraft
}
