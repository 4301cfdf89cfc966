package tailbatch

import (
	"cmp"
	"fmt"
	"time"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/tailbatch/tailbatch/internal/evidence"
	"github.com/tailbatch/tailbatch/internal/live/decide"
	"github.com/tailbatch/tailbatch/internal/live/recall"
	"github.com/tailbatch/tailbatch/internal/settings"
	"github.com/tailbatch/tailbatch/internal/status"
	"github.com/tailbatch/tailbatch/internal/wire"
)

// Snapshot implements status.Source.
func (l *live) Snapshot() status.Snapshot {
	r, c := l.engine.Stats(), l.config
	live := &status.Live{
		Settings: status.Settings{
			DecisionWait: status.In(c.DecisionWait), Heartbeat: status.In(c.Heartbeat()),
			PeerTimeout: status.In(c.Timeout()), VerdictTTL: status.In(c.TTL()), DryRun: c.DryRun, MinPeers: c.MinPeers,
		},
		Spans: status.Spans{
			Received: r.Received, Refused: r.Refused, RefusedRequests: r.RefusedRequests, Lost: r.Export.Rejected + r.Export.Damaged,
			Kept: r.Kept, Dropped: r.Dropped, Late: r.Late, Unconfirmed: r.Unconfirmed, Early: r.Early, Oversized: r.Oversized,
		},
		Window: status.Window{Bytes: r.Bytes, MaxBytes: int64(c.MaxMemoryMiB) << 20, Spans: r.Held, Traces: int64(r.Traces), Length: status.In(r.Length)},
		Recent: l.recent.List(), MissingPeers: int(r.MissingPeers),
		Export: status.Export{Bytes: r.Export.Bytes},
	}
	if r.Export.Failure != nil {
		live.Export.Error = r.Export.Failure.Error()
	}
	for _, who := range r.Members {
		live.Members = append(live.Members, status.Member{
			Node: who.Node, Self: who.Self, Lag: status.In(who.Lag), Silence: status.In(who.Silence),
			Waited: who.Waited, Left: who.Left, SamePolicies: who.SamePolicies, TakesChanges: who.Features&wire.TakesChanges != 0,
		})
	}
	for i, d := range l.policies.Describe() {
		tally := r.Tallies[i]
		live.Policies = append(live.Policies, status.Policy{
			Name: d.Name, Type: c.Policies[i].Type, Exact: d.Exact, Condition: d.Condition, KeptSpans: tally.KeptSpans, Verdicts: tally.Keeps + tally.Vetoes,
		})
	}
	for _, rule := range r.Rules {
		live.Rules = append(live.Rules, status.Rule{
			Name: rule.Name, Policy: rule.Policy, AddedOn: rule.Node, Remaining: status.In(rule.Remaining), KeptTraces: int64(rule.Kept), KeptSpans: rule.Spans,
		})
	}
	if limits := c.Recall.Get(); limits != nil {
		live.Recall = recallStatus(limits, &r.Recall)
	}
	snapshot := status.Snapshot{Node: l.node, Live: live}
	if c.Coordinator != nil {
		snapshot.Coordinator = status.CoordinatorOf(r.LogErr)
	}
	return snapshot
}

func recallStatus(c *settings.Recall, s *recall.Stats) *status.Recall {
	r := &status.Recall{
		Reach: status.In(s.Reach), KeepFor: status.In(c.KeepFor), Spans: s.Spans, Bytes: s.Bytes, MaxBytes: c.MaxDiskMiB << 20,
		Recalled: s.Recalled, Skipped: s.Skipped + s.Overflow, Missed: s.Missed, Damaged: s.Damaged,
	}
	if s.Failure != nil {
		r.Error = s.Failure.Error()
	}
	return r
}

// Explain implements status.Explainer.
func (l *live) Explain(id pcommon.TraceID) []status.Trace {
	known := l.engine.Explain(id)
	if len(known) == 0 && l.policies.KeepsByID(id) {
		cause := l.policies.Cause(id, evidence.Summary{}, evidence.Verdict{Kind: evidence.Keep})
		return []status.Trace{{State: status.TraceKeptByID, Policies: []string{l.policyName(int(cause))}}}
	}
	var traces []status.Trace
	for _, e := range known {
		t := status.Trace{
			State: stateOf(e.Explanation), KeptBy: e.KeptBy, Evidence: e.Witnesses, Decider: e.Author, Linked: e.Linked,
			Spans: e.Spans, Held: e.Held, Partial: e.Lost && e.Kind == evidence.Keep, Capped: e.Capped, Remaining: status.In(e.Remaining),
		}
		if l.config.Coordinator == nil {
			t.Evidence = nil
		}
		if e.Dated {
			t.DecidedAt = time.Now().Add(-e.Age)
		}
		if e.Tenant != 0 { // the values themselves may be secrets
			t.Tenant = fmt.Sprintf("%016x", e.Tenant)
		}
		for _, index := range e.Policies {
			if name := l.policyName(int(index)); name != "" {
				t.Policies = append(t.Policies, name)
			}
		}
		traces = append(traces, t)
	}
	return traces
}

// policyName is empty for an index that is no policy's.
func (l *live) policyName(index int) string {
	if index >= len(l.config.Policies) {
		return ""
	}
	return l.config.Policies[index].Name
}

func stateOf(e decide.Explanation) status.TraceState {
	switch {
	case e.ByID:
		return status.TraceKeptByID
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

func (l *live) noteKept(resource pcommon.Resource, span ptrace.Span, cause uint16, by string) {
	kept := status.Kept{ID: span.TraceID().String(), At: time.Now(), Name: span.Name(), Policy: cmp.Or(by, l.policyName(int(cause)))}
	if service, ok := resource.Attributes().Get("service.name"); ok {
		kept.Service = service.AsString()
	}
	l.recent.Add(kept)
}
