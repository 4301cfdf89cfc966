package decide

import (
	"maps"
	"math"
	"time"

	"github.com/tailbatch/tailbatch/internal/policy"
)

// These are time constants. An admitted trace's other spans are expected for expectedMemory, a refund is
// good for refundMemory, and what admissions bring is averaged over costMemory.
const (
	expectedMemory = 2 * time.Second
	refundMemory   = 5 * time.Second
	costMemory     = 30 * time.Second
)

// failureReserve is the part of the bucket that only failures may take.
const failureReserve = 0.25

// keptCap holds the fleet to a rate of kept spans, by letting a trace open a round only while a bucket has room. So it
// thins out the exchange as well, and since every node obeys whatever verdict is published, it cannot split a trace.
//
// Every node charges its own bucket for the spans that the whole fleet keeps. An error leaves at once, so a node cannot
// wait to hear what else an admission costs: the trace's other spans, and what peers admit at the same moment. It sets
// aside as much for those as they have cost lately. If that is wrong, the bucket makes up for it afterwards.
//
// A bucket alone serves whoever comes first, and senders keep their order from one batch to the next.
// So failures have a reserve, and a storm is thinned by the ids' rank before the bucket runs dry.
type keptCap struct {
	limit  float64
	bucket policy.Bucket
	now    time.Duration
	// reserve is the spans that other traces must leave for failures.
	reserve          float64
	failures, others capLane
	// overspenders are the members that do not hold the cap.
	overspenders map[uint64]allowance
	nodes        int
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
	unsent capLoad
}

// capLoad is what a node has asked of the cap. Wanted counts traces, and Admitted those that were let through. Kept counts spans.
type capLoad struct{ Wanted, Admitted, Kept uint64 }

// capLane counts the spans of this node's candidates of one kind, since the bucket was last full. The counts decay.
type capLane struct {
	wanted, admitted float64
	// pause is the longest time between two refusals lately, in seconds, which is how much one batch may take. It decays too.
	pause     float64
	refusedAt time.Duration
}

func (l *capLane) fade(left float64) {
	l.wanted, l.admitted, l.pause = l.wanted*left, l.admitted*left, l.pause*left
}

func (l *capLane) refuse(now time.Duration) {
	if pause := now - l.refusedAt; l.refusedAt != 0 && pause <= 2*policy.LongestPause {
		l.pause = max(l.pause, pause.Seconds())
	}
	l.refusedAt = now
}

// allowance is how many spans could still be charged for a member at a time.
type allowance struct {
	spans float64
	at    time.Duration
}

func newKeptCap(limit float64, reserves bool, now time.Duration) keptCap {
	c := keptCap{
		limit: limit, bucket: policy.NewLiveBucket(int64(min(limit, 1<<62))), overspenders: map[uint64]allowance{},
		nodes: 1, now: now, costOfSpan: 1, busyUntil: now, thinsUntil: now,
	}
	if reserves {
		c.reserve = failureReserve * float64(c.bucket.Capacity())
	}
	return c
}

// hear takes a peer's load.
func (c *keptCap) hear(from uint64, load capLoad, holdsCap bool) {
	if c.limit == 0 {
		return
	}
	if c.now < c.busyUntil {
		c.beside += float64(min(load.Admitted, c.inARow))
	}
	charge := load.Kept
	if !holdsCap {
		charge = c.withinShare(from, charge)
	}
	c.add(load, charge)
}

// withinShare cuts the spans of a member that does not hold the cap to its equal share, so that the others keep theirs.
// It may take half of a bucket's time at once, which is what a bucket lets a steady flood keep.
func (c *keptCap) withinShare(member, spans uint64) uint64 {
	rate := c.limit / float64(c.nodes)
	left := rate * policy.LongestPause.Seconds() / 2
	if a, ok := c.overspenders[member]; ok {
		left = min(left, a.spans+rate*(c.now-a.at).Seconds())
	}
	spans = uint64(min(float64(spans), left))
	c.overspenders[member] = allowance{left - float64(spans), c.now}
	return spans
}

// count takes this node's own load.
func (c *keptCap) count(load capLoad) {
	c.add(load, load.Kept)
	c.unsent.Wanted += load.Wanted
	c.unsent.Admitted += load.Admitted
	c.unsent.Kept += load.Kept
}

func (c *keptCap) add(load capLoad, charge uint64) {
	if load.Wanted > load.Admitted {
		c.thin()
	}
	c.bucket.Spend(charge)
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
	c.count(capLoad{Kept: now - before - refunded})
}

func (c *keptCap) adjust(now time.Duration, nodes int, lag time.Duration) {
	if c.limit == 0 {
		return
	}
	elapsed := now - c.now
	c.now, c.lag, c.nodes = now, lag, nodes
	maps.DeleteFunc(c.overspenders, func(_ uint64, a allowance) bool { return now-a.at > policy.LongestPause })
	c.bucket.Refill(elapsed)
	fade := func(memory time.Duration) float64 { return math.Exp(-elapsed.Seconds() / memory.Seconds()) }
	c.expected *= fade(expectedMemory)
	c.refund *= fade(refundMemory)
	ofLanes := fade(policy.LongestPause)
	if c.bucket.Room() == c.bucket.Capacity() {
		ofLanes = 0 // the storm is over
	}
	c.failures.fade(ofLanes)
	c.others.fade(ofLanes)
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

// room is how many spans are left for failures, or for other traces.
func (c *keptCap) room(failed bool) float64 {
	room := float64(c.bucket.Room()) - c.expected
	if !failed {
		room -= c.reserve
	}
	return room
}

func (c *keptCap) hasRoom(failed bool) bool { return c.limit == 0 || c.room(failed) > 0 }

// share is that of the ids which a lane lets through. In a storm it is what the lane has admitted lately, and a little
// less or more as the bucket is emptier or fuller. That settles where the last of a batch still finds room.
func (c *keptCap) share(l *capLane, failed bool) float64 {
	bucketful := float64(c.bucket.Capacity())
	if l.admitted == l.wanted || l.wanted*c.costOfSpan <= bucketful {
		return 1
	}
	size := bucketful
	if !failed {
		size -= c.reserve
	}
	// Room for a few batches is plenty, and a steady flood needs little.
	fullness := c.room(failed) / min(size, c.limit*max(3*l.pause, 1))
	if fullness > 0.9 {
		return 1
	}
	// A node that has only met an empty bucket still asks for most of an equal part.
	least := 0.75 * bucketful / c.costOfSpan / float64(c.nodes)
	return max(l.admitted, least) / l.wanted * (0.8 + fullness/2)
}

// ask decides on a trace that nobody has admitted yet, and that this node's own spans have just made a candidate. rank is that of its id.
func (c *keptCap) ask(rank float64, spans uint64, failed bool) capState {
	l := &c.others
	if failed {
		l = &c.failures
	}
	fits := c.hasRoom(failed) && rank < c.share(l, failed)
	l.wanted += float64(spans)
	if !fits {
		l.refuse(c.now)
		c.count(capLoad{Wanted: 1})
		return capRefusal(failed)
	}
	l.admitted += float64(spans)
	c.expected += float64(spans) * c.costOfSpan
	c.own++
	c.ownSpans += float64(spans)
	if c.now >= c.busyUntil {
		c.inARow = 0
	}
	c.inARow++
	c.busyUntil = c.now + c.lag
	c.count(capLoad{Wanted: 1, Admitted: 1})
	return capAdmitted
}
