package sim_test

import (
	"cmp"
	"slices"
	"time"

	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/tailbatch/tailbatch/internal/live/sim"
)

// sender is an SDK, which sends the spans that have ended in one request every batchEvery.
type sender struct {
	// phase is when its first batch goes.
	phase   time.Duration
	batches map[batchKey][]*span
}

type batchKey struct {
	at     time.Duration
	tenant string
}

// drawSenders also sets the story's times, since decision_wait must outlast the pause between batches.
func (s *story) drawSenders() {
	if !s.oneIn(5) {
		s.drawTimes(2*time.Second, 10*time.Second)
		return
	}
	s.drawTimes(batchEvery+time.Second, 3*batchEvery)
	for range pick(s.random, 1, 2, 5) {
		s.senders = append(s.senders, &sender{phase: s.within(batchEvery - sim.Tick), batches: map[batchKey][]*span{}})
	}
	s.tell("%d senders batch every %v", len(s.senders), batchEvery)
}

// drawArrivals has a trace's spans come within a window of each other, and sorts them by that.
func (s *story) drawArrivals(t *trace) {
	start, longest := s.Now+s.within(s.traffic), s.wait-sim.Tick
	if s.senders != nil {
		longest -= batchEvery
	}
	spread := pick(s.random, 0, longest/4, longest)
	for _, one := range t.spans {
		one.at = start + s.within(spread)
		if s.senders != nil {
			one.sender = pick(s.random, s.senders...)
			one.at += (one.sender.phase - one.at%batchEvery + batchEvery) % batchEvery
		}
	}
	slices.SortStableFunc(t.spans, func(a, b *span) int { return cmp.Compare(a.at, b.at) })
}

// schedule has a span sent in its time. A straggler comes only for a trace that has been seen kept.
func (s *story) schedule(one *span) {
	if one.sender == nil {
		s.at(one.at, func() {
			if one != one.trace.straggler || s.checks.isRemembered(one.trace) {
				s.send(one)
			}
		})
		return
	}
	batches, key := one.sender.batches, batchKey{one.at, one.trace.tenant}
	if batches[key] == nil {
		s.at(one.at, func() { s.send(batches[key]...) })
	}
	batches[key] = append(batches[key], one)
}

// send makes one request of a tenant's spans, and tries a few nodes, as a balancer would.
func (s *story) send(spans ...*span) {
	td := ptrace.NewTraces()
	for _, one := range spans {
		one.td.ResourceSpans().At(0).CopyTo(td.ResourceSpans().AppendEmpty())
	}
	for range 3 {
		i := s.random.IntN(len(s.Nodes))
		n := s.Nodes[i]
		if n.Give(spans[0].trace.tenant, td) != nil {
			continue
		}
		for _, one := range spans {
			one.node, one.run, one.askedBy[s.runs[i]], one.underRule = i, n.Run, true, len(n.Rules.List()) > 0
			one.isUnwritten = n.Config.Journal != nil && !n.Spool.IsDurable()
			s.checks.acknowledged(one)
		}
		return
	}
}
