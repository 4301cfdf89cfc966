package engine

import (
	"time"

	"github.com/tailbatch/tailbatch/internal/live/core"
	"github.com/tailbatch/tailbatch/internal/status"
)

// reading is the core at one tick.
type reading struct {
	core.Stats
	at time.Time
}

// Stats is the core as of the last tick, and what requests have done since. Received = Intake + Held + Kept + Dropped.
type Stats struct {
	*core.Stats
	Received, Refused int64
	// RefusedRequests were turned away before their spans could be counted.
	RefusedRequests int64
	// Intake counts the spans in the lanes, and IntakeBytes is their size.
	Intake, IntakeBytes int64
	Bytes               int64
	// These are bytes of the exchange. LogErr is why that is out of reach.
	SentBytes, HeardBytes, LogBacklog int64
	LogErr                            error
	// MissingPeers is how many short of MinPeers it is.
	MissingPeers int64

	ticked   time.Time
	refusals *refusals
	reporter reporter
}

// Stats never waits for the core, so a node can be watched while its disk hangs.
func (e *Engine) Stats() Stats {
	last := e.stats.Load()
	s := Stats{
		Stats: &last.Stats, Refused: e.refusals.spans.Load(), RefusedRequests: e.refusals.uncounted.Load(), Bytes: int64(e.core.Account.Used()),
		SentBytes: e.driver.sentBytes.Load(), HeardBytes: e.gotBytes.Load(), MissingPeers: int64(max(e.config.MinPeers-last.Present, 0)),
		ticked: last.at, refusals: &e.refusals, reporter: e.reporter,
	}
	taken := e.core.Admission.Spans.Load()
	s.Received, s.Intake, s.IntakeBytes = taken+s.Inherited, taken-s.Entered, e.core.Admission.Bytes.Load()-s.EnteredBytes
	if log := e.config.Log; log != nil {
		s.LogBacklog, s.LogErr = int64(log.Backlog()), log.Err()
	}
	return s
}

// Report is for people. Its counts go back to Since, across reloads.
func (s *Stats) Report() status.Report { return s.reporter.report(s) }

// Since is when the collector began to sample.
func (s *Stats) Since() time.Time { return s.reporter.since }

func (s *Stats) isStalled() bool { return time.Since(s.ticked) > stalledAfter }
