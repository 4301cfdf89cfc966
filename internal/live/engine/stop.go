package engine

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.uber.org/zap"
)

const (
	// farewellTimeout bounds the wait for the log, and drainTimeout that for a failing exporter.
	farewellTimeout = 2 * time.Second
	drainTimeout    = 10 * time.Second
	// reloadTimeout stands for both in a reload, which has the receivers' ports closed.
	reloadTimeout = 500 * time.Millisecond
	// attemptTimeout is for the requests under way at a reload. Cut short, one may arrive and still be sent again.
	attemptTimeout = 5 * time.Second
)

// Stop lingers for the peers, and then decides what is left, unless storage can keep that for a run that may hear more.
// Call it after the receivers have stopped, and before the exporters do.
func (e *Engine) Stop(ctx context.Context) error {
	<-e.restored
	heardAll := e.linger(ctx)
	e.leave(ctx, farewellTimeout, true, e.config.Store == nil || heardAll)
	e.disk.settle(ctx)
	e.sender.stop(ctx, drainTimeout, drainTimeout)
	return e.finish(func(spans int64) error {
		if e.config.Store != nil {
			return e.saveToStorage(ctx, spans)
		}
		if spans > 0 {
			return fmt.Errorf("%d kept spans are lost: the pipeline did not take them before shutdown", spans)
		}
		return nil
	})
}

// HandOver is Stop for a reload. It waits for no peer, since the next run carries on as the same member.
func (e *Engine) HandOver(ctx context.Context) *Parked {
	<-e.restored
	e.leave(ctx, reloadTimeout, false, false)
	e.disk.settle(ctx)
	e.sender.stop(ctx, reloadTimeout, attemptTimeout)
	p := &Parked{member: e.core.Fleet.ID, counter: e.core.Fleet.Counter, policies: e.core.Fleet.Policies, node: e.core.Fleet.Node, channel: e.config.Channel()}
	err := e.finish(func(spans int64) error {
		defer p.takeHistory(e)
		if p.draws = e.core.Decider.Draws(); e.config.Store != nil {
			return e.saveToStorage(ctx, spans)
		}
		return p.fill(e, spans)
	})
	if err != nil { // returned, it would end the collector
		e.config.Logger.Error("Could not hand the whole window over", zap.Error(err))
	}
	return p
}

// await reports whether a condition, which is asked with the lock held, came to hold in time.
func (e *Engine) await(ctx context.Context, most time.Duration, holds func() bool) bool {
	return poll(ctx, most, func() bool {
		e.mu.Lock()
		defer e.mu.Unlock()
		return holds()
	})
}

func poll(ctx context.Context, most time.Duration, holds func() bool) bool {
	ctx, cancel := context.WithTimeout(ctx, most)
	defer cancel()
	for !holds() {
		select {
		case <-ctx.Done():
			return false
		case <-time.After(Tick / 10):
		}
	}
	return true
}

// linger waits while a peer could still bring evidence on the spans held here. It reports whether it
// waited the whole time, and has heard all the evidence that there is.
func (e *Engine) linger(ctx context.Context) (heardAll bool) {
	e.step()
	most := e.config.Linger()
	done := func() bool { return !e.stats.Load().Lingers() }
	if done() {
		return false
	}
	e.config.Logger.Info("Waiting for peers' verdicts before stopping", zap.Int64("spans", e.stats.Load().Held), zap.Duration("at_most", most))
	return !e.await(ctx, most, done) && ctx.Err() == nil && e.stats.Load().HeardAll()
}

// leave publishes the last evidence.
func (e *Engine) leave(ctx context.Context, patience time.Duration, goodbye, drain bool) {
	e.mu.Lock()
	if e.collect(); drain {
		e.core.Decider.Drain(e.now())
	}
	e.core.Recall.Flush(e.now())
	e.publish(true, goodbye)
	e.left = true
	e.mu.Unlock()
	if log := e.config.Log; log != nil {
		ctx, cancel := context.WithTimeout(ctx, patience)
		defer cancel()
		if log.Flush(ctx) != nil && goodbye {
			e.config.Logger.Warn("Could not say goodbye; peers will wait for this node until peer_timeout", zap.Error(log.Err()))
		}
		log.Close()
	}
}

// finish gives save the number of spans that are left, and then frees them.
func (e *Engine) finish(save func(spans int64) error) error {
	e.stopTicking()
	e.ticking.Wait()
	defer e.guard.Ease() // only after save, which may copy the window
	defer e.disk.close()
	e.mu.Lock()
	defer e.mu.Unlock()
	defer e.core.Free()
	e.noteStats()
	return save(e.stats.Load().Held + e.stats.Load().Export.Waiting)
}

func (e *Engine) saveToStorage(ctx context.Context, spans int64) error {
	ctx = context.WithoutCancel(ctx)
	if spans > 0 {
		e.config.Logger.Info("Leaving spans in storage, for the next run with this storage and processor id", zap.Int64("spans", spans))
	}
	err := e.core.Handover.Save(ctx, e.now(), e.config.Store)
	if err != nil {
		err = fmt.Errorf("storage: the next run may repeat spans: %w", err)
	}
	return errors.Join(err, e.config.Store.Close(ctx))
}
