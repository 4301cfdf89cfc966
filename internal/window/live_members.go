package window

import (
	"slices"
	"sort"
	"time"

	"github.com/tailbatch/tailbatch/internal/wire"
)

// ownClock is the stream whose watermark is now: nothing leaves before its time, even with nobody to wait for.
const ownClock = 0

// members turns the log's order into watermarks on this node's own clock.
//
// Each message says which entry its writer had read. If that is one of ours,
// or later, then the writer wrote after we did: it has given all its evidence,
// and answered all our nominations, up to the moment when we wrote. So clocks
// may be any distance apart, and the log's own may jump.
type members struct {
	rule    rule
	now     int64
	self    uint64
	hash    uint64
	timeout int64
	known   map[uint64]*member
	// mixed is set while a member that is waited for has other policies.
	mixed bool
	// A batch that arrived by doubtUntil leaves without some member's word.
	doubtUntil int64

	// place is the last entry read.
	place wire.Place
	// written has our messages that are on their way, and echoes those seen in this epoch.
	written queue[echo]
	echoes  queue[echo]
}

type member struct {
	node     string
	policies uint64
	counter  uint64
	// since is when it was first heard, and heard when last.
	since, heard int64
	watermark    int64
	waited, left bool
}

// echo is one of our messages: its counter or its sequence, and when we wrote it.
type echo struct {
	number  uint64
	written int64
}

func newMembers(c LiveConfig, now int64) members {
	m := members{
		rule:       newRule(int64(c.Wait)),
		now:        now,
		self:       c.Member,
		hash:       c.Policies.Hash(),
		timeout:    int64(c.PeerTimeout),
		known:      map[uint64]*member{},
		doubtUntil: Beginning,
	}
	m.rule.mark(ownClock, now)
	// Until our own message comes back, we cannot know who else is there.
	self := m.meet(m.self, now)
	self.node, self.policies = c.Node, m.hash
	return m
}

func (m *members) advance(now int64) {
	m.now = max(m.now, now)
	m.rule.mark(ownClock, m.now)
}

func (m *members) meet(id uint64, when int64) *member {
	who := &member{since: when, heard: when, watermark: Beginning, waited: m.now-when < m.timeout}
	m.known[id] = who
	if who.waited {
		m.rule.mark(id, Beginning)
	}
	return who
}

// hearFrom moves a member's watermark, and reports whether the message is new.
func (m *members) hearFrom(msg *wire.Message, age time.Duration) bool {
	who := m.known[msg.Member]
	if who == nil {
		who = m.meet(msg.Member, m.now-int64(age))
	}
	if msg.Counter <= who.counter {
		return false
	}
	tick := msg.Tick
	who.counter, who.policies, who.heard = msg.Counter, tick.Policies, m.now-int64(age)
	if who.node != tick.Node { // so that all dossiers share one copy
		who.node = tick.Node
	}
	if age > 0 && who.watermark == Beginning {
		who.since = who.heard // it could not have answered us yet
	}
	if msg.Member == m.self {
		for e := range m.written.popWhile(func(e echo) bool { return e.number <= msg.Counter }) {
			if e.number == msg.Counter {
				m.echoes.push(echo{number: m.place.Sequence, written: e.written})
				who.watermark = e.written
			}
		}
	} else if tick.Seen.Epoch == m.place.Epoch {
		echoes := m.echoes.items
		if n := sort.Search(len(echoes), func(i int) bool { return echoes[i].number > tick.Seen.Sequence }); n > 0 {
			who.watermark = max(who.watermark, echoes[n-1].written)
		}
	}
	if who.left = tick.Leaving; who.left {
		who.waited = false
		m.rule.forget(msg.Member)
	} else if who.waited = who.waited || !m.lags(who); who.waited {
		m.rule.mark(msg.Member, who.watermark)
		m.mixed = m.mixed || who.policies != m.hash
	}
	return true
}

func (m *members) lags(who *member) bool { return m.now-max(who.watermark, who.since) >= m.timeout }

// giveUpOnLaggards stops waiting for members that are silent, or cannot hear us.
func (m *members) giveUpOnLaggards() {
	m.mixed = false
	for id, who := range m.known {
		if who.waited && m.lags(who) {
			who.waited, m.doubtUntil = false, m.now
			m.rule.forget(id)
		}
		m.mixed = m.mixed || who.waited && who.policies != m.hash
		if !who.waited && id != m.self && m.now-who.heard > 2*m.timeout {
			delete(m.known, id)
		}
	}
	if !m.known[m.self].waited {
		m.doubtUntil = m.now
	}
	stale := func(e echo) bool { return m.now-e.written > m.timeout }
	m.echoes.skipWhile(stale)
	m.written.skipWhile(stale)
}

// Member is a node of the fleet, as this one sees it.
type Member struct {
	Node string
	// Lag is how far its watermark is behind, and Silence how long ago it was last heard.
	Lag, Silence time.Duration
	// Waited says that the window waits for it, and Left that it said goodbye.
	Self, Waited, Left, SamePolicies bool
}

// Members lists this node and all that it has heard lately, in no order.
func (m *members) Members() []Member {
	all := make([]Member, 0, len(m.known))
	for id, who := range m.known {
		all = append(all, Member{
			Node: who.node, Lag: time.Duration(m.now - max(who.watermark, who.since)), Silence: time.Duration(m.now - who.heard),
			Self: id == m.self, Waited: who.waited, Left: who.left, SamePolicies: who.policies == m.hash,
		})
	}
	return all
}

// Behind reports whether the window waits for a member, maybe this one, that lags by more than that.
func (m *members) Behind(lag time.Duration) bool {
	return slices.ContainsFunc(m.Members(), func(who Member) bool { return who.Waited && who.Lag > lag })
}

// Peers lists the other members that the window waits for.
func (m *members) Peers() []Member {
	return slices.DeleteFunc(m.Members(), func(who Member) bool { return who.Self || !who.Waited })
}
