package engine

import (
	"time"

	"github.com/tailbatch/tailbatch/internal/live/core"
)

// stalledAfter is far longer than a tick takes on a node that is merely busy.
const stalledAfter = 10 * time.Second

// reading is the core at one tick.
type reading struct {
	core.Stats
	at time.Time
}

// Stats is the core as of the last tick, and what requests have done since. It never waits for the core, so a node can be watched while its disk hangs.
func (e *Engine) Stats() *core.Stats {
	last := e.stats.Load()
	s := last.Stats
	e.core.AddLatestRequests(&s)
	s.Stalled = time.Since(last.at) > stalledAfter
	s.Refused = e.Refusals.spans.Load()
	s.Logs.Refused = e.logRefusals.spans.Load()
	if s.Logs.Export.Waiting > 0 && !e.config.HasLogs {
		s.Logs.Export.Failure = errNoLogsPipeline
	}
	s.RefusedRequests = e.Refusals.uncounted.Load()
	s.SentBytes = e.driver.sentBytes.Load()
	s.HeardBytes = e.gotBytes.Load()
	s.MissingPeers = int64(max(e.config.MinPeers-s.Present, 0))
	if log := e.config.Log; log != nil {
		s.LogBacklog = int64(log.Backlog())
		s.LogErr = log.Err()
	}
	return &s
}
