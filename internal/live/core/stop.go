package core

import (
	"math"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/tailbatch/tailbatch/internal/live/spool"
)

// docs/upgrading.md allows a stop decision_wait and 15 s, and 4 s more with summaries: all. Of the 15 s, the receivers take 2, lingering 3,
// exporting exportAfterLinger and aborting abortPatience, which leaves 1 s to exit. The waits for a journal come out of the time for exporting.
const (
	exportAfterLinger = 8 * time.Second
	abortPatience     = time.Second
	// recallPatience is the wait while Recalling, and filePatience while Filing. The next run repeats the spans of a file that is still being written then.
	recallPatience, filePatience = 2 * time.Second, 5 * time.Second
	// savePatience is the wait while Filing of a stop that is out of time, and the wait at the End.
	savePatience = time.Second
)

// stopTimeouts is how long a run waits for the log, begins requests, and lets requests go on. Each counts from the start of Exporting.
type stopTimeouts struct{ log, requests, answers time.Duration }

var (
	stopPatience = stopTimeouts{log: 2 * time.Second, requests: 10 * time.Second, answers: 10 * time.Second}
	// A reload has the receivers' ports closed. It still waits for answers, since a request that is cut short may arrive and be sent again.
	reloadPatience = stopTimeouts{log: 500 * time.Millisecond, requests: 500 * time.Millisecond, answers: 5 * time.Second}
)

// ending is a stop or a reload that is under way.
type ending struct {
	stopTimeouts
	reload bool
	// Lingering ends by lingerBy, and requests are aborted by exportBy, however long the states before took.
	lingerBy, exportBy time.Duration
	// exporting is when that state began.
	exporting time.Duration
	// hurried is set once the caller will wait no longer, and warned once the log has said that the pipeline is stuck.
	hurried, warned bool
}

// Stop makes the run linger for its peers, and then decide what is left, or with a journal only what looks kept.
// Call it once no more spans come, and then call Advance until the run is Drained.
func (r *Run) Stop(now time.Duration) {
	lingerBy := now + r.config.Linger()
	r.ending = &ending{stopTimeouts: stopPatience, lingerBy: lingerBy, exportBy: lingerBy + exportAfterLinger}
	if r.config.Journal != nil {
		r.ending.exportBy -= 2 * savePatience
	}
	r.Core.Traffic.Leave()
	r.Core.Decider.LeavesUndecided = r.Core.Spool.IsDurable() && !r.config.Recalls()
	if r.state == Running {
		r.linger(now)
	}
}

// Reload is Stop for a run that has a successor. It waits for no peer, since that run carries on as the same member.
func (r *Run) Reload() {
	r.ending = &ending{stopTimeouts: reloadPatience, reload: true, lingerBy: math.MaxInt64, exportBy: math.MaxInt64}
}

// Hurry ends every wait of a stop or a reload, but that for aborted requests.
func (r *Run) Hurry() { r.ending.hurried = true }

func (r *Run) isOutOfTime(now time.Duration) bool {
	return r.ending != nil && (r.ending.hurried || now >= r.ending.lingerBy)
}

// Advance goes through the states whose wait is over. It does nothing before Stop or Reload.
func (r *Run) Advance(now func() time.Duration) {
	for r.ending != nil {
		before := r.state
		r.advance(now)
		if r.state == before {
			return
		}
	}
}

func (r *Run) advance(clock func() time.Duration) {
	if r.IsMember() {
		r.driver.Collect()
	}
	n, e, now := r.Core, r.ending, clock()
	hasWaited := func(most time.Duration) bool { return e.hurried || now >= min(e.exporting+most, e.exportBy) }
	switch r.state {
	case Running:
		if e.reload {
			r.leave(now)
		} else {
			r.linger(now)
		}
	case Lingering:
		if !r.lingers() || r.isOutOfTime(now) {
			r.leave(now)
		}
	case Recalling:
		if e.hurried || now-r.since >= recallPatience || r.config.Journal == nil || n.Spool.Recall.IsIdle() || n.Spool.Hangs() {
			e.exporting = now
			r.enter(Exporting, now)
		}
	case Exporting:
		exported, published := n.Exports.Stats().Waiting == 0 && (!r.config.HasLogs || n.Spool.LogOutbox.Exports.Stats().Waiting == 0), r.driver.Backlog() == 0
		if (exported || hasWaited(e.requests)) && (published || hasWaited(e.log)) {
			r.driver.StopExports()
			r.enter(Awaiting, now)
		}
	case Awaiting:
		if !r.driver.IsExporting() || hasWaited(e.answers) {
			r.driver.AbortExports()
			r.enter(Aborting, now)
		}
	case Aborting:
		stuck := now-r.since >= abortPatience
		switch {
		case !r.driver.IsExporting():
			r.file(now)
		case stuck && !e.reload:
			r.config.Logger.Warn("Stopping without the pipeline's answer, since it does not give up its requests; their spans count as not exported, but may yet arrive")
			r.file(now)
		case stuck && !e.warned:
			// A reload has no deadline, and the next run could not take these spans over.
			e.warned = true
			r.config.Logger.Warn("Still waiting for the pipeline, which does not give up its requests; a batch processor holds them until its backend is back")
		}
	case Filing:
		patience := filePatience
		if e.hurried || now >= e.exportBy {
			patience = savePatience
		}
		if !slices.ContainsFunc(n.Spool.Outboxes(), (*spool.Outbox).IsFiling) || now-r.since >= patience || n.Spool.Hangs() {
			r.enter(Drained, now)
		}
	}
}

func (r *Run) lingers() bool {
	return (r.Core.Decider.Window.CouldHearMore() || r.Core.Decider.Logs.Held > 0 || r.Core.Traffic.HasHalvesForPeers()) && new(r.Core.Stats()).hasPeerToHear()
}

func (r *Run) linger(now time.Duration) {
	r.enter(Lingering, now)
	if r.lingers() {
		r.config.Logger.Info("Waiting for peers' verdicts before stopping", zap.Int64("spans", r.Core.Decider.Window.Spans()), zap.Duration("at_most", max(r.ending.lingerBy-now, 0)))
	}
}

// leave publishes the last evidence. A stop first decides on what is known, since its disk may never be used again.
func (r *Run) leave(now time.Duration) {
	n := r.Core
	switch {
	case r.ending.reload || n.Restoring:
	case n.Spool.IsDurable():
		n.Decider.DrainKeeps(now)
	default:
		n.Decider.Drain(now)
	}
	if !r.ending.reload {
		n.Decider.TellVetoes()
	}
	n.Spool.Tick(now)
	n.Publish(now, true, !r.ending.reload, r.driver)
	r.enter(Recalling, now)
}

func (r *Run) file(now time.Duration) {
	if r.config.Journal != nil || r.ending.reload {
		r.Core.Spool.Outbox.Close()
		r.Core.Spool.LogOutbox.Close()
	}
	r.enter(Filing, now)
}
