package peers

import (
	"maps"
	"time"

	"github.com/tailbatch/tailbatch/internal/evidence"
	"github.com/tailbatch/tailbatch/internal/memory"
	"github.com/tailbatch/tailbatch/internal/policy"
	"github.com/tailbatch/tailbatch/internal/wire"
)

const (
	// After this many rounds of briefs with a loss, a node tells the fleet to do without them for a while.
	mostLosses = 3
	offFor     = 10 * time.Minute
)

// TraceOwners makes durations and span counts exact without telling every node of every trace. A nil one is never On.
//
// Each node sends a brief of each of its traces to that trace's owner. An owner only adds them up, and calls for
// a nomination, in the log, if the sum could match a policy. Briefs travel outside the log and may be lost, so nothing
// rests on them until the fleet has confirmed them.
//
// Invariant: this node has heard the call for any trace whose spans, on all nodes up to the confirmed time, reach a policy's bound.
// That takes two steps. Every member says that the same owners have taken its briefs up to then. And every member has since
// written again, having read that, and so has made its calls.
type TraceOwners struct {
	fleet *Fleet
	wait  time.Duration
	// needed says that this node's own policies need briefs.
	needed bool

	ring   ownerRing
	outbox briefOutbox
	table  briefSums

	// progress has what each member last said of its briefs. steps are the times at which the least of those rose.
	progress map[uint64]briefProgress
	steps    []progressStep
	// briefed is that least. moved is when confirmed last rose, or had a reason not to.
	briefed, confirmed, moved time.Duration
	// offUntil is 0 unless this node has withdrawn the feature.
	offUntil time.Duration
}

type briefProgress struct {
	owners uint32
	upTo   time.Duration
}

type progressStep struct{ at, briefed time.Duration }

// NewTraceOwners is for a node with summaries: all. Even if its own policies need no briefs, a peer's may.
func NewTraceOwners(policies *policy.Set, wait time.Duration, fleet *Fleet, account *memory.Account) *TraceOwners {
	return &TraceOwners{
		fleet: fleet, wait: wait, needed: policies.Nominator.NeedsBriefs(), progress: map[uint64]briefProgress{},
		outbox: briefOutbox{held: map[uint32]*briefedTrace{}, unanswered: map[uint64]uint64{}, number: fleet.Counter},
		table:  briefSums{own: policies.Nominator.BriefBounds(), account: account, young: map[uint32]briefSum{}},
	}
}

// On reports whether the fleet uses briefs.
func (o *TraceOwners) On() bool { return o.isWanted() && o.fleet.Has(wire.TakesBriefs) }

// Lacking reports whether the fleet wants briefs and cannot use them, so that every trace must be nominated instead.
func (o *TraceOwners) Lacking() bool { return o.isWanted() && !o.On() }

// isWanted is false beside a member with other policies that does not add up whole traces. Durations and sizes are then no more
// exact than under that member's settings. To nominate every trace instead would take several times the memory, in the
// middle of a rollout.
func (o *TraceOwners) isWanted() bool {
	if o == nil {
		return false
	}
	if o.fleet.Mixed() {
		return o.fleet.Has(wire.MixesBriefs)
	}
	return o.needed
}

// Withdrawn reports whether this node's briefs got lost so often that it has told the fleet to do without.
func (o *TraceOwners) Withdrawn() bool { return o != nil && o.offUntil != 0 }

// Note takes all of a trace's local spans so far. It reports whether it could: another trace may have the same hash.
func (o *TraceOwners) Note(key evidence.TraceKey, local evidence.Summary) bool {
	return o.outbox.note(key, local)
}

// Forget is for a trace that needs no more briefs. It reports whether it had any.
func (o *TraceOwners) Forget(key evidence.TraceKey) bool { return o != nil && o.outbox.forget(key) }

// Called returns the trace that a call is for, if this node has it.
func (o *TraceOwners) Called(hash uint32) (key evidence.TraceKey, ok bool) {
	if o == nil || o.outbox.held[hash] == nil {
		return key, false
	}
	return o.outbox.held[hash].key, true
}

func (o *TraceOwners) patience() time.Duration { return 10*o.fleet.Heartbeat + 2*time.Second }

// HasHeardCalls reports whether every call has been heard that spans up to a time can bring about.
func (o *TraceOwners) HasHeardCalls(upTo time.Duration) bool { return !o.On() || o.confirmed >= upTo }

// Stalled reports whether it is no use to wait for that. Traces must then be nominated before their spans are dropped.
func (o *TraceOwners) Stalled(now time.Duration) bool {
	return now-o.moved > o.patience() || o.fleet.Watermark() > o.confirmed+2*o.fleet.Timeout+o.patience()
}

// Tick follows the fleet, which has had its own.
func (o *TraceOwners) Tick(now time.Duration) {
	if o == nil {
		return
	}
	if moved, gone := o.ring.update(o.fleet); moved != nil {
		o.outbox.restart(&o.ring, moved)
		maps.DeleteFunc(o.progress, func(id uint64, _ briefProgress) bool { return !o.ring.has(id) })
		if gone { // and with it, maybe, calls that it had yet to make
			o.steps, o.briefed = nil, o.confirmed
		}
	}
	o.outbox.findLosses(&o.ring, o.fleet)
	switch {
	case o.outbox.losses >= mostLosses:
		o.outbox.losses, o.offUntil = 0, now+offFor
		o.fleet.Features &^= wire.TakesBriefs
	case o.offUntil != 0 && now >= o.offUntil:
		o.offUntil = 0
		o.fleet.Features |= wire.TakesBriefs
	}
	o.confirm(now)
	// Past the second time, every node has given up on a confirmation.
	o.table.forget(now, max(o.briefed, max(o.fleet.Watermark(), 0)-2*(o.fleet.Timeout+o.patience()))-o.wait)
}

func (o *TraceOwners) confirm(now time.Duration) {
	watermark := o.fleet.Watermark()
	if !o.On() || now > o.fleet.Timeout && o.fleet.Behind(o.fleet.Timeout) {
		// Every trace is nominated, or else is in doubt.
		o.steps, o.confirmed, o.moved = nil, max(o.confirmed, watermark), now
		o.briefed = o.confirmed
		return
	}
	least := now
	for run := range o.fleet.Runs {
		if c := o.progress[run.ID]; c.owners == o.ring.hash {
			least = min(least, c.upTo)
		} else {
			least = Never
		}
	}
	if least > o.briefed {
		o.briefed, o.steps = least, append(o.steps, progressStep{at: now, briefed: least})
	}
	for ; len(o.steps) > 0 && watermark >= o.steps[0].at; o.steps = o.steps[1:] {
		o.confirmed, o.moved = o.steps[0].briefed, now
	}
	if watermark < now-4*o.fleet.Heartbeat {
		o.moved = now
	}
}

// interval is a heartbeat, and up to two in a larger fleet, since each round of briefs takes two messages for every pair of nodes.
func (o *TraceOwners) interval() time.Duration {
	return min(max(4*o.fleet.Pace(), o.fleet.Heartbeat), 2*o.fleet.Heartbeat)
}

// Send gives send the new briefs for each owner, when that is due, in messages of at most limit bytes. The window must have every span so far.
func (o *TraceOwners) Send(now time.Duration, limit int, send func(to uint64, data []byte)) {
	if !o.On() || !o.fleet.Met() || !o.outbox.isDue(now, o.interval()) {
		return
	}
	// A member without that feature cannot read briefs that have no counts.
	o.outbox.setCounting(o.table.own.Spans > 0 || o.fleet.Mixed() || !o.fleet.Has(wire.MixesBriefs))
	o.outbox.flush(now, o.fleet.Log.Place.Sequence, &o.ring, limit, func(to, number uint64, list []wire.Brief) {
		briefs := &wire.Briefs{List: list, Bounds: o.table.own, Uncounted: !o.outbox.counting}
		if to != o.fleet.ID {
			send(to, wire.Encode2(wire.Message{Member: o.fleet.ID, Counter: number, Briefs: briefs}))
		} else if o.table.add(briefs) {
			o.outbox.answered(to, number)
		}
	})
}

// Receive takes a message that was sent to this node alone.
func (o *TraceOwners) Receive(m *wire.Message, send func(to uint64, data []byte)) {
	switch {
	case o == nil:
	case m.Receipt != nil:
		o.outbox.answered(m.Member, m.Counter)
	case m.Briefs != nil && o.table.add(m.Briefs):
		send(m.Member, wire.Encode2(wire.Message{Member: o.fleet.ID, Counter: m.Counter, Receipt: new(wire.Receipt)}))
	}
}

// Pending reports whether there are calls to make.
func (o *TraceOwners) Pending() bool { return o.canCall() && len(o.table.calls) > 0 }

// canCall is false until the node knows who else is there. Calls wait meanwhile.
func (o *TraceOwners) canCall() bool { return o != nil && o.fleet.Met() }

// Tell puts up to that many calls in a tick, and how far this node's briefs have been taken.
func (o *TraceOwners) Tell(tick *wire.Tick, most int) {
	if !o.canCall() {
		return
	}
	tick.Calls = o.table.takeCalls(most)
	if o.outbox.taken != 0 {
		tick.Owners, tick.Briefed = o.ring.hash, o.outbox.taken
	}
}

// Hear notes how far a member's briefs have been taken.
func (o *TraceOwners) Hear(from uint64, tick *wire.Tick) {
	if o != nil && tick.Owners != 0 {
		o.progress[from] = briefProgress{owners: tick.Owners, upTo: o.fleet.Log.writtenBy(wire.Place{Epoch: tick.Seen.Epoch, Sequence: tick.Briefed})}
	}
}
