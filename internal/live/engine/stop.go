package engine

import (
	"context"
	"math"
	"time"

	"go.uber.org/zap"

	"github.com/tailbatch/tailbatch/internal/live/core"
)

// Parked is a window between two runs in one process.
type Parked struct {
	*core.ParkedWindow
	Reporter Reporter
}

// Stop ends the run for good. Call it after the receivers have stopped, and before the exporters do.
func (e *Engine) Stop(ctx context.Context) error {
	e.Input.close()
	e.Logs.close()
	e.step()
	e.mu.Lock()
	e.run.Stop(e.now())
	e.mu.Unlock()
	if e.drain(ctx) {
		e.config.Logger.Warn("Could not say goodbye; peers will wait for this node until peer_timeout", zap.Error(e.config.Log.Err()))
	}
	_, err := e.end()
	return err
}

// HandOver is Stop for a reload.
func (e *Engine) HandOver(ctx context.Context) *Parked {
	e.Input.close()
	e.Logs.close()
	e.mu.Lock()
	e.run.Reload()
	e.mu.Unlock()
	e.drain(ctx)
	window, _ := e.end() // a reload has no error
	// Saving the window has counted the costs of the kept spans that still waited.
	last := e.Stats()
	e.mu.Lock()
	last.Costs = e.core.Stats().Costs
	e.mu.Unlock()
	return &Parked{ParkedWindow: window, Reporter: e.Reporter.next(last, e.reportRefusals, e.config.MaxServices)}
}

// drain returns once the run is Drained, and reports whether some of its messages have not reached the log.
func (e *Engine) drain(ctx context.Context) (unpublished bool) {
	e.await(context.WithoutCancel(ctx), math.MaxInt64, func() bool {
		if ctx.Err() != nil {
			e.run.Hurry()
		}
		e.sender.dispatch()
		e.logSender.dispatch()
		e.run.Advance(e.now)
		return e.run.State() == core.Drained
	})
	return e.driver.Backlog() > 0
}

// end stops the engine's goroutines, and has the run save its window.
func (e *Engine) end() (*core.ParkedWindow, error) {
	e.searches.Close()
	e.stopTicking()
	e.ticking.Wait()
	if e.config.Log != nil {
		e.config.Log.Close()
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.noteStats()
	return e.run.End(e.now())
}

// await returns once a condition holds, or the time is up. It asks with the lock held.
func (e *Engine) await(ctx context.Context, most time.Duration, holds func() bool) {
	poll(ctx, most, func() bool {
		e.mu.Lock()
		defer e.mu.Unlock()
		return holds()
	})
}

func poll(ctx context.Context, most time.Duration, holds func() bool) {
	ctx, cancel := context.WithTimeout(ctx, most)
	defer cancel()
	for !holds() {
		select {
		case <-ctx.Done():
			return
		case <-time.After(Tick / 10):
		}
	}
}
