package recall

import (
	"maps"
	"time"

	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/tailbatch/tailbatch/internal/wire"
)

const (
	// Patience is how long a node waits for its peers' answers.
	Patience = 5 * time.Second
	// mostWaiting bounds the requests that are yet to be served, and mostHeard those that are told apart from a repeat.
	mostWaiting, mostHeard = 64, 4096
)

// Requests are operators' recalls by id: those that were made on this node, and those that it hears of. It is not safe for concurrent use.
type Requests struct {
	self uint64
	// open has the answers so far, by member, to each that was made here.
	open    map[uint64]map[uint64]*wire.Answer
	heard   map[uint64]time.Duration
	waiting []request
	unsent  []unsent
}

type request struct {
	*wire.Recall
	// replayed: it is from before this node connected.
	replayed bool
}

type unsent struct {
	wire.Changes
	since time.Duration
}

// NewRequests takes this node's member id.
func NewRequests(self uint64) *Requests {
	return &Requests{self: self, open: map[uint64]map[uint64]*wire.Answer{}, heard: map[uint64]time.Duration{}}
}

// Open makes a request, and reports whether there was room. The result fills with each member's answer until Close.
func (r *Requests) Open(now time.Duration, recall *wire.Recall) (answers map[uint64]*wire.Answer, ok bool) {
	if len(r.open) >= mostWaiting/4 {
		return nil, false
	}
	r.open[recall.ID], r.unsent = map[uint64]*wire.Answer{}, append(r.unsent, unsent{wire.Changes{Recall: recall}, now})
	r.Hear(now, r.self, wire.Changes{Recall: recall}, 0)
	return r.open[recall.ID], true
}

// Close ends the wait for answers.
func (r *Requests) Close(id uint64) { delete(r.open, id) }

// Hear takes what a member wrote, which was age old when this node connected.
func (r *Requests) Hear(now time.Duration, from uint64, c wire.Changes, age time.Duration) {
	if c.Answer != nil && r.open[c.Answer.Recall] != nil {
		r.open[c.Answer.Recall][from] = c.Answer
	}
	if c.Recall == nil {
		return
	}
	if _, heard := r.heard[c.Recall.ID]; !heard && len(r.waiting) < mostWaiting && len(r.heard) < mostHeard {
		r.heard[c.Recall.ID], r.waiting = now, append(r.waiting, request{c.Recall, age > 0})
	}
}

// Waiting reports whether Serve has work.
func (r *Requests) Waiting() bool { return len(r.waiting) > 0 }

// Serve gives serve each request that waits, with a function for the answer. One that is replayed gets no answer, and
// is only for the disk: an earlier run may have served it, and a crash may have put those very spans back in the window.
func (r *Requests) Serve(now time.Duration, serve func(ids []pcommon.TraceID, replayed bool, answer func(wire.Answer))) {
	for _, asked := range r.waiting {
		serve(asked.Traces, asked.replayed, func(a wire.Answer) {
			if a.Recall = asked.ID; r.open[asked.ID] != nil {
				r.open[asked.ID][r.self] = &a
			} else if !asked.replayed {
				r.unsent = append(r.unsent, unsent{wire.Changes{Answer: &a}, now})
			}
		})
	}
	r.waiting = nil
	maps.DeleteFunc(r.heard, func(_ uint64, at time.Duration) bool { return now-at > 6*Patience })
	// What could not be told in time has been reported as unanswered.
	for len(r.unsent) > 0 && now-r.unsent[0].since > Patience {
		r.unsent = r.unsent[1:]
	}
}

// Tell gives publish what peers have yet to hear.
func (r *Requests) Tell(publish func(wire.Changes)) {
	for _, u := range r.unsent {
		publish(u.Changes)
	}
	r.unsent = nil
}
