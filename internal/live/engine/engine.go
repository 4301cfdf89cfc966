// Package engine runs a live node's core with goroutines, locks and a clock. It knows nothing of the Collector's config.
package engine

import (
	"context"
	"errors"
	"math/rand/v2"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/collector/consumer"
	"go.uber.org/zap"

	"github.com/tailbatch/tailbatch/internal/exchange"
	"github.com/tailbatch/tailbatch/internal/live/audit"
	"github.com/tailbatch/tailbatch/internal/live/core"
	"github.com/tailbatch/tailbatch/internal/live/garbage"
	"github.com/tailbatch/tailbatch/internal/live/intake"
	"github.com/tailbatch/tailbatch/internal/live/recall"
	"github.com/tailbatch/tailbatch/internal/status"
	"github.com/tailbatch/tailbatch/internal/wire"
)

// Tick is how often the lanes are collected and evidence is published.
const Tick = 100 * time.Millisecond

// Config describes a node. The engine fills in its identity.
type Config struct {
	core.Config
	// Log is nil for a node that samples alone. The engine closes it, and the Store.
	Log  exchange.Log
	Next consumer.Traces
	// RecallDisk goes with Recall.
	RecallDisk recall.Disk
	// Earlier is what the run before a reload left, or nil.
	Earlier *Parked
	// MinPeers is how many other nodes there should be.
	MinPeers int
	// Report is told why the coordinator is out of reach, or that peers are missing, and nil once all is well again.
	Report func(error)
	// Prepare is given the core before anything runs.
	Prepare func(*core.Core)
}

// Engine is safe for concurrent use.
//
// A request is scanned, reserved and compressed on its own goroutine, in whichever lane is free. The core has one
// lock, which the engine's own goroutine and the log's reader take. A request takes it only when the window is full.
type Engine struct {
	Stages status.Stages
	// Door is for requests that are yet to be read.
	Door      *Door
	Changes   Changes
	Inquiries Inquiries

	config Config
	lanes  []*lane
	sender *sender
	disk   *disk

	mu   sync.Mutex
	run  *core.Run
	core *core.Core

	driver   driver
	stats    atomic.Pointer[reading]
	gotBytes atomic.Int64
	refusals refusals
	reporter reporter

	stopTicking context.CancelFunc
	ticking     sync.WaitGroup
	// guard belongs to the goroutine that ticks, until that has ended.
	guard garbage.Guard
}

type lane struct {
	sync.Mutex
	*intake.Lane
}

// Start returns at once. What an earlier run left is read back beside the new traffic.
func Start(c Config) *Engine {
	c.Member.ID, c.Member.Alone, c.Member.Features = rand.Uint64()|1, c.Log == nil, wire.AllFeatures
	c.Started = time.Now()
	e := &Engine{config: c, reporter: reporter{since: c.Started, troubles: new(audit.RecentProblems)}}
	var earlier *core.Parked
	if c.Earlier != nil {
		earlier, e.reporter = c.Earlier.Parked, c.Earlier.reporter
		e.config.Earlier = nil // or its records would stay in memory
	}
	c.Config.Report = func() status.Report { return new(e.Stats()).Report() }
	e.driver.engine = e
	e.run = core.Start(c.Config, earlier, &e.driver)
	e.core = e.run.Core
	c.Prepare(e.core)
	e.sender, e.Door, e.Changes, e.Inquiries, e.disk = newSender(e), &Door{engine: e}, Changes{e}, Inquiries{e}, startDisk(e)
	for range 2 * runtime.GOMAXPROCS(0) {
		e.lanes = append(e.lanes, &lane{Lane: e.core.Admission.NewLane()})
	}
	e.noteStats()
	if c.Log != nil && c.Policies.Nominator.NeedsBriefs() {
		c.Log.Listen(e.core.Fleet.ID, e.receive)
	}
	go func() {
		for more := true; more; {
			more = e.run.ReadBack(&e.mu, e.now)
		}
	}()
	e.step()
	if c.Log != nil {
		c.Log.Follow(e.hear)
	}
	var ctx context.Context
	ctx, e.stopTicking = context.WithCancel(context.Background())
	e.ticking.Go(func() { e.keepTime(ctx) })
	return e
}

// now is the core's clock. Read it with mu held, so that it never goes back.
func (e *Engine) now() time.Duration { return time.Since(e.config.Started) }

// Consume takes all of a request or none of it, and never waits for the exchange.
// inFlight is what it has reserved on its way in.
func (e *Engine) Consume(ctx context.Context, r *intake.Request, inFlight int) error {
	err := e.Door.whileOpen(func() error { return e.take(ctx, r, inFlight) })
	if err != nil {
		e.refusals.note(err, len(r.Owners))
	}
	if errors.Is(err, intake.ErrStorage) {
		e.config.Logger.Warn("Refusing spans that storage will not take", zap.Error(err))
		return intake.ErrStorage // the cause is not for senders
	}
	return err
}

func (e *Engine) take(ctx context.Context, r *intake.Request, inFlight int) error {
	if err := e.admit(func() error { return e.core.Admission.Admit(r, inFlight) }); err != nil {
		return err
	}
	prepared, err := e.core.Admission.Prepare(ctx, r)
	if err != nil {
		return err
	}
	l := e.freeLane()
	defer l.Unlock()
	l.Add(r, prepared)
	return nil
}

func (e *Engine) admit(try func() error) error {
	if err := try(); !errors.Is(err, intake.ErrFull) {
		return err
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.core.MakeRoom(try, e.collect, e.now)
}

// freeLane returns one that is locked. It prefers the first, since fuller batches compress better.
func (e *Engine) freeLane() *lane {
	for _, l := range e.lanes {
		if l.TryLock() {
			return l
		}
	}
	l := e.lanes[e.core.Admission.Spans.Load()%int64(len(e.lanes))]
	l.Lock()
	return l
}

// collect is called with mu held. Afterwards the window has every span that was acknowledged before.
func (e *Engine) collect() {
	defer e.Stages.Ingest.Since(time.Now())
	for _, l := range e.lanes {
		l.Lock()
		batches, bytes := l.Take()
		l.Unlock()
		e.core.Collect(e.now(), batches, bytes)
	}
}

func (e *Engine) keepTime(ctx context.Context) {
	ticker := time.NewTicker(Tick)
	defer ticker.Stop()
	health := newHealth(&e.config)
	for {
		select {
		case <-ctx.Done():
			return
		case a := <-e.sender.answers:
			e.sender.finish(a)
		case <-ticker.C:
			e.guard.Follow(time.Now(), e.core.Account.Used()+e.stats.Load().Export.Weight, e.core.Account.Limit())
			if e.step() && e.config.Log != nil {
				health.check(&e.stats.Load().Stats, time.Now())
			}
			e.reporter.note(new(e.Stats()))
		}
	}
}

// step reports whether the node is still a member.
func (e *Engine) step() bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.run.Step(e.now)
	began := time.Now()
	e.run.Publish(e.now())
	e.Stages.Exchange.Since(began)
	e.sender.tick()
	e.noteStats()
	e.disk.check(&e.stats.Load().Recall)
	return e.run.IsMember()
}

func (e *Engine) noteStats() {
	e.stats.Store(&reading{e.core.Stats(), time.Now()})
}

func (e *Engine) receive(data []byte) {
	defer e.Stages.Exchange.Since(time.Now())
	e.gotBytes.Add(int64(len(data)))
	e.mu.Lock()
	defer e.mu.Unlock()
	e.run.Receive(data)
}

func (e *Engine) hear(entry exchange.Entry) {
	defer e.Stages.Exchange.Since(time.Now())
	e.gotBytes.Add(int64(len(entry.Data)))
	e.mu.Lock()
	defer e.mu.Unlock()
	e.run.Hear(e.now(), entry.Place, entry.Age, entry.Data, !entry.Partial)
	e.serve()
}

// serve takes up what operators have asked. It is called with mu held.
func (e *Engine) serve() {
	if e.run.Serve(e.now) {
		e.disk.wake()
	}
}
