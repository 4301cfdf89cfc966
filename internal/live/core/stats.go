package core

import (
	"slices"
	"time"

	"github.com/tailbatch/tailbatch/internal/live/decide"
	"github.com/tailbatch/tailbatch/internal/live/export"
	"github.com/tailbatch/tailbatch/internal/live/peers"
	"github.com/tailbatch/tailbatch/internal/live/spool"
	"github.com/tailbatch/tailbatch/internal/live/traffic"
	"github.com/tailbatch/tailbatch/internal/status"
)

// Stats is a node at one moment, for the metrics, the status page and the simulator alike.
//
// Invariant: Received = Intake + Held + Kept + Dropped.
type Stats struct {
	status.Spans
	// Intake counts the spans in the lanes, and IntakeBytes is their size. Held counts those that wait for a verdict.
	Intake, IntakeBytes, Held int64
	// Bytes is all the memory that is in use.
	Bytes  int64
	Traces int
	// Length is the age of the oldest spans that are held.
	Length time.Duration
	// Inherited counts the spans that an earlier run left, and InheritedKept those of them that it had kept.
	Inherited, InheritedKept int64
	// DamagedRecords could not be read back from the journal. Unwritten counts the spans that it could not take.
	DamagedRecords, Unwritten int64

	Export export.Stats
	Logs   LogStats
	// Journal is zero without one.
	Journal spool.Stats
	Rules   []peers.ActiveRule
	Traffic traffic.Stats
	// Costs and Tallies have a row for each policy, in order, and a last one for what none of them caused.
	Costs   status.Costs
	Tallies []decide.Tally

	// Members are known, and LostNodes died or left before that.
	Members, LostNodes []peers.Member
	// Present counts the other collectors that are waited for and have not fallen silent.
	Present int
	// Met says that it knows who else is there, and BriefsLost that it has given up on briefs for a while.
	Met, BriefsLost bool
	// Unreadable and Missed count entries of the log.
	Unreadable, Missed int64

	// Only the engine knows the rest, and the refusals among the Spans. These are bytes of the exchange.
	SentBytes, HeardBytes, LogBacklog int64
	// LogErr is why the exchange is out of reach.
	LogErr error
	// MissingPeers is how many short of min_peers the node is.
	MissingPeers int64
	// Stalled says that the node has not ticked for long, so that most of these numbers are old.
	Stalled bool

	// entered counts the spans that have come out of the lanes.
	entered, enteredBytes int64
}

// Stats shares nothing with the node.
func (n *Core) Stats() Stats {
	s := Stats{
		Spans: n.Decider.Counts(), Held: n.Decider.Window.Spans(), Traces: n.Decider.Traces.Count(), Length: n.Decider.Window.Length(),
		Inherited: n.inherited.spans, InheritedKept: n.inherited.kept, Journal: n.Spool.Stats(),
		Export: n.Exports.Stats(), Rules: n.Rules.List(), Costs: n.Costs.Costs(), Tallies: n.Decider.Tallies.ByPolicy(),
		Members: n.Fleet.List(), LostNodes: n.Fleet.Lost(), Present: max((n.Fleet.Present()+1)/(n.config.Siblings+1)-1, 0),
		Met: n.Fleet.Met(), BriefsLost: n.Decider.Owners.Withdrawn(), Unreadable: n.unreadable, Missed: n.Fleet.Log.Missed,
		entered: n.entered, enteredBytes: n.enteredBytes, Traffic: n.Traffic.Stats(), Logs: n.Logs.stats(),
	}
	s.DamagedRecords = s.Journal.Damaged + n.inherited.damaged + n.Logs.inherited.damaged
	for i, tally := range s.Tallies {
		s.Costs.Policies[i].Verdicts = tally.Keeps + tally.Vetoes
	}
	s.Kept += n.inherited.kept
	s.Export.Damaged += n.inherited.lost
	s.Lost = s.Export.Rejected + s.Export.Damaged
	n.AddLatestRequests(&s)
	return s
}

// AddLatestRequests adds to s the requests that have come since it was taken. It is safe for concurrent use.
func (n *Core) AddLatestRequests(s *Stats) {
	taken := n.Admitter.Spans.Load()
	s.Received = taken + s.Inherited
	s.Intake = taken - s.entered
	s.IntakeBytes = n.Admitter.Bytes.Load() - s.enteredBytes
	s.Unwritten = n.Admitter.Unwritten.Load()
	s.Bytes = int64(n.Account.Used())
}

// Waiting counts the spans that the node still has: in the lanes, in the window, and on their way to the backend.
func (s *Stats) Waiting() int64 { return s.Intake + s.Held + s.Export.Waiting }

// hasPeerToHear reports whether a peer could still bring evidence. A node that is yet to read the log must expect one.
func (s *Stats) hasPeerToHear() bool {
	return slices.ContainsFunc(s.Members, func(m peers.Member) bool { return m.Waited && (!m.Self || !s.Met) })
}
