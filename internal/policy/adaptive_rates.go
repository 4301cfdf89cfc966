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
	// usualPause is an SDK's default, and longPause is more than any sender's.
	usualPause = 5 * time.Second
	longPause  = LongestPause + ratesInterval
	// What has been kept beyond the goal, but for toleratedExcess of it, is made up for within usualPause. But the goal
	// never falls below its leastGoal, so that the rarest keys stay whole.
	toleratedExcess = 4 * time.Second
	leastGoal       = 0.2
	// fewSpans can come at once by chance, and say little of a rate.
	fewSpans = 10
	// A key is forgotten once its decaying count is below this.
	forgottenBelow = 0.1
)

// AdaptiveRates sets the adaptive policy's chances from the fleet's traffic. It is not safe for concurrent
// use, and a Set can have only one. A nil one does nothing.
//
// Every key gets the same allowance of spans a second, as large as the goal permits, so a key below
// it is kept whole. A span that passes brings its whole trace along, which the goal must cover too.
// What a surge keeps beyond the goal is made up for by a lower one afterwards.
type AdaptiveRates struct {
	*adaptivePolicy
	adjusted time.Duration
	// These decay, and count spans of kept traces.
	kept, passed float64
	// bucket is charged for those spans.
	bucket Bucket
}

// traffic is the fleet's spans of one key. It belongs to AdaptiveRates.
type traffic struct {
	// recent is a decaying count, over as many seconds. heard have come since, in the seconds of pause.
	recent, seconds float64
	heard, pause    float64
	// These are the pause and the rate before the last update, which may have had only part of a batch.
	lastPause, earlier float64
	// steady is set once it has been followed for long enough to have seen two batches.
	steady bool
}

// update lets some seconds pass. Its aim is a rate that is right when the next batch comes.
//
// Traffic that is new, or has jumped, is averaged from its first batch on. After that the rate stands
// still between batches: if it fell, each batch would meet it at its lowest.
func (t *traffic) update(elapsed float64) {
	t.pause += elapsed
	due := t.heard > 0 || t.pause > longPause.Seconds()
	switch {
	case t.recent == 0 && t.heard > 0, t.steady && t.heard > t.usual()+fewSpans:
		*t = traffic{recent: t.heard, seconds: elapsed}
	case due && (t.steady || t.seconds >= LongestPause.Seconds()):
		fade := math.Exp(-t.pause / ratesMemory.Seconds())
		if t.pause < t.lastPause/2 {
			fade = 1 // this is the rest of a batch, since peers' counts come a second after this node's
		}
		*t = traffic{recent: t.recent*fade + t.heard, seconds: t.seconds*fade + t.pause, lastPause: t.pause, earlier: t.perSecond(), steady: true}
	case !t.steady && due:
		*t = traffic{recent: t.recent + t.heard, seconds: t.seconds + elapsed}
	case !t.steady:
		t.seconds += elapsed
	}
}

// usual is the most spans that one batch would have at this rate.
func (t *traffic) usual() float64 { return max(t.perSecond(), t.earlier) * longPause.Seconds() }

func (t *traffic) perSecond() float64 {
	if t.recent < fewSpans {
		return t.recent / max(t.seconds, usualPause.Seconds())
	}
	return t.recent / t.seconds
}

// NewAdaptiveRates returns nil unless s has an adaptive policy.
func (s *Set) NewAdaptiveRates(now time.Duration) *AdaptiveRates {
	if s.Summarizer.questions.adaptive == nil {
		return nil
	}
	r := &AdaptiveRates{adaptivePolicy: s.Summarizer.questions.adaptive, adjusted: now, bucket: NewLiveBucket(int64(min(s.Summarizer.questions.adaptive.goal, maxRate)))}
	r.allowSurge(r.goal, 1)
	return r
}

// allowSurge takes it that half of the nodes have a surge at once.
func (r *AdaptiveRates) allowSurge(goal float64, nodes int) {
	r.surge.Store(weightOf(goal * usualPause.Seconds() / max(float64(nodes)/2, 1)))
}

func weightOf(spans float64) uint64 { return uint64(min(spans*spanWeight, 1<<62)) }

// Resume goes on from an earlier Set's AdaptiveRates, and reports whether those were of the same keys.
func (r *AdaptiveRates) Resume(earlier *AdaptiveRates) bool {
	if r == nil || earlier == nil || !slices.Equal(r.attributes, earlier.attributes) {
		return false
	}
	resume := func(k, was *adaptiveKey) {
		k.recent += was.recent
		k.seconds = max(k.seconds, was.seconds)
		k.pause = was.pause
		k.heard += was.heard + float64(was.fresh.Load())/spanWeight
		k.steady = was.steady
		k.foreseen.Store(was.foreseen.Load())
		k.chance.Store(was.chance.Load())
	}
	for key, was := range earlier.keys.All() {
		resume(r.find(key), was)
	}
	resume(&r.overflow, &earlier.overflow)
	r.kept, r.passed = earlier.kept, earlier.passed
	return true
}

// SetDraw replaces the draw of some spans by a pass at that chance, or with 0 by none.
func (r *AdaptiveRates) SetDraw(sum *evidence.Summary, chance uint32) {
	var condition evidence.ConditionSet
	condition.Add(r.condition)
	sum.Conditions = sum.Conditions.Without(condition)
	sum.Chance = chance
	if chance == 0 {
		sum.Passed = 0
	} else {
		sum.Conditions = sum.Conditions.Or(condition)
		sum.Passed = max(sum.Passed, 1)
	}
}

// AddPeerCounts adds a peer's counts.
func (r *AdaptiveRates) AddPeerCounts(counts []evidence.KeyCount) {
	for i := 0; r != nil && i < len(counts); i++ {
		r.find(counts[i].Key).heard += float64(counts[i].Count) / spanWeight
	}
}

// CountedSpans is how much of one trace AdaptiveRates has been shown.
type CountedSpans struct{ spans, passed uint64 }

// Observe takes all that is known so far of a trace that the policy with this index is going to keep.
func (r *AdaptiveRates) Observe(policy uint16, sum evidence.Summary, before *CountedSpans) {
	if r != nil && policy == r.policy && sum.Passed > 0 {
		now := CountedSpans{spans: max(sum.Spans, before.spans), passed: max(uint64(sum.Passed), before.passed)}
		r.bucket.Spend(now.spans - before.spans)
		r.kept += float64(now.spans - before.spans)
		r.passed += float64(now.passed - before.passed)
		*before = now
	}
}

// Adjust sets new chances, if it is time, and returns this node's counts for its peers. nodes counts the fleet.
func (r *AdaptiveRates) Adjust(now time.Duration, nodes int) (counts []evidence.KeyCount) {
	if r == nil || now-r.adjusted < ratesInterval {
		return nil
	}
	elapsed := (now - r.adjusted).Seconds()
	r.bucket.Refill(now - r.adjusted)
	r.adjusted = now
	var keys []*adaptiveKey
	var rates []float64
	take := func(key uint64, k *adaptiveKey) {
		if n := k.fresh.Swap(0); n > 0 {
			counts = append(counts, evidence.KeyCount{Key: key, Count: n})
			k.heard += float64(n) / spanWeight
		}
		k.update(elapsed)
		keys = append(keys, k)
		rates = append(rates, k.perSecond())
	}
	take(overflowKey, &r.overflow)
	for key, k := range r.keys.All() {
		take(key, k)
		if k.recent < forgottenBelow {
			r.keys.Delete(key)
		}
	}

	excess := float64(r.bucket.capacity-r.bucket.level)/r.goal - toleratedExcess.Seconds()
	goal := r.goal * (r.passed + 1) / (r.kept + 1) * min(max(1-excess/usualPause.Seconds(), leastGoal), 1)
	allowance := allowanceFor(goal, slices.Sorted(slices.Values(rates)))
	r.allowSurge(goal, nodes)
	for i, k := range keys {
		k.chance.Store(uint32(max(certain*min(allowance/rates[i], 1), 1)))
		k.foreseen.Store(weightOf(k.usual()))
	}
	fade := math.Exp(-elapsed / ratesMemory.Seconds())
	r.kept, r.passed = r.kept*fade, r.passed*fade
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
