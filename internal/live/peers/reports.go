package peers

import (
	"maps"
	"sync"
	"time"

	"github.com/tailbatch/tailbatch/internal/wire"
)

const (
	// askEvery is the least time between two calls for reports, whoever makes them.
	askEvery = time.Second
	// keepReports is how long one is of any use.
	keepReports = 5 * time.Minute
)

// Reports has each peer's last. Every node hears every report, so one call serves all the pages that are open,
// and none is made while nobody looks. It is safe for concurrent use, so that a page needs no lock of the core's.
type Reports struct {
	mu   sync.Mutex
	last map[uint64]heardReport
	// asked is when a call was last made or heard. wanted says that this node is to make one, and owed that it is to answer.
	asked        time.Duration
	wanted, owed bool
}

type heardReport struct {
	body []byte
	at   time.Duration
}

// NewReports returns none.
func NewReports() *Reports { return &Reports{last: map[uint64]heardReport{}, asked: -askEvery} }

// Call asks every peer for a report, unless some node just has.
func (r *Reports) Call(now time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if now-r.asked >= askEvery {
		r.asked, r.wanted = now, true
	}
}

// Since returns a member's report, or nil if it has given none since a time.
func (r *Reports) Since(member uint64, since time.Duration) []byte {
	r.mu.Lock()
	defer r.mu.Unlock()
	if last := r.last[member]; last.at >= since {
		return last.body
	}
	return nil
}

// Hear takes what a peer has just written.
func (r *Reports) Hear(now time.Duration, from uint64, c wire.Changes) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if c.Question != nil && c.Question.ID == wire.ForReports {
		r.asked, r.owed = now, true
	}
	if c.Reply != nil && c.Reply.Question == wire.ForReports {
		r.last[from] = heardReport{c.Reply.Body, now}
	}
}

// Tell publishes a call, with this node's own report, or that report alone, if either is due.
func (r *Reports) Tell(now time.Duration, own func() []byte, publish func(wire.Changes)) {
	r.mu.Lock()
	wanted, owed := r.wanted, r.owed
	r.wanted, r.owed = false, false
	maps.DeleteFunc(r.last, func(_ uint64, last heardReport) bool { return now-last.at > keepReports })
	r.mu.Unlock()
	if !wanted && !owed {
		return
	}
	c := wire.Changes{Reply: &wire.Reply{Question: wire.ForReports, Body: own()}}
	if wanted {
		c.Question = &wire.Question{ID: wire.ForReports}
	}
	publish(c)
}
