package tailbatch

import (
	"slices"

	"github.com/tailbatch/tailbatch/internal/live/peers"
	"github.com/tailbatch/tailbatch/internal/live/search"
	"github.com/tailbatch/tailbatch/internal/live/spool"
	"github.com/tailbatch/tailbatch/internal/status"
	"github.com/tailbatch/tailbatch/internal/wire"
)

var (
	_ status.Fleet = (*live)(nil)
	_ search.Fleet = (*live)(nil)
)

// Snapshot implements status.Source.
func (l *live) Snapshot() status.Snapshot {
	r, c := l.engine.Stats(), l.config
	own := l.engine.Reporter.Report(r)
	live := &status.Live{
		Settings: status.Settings{
			DecisionWait: status.In(c.DecisionWait), Heartbeat: status.In(c.heartbeat()),
			PeerTimeout: status.In(c.timeout()), VerdictTTL: status.In(c.TTL()), DryRun: c.DryRun, MinPeers: c.MinPeers,
		},
		Since: l.engine.Reporter.Since, Own: own, Spans: own.Spans,
		Window: status.Window{Bytes: r.Bytes, MaxBytes: int64(c.MaxMemoryMiB) << 20, Spans: r.Held, Traces: int64(r.Traces), Length: status.In(r.Length)},
		Recent: l.engine.Recent.List(), MissingPeers: int(r.MissingPeers),
		Export: status.Export{Bytes: r.Export.Bytes},
	}
	if r.Export.Failure != nil {
		live.Export.Error = r.Export.Failure.Error()
	}
	for _, who := range peers.Nodes(slices.Concat(r.Members, r.LostNodes)) {
		live.Members = append(live.Members, status.Member{
			Node: who.Node, Self: who.Self, Lag: status.In(who.Lag), Silence: status.In(who.Silence),
			Waited: who.Waited, Left: who.Left, Restarted: who.Restarted, SamePolicies: who.SamePolicies, TooOld: who.IsTooOld(),
			TakesChanges: who.Features&wire.TakesChanges != 0,
		})
	}
	for i, d := range l.policies.Describe() {
		cost := own.Costs.Policy(d.Name)
		live.Policies = append(live.Policies, status.Policy{
			Name: d.Name, Type: c.Policies[i].Type, Exact: d.Exact, Condition: d.Condition, KeptSpans: cost.Kept.Spans, Verdicts: cost.Verdicts,
		})
	}
	for _, rule := range r.Rules {
		live.Rules = append(live.Rules, status.Rule{
			Name: rule.Name, Policy: rule.Policy, AddedOn: rule.Node, Remaining: status.In(rule.Remaining), KeptTraces: int64(rule.Kept), KeptSpans: rule.Spans,
		})
	}
	if limits := c.Recall.Get(); limits != nil && limits.KeepFor > 0 {
		live.Recall = recallStatus(limits, &r.Journal)
	}
	if l.directory != "" {
		j := &r.Journal
		live.Journal = &status.Journal{Directory: l.directory, Bytes: j.Bytes, OwedBytes: j.OwedBytes, MaxBytes: j.Quota, RoomBytes: max(j.Room, 0), Durable: j.Failure == nil}
	}
	snapshot := status.Snapshot{Node: l.node, Live: live}
	if c.Coordinator != nil {
		snapshot.Coordinator = status.CoordinatorOf(r.LogErr)
	}
	return snapshot
}

func recallStatus(c *Recall, s *spool.Stats) *status.Recall {
	r := &status.Recall{
		Reach: status.In(s.Reach), KeepFor: status.In(c.KeepFor), Spans: s.Dropped, Bytes: s.Bytes, MaxBytes: s.Quota,
		Recalled: s.Recalled, Skipped: s.Unwritten + s.SlowDisk, Missed: s.Missed, Damaged: s.Damaged,
	}
	if s.Failure != nil {
		r.Error = s.Failure.Error()
	}
	return r
}
