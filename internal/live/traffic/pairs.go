package traffic

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"
	"unique"

	"github.com/tailbatch/tailbatch/internal/wire"
)

// halfCost is about a half's share of the table. It is also charged for its texts, since no other may share them.
const halfCost = 72

// These are the values of connection_type, beside the empty one of a plain call.
const (
	messagingCall = "messaging_system"
	databaseCall  = "database"
	virtualCall   = "virtual_node"
)

// half is one span of a call.
type half struct {
	key uint64
	// isWhole says that it has no other half: it is a client that names its database as its peer, or a server with no parent.
	isWhole bool
	waitingHalf
}

type waitingHalf struct {
	side            unique.Handle[wire.CallSide]
	duration, since time.Duration
}

func (h waitingHalf) cost() int {
	side := h.side.Value()
	return halfCost + len(side.Peer) + len(side.Dimensions)
}

// Unpaired counts the spans that never met the other span of their call.
type Unpaired struct {
	// NoServer and NoClient waited in vain. NoRoom could not wait.
	NoServer, NoClient, NoRoom int64
}

// pairs has the halves that wait on this node, and counts an edge when two meet.
//
// Invariant: each client span that enters is counted in exactly one series, unless there are no virtual nodes, or it is taken out for another node.
// A producer is counted once for each consumer.
type pairs struct {
	config *ServiceGraph
	edges  *table
	room   *share

	// waiting has a client or a server for each key, since two would have met.
	waiting *halfTable
	// moreServers has the consumers that came while another of their message was waiting.
	moreServers map[uint64][]waitingHalf
	unpaired    Unpaired
	// blame names the service that had most halves when some last had no room.
	blame error
	// key is used again and again.
	key []byte
}

func newPairs(config *ServiceGraph, edges *table, room *share) *pairs {
	return &pairs{config: config, edges: edges, room: room, waiting: newHalfTable(), moreServers: map[uint64][]waitingHalf{}}
}

func (p *pairs) add(h half, at clock) {
	h.since = at.elapsed
	switch side := h.side.Value(); {
	case h.isWhole && !side.IsServer:
		p.count(at, databaseCall, side, wire.CallSide{Service: side.Peer}, h.duration, h.duration)
	case h.isWhole && side.IsMessaging:
		p.unpaired.NoClient++
	case h.isWhole:
		p.countVirtual(at, wire.CallSide{Service: "user"}, side, 0, h.duration)
	case side.IsServer:
		p.addServer(h.key, h.waitingHalf, at)
	default:
		p.addClient(h.key, h.waitingHalf, at)
	}
}

func (p *pairs) addServer(key uint64, server waitingHalf, at clock) {
	other, found := p.waiting.get(key)
	switch {
	case found && !other.side.Value().IsServer:
		if waits := p.meet(&other, server, at); waits {
			p.waiting.put(key, other)
		} else {
			p.remove(key, other)
		}
	case !p.room.take(server.cost()):
		p.giveUp(server, at)
	case !found:
		p.waiting.put(key, server)
	case server.side.Value().IsMessaging:
		p.moreServers[key] = append(p.moreServers[key], server)
	default: // a client that follows a redirect has two servers, and is still one call
		p.room.release(other.cost())
		p.waiting.put(key, server)
		p.unpaired.NoClient++
	}
}

func (p *pairs) addClient(key uint64, client waitingHalf, at clock) {
	for other, found := p.waiting.get(key); found; other, found = p.waiting.get(key) {
		if !other.side.Value().IsServer {
			return // it was sent twice
		}
		p.remove(key, other)
		if waits := p.meet(&client, other, at); !waits {
			return
		}
	}
	if p.room.take(client.cost()) {
		p.waiting.put(key, client)
	} else {
		p.giveUp(client, at)
	}
}

// remove lets the next consumer with that key, if there is one, take the place of the half that has it.
func (p *pairs) remove(key uint64, h waitingHalf) {
	p.room.release(h.cost())
	switch more := p.moreServers[key]; len(more) {
	case 0:
		p.waiting.delete(key)
	case 1:
		p.waiting.put(key, more[0])
		delete(p.moreServers, key)
	default:
		p.waiting.put(key, more[0])
		p.moreServers[key] = more[1:]
	}
}

// meet counts a call, and reports whether its client waits on. A producer does, since its message may have more consumers.
func (p *pairs) meet(client *waitingHalf, server waitingHalf, at clock) (waits bool) {
	from, to, connection := client.side.Value(), server.side.Value(), ""
	if from.IsMessaging || to.IsMessaging {
		connection = messagingCall
	}
	p.count(at, connection, from, to, client.duration, server.duration)
	if from.IsMessaging && !from.IsPaired {
		from.IsPaired = true
		client.side = unique.Make(from)
	}
	return from.IsMessaging
}

// count writes the values in the order of edgeLabels.
func (p *pairs) count(at clock, connection string, client, server wire.CallSide, clientTook, serverTook time.Duration) {
	p.key = appendValues(p.key[:0], client.Service, strconv.FormatBool(client.Failed || server.Failed), server.Service, connection)
	for _, dimensions := range [...]string{client.Dimensions, server.Dimensions} {
		p.key = append(p.key, dimensions...)
		if dimensions == "" {
			p.key = append(p.key, make([]byte, len(p.config.Dimensions))...)
		}
	}
	p.edges.observe(p.edges.seriesFor(p.key, at), at, 1, clientTook, serverTook)
}

func (p *pairs) countVirtual(at clock, client, server wire.CallSide, clientTook, serverTook time.Duration) {
	if len(p.config.VirtualNodePeerAttributes) > 0 {
		p.count(at, virtualCall, client, server, clientTook, serverTook)
	}
}

// expire takes a half that has waited for as long as it may.
func (p *pairs) expire(h waitingHalf, at clock) {
	switch side := h.side.Value(); {
	case side.IsPaired:
	case side.IsServer:
		p.unpaired.NoClient++
	case side.IsMessaging:
		p.unpaired.NoServer++
	default:
		p.unpaired.NoServer++
		p.countVirtual(at, side, wire.CallSide{Service: cmp.Or(side.Peer, "unknown")}, h.duration, 0)
	}
}

// giveUp takes a half that cannot wait. A client's call did happen, though its server is not known.
func (p *pairs) giveUp(h waitingHalf, at clock) {
	side := h.side.Value()
	if side.IsPaired {
		return
	}
	p.unpaired.NoRoom++
	if !side.IsServer {
		p.key = appendValues(p.key[:0], side.Service, strconv.FormatBool(side.Failed))
		p.edges.observe(p.edges.overflowFor(p.key, at), at, 1, h.duration, 0)
	}
}

// removeWhere takes out each half of which remove is true. One that waits behind another with its key is asked once that has gone.
func (p *pairs) removeWhere(remove func(key uint64, h waitingHalf) bool) {
	p.waiting.sweep(func(key uint64, h waitingHalf) bool {
		isRemoved := remove(key, h)
		if isRemoved {
			p.remove(key, h)
		}
		return isRemoved
	})
}

func (p *pairs) isEmpty() bool { return p.waiting.count == 0 }

func (p *pairs) isCrowded() bool { return p.room.used > p.room.limit/4*3 }

// shed gives up the halves that have waited longest, which are the least likely to be met.
func (p *pairs) shed(at clock) {
	oldest, byService := at.elapsed, map[string]int{}
	p.removeWhere(func(_ uint64, h waitingHalf) bool {
		oldest = min(oldest, h.since)
		byService[h.side.Value().Service]++
		return false
	})
	if len(byService) == 0 {
		return
	}
	worst := slices.MaxFunc(slices.Sorted(maps.Keys(byService)), func(a, b string) int { return cmp.Compare(byService[a], byService[b]) })
	p.blame = fmt.Errorf("service %q had %d of the %d spans that waited", worst, byService[worst], p.waiting.count)
	p.removeWhere(func(_ uint64, h waitingHalf) bool {
		isOld := h.since <= oldest+(at.elapsed-oldest)/4
		if isOld {
			p.giveUp(h, at)
		}
		return isOld
	})
}
