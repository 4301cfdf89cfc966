package core

import (
	"time"

	"github.com/tailbatch/tailbatch/internal/live/peers"
	"github.com/tailbatch/tailbatch/internal/wire"
)

// Recall serves requests for traces, from the window and from the journal.
type Recall struct {
	Requests *peers.Questions[*wire.Recall, *wire.Answer]

	core *Core
}

func newRecall(n *Core) *Recall {
	return &Recall{core: n, Requests: peers.NewQuestions(n.config.Member.ID,
		func(r *wire.Recall) (uint64, wire.Changes) { return r.ID, wire.Changes{Recall: r} },
		func(_ uint64, a *wire.Answer) wire.Changes { return wire.Changes{Answer: a} },
	)}
}

// hear takes what a member wrote, which was age old when this node connected.
func (r *Recall) hear(now time.Duration, from uint64, c wire.Changes, age time.Duration) {
	if c.Answer != nil {
		r.Requests.HearAnswer(from, c.Answer.Recall, c.Answer)
	}
	if c.Recall != nil {
		r.Requests.HearQuestion(now, c.Recall, age > 0)
	}
}

// serve notes each new request in the journal, so that a run after a crash serves it again, which repeats no span that has its fate.
func (r *Recall) serve(now time.Duration) {
	n := r.core
	r.Requests.Serve(now, func(request *wire.Recall, replayed bool, answer func(*wire.Answer)) {
		ids := request.Traces
		waiting := n.Decider.Recall.Keep(now, ids)
		if !replayed {
			n.ticks.note(&wire.Tick{Changes: wire.Changes{Recall: request}})
		}
		if !n.config.Recalls() {
			answer(&wire.Answer{Recall: request.ID, Spans: waiting, Earlier: make([]uint64, len(ids)), Off: true})
			return
		}
		n.Spool.Recall.Request(ids, func(spans, earlier []uint64) {
			for i := range spans {
				spans[i] += waiting[i]
			}
			answer(&wire.Answer{Recall: request.ID, Spans: spans, Earlier: earlier})
		})
	})
}
