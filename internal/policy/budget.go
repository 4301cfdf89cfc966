package policy

import (
	"slices"
	"time"

	"github.com/tailbatch/tailbatch/internal/evidence"
)

// Budgets are one node's token buckets, which start full. They are not safe for concurrent use.
type Budgets struct {
	buckets    []Bucket
	composites []compositeBudget
	// pause is how long a composite's buckets take to fill.
	pause   time.Duration
	now     time.Duration
	started bool
}

// A budgetPlan has what it takes to make a node's Budgets.
type budgetPlan struct {
	buckets []bucketSpec
	// explicitBursts are the buckets that were given a burst_capacity.
	explicitBursts []uint16
	policies       []budgetedPolicy
}

func (plan *budgetPlan) forJob() *Budgets {
	b := &Budgets{buckets: make([]Bucket, len(plan.buckets)), pause: time.Second}
	for i, spec := range plan.buckets {
		b.buckets[i] = newBucket(spec)
	}
	plan.addComposites(b)
	plan.allowCredit(b)
	return b
}

func (plan *budgetPlan) forLive() *Budgets {
	b := plan.forJob()
	b.pause = LongestPause
	for i := range b.buckets {
		if k := &b.buckets[i]; !slices.Contains(plan.explicitBursts, uint16(i)) {
			mostDebt := k.mostDebt
			*k = NewLiveBucket(k.perSecond)
			k.mostDebt = mostDebt
		}
	}
	plan.allowCredit(b)
	return b
}

// Charge spends what a peer's verdict spent, going into debt if need be. Unknown budgets are ignored.
func (b *Budgets) Charge(cs []evidence.Charge, now time.Duration) {
	b.advance(now)
	b.spend(cs)
}

// Refund gives back what a verdict spent that did not come to hold.
func (b *Budgets) Refund(cs []evidence.Charge) {
	for _, c := range cs {
		b.buckets[c.Budget].refund(c.Cost)
	}
}

func (b *Budgets) spend(cs []evidence.Charge) {
	for _, c := range cs {
		if int(c.Budget) < len(b.buckets) {
			b.buckets[c.Budget].charge(c.Cost)
		}
	}
}

func (b *Budgets) advance(now time.Duration) {
	if !b.started {
		b.now = now
		b.started = true
	}
	if now <= b.now {
		return
	}
	for i := range b.buckets {
		b.buckets[i].refill(uint64(now) - uint64(b.now))
	}
	b.now = now
}

// A limit is a leg that holds while a bucket has room for the trace.
type limit struct {
	budget uint16
	cost   measure
	// reserve is how many tokens the trace must leave in the bucket. If it is negative, the trace may overdraw.
	reserve int64
	negate  bool
	// fitLoses says that having room counts against the trace: under one of not and drop, but not both.
	fitLoses bool
}

// pendingCharges collects one trace's charges until its verdict is known.
// No bucket is asked twice for one trace, so nothing needs to be held back meanwhile.
type pendingCharges struct {
	budgets *Budgets
	// without has the rules that are not to be asked, from the next one on.
	without        BudgetMask
	ifKept, anyway []evidence.Charge
}

// meets reports whether all the limits hold, and notes a charge for each bucket that had room.
func (b *pendingCharges) meets(limits []limit, sum *evidence.Summary) bool {
	for _, l := range limits {
		c := evidence.Charge{Budget: l.budget, Cost: l.cost.of(sum)}
		room := b.budgets.buckets[l.budget].Room() - l.reserve
		// Even an overdraft takes no trace that is larger than the bucket.
		fits := room >= 0 && c.Cost <= uint64(min(room, b.budgets.buckets[l.budget].capacity))
		switch {
		case fits && l.fitLoses:
			b.anyway = append(b.anyway, c)
		case fits:
			b.ifKept = append(b.ifKept, c)
		}
		if fits == l.negate {
			return false
		}
	}
	return true
}

func (b *pendingCharges) settle(kept bool) []evidence.Charge {
	charges := b.anyway
	if kept {
		charges = append(b.ifKept, charges...)
	}
	b.budgets.spend(charges)
	return charges
}
