package tailbatch

import (
	"fmt"
	"time"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/tailbatch/tailbatch/internal/evidence"
	"github.com/tailbatch/tailbatch/internal/status"
	"github.com/tailbatch/tailbatch/internal/window"
)

// Snapshot implements status.Source.
func (s *liveShell) Snapshot() status.Snapshot {
	r, c := s.read(), s.config
	live := &status.Live{
		Settings: status.Settings{
			DecisionWait: status.In(c.DecisionWait), Heartbeat: status.In(c.heartbeat()),
			PeerTimeout: status.In(c.peerTimeout()), VerdictTTL: status.In(c.verdictTTL()), DryRun: c.DryRun,
		},
		Spans: status.Spans{
			Received: s.counts.received.Load(), Refused: s.counts.refused.Load(), Lost: s.counts.lost.Load(),
			Kept: r.Kept, Dropped: r.Dropped, Late: r.Late, Unconfirmed: r.Unconfirmed, Early: r.Early, Oversized: r.Oversized,
		},
		Window: status.Window{Bytes: r.bytes, MaxBytes: int64(c.MaxMemoryMiB) << 20, Spans: r.Held, Traces: r.traces, Length: status.In(r.length)},
		Recent: s.recent.List(),
		Export: s.exports.status(),
	}
	for _, who := range r.members {
		live.Members = append(live.Members, status.Member{
			Node: who.Node, Self: who.Self, Lag: status.In(who.Lag), Silence: status.In(who.Silence),
			Waited: who.Waited, Left: who.Left, SamePolicies: who.SamePolicies,
		})
	}
	for i, d := range s.policies.Describe() {
		tally := r.tallies[i]
		live.Policies = append(live.Policies, status.Policy{
			Name: d.Name, Type: c.Policies[i].Type, Exact: d.Exact, Condition: d.Condition, KeptSpans: tally.KeptSpans, Verdicts: tally.Keeps + tally.Vetoes,
		})
	}
	snapshot := status.Snapshot{Node: s.node, Live: live}
	if c.Coordinator != nil {
		snapshot.Coordinator = status.CoordinatorOf(s.log.Err())
	}
	return snapshot
}

// Explain implements status.Explainer.
func (s *liveShell) Explain(id pcommon.TraceID) []status.Trace {
	s.mu.Lock()
	known := s.window.Explain(id, len(s.tenantKeys) > 0)
	s.mu.Unlock()
	if len(known) == 0 && s.policies.KeepsByID(id) {
		cause := s.policies.Cause(id, evidence.Summary{}, evidence.Verdict{Kind: evidence.Keep})
		return []status.Trace{{State: status.TraceKeptByID, Policies: []string{s.policyName(int(cause))}}}
	}
	var traces []status.Trace
	for _, e := range known {
		t := status.Trace{
			State: stateOf(e), Evidence: e.Witnesses, Decider: e.Author, Linked: e.Linked,
			Spans: e.Spans, Held: e.Held, Partial: e.Lost && e.Kind == evidence.Keep, Capped: e.Capped, Remaining: status.In(e.Remaining),
		}
		if s.config.Coordinator == nil {
			t.Evidence = nil
		}
		if e.Dated {
			t.DecidedAt = time.Now().Add(-e.Age)
		}
		if e.Tenant != 0 { // the values themselves may be secrets
			t.Tenant = fmt.Sprintf("%016x", e.Tenant)
		}
		for _, index := range e.Policies {
			if name := s.policyName(int(index)); name != "" {
				t.Policies = append(t.Policies, name)
			}
		}
		traces = append(traces, t)
	}
	return traces
}

func stateOf(e window.Explanation) status.TraceState {
	switch {
	case e.Open:
		return status.TraceNominated
	case e.Kind == evidence.Keep:
		return status.TraceKept
	case e.Kind == evidence.Veto:
		return status.TraceVetoed
	case e.Kind == evidence.Pass:
		return status.TracePassed
	case e.Held > 0:
		return status.TraceHeld
	}
	return status.TraceDropped
}

func (s *liveShell) noteKept(resource pcommon.Resource, span ptrace.Span, outcome window.Outcome) {
	if outcome.Verdict == nil {
		return
	}
	kept := status.Kept{ID: outcome.ID.String(), At: time.Now(), Name: span.Name(), Policy: s.policyName(int(outcome.Cause))}
	if service, ok := resource.Attributes().Get("service.name"); ok {
		kept.Service = service.AsString()
	}
	s.recent.Add(kept)
}
