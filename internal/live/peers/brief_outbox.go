package peers

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/tailbatch/tailbatch/internal/evidence"
	"github.com/tailbatch/tailbatch/internal/wire"
)

const (
	// lostAfter is how far an owner's watermark may pass some briefs before they count as lost.
	lostAfter = time.Second
	// A message has at most this many bytes for each brief, and for all else.
	mostPerBrief, mostPerMessage = 29, 70
)

// briefOutbox is the traces that this node sends briefs of. Each has paid for a round, which covers its entry here.
// Briefs go out in rounds, and one begins only when the last is answered or lost.
type briefOutbox struct {
	held map[uint32]*briefedTrace
	// number is the last message's, and unanswered has the owner of each that is on its way.
	number     uint64
	unanswered map[uint64]uint64
	sentAt     time.Duration
	// sent is the last entry of the log that had been read when the round began, or 0 if the round is spoilt. taken is that of the last whole one.
	sent, taken uint64
	// losses counts the rounds in a row that had any.
	losses int
	// counting says that briefs have their counts of spans, which only some policies need.
	counting bool
}

type briefedTrace struct {
	key        evidence.TraceKey
	start, end int64
	// told is how many of its spans its owner knows of.
	spans, told uint32
	changed     bool
}

func (o *briefOutbox) note(key evidence.TraceKey, local evidence.Summary) bool {
	const ms = uint64(time.Millisecond)
	hash := key.Hash()
	h := o.held[hash]
	if h == nil {
		h = &briefedTrace{key: key}
		o.held[hash] = h
	}
	if h.key == key {
		// A start within the first millisecond would look unknown, so all times are one later.
		h.start, h.end = int64(local.Start/ms+min(local.Start, 1)), int64(local.End/ms+2*min(local.End, 1))
		h.spans, h.changed = uint32(min(local.Spans, math.MaxUint32)), true
	}
	return h.key == key
}

func (o *briefOutbox) forget(key evidence.TraceKey) bool {
	hash := key.Hash()
	h := o.held[hash]
	if h == nil || h.key != key {
		return false
	}
	delete(o.held, hash)
	return true
}

func (o *briefOutbox) resend(again func(slot int) bool) {
	for hash, h := range o.held {
		if again(int(hash % Slots)) {
			h.told, h.changed = 0, true
		}
	}
}

// setCounting sends again the briefs that went without their counts, once those are needed.
func (o *briefOutbox) setCounting(counting bool) {
	if counting && !o.counting {
		o.resend(func(int) bool { return true })
	}
	o.counting = counting
}

// restart follows a change of owners.
func (o *briefOutbox) restart(r *ownerRing, moved *[Slots]bool) {
	unsure := map[uint64]bool{}
	for _, owner := range o.unanswered {
		unsure[owner] = true
	}
	o.resend(func(slot int) bool { return moved[slot] || unsure[r.owners[slot]] })
	clear(o.unanswered)
	o.sent, o.taken = 0, 0
}

// findLosses blames only the way to an owner that is there: one that has read on, and written since.
func (o *briefOutbox) findLosses(r *ownerRing, fleet *Fleet) {
	if len(o.unanswered) == 0 {
		return
	}
	past, lost := map[uint64]bool{}, map[uint64]bool{}
	for run := range fleet.Runs {
		past[run.ID] = run.Watermark > o.sentAt+lostAfter
	}
	for number, owner := range o.unanswered {
		if past[owner] {
			lost[owner] = true
			delete(o.unanswered, number)
		}
	}
	if len(lost) == 0 {
		return
	}
	o.resend(func(slot int) bool { return lost[r.owners[slot]] })
	if o.sent != 0 {
		o.sent, o.losses = 0, o.losses+1
	}
}

func (o *briefOutbox) isDue(now, every time.Duration) bool {
	return len(o.unanswered) == 0 && now-o.sentAt >= every
}

func (o *briefOutbox) flush(now time.Duration, sequence uint64, r *ownerRing, limit int, send func(to, number uint64, briefs []wire.Brief)) {
	byOwner := map[uint64][]wire.Brief{}
	for hash, h := range o.held {
		if owner := r.owners[hash%Slots]; h.changed {
			brief := wire.Brief{Hash: hash, Start: h.start, End: h.end}
			if o.counting {
				brief.Spans, h.told = h.spans-h.told, h.spans
			}
			byOwner[owner], h.changed = append(byOwner[owner], brief), false
		}
	}
	// This entry keeps the round open until all are sent.
	o.sentAt, o.sent, o.unanswered[0] = now, sequence, 0
	for _, owner := range slices.Sorted(maps.Keys(byOwner)) {
		// In this order, each start takes a byte.
		slices.SortFunc(byOwner[owner], func(a, b wire.Brief) int { return cmp.Or(cmp.Compare(a.Start, b.Start), cmp.Compare(a.Hash, b.Hash)) })
		for briefs := range slices.Chunk(byOwner[owner], min(max((limit-mostPerMessage)/mostPerBrief, 1), wire.MaxRecords)) {
			o.number++
			o.unanswered[o.number] = owner
			send(owner, o.number, briefs)
		}
	}
	o.answered(0, 0)
}

func (o *briefOutbox) answered(owner, number uint64) {
	if to, found := o.unanswered[number]; !found || to != owner {
		return
	}
	delete(o.unanswered, number)
	if len(o.unanswered) == 0 && o.sent != 0 {
		o.taken, o.losses = o.sent, 0
	}
}
