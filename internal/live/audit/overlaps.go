package audit

import (
	"math"
	"math/bits"
	"slices"
	"time"

	"github.com/tailbatch/tailbatch/internal/evidence"
	"github.com/tailbatch/tailbatch/internal/status"
)

// watchCost is a watched trace, with its share of tables.
const watchCost = 160

// Overlaps finds what only one policy keeps. A keep does not wait to see whether a second policy matches, so each kept
// trace is watched for a window. A node that sees a second policy match tells its peers the trace's hash.
//
// Short of room, it watches only the hashes that end in some zeros, and each stands for the others.
type Overlaps struct {
	CostsConfig
	count func(cause uint16, only status.Amount)
	now   time.Duration

	byHash map[uint32]*watchedTrace
	// queue is oldest first.
	queue []*watchedTrace
	// zeros has been what it is since changed. sampled says that it has ever been above 0.
	zeros   int
	changed time.Duration
	sampled bool
	untold  []uint32
}

type watchedTrace struct {
	// key is zero, and amount too, while only a peer has told of it.
	key    evidence.TraceKey
	since  time.Duration
	known  evidence.Summary
	amount status.Amount
	hash   uint32
	cause  uint16
	shared bool
}

func newOverlaps(c CostsConfig, count func(uint16, status.Amount)) *Overlaps {
	return &Overlaps{CostsConfig: c, count: count, byHash: map[uint32]*watchedTrace{}}
}

// find returns nil for a hash that is not in the sample.
func (o *Overlaps) find(hash uint32) *watchedTrace {
	w := o.byHash[hash]
	for w == nil && bits.TrailingZeros32(hash) >= o.zeros {
		if len(o.queue) >= max(o.MaxBytes/watchCost, 64) {
			o.halve()
			continue
		}
		w = &watchedTrace{since: o.now, hash: hash}
		o.byHash[hash], o.queue = w, append(o.queue, w)
	}
	return w
}

// halve gives up the half of the traces that have just enough zeros, and doubles the weight of those of the rest that had the same.
func (o *Overlaps) halve() {
	o.zeros, o.changed, o.sampled = o.zeros+1, o.now, true
	o.queue = slices.DeleteFunc(o.queue, func(w *watchedTrace) bool {
		if bits.TrailingZeros32(w.hash) < o.zeros {
			delete(o.byHash, w.hash)
			return true
		}
		w.amount.Add(w.amount)
		return false
	})
}

func (o *Overlaps) watch(key evidence.TraceKey, cause uint16, known *evidence.Summary, amount status.Amount) {
	if !o.Policies.Explainer.CanOverlap(cause) || key.ID.IsEmpty() {
		o.count(cause, amount)
		return
	}
	w := o.find(key.Hash())
	if w == nil || w.shared {
		return
	}
	if w.key.ID.IsEmpty() {
		w.key, w.cause = key, cause
	}
	spans := max(w.known.Spans, known.Spans) // each count covers the ones before
	w.known.Merge(*known)
	w.known.Spans = spans
	w.amount.Add(status.Amount{Spans: amount.Spans << o.zeros, Bytes: amount.Bytes << o.zeros})
	// Every node can see for itself that two policies keep an id.
	w.shared = o.Policies.Explainer.Overlaps(key.ID, w.known, w.cause, false)
	if w.shared && !o.Alone && len(o.untold) < len(o.queue) && !o.Policies.Explainer.OverlapsByID(key.ID) {
		o.untold = append(o.untold, w.hash)
	}
}

// Hear takes the hashes of traces that a peer has seen two policies keep.
func (o *Overlaps) Hear(hashes []uint32) {
	for _, hash := range hashes {
		if w := o.find(hash); w != nil {
			w.shared = true
		}
	}
}

// Tell returns some for the peers. They are in no hurry, and go with whatever else is written.
func (o *Overlaps) Tell(most int) []uint32 {
	n := min(len(o.untold), most)
	told := o.untold[:n:n]
	o.untold = o.untold[n:]
	return told
}

func (o *Overlaps) tick(now time.Duration) {
	o.now = now
	o.settle(now - o.Wait - o.Slack)
	// What is watched by then has all had the same weight.
	if o.zeros > 0 && len(o.queue) < o.MaxBytes/watchCost/4 && now-o.changed > o.Wait+o.Slack {
		o.zeros, o.changed = o.zeros-1, now
	}
}

// Finish counts what is still watched, as things stand.
func (o *Overlaps) Finish() { o.settle(math.MaxInt64) }

func (o *Overlaps) settle(before time.Duration) {
	for ; len(o.queue) > 0 && o.queue[0].since <= before; o.queue[0], o.queue = nil, o.queue[1:] {
		w := o.queue[0]
		// Only a node that has every span can tell that a policy with "not" or an upper bound matches.
		delete(o.byHash, w.hash)
		if !w.shared && (!o.Alone || !o.Policies.Explainer.Overlaps(w.key.ID, w.known, w.cause, true)) {
			o.count(w.cause, w.amount)
		}
	}
}
