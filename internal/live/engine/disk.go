package engine

import (
	"time"

	"go.uber.org/zap"

	"github.com/tailbatch/tailbatch/internal/live/core"
	"github.com/tailbatch/tailbatch/internal/live/recall"
)

// disk gives recall's archive a goroutine, which nothing waits for. A nil one does nothing.
type disk struct {
	engine  *Engine
	archive *recall.Archive
	queue   *recall.Queue
	wakes   chan struct{}
	closed  chan struct{}

	// The engine's lock guards the rest.
	closing bool
	logged  recall.Stats
	// quietUntil keeps a disk that fails now and then from filling the log.
	quietUntil time.Time
}

func startDisk(e *Engine) *disk {
	c := &e.config
	if c.Recall == nil {
		return nil
	}
	d := &disk{
		engine: e, archive: recall.NewArchive(c.RecallDisk, *c.Recall, c.Policies.Hash()), queue: e.core.Recall.Queue,
		wakes: make(chan struct{}, 1), closed: make(chan struct{}),
	}
	go d.run()
	return d
}

func (d *disk) wake() {
	if d != nil {
		select {
		case d.wakes <- struct{}{}:
		default:
		}
	}
}

func (d *disk) run() {
	defer close(d.closed)
	for more := true; more; {
		<-d.wakes
		more = d.work()
	}
	if err := d.archive.Close(); err != nil {
		d.engine.config.Logger.Warn("Could not close recall's directory", zap.Error(err))
	}
}

// work does all that is due, and reports whether more can come.
func (d *disk) work() bool {
	e := d.engine
	e.mu.Lock()
	defer e.mu.Unlock()
	for w := d.queue.Next(e.now()); w != nil; w = d.queue.Next(e.now()) {
		e.mu.Unlock()
		d.archive.Do(w)
		e.mu.Lock()
		d.queue.Done(e.now(), w)
		e.sender.dispatch()
	}
	return !d.closing
}

// check is called at each tick, with the lock held.
func (d *disk) check(now *recall.Stats) {
	d.wake()
	if d == nil || time.Now().Before(d.quietUntil) {
		return
	}
	logger, was := d.engine.config.Logger, &d.logged
	switch {
	case now.Failure != nil:
		logger.Error("Recall cannot write dropped spans, so its reach is shorter; sampling goes on", zap.Error(now.Failure))
	case now.Damaged > was.Damaged:
		logger.Error("Recall cannot read part of a file, and does without it", zap.Error(now.Damage))
	case now.Overflow+now.Skipped > was.Overflow+was.Skipped:
		logger.Warn("Recall has skipped dropped spans that its disk could not take in time, so its reach is shorter", zap.Int64("spans", now.Overflow+now.Skipped-was.Overflow-was.Skipped))
	default:
		return
	}
	d.logged = *now
	d.quietUntil = time.Now().Add(time.Minute)
}

// close writes what is left, and which spans have been exported.
func (d *disk) close() {
	if d == nil {
		return
	}
	d.engine.mu.Lock()
	patience := core.DiskPatience
	d.closing = true
	if d.queue.Hangs() {
		patience = 0
	}
	d.engine.mu.Unlock()
	d.wake()
	select {
	case <-d.closed:
	case <-time.After(patience):
		d.engine.config.Logger.Warn("Recall's disk does not answer; the last spans that were recalled may be recalled again")
	}
}
