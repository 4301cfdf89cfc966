package policy

import (
	"math/bits"
	"time"
)

const (
	// LongestPause is how seldom a sender may send, and still get its whole rate. An SDK's default is 5 s.
	LongestPause = 10 * time.Second
	// maxRate stands in for any greater rate. It keeps a bucket's level, debt included, within int64.
	maxRate = 1 << 55
	// debtSeconds is how long a Bucket can take to pay off what was spent beyond its tokens.
	debtSeconds = 32
)

type bucketSpec struct {
	perSecond, capacity int64
}

// Bucket is a token bucket, which starts full. It is not safe for concurrent use.
//
// One that is made for live traffic holds LongestPause of its rate. If a storm could keep all of that on top of the rate,
// its first half minute would be a third over. So whatever has not come back between batches is also withheld from
// what is left. Batches can then use the whole bucket time and again, but a steady flood gets to keep only half.
type Bucket struct {
	bucketSpec
	level, mostDebt int64
	// largest is the most that one trace is charged. Only in a share of a composite is it more than the capacity.
	largest    int64
	billionths uint64 // of a token, on top of level

	live bool
	// withheld is what has been missing from the bucket all the time lately. It rises at half the rate.
	withheld float64
}

func newBucket(spec bucketSpec) Bucket {
	return Bucket{bucketSpec: spec, level: spec.capacity, largest: spec.capacity, mostDebt: debtSeconds * max(spec.perSecond, spec.capacity)}
}

// NewLiveBucket returns a bucket for live traffic, which comes in batches.
func NewLiveBucket(perSecond int64) Bucket {
	rate := min(perSecond, maxRate)
	capacity := rate * int64(LongestPause/time.Second)
	return Bucket{bucketSpec: bucketSpec{rate, capacity}, level: capacity, largest: capacity, mostDebt: debtSeconds * rate, live: true}
}

// Room is how many tokens may be spent now. It is negative in debt.
func (k *Bucket) Room() int64 { return k.level - int64(k.withheld) }

// Capacity is how many tokens it holds when full.
func (k *Bucket) Capacity() int64 { return k.capacity }

// Spend takes tokens, going into debt if need be.
func (k *Bucket) Spend(tokens uint64) {
	k.level -= int64(min(tokens, uint64(max(k.level+k.mostDebt, 0))))
}

// charge spends a trace's cost. One that takesOnCredit is charged in full, whatever debt that leaves.
func (k *Bucket) charge(cost uint64) {
	if k.takesOnCredit(cost) {
		k.level -= int64(cost)
		return
	}
	k.Spend(min(cost, uint64(k.largest)))
}

// takesOnCredit reports whether a share may go into debt for a trace. It must be at least half full, as it is while it keeps under its rate.
func (k *Bucket) takesOnCredit(cost uint64) bool {
	return k.largest > k.capacity && k.capacity > 0 && cost <= uint64(k.largest) && k.Room() >= (k.capacity+1)/2
}

// forfeit gives up what room there is.
func (k *Bucket) forfeit() { k.level -= max(k.Room(), 0) }

// refund gives back tokens that were spent.
func (k *Bucket) refund(tokens uint64) {
	k.level += int64(min(tokens, uint64(k.capacity-k.level)))
}

// Refill lets time pass.
func (k *Bucket) Refill(elapsed time.Duration) { k.refill(uint64(max(elapsed, 0))) }

// refill loses nothing to rounding, so the level does not depend on how often it is called.
func (k *Bucket) refill(nanoseconds uint64) {
	const billion = uint64(time.Second)
	hi, lo := bits.Mul64(nanoseconds, uint64(k.perSecond))
	lo, carry := bits.Add64(lo, k.billionths, 0)
	hi += carry
	missing := uint64(k.capacity - k.level)
	tokens, rest := missing, uint64(0)
	if hi < billion {
		tokens, rest = bits.Div64(hi, lo, billion)
	}
	if tokens >= missing {
		tokens, rest = missing, 0
	}
	k.level, k.billionths = k.level+int64(tokens), rest
	if k.live {
		rise := float64(k.perSecond) / 2 * float64(nanoseconds) / float64(billion)
		k.withheld = min(k.withheld+rise, float64(k.capacity-k.level))
	}
}
