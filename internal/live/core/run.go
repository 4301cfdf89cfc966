package core

import (
	"fmt"
	"time"

	"github.com/tailbatch/tailbatch/internal/live/journal"
	"github.com/tailbatch/tailbatch/internal/live/peers"
	"github.com/tailbatch/tailbatch/internal/live/spool"
	"github.com/tailbatch/tailbatch/internal/wire"
)

// RunState is where a run stands. It goes through the states in this order, and may spend no time in some.
type RunState uint8

const (
	// Restoring reads back what an earlier run left, beside the new traffic. A stop or a reload waits for that.
	Restoring RunState = iota
	// Running lasts until Stop or Reload.
	Running
	// Lingering waits for the peers' evidence on the spans that are still held. A reload skips it.
	Lingering
	// Recalling has published its last evidence, and waits for the journal to find the spans of the last keeps.
	Recalling
	// Exporting sends the kept spans that are left, while the last messages reach the log.
	Exporting
	// Awaiting begins no more requests, and waits for the answers to those under way.
	Awaiting
	// Aborting has cancelled those requests, and waits for the pipeline to return them.
	Aborting
	// Filing copies the kept spans that are left to files of the journal.
	Filing
	// Drained has nothing more to wait for. The driver calls End.
	Drained
	// Ended has saved its window, and freed it.
	Ended
)

// Driver is a run's way to the outside. No method may wait.
type Driver interface {
	Transport
	// Backlog is how many of the published bytes have yet to reach the log.
	Backlog() int
	// Collect gives the core what every lane has.
	Collect()
	// StopExports makes the driver begin no more requests, and AbortExports cancels those under way.
	StopExports()
	AbortExports()
	// IsExporting reports whether a request is still under way.
	IsExporting() bool
	// Go runs a task apart from the run, and then calls what it returns as it would a method of the run.
	Go(spool.Task)
}

// Run is one core from its start to its end. It is not safe for concurrent use, but see ReadBack.
type Run struct {
	Core *Core

	config Config
	driver Driver
	state  RunState
	// since is when the run entered its state.
	since time.Duration
	// restorer is nil once ReadBack has finished. hasReadParked says that only the journal is left to read.
	restorer      *restorer
	hasReadParked bool
	// readAt is when ReadBack last got further.
	readAt time.Duration
	// replaced is the member that the run before a reload was, if this run is another.
	replaced *identity
	// ending is nil until Stop or Reload.
	ending *ending
}

// identity is a run as its peers know it.
type identity struct {
	member, counter, channel, policies uint64
	node                               string
}

// Start returns a run that is Restoring. earlier is nil unless the run follows a reload.
// The config's member id is used only if there is no earlier member to carry on as.
func Start(c Config, earlier *ParkedWindow, driver Driver) *Run {
	if earlier == nil {
		earlier = new(ParkedWindow)
	}
	// A new run carries on as the member that its peers are waiting for.
	var replay *journal.Replay
	switch {
	case c.Journal != nil:
		replay = c.Journal.Begin(c.JournalLimits(), c.Journal == earlier.Journal)
		// With the name, two nodes started from copies of one disk are still two members.
		c.Member.ID, c.Member.Counter = wire.Hash(fmt.Sprint(replay.Identity.ID, c.Member.Node))|1, (replay.Identity.Runs-1)*peers.CountersPerRun
	case earlier.Journal == nil && earlier.was.member != 0:
		c.Member.ID, c.Member.Counter = earlier.was.member, earlier.was.counter+peers.CountersPerRun
	}
	c.Earlier = earlier.history
	r := &Run{Core: newCore(c, driver.Go), config: c, driver: driver, hasReadParked: len(earlier.items) == 0}
	// A reload that changes the journal or dry_run makes another member of this node.
	if was := earlier.was; was.member != 0 && (was.member != c.Member.ID || was.channel != c.Channel()) {
		r.replaced = &was
	}
	r.restorer = newRestorer(r.Core, replay, earlier)
	return r
}

// State returns where the run stands.
func (r *Run) State() RunState { return r.state }

// IsReading reports whether ReadBack has more to do.
func (r *Run) IsReading() bool { return r.restorer != nil }

// HasParked reports whether ReadBack has yet to read what a reload left in memory.
func (r *Run) HasParked() bool { return !r.hasReadParked }

// IsMember reports whether the run has yet to publish its last evidence. After that, its core must hear nothing more.
func (r *Run) IsMember() bool { return r.state <= Lingering }

// Step does what is due at each tick. The clock is read again after the lanes are collected.
func (r *Run) Step(now func() time.Duration) {
	if r.IsMember() {
		r.driver.Collect()
		r.Core.Tick(now())
		r.Core.tickTraffic(now(), r.driver)
	}
	if r.state != Ended {
		r.Core.Spool.Tick(now())
	}
	r.watchReading(now())
}

// Publish writes what the run has to tell. While the log is away, evidence stays in the window, where it is bounded and merges.
func (r *Run) Publish(now time.Duration) {
	if r.IsMember() && r.driver.Backlog() == 0 {
		r.Core.Publish(now, false, false, r.driver)
	}
}

// Hear takes the log's next entry, which was age old when the node connected. Unless it is whole, only its place counts.
func (r *Run) Hear(now time.Duration, place wire.Place, age time.Duration, data []byte, whole bool) {
	if r.IsMember() {
		r.Core.Hear(now, place, age, data, whole)
	}
}

// Receive takes a message that was sent to this member alone.
func (r *Run) Receive(data []byte) {
	if r.IsMember() {
		r.Core.Receive(data, r.driver)
	}
}

// Serve takes up what operators have asked, and reports whether there was anything. Call it after each entry and each question.
func (r *Run) Serve(now func() time.Duration) bool {
	if !r.IsMember() || !r.Core.IsAsked() {
		return false
	}
	r.driver.Collect()
	r.Core.Serve(now())
	r.Core.Spool.Tick(now())
	return true
}

func (r *Run) enter(state RunState, now time.Duration) { r.state, r.since = state, now }
