package engine

import "sync/atomic"

// driver is the engine's lifecycle.Driver. The run calls it with the engine's lock held.
type driver struct {
	engine *Engine
	// sentBytes counts what is written to the exchange.
	sentBytes atomic.Int64
	// answered is set once exports are stopped, and the pipeline has returned every request.
	answered atomic.Bool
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

func (d *driver) StopExports() {
	s := d.engine.sender
	s.paused = true
	go func() {
		s.out.Wait()
		d.answered.Store(true)
	}()
}

func (d *driver) AbortExports() { d.engine.sender.abort() }

func (d *driver) IsExporting() bool { return !d.answered.Load() }
