package policy

import (
	"math"
	"slices"
	"time"

	"github.com/tailbatch/tailbatch/internal/evidence"
)

const (
	ratesInterval = time.Second
	// ratesMemory is the time constant over which traffic is averaged.
	ratesMemory = 5 * time.Second
	// A key is forgotten once its decaying count is below this.
	forgottenBelow = 0.1
)

// Rates sets the adaptive policy's chances from the fleet's traffic. It is not safe for concurrent
// use, and a Set can have only one. A nil one does nothing.
//
// Every key gets the same allowance of spans a second, as large as the goal permits, so a key below
// it is kept whole. A span that passes brings its whole trace along, which the goal must cover too.
type Rates struct {
	*Adaptive
	adjusted time.Duration
	// These decay. seconds is what the counts are over, and kept and passed count spans of kept traces.
	seconds, kept, passed float64
}

// NewRates returns nil unless s has an adaptive policy.
func (s *Set) NewRates(now time.Duration) *Rates {
	if s.questions.adaptive == nil {
		return nil
	}
	return &Rates{Adaptive: s.questions.adaptive, adjusted: now}
}

// Resume goes on from an earlier Set's Rates, and reports whether those were of the same keys.
func (r *Rates) Resume(earlier *Rates) bool {
	if r == nil || earlier == nil || !slices.Equal(r.attributes, earlier.attributes) {
		return false
	}
	resume := func(k, was *adaptiveKey) {
		k.recent += was.recent + float64(was.fresh.Load())/spanWeight
		k.chance.Store(was.chance.Load())
	}
	for key, was := range earlier.keys.All() {
		resume(r.find(key), was)
	}
	resume(&r.overflow, &earlier.overflow)
	r.seconds, r.kept, r.passed = earlier.seconds, earlier.kept, earlier.passed
	return true
}

// SetDraw replaces the draw of some spans by a pass at that chance, or with 0 by none.
func (r *Rates) SetDraw(sum *evidence.Summary, chance uint32) {
	var leaf evidence.Leaves
	leaf.Add(r.leaf)
	if sum.Leaves, sum.Chance = sum.Leaves.Without(leaf), chance; chance == 0 {
		sum.Passed = 0
	} else {
		sum.Leaves, sum.Passed = sum.Leaves.Or(leaf), max(sum.Passed, 1)
	}
}

// Hear adds a peer's counts.
func (r *Rates) Hear(counts []evidence.KeyCount) {
	for i := 0; r != nil && i < len(counts); i++ {
		r.find(counts[i].Key).recent += float64(counts[i].Count) / spanWeight
	}
}

// Observed is how much of one trace Rates has been shown.
type Observed struct{ spans, passed uint64 }

// Observe takes all that is known so far of a trace that the policy with this index is going to keep.
func (r *Rates) Observe(policy uint16, sum evidence.Summary, before *Observed) {
	if r != nil && policy == r.policy && sum.Passed > 0 {
		now := Observed{spans: max(sum.Spans, before.spans), passed: max(uint64(sum.Passed), before.passed)}
		r.kept += float64(now.spans - before.spans)
		r.passed += float64(now.passed - before.passed)
		*before = now
	}
}

// Adjust sets new chances, if it is time, and returns this node's counts for its peers.
func (r *Rates) Adjust(now time.Duration) (counts []evidence.KeyCount) {
	if r == nil || now-r.adjusted < ratesInterval {
		return nil
	}
	elapsed := (now - r.adjusted).Seconds()
	r.adjusted, r.seconds = now, r.seconds+elapsed
	var keys []*adaptiveKey
	var rates []float64
	take := func(key uint64, k *adaptiveKey) {
		if n := k.fresh.Swap(0); n > 0 {
			counts, k.recent = append(counts, evidence.KeyCount{Key: key, Count: n}), k.recent+float64(n)/spanWeight
		}
		keys, rates = append(keys, k), append(rates, k.recent/r.seconds)
	}
	take(overflowKey, &r.overflow)
	for key, k := range r.keys.All() {
		if take(key, k); k.recent < forgottenBelow {
			r.keys.Delete(key)
		}
	}

	allowance := allowanceFor(r.goal*(r.passed+1)/(r.kept+1), slices.Sorted(slices.Values(rates)))
	fade := math.Exp(-elapsed / ratesMemory.Seconds())
	for i, k := range keys {
		k.chance.Store(uint32(max(certain*min(allowance/rates[i], 1), 1)))
		k.recent *= fade
	}
	r.seconds, r.kept, r.passed = r.seconds*fade, r.kept*fade, r.passed*fade
	return counts[:min(len(counts), evidence.MaxAdaptiveKeys)]
}

// allowanceFor returns the a for which the sum of min(rate, a) is the goal, or infinity if all of them fit.
func allowanceFor(goal float64, ascending []float64) float64 {
	for i, rate := range ascending {
		if even := goal / float64(len(ascending)-i); rate > even {
			return even
		}
		goal -= rate
	}
	return math.Inf(1)
}
