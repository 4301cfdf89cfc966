package engine

import (
	"slices"
	"time"

	"github.com/tailbatch/tailbatch/internal/live/core"

	"github.com/tailbatch/tailbatch/internal/live/audit"
	"github.com/tailbatch/tailbatch/internal/live/peers"
	"github.com/tailbatch/tailbatch/internal/status"
)

// Reporter says how a node is doing, across its reloads. It is safe for concurrent use, and never waits for the core.
type Reporter struct {
	// Since is when the collector began to sample.
	Since    time.Time
	problems *audit.RecentProblems
	// earlier has the counts of the runs before a reload, if this one follows any.
	earlier *status.Report
}

// refusalReport gives count each kind of refusal that there has been.
type refusalReport func(count func(kind status.ProblemKind, total int64, cause error))

// next returns the reporter of the run after this one.
func (r Reporter) next(last *core.Stats, refused refusalReport, services int) Reporter {
	r.note(last, refused)
	r.problems.Restart()
	report := r.Report(last)
	report.Costs = report.Costs.Within(services)
	return Reporter{Since: r.Since, problems: r.problems, earlier: &report}
}

// note is called at each tick, whether or not anyone looks.
func (r Reporter) note(s *core.Stats, refused refusalReport) {
	now := time.Now()
	count := func(kind status.ProblemKind, total int64, cause error) { r.problems.Count(now, kind, total, cause) }
	refused(count)
	count(status.SpansLost, s.Export.Rejected, s.Export.Rejection)
	count(status.LogsLost, s.Logs.Lost, s.Logs.Export.Rejection)
	count(status.StorageDamaged, s.DamagedRecords, s.Journal.Damage)
	count(status.Unwritten, s.Unwritten, s.Journal.Failure)
	count(status.Unconfirmed, s.Unconfirmed, nil)
	count(status.ReleasedEarly, s.Early, nil)
	count(status.Oversized, s.Oversized, nil)
	count(status.Capped, s.Capped, nil)
	count(status.Partial, s.Partial, nil)
	count(status.EvidenceMissed, s.Unreadable+s.Missed+s.Ignored, nil)
	count(status.SeriesOverflow, s.Traffic.Overflown, s.Traffic.SeriesBlame)
	count(status.CallsOverflow, s.Traffic.Unpaired.NoRoom, s.Traffic.HalvesBlame)
	count(status.RecallHasGaps, s.Journal.SlowDisk+s.Journal.Unwritten+s.Journal.Missed+s.Journal.Unasked, s.Journal.Failure)
}

// Report is for people. Its counts go back to Since, across reloads.
func (r Reporter) Report(s *core.Stats) status.Report {
	report := status.Report{Uptime: status.In(time.Since(r.Since)), Problems: append(lasting(s), r.problems.List(time.Now())...), Spans: s.Spans, Logs: s.Logs.Logs}
	var before status.Costs
	if r.earlier != nil {
		report.Spans = s.Plus(r.earlier.Spans).Plus(status.Spans{Received: -s.Inherited, Kept: -s.InheritedKept})
		report.Logs = s.Logs.Plus(r.earlier.Logs).Plus(status.Logs{Received: -s.Logs.Inherited, Kept: -s.Logs.InheritedKept})
		before = r.earlier.Costs
	}
	report.Costs = s.Costs.Plus(before)
	return report
}

// lasting has what is wrong right now.
func lasting(s *core.Stats) []status.Problem {
	found := []status.Problem{}
	add := func(holds bool, kind status.ProblemKind, count int64, cause error) {
		if holds {
			t := audit.NewProblem(kind, cause)
			t.Count = count
			found = append(found, t)
		}
	}
	add(s.Stalled, status.Stalled, 0, nil)
	add(s.LogErr != nil, status.CutOff, 0, s.LogErr)
	add(s.MissingPeers > 0 && s.LogErr == nil, status.PeersMissing, s.MissingPeers, nil)
	add(s.Export.Failure != nil, status.ExportFails, s.Export.Waiting, s.Export.Failure)
	add(s.Logs.Export.Failure != nil, status.LogExportFails, s.Logs.Export.Waiting, s.Logs.Export.Failure)
	add(s.Journal.Failure != nil, status.NotDurable, 0, s.Journal.Failure)
	// A node that has started since a peer died knows nothing of it, but for this.
	for _, m := range peers.Nodes(slices.Concat(s.Members, s.LostNodes)) {
		if !m.Self && !m.Left && !m.Waited && s.LogErr == nil {
			found = append(found, status.Problem{Kind: status.PeerLost, Cause: m.Node})
		}
	}
	return found
}
