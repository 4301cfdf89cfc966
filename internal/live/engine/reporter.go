package engine

import (
	"cmp"
	"slices"
	"time"

	"github.com/tailbatch/tailbatch/internal/live/audit"
	"github.com/tailbatch/tailbatch/internal/live/peers"
	"github.com/tailbatch/tailbatch/internal/status"
)

// stalledAfter is far longer than a tick takes on a node that is merely busy.
const stalledAfter = 10 * time.Second

// reporter says how a node is doing, across its reloads. It is safe for concurrent use, and never waits for the core.
type reporter struct {
	since    time.Time
	problems *audit.RecentProblems
	// earlier has the counts of the runs before a reload, if this one follows any.
	earlier *status.Report
}

// next returns the reporter of the run after this one.
func (r reporter) next(last *Stats, services int) reporter {
	r.note(last)
	r.problems.Restart()
	report := r.report(last)
	report.Costs = report.Costs.Within(services)
	return reporter{since: r.since, problems: r.problems, earlier: &report}
}

// note is called at each tick, whether or not anyone looks.
func (r reporter) note(s *Stats) {
	now := time.Now()
	count := func(kind status.ProblemKind, total int64, cause error) { r.problems.Count(now, kind, total, cause) }
	s.refusals.report(count)
	count(status.SpansLost, s.Export.Rejected, s.Export.Rejection)
	count(status.StorageDamaged, s.DamagedRecords, nil)
	count(status.Unconfirmed, s.Unconfirmed, nil)
	count(status.ReleasedEarly, s.Early, nil)
	count(status.Oversized, s.Oversized, nil)
	count(status.Capped, s.Capped, nil)
	count(status.Partial, s.Partial, nil)
	count(status.EvidenceMissed, s.Unreadable+s.Missed+s.Ignored, nil)
	count(status.RecallHasGaps, s.Recall.Overflow+s.Recall.Skipped+s.Recall.Missed+s.Recall.Damaged+s.Recall.Unasked, cmp.Or(s.Recall.Failure, s.Recall.Damage))
}

func (r reporter) report(s *Stats) status.Report {
	report := status.Report{Uptime: status.In(time.Since(r.since)), Problems: append(lasting(s), r.problems.List(time.Now())...), Spans: status.Spans{
		Received: s.Received, Refused: s.Refused, RefusedRequests: s.RefusedRequests, Lost: s.Export.Rejected + s.Export.Damaged,
		Kept: s.Kept, Dropped: s.Dropped, Late: s.Late, Unconfirmed: s.Unconfirmed, Early: s.Early, Oversized: s.Oversized,
	}}
	var before status.Costs
	if r.earlier != nil {
		report.Spans, before = report.Spans.Plus(r.earlier.Spans).Plus(status.Spans{Received: -s.Inherited, Kept: -s.InheritedKept}), r.earlier.Costs
	}
	report.Costs = s.Costs.Plus(before)
	return report
}

// lasting has what is wrong right now.
func lasting(s *Stats) []status.Problem {
	found := []status.Problem{}
	add := func(holds bool, kind status.ProblemKind, count int64, cause error) {
		if holds {
			t := audit.NewProblem(kind, cause)
			t.Count = count
			found = append(found, t)
		}
	}
	add(s.isStalled(), status.Stalled, 0, nil)
	add(s.LogErr != nil, status.CutOff, 0, s.LogErr)
	add(s.MissingPeers > 0 && s.LogErr == nil, status.PeersMissing, s.MissingPeers, nil)
	add(s.Export.Failure != nil, status.ExportFails, s.Export.Waiting, s.Export.Failure)
	add(s.Recall.Failure != nil, status.RecallFails, 0, s.Recall.Failure)
	// A node that has started since a peer died knows nothing of it, but for this.
	for _, m := range peers.Nodes(slices.Concat(s.Members, s.LostNodes)) {
		if !m.Self && !m.Left && !m.Waited && s.LogErr == nil {
			found = append(found, status.Problem{Kind: status.PeerLost, Cause: m.Node})
		}
	}
	return found
}
