package policy

import (
	"slices"
	"time"

	"github.com/tailbatch/tailbatch/internal/evidence"
)

// loans let a composite's branches borrow from its total what the others leave unspent.
//
// Every trace is charged to the total. One over its branch's share needs the total to have room. Whoever has
// precedence may overdraw it instead, and so is served first: a trace within its share, and then the branches in order.
// While nothing has been borrowed for seconds, hardly any overdraft is allowed, so a burst is held to the total.
type loans struct {
	branches []loan
	// total is a second's worth. overbooked says that the shares add up to more.
	total      int64
	overbooked bool
}

// loan counts whole seconds, in integers, since all nodes of a job must give the same verdicts.
type loan struct {
	// share is the branch's own budget, and budget what its loans are charged to, which is only so that peers count them.
	share, budget uint16
	// borrowed is by the fleet, in this second and in the two before. asked is whether this node was asked for any.
	borrowed [3]int64
	asked    [3]bool
}

func (l *loan) rate() int64 { return max(l.borrowed[1], l.borrowed[2]) }

// addLoans gives b a loans for each of s.budgeted, which is empty unless that is a composite.
// Their budgets come after those of the first release, which ignores them.
func (s *Set) addLoans(b *Budgets) {
	add := func(perSecond int64) uint16 {
		b.buckets = append(b.buckets, bucket{bucketSpec: bucketSpec{perSecond, perSecond}, level: perSecond})
		return uint16(len(b.buckets) - 1)
	}
	b.loans = make([]loans, len(s.budgeted))
	for i := range s.budgeted {
		p, l := &s.budgeted[i], &b.loans[i]
		shares, left := s.sharesOf(p)
		for j, share := range shares {
			own := p.branches[j].shares
			if len(own) == 1 {
				own = []limit{1: {budget: add(share)}}
			}
			l.branches = append(l.branches, loan{share: own[1].budget, budget: add(0)})
			l.total, l.overbooked = s.buckets[p.branches[j].shares[0].budget].perSecond, left < 0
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

func (l *loans) advance(from, to time.Duration) {
	for range min(uint64(to.Truncate(time.Second)-from.Truncate(time.Second))/uint64(time.Second), 3) {
		for i := range l.branches {
			b := &l.branches[i]
			b.borrowed, b.asked = [3]int64{0, b.borrowed[0], b.borrowed[1]}, [3]bool{false, b.asked[0], b.asked[1]}
		}
	}
}

func (l *loans) spend(c evidence.Charge) {
	if i := slices.IndexFunc(l.branches, func(b loan) bool { return b.budget == c.Budget }); i >= 0 {
		borrowed := &l.branches[i].borrowed[0]
		*borrowed = min(*borrowed+int64(min(c.Cost, uint64(l.total))), l.total)
	}
}

// admit reports whether a branch can pay for a trace, from its share or else with a loan.
func (l *loans) admit(index int, b *branch, sum *evidence.Summary, bill *bill) bool {
	total, own, mark := b.shares[0], &l.branches[index], len(bill.ifKept)
	level := bill.budgets.buckets[total.budget].level
	if bill.meets([]limit{{budget: total.budget, cost: spanCount, reserve: -l.sharesOverdraft(level)}, {budget: own.share, cost: spanCount}}, sum) {
		return true
	}
	bill.ifKept, own.asked[0] = bill.ifKept[:mark], true
	if total.reserve -= l.overdraft(index); !bill.meets([]limit{total}, sum) {
		return false
	}
	bill.ifKept = append(bill.ifKept, evidence.Charge{Budget: own.budget, Cost: sum.Spans})
	return true
}

// step is an overdraft that is enough to be served first from a trickle.
func (l *loans) step() int64 { return (l.total + 19) / 20 }

// sharesOverdraft lets no loan, nor the debt that one has left, keep a branch from its share.
func (l *loans) sharesOverdraft(level int64) int64 {
	if !l.overbooked && (level < -l.step() || slices.ContainsFunc(l.branches, func(b loan) bool { return b.rate() > 0 })) {
		return maxDebt * l.total
	}
	return l.step()
}

// overdraft is deeper than that of each later branch that asks for loans, by as much as the total can swing
// before the fleet has heard of them: two seconds of all loans.
func (l *loans) overdraft(index int) (overdraft int64) {
	swing := l.step()
	for i := range l.branches {
		swing = min(swing+2*l.branches[i].rate(), 2*l.total)
	}
	for _, later := range l.branches[index+1:] {
		if (later.asked[1] || later.asked[2]) && !l.overbooked {
			overdraft = min(overdraft+swing, maxDebt/4*l.total)
		}
	}
	return overdraft
}
