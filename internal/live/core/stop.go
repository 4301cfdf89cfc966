package core

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"go.uber.org/zap"

	"github.com/tailbatch/tailbatch/internal/live/store"
)

// docs/upgrading.md allows a stop decision_wait and 15 s, and 4 s more for each of summaries: all and recall. Of the 15 s, the
// receivers take 2, lingering 3, exporting exportAfterLinger and aborting abortPatience, which leaves 1 s to save and exit.
const (
	exportAfterLinger = 8 * time.Second
	abortPatience     = time.Second
	// DiskPatience is the wait for recall's disk, once while Recalling and once more when the driver closes it.
	DiskPatience = 2 * time.Second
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

// Stop makes the run linger for its peers, and then decide what is left, unless storage can keep that for a run that may hear more.
// Call it once no more spans come, and then call Advance until the run is Drained.
func (r *Run) Stop(now time.Duration) {
	lingerBy := now + r.config.Linger()
	r.ending = &ending{stopTimeouts: stopPatience, lingerBy: lingerBy, exportBy: lingerBy + exportAfterLinger}
	if r.config.Recall != nil {
		r.ending.exportBy += DiskPatience
	}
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
			r.leave(now, false)
		} else {
			r.linger(now)
		}
	case Lingering:
		if stats := n.Stats(); !stats.lingers() || r.isOutOfTime(now) {
			heardAll := now-r.since >= r.config.Linger() && stats.heardAll()
			r.leave(now, r.config.Store == nil || heardAll)
		}
	case Recalling:
		if e.hurried || now-r.since >= DiskPatience || n.Recall.isSettled() {
			n.Recall.stop(r.config.Logger)
			e.exporting = now
			r.enter(Exporting, now)
		}
	case Exporting:
		exported, published := n.Exports.Stats().Waiting == 0, r.driver.Backlog() == 0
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
			r.enter(Drained, now)
		case stuck && !e.reload:
			r.config.Logger.Warn("Stopping without the pipeline's answer, since it does not give up its requests; their spans count as not exported, but may yet arrive")
			r.enter(Drained, now)
		case stuck && !e.warned:
			// A reload has no deadline, and the next run could not take these spans over.
			e.warned = true
			r.config.Logger.Warn("Still waiting for the pipeline, which does not give up its requests; a batch processor holds them until its backend is back")
		}
	}
}

func (r *Run) linger(now time.Duration) {
	r.enter(Lingering, now)
	if stats := r.Core.Stats(); stats.lingers() {
		r.config.Logger.Info("Waiting for peers' verdicts before stopping", zap.Int64("spans", stats.Held), zap.Duration("at_most", max(r.ending.lingerBy-now, 0)))
	}
}

// leave publishes the last evidence. With drain set, it first decides every trace on what is known.
func (r *Run) leave(now time.Duration, drain bool) {
	if drain {
		r.Core.Decider.Drain(now)
	}
	if !r.ending.reload {
		r.Core.Decider.TellVetoes()
	}
	r.Core.Recall.Flush(now)
	r.Core.Publish(now, true, !r.ending.reload, r.driver)
	r.enter(Recalling, now)
}

// LostError is that of a stop which had nowhere to leave the spans that the pipeline did not take.
type LostError struct{ Spans int64 }

func (e LostError) Error() string {
	return fmt.Sprintf("%d kept spans are lost: the pipeline did not take them before shutdown", e.Spans)
}

// End saves the window of a run that is Drained, frees it, and closes the storage. After a reload it returns what the next run needs, even with an error.
func (r *Run) End(ctx context.Context, now time.Duration) (*ParkedWindow, error) {
	n, stats := r.Core, r.Core.Stats()
	defer n.Free()
	r.enter(Ended, now)
	var parked *ParkedWindow
	if r.ending.reload {
		parked = &ParkedWindow{draws: n.Decider.Handover.Draws(), was: identity{
			member: n.Fleet.ID, counter: n.Fleet.Counter, channel: r.config.Channel(), policies: n.Fleet.Policies, node: n.Fleet.Node,
		}}
	}
	var err error
	switch spans := stats.Waiting(); {
	case r.config.Store != nil:
		err = r.saveToStorage(context.WithoutCancel(ctx), now, spans)
	case parked != nil:
		err = r.park(parked, now, spans)
	case spans > 0:
		err = LostError{spans}
	}
	if parked != nil {
		parked.history = n.Handover.Leave()
	}
	return parked, err
}

func (r *Run) saveToStorage(ctx context.Context, now time.Duration, spans int64) error {
	if spans > 0 {
		r.config.Logger.Info("Leaving spans in storage, for the next run with this storage and processor id", zap.Int64("spans", spans))
	}
	err := r.Core.Handover.Save(ctx, now, r.config.Store)
	if err != nil {
		err = fmt.Errorf("storage: the next run may repeat spans: %w", err)
	}
	return errors.Join(err, r.config.Store.Close(ctx))
}

func (r *Run) park(p *ParkedWindow, now time.Duration, spans int64) error {
	p.Spans, p.records, p.bytes = spans, new(store.Memory), r.Core.Account.Used()
	to, err := store.Open(context.Background(), p.records, math.MaxInt64)
	if err != nil {
		return err
	}
	return r.Core.Handover.Save(context.Background(), now, to)
}
