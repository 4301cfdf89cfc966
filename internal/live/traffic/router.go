package traffic

import (
	"cmp"
	"errors"
	"maps"
	"math/rand/v2"
	"slices"
	"time"
	"unique"

	"github.com/tailbatch/tailbatch/internal/live/peers"
	"github.com/tailbatch/tailbatch/internal/otlp"
	"github.com/tailbatch/tailbatch/internal/wire"
)

const (
	// Halves gather for sendPerMember times the size of the fleet, within these bounds, since a message costs as much as fifty of them.
	sendPerMember, soonestSend, latestSend = 400 * time.Millisecond, 500 * time.Millisecond, 5 * time.Second
	// resendAfter is how long a receipt may take.
	resendAfter = time.Second
	// reorderedBy is how far a repeat may lie behind a peer's last number. Anything further off is from a new run of that peer.
	reorderedBy = 1 << 16
)

// router takes each half to the member that owns its key, so that both halves of a call meet on one node.
//
// A member gets one message at a time, again and again until it answers, and takes each only once. Owners are chosen by
// rendezvous hashing, so a half that is passed on moves to a member that ranks higher for it, and never goes round in a circle.
type router struct {
	pairs *pairs
	// dimensions is a hash of those that this node's halves have.
	dimensions uint32
	self       uint64
	members    []uint64
	owners     [peers.Slots]uint64
	// isLeaving passes every half on, and takes none.
	isLeaving bool

	outboxes map[uint64]*outbox
	// number is that of the last message. taken has that of each peer's.
	number uint64
	taken  map[uint64]uint64
	// sweptAt is when halves last left the table, which then had sweptBytes.
	sweptAt    time.Duration
	sweptBytes int
}

// outbox is the halves for one member.
type outbox struct {
	halves []half
	// message has the first sent of them, until its receipt comes.
	message []byte
	sent    int
	number  uint64
	sentAt  time.Duration
}

func newRouter(p *pairs) *router {
	return &router{pairs: p, outboxes: map[uint64]*outbox{}, taken: map[uint64]uint64{}, number: rand.Uint64N(1 << 40)}
}

func (r *router) interval() time.Duration {
	return min(max(sendPerMember*time.Duration(len(r.members)), soonestSend), latestSend)
}

func (r *router) hasPeers() bool {
	return slices.ContainsFunc(r.members, func(m uint64) bool { return m != r.self })
}

// setMembers takes back the halves that were meant for one that is gone.
func (r *router) setMembers(members []uint64, at clock) (changed bool) {
	if slices.Equal(members, r.members) {
		return false
	}
	r.members, r.owners = members, peers.AssignSlots(members)
	for member, box := range r.outboxes {
		if !slices.Contains(members, member) {
			delete(r.outboxes, member)
			for _, h := range box.halves {
				r.pairs.room.release(h.cost())
				r.pairs.add(h, at)
			}
		}
	}
	return true
}

// tick moves the halves that others own to their outboxes, and ends the wait of those that are older than ttl.
func (r *router) tick(members []uint64, ttl time.Duration, at clock) {
	p := r.pairs
	changed := r.setMembers(members, at)
	hasGrown := p.room.used-r.sweptBytes > min(p.room.limit/8, wire.MaxHalves*halfCost)
	every := ttl / 8
	if len(members) > 1 {
		every = r.interval()
		ttl += every + 2*resendAfter // the other half may be that long on its way here
	}
	if !changed && !hasGrown && !r.isLeaving && !p.isCrowded() && at.elapsed-r.sweptAt < every {
		return
	}
	p.removeWhere(func(key uint64, h waitingHalf) bool {
		switch owner := r.owners[key%peers.Slots]; {
		case owner != r.self && owner != 0:
			if r.outboxes[owner] == nil {
				r.outboxes[owner] = new(outbox)
			}
			r.outboxes[owner].halves = append(r.outboxes[owner].halves, half{key: key, waitingHalf: h})
			p.room.force(h.cost())
		case at.elapsed-h.since > ttl:
			p.expire(h, at)
		default:
			return false
		}
		return true
	})
	if p.isCrowded() {
		r.shed(at)
	}
	r.sweptAt, r.sweptBytes = at.elapsed, p.room.used
}

// shed begins with the halves that wait for a member which does not answer, since they would crowd out all others.
func (r *router) shed(at clock) {
	for _, box := range r.outboxes {
		if box.message == nil || len(box.halves) == box.sent || at.elapsed-box.halves[box.sent].since < r.interval()+2*resendAfter {
			continue
		}
		r.pairs.blame = errors.New("a node of the fleet does not answer")
		for _, h := range box.halves[box.sent:] {
			r.pairs.room.release(h.cost())
			r.pairs.giveUp(h.waitingHalf, at)
		}
		box.halves = slices.Clone(box.halves[:box.sent])
	}
	if r.pairs.isCrowded() {
		r.pairs.shed(at)
	}
}

func (r *router) send(at clock, send func(to uint64, data []byte)) {
	for _, member := range r.members {
		switch box := r.outboxes[member]; {
		case box == nil:
		case box.message == nil:
			r.number++
			var halves *wire.Halves
			halves, box.sent = r.gather(box.halves)
			box.message, box.number = wire.Encode2(wire.Message{Member: r.self, Counter: r.number, Halves: halves}), r.number
			fallthrough
		case at.elapsed-box.sentAt >= resendAfter:
			box.sentAt = at.elapsed
			send(member, box.message)
		}
	}
}

// gather takes as many as fit a message.
func (r *router) gather(halves []half) (_ *wire.Halves, taken int) {
	const mostText = 256 << 10
	message, groups, text := &wire.Halves{Dimensions: r.dimensions}, map[unique.Handle[wire.CallSide]]int{}, 0
	for ; taken < min(len(halves), wire.MaxHalves) && len(groups) < wire.MaxRecords && text < mostText; taken++ {
		h := halves[taken]
		i, found := groups[h.side]
		if !found {
			side := h.side.Value()
			i, text = len(groups), text+len(side.Service)+len(side.Peer)+len(side.Dimensions)
			groups[h.side], message.Groups = i, append(message.Groups, wire.HalfGroup{Side: side})
		}
		message.Groups[i].List = append(message.Groups[i].List, wire.Half{Key: h.key, Duration: h.duration})
	}
	return message, taken
}

func (r *router) takeReceipt(from, number uint64) {
	box := r.outboxes[from]
	if box == nil || box.message == nil || box.number != number {
		return
	}
	for _, h := range box.halves[:box.sent] {
		r.pairs.room.release(h.cost())
		r.sweptBytes -= h.cost()
	}
	box.halves, box.message = box.halves[box.sent:], nil
	if len(box.halves) == 0 {
		delete(r.outboxes, from)
	}
}

// takeHalves reports whether they deserve a receipt.
func (r *router) takeHalves(from, number uint64, halves *wire.Halves, at clock) bool {
	if last, found := r.taken[from]; found && last-number < reorderedBy {
		return true
	}
	if r.isLeaving {
		return false
	}
	if len(r.taken) > len(r.members)+peers.Slots {
		maps.DeleteFunc(r.taken, func(member, _ uint64) bool { return !slices.Contains(r.members, member) })
	}
	r.taken[from] = number
	for _, group := range halves.Groups {
		side := group.Side
		side.Service, side.Peer, side.Dimensions = cleanText(cmp.Or(side.Service, otlp.NoService)), cleanText(side.Peer), ""
		if values := valuesOf([]byte(group.Side.Dimensions)); halves.Dimensions == r.dimensions && len(values) == len(r.pairs.config.Dimensions) {
			for _, value := range values {
				side.Dimensions += string(appendValues(nil, cleanText(value)))
			}
		}
		handle := unique.Make(side)
		for _, h := range group.List {
			r.pairs.add(half{key: h.Key, waitingHalf: waitingHalf{side: handle, duration: h.Duration}}, at)
		}
	}
	return true
}
