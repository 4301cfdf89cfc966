package decide

import (
	"math"
	"time"

	"github.com/tailbatch/tailbatch/internal/policy"
	"github.com/tailbatch/tailbatch/internal/wire"
)

// These are time constants. An admitted trace's other spans are expected for expectedMemory, a refund is
// good for refundMemory, and what admissions bring is averaged over costMemory.
const (
	expectedMemory = 2 * time.Second
	refundMemory   = 5 * time.Second
	costMemory     = 30 * time.Second
)

// keptCap holds the fleet to a rate of kept spans, by letting a trace open a round only while a bucket has room. So it
// thins out the exchange as well, and since every node obeys whatever verdict is published, it cannot split a trace.
//
// Every node charges its own bucket for the spans that the whole fleet keeps. An error leaves at once, so a node cannot
// wait to hear what else an admission costs: the trace's other spans, and what peers admit at the same moment. It sets
// aside as much for those as they have cost lately. If that is wrong, the bucket makes up for it afterwards.
type keptCap struct {
	limit  float64
	bucket policy.Bucket
	now    time.Duration
	// lag is how long it takes to hear from the fleet.
	lag time.Duration

	// expected is the spans that are set aside.
	expected float64
	// costOfSpan is what the fleet keeps for each span that a trace has when it is admitted here.
	costOfSpan float64
	// These decay. kept counts the fleet's spans, and admitted its traces. Of those, own were admitted here with
	// ownSpans spans so far, and beside by peers within a lag of an admission here.
	kept, admitted, own, ownSpans, beside float64
	// busyUntil is a lag after the last admission here. thinsUntil is a pause after the last refusal anywhere.
	busyUntil, thinsUntil time.Duration
	// inARow counts the admissions here with no lag between them. A peer's larger batch says nothing of what a small one here brings.
	inARow uint64
	// refund is spans that this node counted as kept, in traces that then were not. It decays too.
	refund float64
	unsent wire.Load
}

// gate is where a trace stands with the cap.
type gate uint8

const (
	unasked gate = iota
	admitted
	refused
	// refusedBudget is for a trace that only a budget wanted. It is asked again if another policy comes to want it.
	refusedBudget
)

func (g gate) isRefused() bool { return g == refused || g == refusedBudget }

func newKeptCap(limit float64, now time.Duration) keptCap {
	return keptCap{limit: limit, bucket: policy.NewBatchBucket(int64(min(limit, 1<<62))), now: now, costOfSpan: 1, busyUntil: now, thinsUntil: now}
}

// hear takes a peer's load.
func (c *keptCap) hear(load wire.Load) {
	if c.limit == 0 {
		return
	}
	if c.now < c.busyUntil {
		c.beside += float64(min(load.Admitted, c.inARow))
	}
	c.add(load)
}

// count takes this node's own load.
func (c *keptCap) count(load wire.Load) {
	c.add(load)
	c.unsent.Wanted += load.Wanted
	c.unsent.Admitted += load.Admitted
	c.unsent.Kept += load.Kept
}

func (c *keptCap) add(load wire.Load) {
	if load.Wanted > load.Admitted {
		c.thin()
	}
	c.bucket.Spend(load.Kept)
	c.expected = max(c.expected-float64(load.Kept), 0)
	c.admitted += float64(load.Admitted)
	c.kept += float64(load.Kept)
}

// recount corrects how many spans of one trace count as kept.
func (c *keptCap) recount(before, now uint64) {
	if now < before {
		c.refund += float64(before - now)
		return
	}
	refunded := min(now-before, uint64(c.refund))
	c.refund -= float64(refunded)
	c.count(wire.Load{Kept: now - before - refunded})
}

func (c *keptCap) adjust(now time.Duration, nodes int, lag time.Duration) {
	if c.limit == 0 {
		return
	}
	elapsed := now - c.now
	c.now, c.lag = now, lag
	c.bucket.Refill(elapsed)
	fade := func(memory time.Duration) float64 { return math.Exp(-elapsed.Seconds() / memory.Seconds()) }
	c.expected *= fade(expectedMemory)
	c.refund *= fade(refundMemory)
	left := fade(costMemory)
	c.kept, c.admitted, c.own, c.ownSpans, c.beside = c.kept*left, c.admitted*left, c.own*left, c.ownSpans*left, c.beside*left

	// Until there is more to go by, a trace has no other spans, and half of the fleet is busy at once.
	// Each guess weighs as much as a second's spans.
	kept := max(c.kept, 0)
	size := (c.ownSpans + (kept+1)/(c.admitted+1)) / (c.own + 1)
	guess := c.limit / (c.admitted*size + c.limit)
	growth := (kept + c.limit) / (c.admitted*size + c.limit)
	peers := c.beside/(c.own+1) + guess*max(float64(nodes)/2-1, 0)
	c.costOfSpan = growth * min(1+peers, float64(nodes))
}

func (c *keptCap) thin() { c.thinsUntil = c.now + policy.LongestPause + time.Second }

// thins reports whether some node has refused a trace lately, so that the odds of those it admits are not known.
func (c *keptCap) thins() bool { return c.now < c.thinsUntil }

func (c *keptCap) hasRoom() bool { return c.limit == 0 || float64(c.bucket.Room()) > c.expected }

// ask decides on a trace that nobody has admitted yet, and that this node's own spans have just made a candidate.
func (c *keptCap) ask(spans uint64) gate {
	if !c.hasRoom() {
		c.count(wire.Load{Wanted: 1})
		return refused
	}
	c.expected += float64(spans) * c.costOfSpan
	c.own++
	c.ownSpans += float64(spans)
	if c.now >= c.busyUntil {
		c.inARow = 0
	}
	c.inARow++
	c.busyUntil = c.now + c.lag
	c.count(wire.Load{Wanted: 1, Admitted: 1})
	return admitted
}
