package policy

import (
	"math/bits"
	"time"

	"github.com/tailbatch/tailbatch/internal/evidence"
)

const (
	// maxRate stands in for any greater rate. It keeps a bucket's level, debt included, within int64.
	maxRate = 1 << 55
	// maxDebt is in bucketfuls. It lets that many other nodes empty a bucket at the same moment
	// without raising the fleet's rate, and bounds the silence that follows.
	maxDebt = 32
)

type bucketSpec struct {
	perSecond, capacity int64
}

type bucket struct {
	bucketSpec
	level, mostDebt int64
	billionths      uint64 // of a token, on top of level
	// spilt is what it was too full for lately. A peer's charge that was on its way would have made room for that.
	spilt int64
}

// Budgets are one node's token buckets, which start full. They are not safe for concurrent use.
type Budgets struct {
	// Delay is how late peers' charges come.
	Delay time.Duration

	buckets []bucket
	loans   []loans
	now     time.Duration
	started bool
}

// NewBudgets returns the buckets that Decide needs for s.
func (s *Set) NewBudgets() *Budgets {
	b := &Budgets{buckets: make([]bucket, len(s.buckets))}
	for i, spec := range s.buckets {
		b.buckets[i] = bucket{bucketSpec: spec, level: spec.capacity, mostDebt: maxDebt * spec.capacity}
	}
	s.addLoans(b)
	return b
}

// Charge spends what a peer's verdict spent, going into debt if need be. Unknown budgets are ignored.
func (b *Budgets) Charge(cs []evidence.Charge, now time.Duration) {
	b.advance(now)
	b.spend(cs, true)
}

func (b *Budgets) spend(cs []evidence.Charge, late bool) {
	for _, c := range cs {
		if int(c.Budget) < len(b.buckets) {
			k := &b.buckets[c.Budget]
			cost := int64(min(c.Cost, uint64(k.capacity)))
			if late {
				k.spilt, cost = max(k.spilt-cost, 0), max(cost-k.spilt, 0)
			}
			k.level = max(k.level-cost, -k.mostDebt)
		}
	}
}

func (b *Budgets) advance(now time.Duration) {
	if !b.started {
		b.now, b.started = now, true
	}
	if now <= b.now {
		return
	}
	for i := range b.buckets {
		k, elapsed := &b.buckets[i], uint64(now)-uint64(b.now)
		before := k.level
		if k.refill(elapsed); b.Delay > 0 {
			// What was spilt is the newest tokens, until later ones are taken in.
			most, taken := float64(k.perSecond)*b.Delay.Seconds(), float64(k.level-before)
			spilt := max(float64(k.perSecond)*float64(elapsed)/float64(time.Second)-taken, 0)
			k.spilt = int64(min(max(float64(k.spilt)-taken, 0)+spilt, most))
		}
	}
	b.now = now
}

// refill loses nothing to rounding, so the level does not depend on how often it is called.
func (k *bucket) refill(nanoseconds uint64) {
	const billion = uint64(time.Second)
	hi, lo := bits.Mul64(nanoseconds, uint64(k.perSecond))
	lo, carry := bits.Add64(lo, k.billionths, 0)
	if hi += carry; hi < billion {
		if tokens, rest := bits.Div64(hi, lo, billion); tokens < uint64(k.capacity-k.level) {
			k.level, k.billionths = k.level+int64(tokens), rest
			return
		}
	}
	k.level, k.billionths = k.capacity, 0
}

// A limit is a leg that holds while a bucket has room for the trace.
type limit struct {
	budget uint16
	cost   measure
	// reserve is how many tokens the trace must leave in the bucket. If it is negative, the trace may overdraw.
	reserve int64
	negate  bool
	// loses says that having room counts against the trace: under one of not and drop, but not both.
	loses bool
}

// A bill collects one trace's charges until its verdict is known.
// No bucket is asked twice for one trace, so nothing needs to be held back meanwhile.
type bill struct {
	budgets *Budgets
	// without has the branches that are not to be asked, from the next one on.
	without        Branches
	ifKept, anyway []evidence.Charge
}

// meets reports whether all the limits hold, and notes a charge for each bucket that had room.
func (b *bill) meets(limits []limit, sum *evidence.Summary) bool {
	for _, l := range limits {
		c := evidence.Charge{Budget: l.budget, Cost: l.cost.of(sum)}
		room := b.budgets.buckets[l.budget].level - l.reserve
		// No charge is more than a bucketful, so even an overdraft takes no larger trace.
		fits := room >= 0 && c.Cost <= uint64(min(room, b.budgets.buckets[l.budget].capacity))
		switch {
		case fits && l.loses:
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

func (b *bill) settle(kept bool) []evidence.Charge {
	charges := b.anyway
	if kept {
		charges = append(b.ifKept, charges...)
	}
	b.budgets.spend(charges, false)
	return charges
}
