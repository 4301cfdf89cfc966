package core

import (
	"slices"
	"time"

	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/tailbatch/tailbatch/internal/evidence"
	"github.com/tailbatch/tailbatch/internal/live/audit"
	"github.com/tailbatch/tailbatch/internal/live/peers"
	"github.com/tailbatch/tailbatch/internal/live/spool"
	"github.com/tailbatch/tailbatch/internal/status"
	"github.com/tailbatch/tailbatch/internal/wire"
)

// diskPatience is how long an answer waits for the journal, before it goes without.
const diskPatience = time.Second

// Explainer answers the fleet's questions about a trace: from the window, the verdicts, the history, the export queue and the journal.
type Explainer struct {
	// Questions are answered with a packed status.Sightings.
	Questions *peers.Questions[*wire.Question, []byte]

	core *Core
	// pending wait for the disk.
	pending []*pendingAnswer
}

type pendingAnswer struct {
	status.TraceFindings
	since  time.Duration
	answer func([]byte)
}

func newExplainer(n *Core) *Explainer {
	return &Explainer{core: n, Questions: peers.NewQuestions(n.config.Member.ID,
		func(q *wire.Question) (uint64, wire.Changes) { return q.ID, wire.Changes{Question: q} },
		func(id uint64, body []byte) wire.Changes {
			return wire.Changes{Reply: &wire.Reply{Question: id, Body: body}}
		},
	)}
}

// hear takes what a peer has just written.
func (x *Explainer) hear(now time.Duration, from uint64, c wire.Changes) {
	if c.Reply != nil {
		x.Questions.HearAnswer(from, c.Reply.Question, c.Reply.Body)
	}
	if c.Question != nil && c.Question.ID != wire.ForReports {
		x.Questions.HearQuestion(now, c.Question, false)
	}
}

func (x *Explainer) serve(now time.Duration) {
	n := x.core
	x.Questions.Serve(now, func(q *wire.Question, _ bool, answer func([]byte)) {
		r := &pendingAnswer{TraceFindings: x.inMemory(now, q.Trace), since: now, answer: answer}
		x.pending = append(x.pending, r)
		if n.config.Journal == nil {
			x.finish(r)
			return
		}
		n.Spool.Recall.Look(q.Trace, func(found []spool.Holding) {
			r.Unread = false
			x.addDisk(&r.TraceFindings, found)
			x.finish(r)
		})
	})
	for len(x.pending) > 0 && now-x.pending[0].since >= diskPatience {
		x.finish(x.pending[0])
	}
}

// finish answers once.
func (x *Explainer) finish(r *pendingAnswer) {
	i := slices.Index(x.pending, r)
	if i < 0 {
		return
	}
	for j := range r.Traces {
		t := &r.Traces[j]
		t.Partial = t.Partial && t.Counts.Recalled == 0 // the counts tell whether that was all
	}
	x.pending = slices.Delete(x.pending, i, i+1)
	r.answer(wire.Pack(r.TraceFindings))
}

func (x *Explainer) inMemory(now time.Duration, id pcommon.TraceID) status.TraceFindings {
	n, o := x.core, x.core.observer
	s := status.TraceFindings{Remembers: status.In(n.config.Started.Add(now).Sub(o.history.Since)), Forgot: o.history.Forgot, Recall: n.config.Recalls()}
	if gone := n.Fleet.Departures.Last; gone != peers.Never {
		s.Remembers, s.Forgot = min(s.Remembers, status.In(now-gone)), true
	}
	s.Unread = s.Recall
	if n.config.Policies.Rules.KeepsByID(id) {
		s.ByID = o.name(n.config.Policies.Explainer.Cause(id, evidence.Summary{}, evidence.Verdict{Kind: evidence.Keep}))
	}
	s.Gone = peers.Gone(slices.Concat(n.Fleet.List(), n.Fleet.Lost()))
	tenants := []uint64{0}
	if len(n.config.TenantKeys) > 0 {
		tenants = n.Decider.Traces.Tenants(id)
	}
	for _, tenant := range tenants {
		if e, known := n.Decider.Traces.Explain(evidence.TraceKey{Tenant: tenant, ID: id}); known {
			s.Of(tenantName(tenant)).Merge(o.finding(&e))
		}
	}
	o.history.Find(id, func(fate *audit.Fate, spans int64) {
		if fate.Event == audit.Doubted {
			s.Unsure = fate.Cause
		} else {
			s.Of(tenantName(fate.Tenant)).Merge(findingOf(fate, spans))
		}
	})
	exporting := func(tenant uint64, spans int) {
		waiting := status.Finding{Trace: status.Trace{Tenant: tenantName(tenant)}, Counts: status.Counts{Exporting: int64(spans)}}
		if err := n.Exports.Failure(tenant); err != nil {
			waiting.Cause = status.Clip(err.Error(), longestCause)
		}
		s.Of(waiting.Tenant).Merge(waiting)
	}
	n.Spool.Outbox.Find(id, exporting)
	n.Exports.Find(id, exporting)
	return s
}

// addDisk takes spans that memory may know of too, unless the node has restarted.
func (x *Explainer) addDisk(s *status.TraceFindings, found []spool.Holding) {
	for _, h := range found {
		onDisk := status.Finding{Trace: status.Trace{Tenant: tenantName(h.Tenant), State: status.TraceDropped}}
		t := s.Of(onDisk.Tenant)
		if name := x.core.observer.name(h.Cause); name != "" && !t.State.IsKept() {
			onDisk.Policies = []string{name}
		}
		switch {
		case t.State.IsKept():
		case x.core.config.DryRun: // it has exported every span, whatever the verdict
			onDisk.Policies = nil
		case h.Kept+h.Owed+h.Lost > 0 && (h.Recalled == 0 || h.Kept > 0 && onDisk.Policies != nil), h.Recalled > 0 && !h.IsVetoed && onDisk.Policies != nil:
			onDisk.State = status.TraceKept
		case h.Recalled > 0:
			onDisk.State, onDisk.KeptBy, onDisk.Policies = status.TraceKept, "recall", nil
		case h.IsVetoed:
			onDisk.State = status.TraceVetoed
		}
		if err := x.core.Exports.Failure(h.Tenant); err != nil && h.Owed > 0 {
			onDisk.Cause = status.Clip(err.Error(), longestCause)
		}
		t.Merge(onDisk)
		c, dropped := &t.Counts, h.Available+h.Recalled
		c.Recallable, c.Recalled, c.Lost = h.Available, max(c.Recalled, h.Recalled), max(c.Lost, h.Lost)
		c.Received, c.Dropped = max(c.Received, dropped+h.Kept), max(c.Dropped, dropped)
		// A request may have a copy of spans that are in an owed file.
		c.Exporting = min(c.Exporting+h.Owed, max(c.Received-c.Held-h.Available-c.Lost, c.Exporting, h.Owed))
	}
}
