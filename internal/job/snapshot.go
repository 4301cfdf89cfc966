package job

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/tailbatch/tailbatch/internal/status"
)

// Snapshot implements status.Source.
func (j *Job) Snapshot() status.Snapshot {
	p := &j.Progress
	shown := &status.Job{ID: j.Config.ID, Bytes: p.Bytes.Load(), Spans: p.Spans.Load(), Skipped: p.Skipped.Load(), KeptTraces: p.traces()}
	if p.Unsized.Load() == 0 {
		shown.TotalBytes = p.TotalBytes.Load()
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	shown.Elapsed = status.In(j.sinceBegun())
	switch err := context.Cause(j.ctx); {
	case errors.Is(err, errDone):
		shown.State = status.JobDone
	case err != nil:
		shown.State, shown.Error = status.JobFailed, err.Error()
	case j.roster.planned():
		shown.State = status.JobRunning
	default:
		shown.State = status.JobJoining
	}
	for id, m := range j.roster.members {
		shown.Members = append(shown.Members, status.JobMember{
			Node: m.Node, Self: id == j.self, Silence: status.In(time.Since(j.created) - m.heard), Reading: m.reading, Reporting: m.reporting, Left: m.left,
		})
	}
	slices.SortFunc(shown.Members, func(a, b status.JobMember) int { return cmp.Compare(a.Node, b.Node) })
	return status.Snapshot{Node: j.Node, Coordinator: status.CoordinatorOf(j.Log.Err()), Job: shown}
}
