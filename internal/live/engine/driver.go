package engine

import (
	"sync/atomic"

	"github.com/tailbatch/tailbatch/internal/live/spool"
)

// driver is the engine's core.Driver. The run calls it with the engine's lock held.
type driver struct {
	engine *Engine
	// sentBytes counts what is written to the exchange.
	sentBytes atomic.Int64
}

func (d *driver) Publish(data []byte) {
	d.sentBytes.Add(int64(len(data)))
	d.engine.config.Log.Publish(data)
}

func (d *driver) Send(member uint64, data []byte) {
	d.sentBytes.Add(int64(len(data)))
	d.engine.config.Log.Send(member, data)
}

func (d *driver) MaxMessage() int { return d.engine.config.Log.MaxMessage() }

func (d *driver) Backlog() int {
	if log := d.engine.config.Log; log != nil {
		return log.Backlog()
	}
	return 0
}

func (d *driver) Collect() { d.engine.collect() }

func (d *driver) StopExports() { d.engine.sender.paused, d.engine.logSender.paused = true, true }

func (d *driver) AbortExports() {
	d.engine.sender.abort()
	d.engine.logSender.abort()
}

func (d *driver) IsExporting() bool { return d.engine.sender.out+d.engine.logSender.out > 0 }

func (d *driver) Go(task spool.Task) {
	go func() {
		e, done := d.engine, task()
		e.mu.Lock()
		defer e.mu.Unlock()
		done()
		if e.core.Spool.Outbox.HasLoaded() {
			e.sender.dispatch()
		}
		if e.core.Spool.LogOutbox.HasLoaded() {
			e.logSender.dispatch()
		}
	}()
}
