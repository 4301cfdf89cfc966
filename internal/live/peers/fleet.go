package peers

import (
	"math"
	"slices"
	"sort"
	"time"

	"github.com/tailbatch/tailbatch/internal/wire"
)

// Never is before every time.
const Never = time.Duration(math.MinInt64)

// CountersPerRun puts a run's message numbers above those of all earlier runs.
const CountersPerRun = 1 << 36

// pacePerMember spaces a node's messages as the fleet grows, since all read each one, and its envelope outweighs a few records.
const pacePerMember = 50 * time.Millisecond

// FleetConfig describes this node.
type FleetConfig struct {
	// ID is its member id in the log, which must not be 0, and Counter is where its message numbers go on from.
	ID, Counter uint64
	Node        string
	// Policies is the hash of its policies.
	Policies uint64
	// Heartbeat is the longest time between messages, and Timeout how far a member may lag before nothing waits for it.
	Heartbeat, Timeout time.Duration
	// KeepFor is how long a node that has left may have spans on its disk which are worth asking for.
	KeepFor time.Duration
	// Features are its own.
	Features wire.Features
	// Alone says that there is no log, and nobody to wait for.
	Alone bool
}

// lateAfter is longer than heartbeats and pauses can explain.
func (c *FleetConfig) lateAfter() time.Duration { return max(5*c.Heartbeat, 2*time.Second) }

// Fleet is the members as one of them sees them: who is waited for, and how far each has got. It is not safe for concurrent use.
//
// Each message says which entry of the log its writer had read. If that is one of ours, or later, then
// the writer wrote after we did: it has given all its evidence, and answered all our nominations, up to
// the moment when we wrote. So clocks may be any distance apart, and the log's own may jump.
//
// Invariant: up to Watermark, this node has read all the evidence of every member that it waits for.
type Fleet struct {
	FleetConfig
	Log        LogProgress
	Departures Departures

	now, watermark time.Duration
	// doubt is the last time at which evidence may have been missed.
	doubt time.Duration
	known map[uint64]*member
	// mixedSince is Never unless a member that is waited for has other policies.
	mixedSince time.Duration
	// trimmed says that the log has discarded all that this member's earlier runs wrote, and so maybe verdicts since.
	trimmed bool

	// common are the features of every member that is waited for, or was heard lately, and waited counts the former.
	common wire.Features
	waited int
}

type member struct {
	node              string
	policies, counter uint64
	features          wire.Features
	// since is when it was first heard, or came back after a goodbye, and heard when last.
	since, heard, watermark time.Duration
	waited, left            bool
}

func (m *member) lag(now time.Duration) time.Duration { return now - max(m.watermark, m.since) }

// NewFleet returns a fleet of one. Until our own message comes back, we cannot know who else is there.
func NewFleet(c FleetConfig, now time.Duration) *Fleet {
	f := &Fleet{
		FleetConfig: c, now: now, watermark: Never, doubt: Never, mixedSince: Never, known: map[uint64]*member{},
		Log:        LogProgress{counter: c.Counter, wrote: Never},
		Departures: Departures{Last: Never, lost: map[string]departure{}},
	}
	if !c.Alone {
		f.common = c.Features
	}
	f.Expect(c.ID, &wire.Tick{Node: c.Node, Policies: c.Policies, Features: c.Features}, 0)
	return f
}

// Expect waits for a member that an earlier run knew, and that an emptied log would not name. It was that far behind, which counts towards its timeout.
func (f *Fleet) Expect(id uint64, was *wire.Tick, lag time.Duration) {
	if f.known[id] == nil {
		f.known[id] = &member{node: was.Node, policies: was.Policies, features: was.Features, since: f.now - lag, heard: f.now, watermark: Never, waited: true}
		f.common &= was.Features
		f.noteMixed(f.known[id])
	}
}

func (f *Fleet) noteMixed(who *member) {
	if who.waited && who.policies != f.Policies && !f.Mixed() {
		f.mixedSince = f.now
	}
}

// Read notes the place of the log's next entry, and reports whether the log was lost and begun anew.
func (f *Fleet) Read(now time.Duration, place wire.Place) (renewed bool) {
	last := f.Log.Place
	f.now = now
	f.Log.Place = place
	switch {
	case last.Epoch == 0:
		f.trimmed = place.Sequence > 1
	case place.Epoch != last.Epoch:
		f.Log.echoes = nil
		return true
	case place.Sequence > last.Sequence+1:
		f.Log.Missed += int64(place.Sequence - last.Sequence - 1)
		f.doubt = now
	}
	return false
}

// Hear takes that entry's tick, which was age old when this node connected. It reports whether the tick is no repeat.
func (f *Fleet) Hear(m *wire.Message, age time.Duration) bool {
	who, tick, when := f.known[m.Member], m.Tick, f.now-age
	if who == nil {
		who = &member{since: when, watermark: Never, waited: age < f.Timeout}
		f.known[m.Member] = who
	}
	if m.Counter <= who.counter {
		return false
	}
	who.counter, who.heard = m.Counter, when
	if m.Member == f.ID {
		f.trimmed = f.trimmed && m.Counter > f.Counter
		who.watermark = max(who.watermark, f.Log.noteEcho(m.Counter))
		who.waited = who.waited || who.lag(f.now) < f.Timeout
		return true
	}
	who.features = tick.Features
	if !tick.Leaving && age < f.Timeout {
		f.common &= who.features
	}
	who.policies = tick.Policies
	if who.node != tick.Node { // so that all verdicts share one copy
		who.node = tick.Node
		delete(f.Departures.lost, who.node)
	}
	if age > 0 && who.watermark == Never {
		who.since = when // it could not have answered us yet
	}
	f.noteMixed(who)
	// With other policies, it has not nominated on our behalf until it has read what we ask.
	if written := f.Log.writtenBy(tick.Seen); who.policies == f.Policies || written >= f.mixedSince {
		who.watermark = max(who.watermark, written)
	}
	if who.left && !tick.Leaving {
		who.since = when // it owed no answer while it was away
	}
	who.left = tick.Leaving
	if who.left {
		f.Departures.Last = max(f.Departures.Last, when)
	}
	who.waited = !who.left && (who.waited || who.lag(f.now) < f.Timeout)
	f.noteMixed(who)
	return true
}

// Size counts the members that are waited for, and is at least 1.
func (f *Fleet) Size() int { return max(f.waited, 1) }

// Pace is the least time between our messages.
func (f *Fleet) Pace() time.Duration {
	if f.waited < 4 {
		return 0
	}
	return min(time.Duration(f.waited)*pacePerMember, f.Heartbeat)
}

// Due reports whether it is time for a heartbeat or, with news, for a message.
func (f *Fleet) Due(now time.Duration, news bool) bool {
	return now-f.Heartbeat >= f.Log.wrote || news && now-f.Pace() >= f.Log.wrote
}

// Write makes a message of a tick. With complete set, no evidence follows it, so it has our watermark.
func (f *Fleet) Write(now time.Duration, tick *wire.Tick, complete bool) wire.Message {
	f.Log.counter++
	tick.Node, tick.Policies, tick.Features = f.Node, f.Policies, f.Features
	if complete {
		tick.Seen = f.Log.Place
		f.Log.noteWritten(now)
	}
	return wire.Message{Member: f.ID, Counter: f.Log.counter, Tick: tick}
}

// Tick stops waiting for members that are silent, or cannot hear us, and moves the watermark.
func (f *Fleet) Tick(now time.Duration) {
	f.now, f.watermark = now, now
	if self := f.known[f.ID]; f.Alone {
		self.watermark, self.heard = now, now
	}
	mixed := false
	f.waited = 0
	if !f.Alone {
		f.common = f.Features
	}
	for id, who := range f.known {
		if who.waited && who.lag(f.now) >= f.Timeout {
			who.waited, f.doubt = false, now
		}
		if who.waited || !who.left && now-who.heard < f.Timeout {
			f.common &= who.features
		}
		switch {
		case who.waited:
			f.waited++
			f.watermark, mixed = min(f.watermark, who.watermark), mixed || who.policies != f.Policies
		case id == f.ID:
			f.doubt = now
		case now-who.heard > 2*f.Timeout:
			delete(f.known, id)
			f.Departures.add(who, f.List())
		}
	}
	f.Departures.forget(now-2*f.Timeout-lostFor, now-f.KeepFor)
	f.Log.forget(now - f.Timeout)
	if !mixed {
		f.mixedSince = Never
	}
}

// Watermark is the least of those waited for, as of the last Tick.
func (f *Fleet) Watermark() time.Duration { return f.watermark }

// Has reports whether every member has a feature, as far as is known yet. A node that is alone uses none.
func (f *Fleet) Has(feature wire.Features) bool { return f.common&feature == feature }

// Having lists, in order, the members with a feature that are waited for, and this one if it has it.
func (f *Fleet) Having(feature wire.Features) (ids []uint64) {
	for id, who := range f.known {
		if id == f.ID && f.Features&feature != 0 || id != f.ID && who.waited && who.features&feature != 0 {
			ids = append(ids, id)
		}
	}
	slices.Sort(ids)
	return ids
}

// Met reports whether this node has read the log as far as its own first message, and so knows who else is there.
func (f *Fleet) Met() bool { return f.known[f.ID].watermark != Never }

// IsFirstBut reports whether no member that is waited for has a lower id than this one, but for the one named, which may be 0.
func (f *Fleet) IsFirstBut(id uint64) bool {
	return !slices.ContainsFunc(f.List(), func(m Member) bool { return m.Waited && m.ID < f.ID && m.ID != id })
}

// IsNewcomer reports whether a message, which is yet to be heard, is the first of a member's run.
func (f *Fleet) IsNewcomer(m *wire.Message) bool {
	who := f.known[m.Member]
	return who == nil || m.Counter/CountersPerRun > who.counter/CountersPerRun
}

// MemberRun is one run of a member that is waited for.
type MemberRun struct {
	ID, Number uint64
	Watermark  time.Duration
}

// Runs yields this node's, and those of the peers that it waits for, in no order.
func (f *Fleet) Runs(yield func(MemberRun) bool) {
	for id, who := range f.known {
		run := MemberRun{ID: id, Number: who.counter / CountersPerRun, Watermark: who.watermark}
		if id == f.ID {
			run.Number = f.Log.counter / CountersPerRun
		}
		if (who.waited || id == f.ID) && !yield(run) {
			return
		}
	}
}

// Mixed reports whether a member that is waited for has other policies.
func (f *Fleet) Mixed() bool { return f.mixedSince != Never }

// InDoubt reports whether evidence on spans that arrived then may have been missed. An earlier run received inherited ones.
func (f *Fleet) InDoubt(arrived time.Duration, inherited bool) bool {
	return arrived <= f.doubt || inherited && f.trimmed
}

// Behind reports whether the entries that this node now reads may be over that old.
func (f *Fleet) Behind(d time.Duration) bool { return f.known[f.ID].watermark < f.now-d }

// Present counts the peers that are waited for, and not late with a message.
func (f *Fleet) Present() (peers int) {
	for id, who := range f.known {
		if id != f.ID && who.waited && f.now-who.heard <= f.lateAfter() {
			peers++
		}
	}
	return peers
}

// Silent reports whether the watermark is held back by a member that is late.
func (f *Fleet) Silent() bool {
	late := f.lateAfter()
	return f.watermark < f.now-late && slices.ContainsFunc(f.List(), func(m Member) bool { return m.Waited && m.Lag > late })
}

// Name is the node's of the member that was last heard, or of this one.
func (f *Fleet) Name(id uint64) string { return f.known[id].node }

// List has this node and all that it has heard lately, by their ids.
func (f *Fleet) List() []Member {
	all := make([]Member, 0, len(f.known))
	for id, who := range f.known {
		all = append(all, Member{
			ID: id, Policies: who.policies, Node: who.node, Features: who.features, Lag: who.lag(f.now), Silence: f.now - who.heard,
			Known: f.now - who.since, Late: max(who.lag(f.now), f.now-who.heard) > f.lateAfter(),
			Self: id == f.ID, Waited: who.waited, Left: who.left, SamePolicies: who.policies == f.Policies,
		})
	}
	sort.Slice(all, func(i, j int) bool { return all[i].ID < all[j].ID })
	return all
}

// Lost has the nodes that died or left lately, and are no longer in List. They have no ID.
func (f *Fleet) Lost() []Member { return f.Departures.list(f.now) }
