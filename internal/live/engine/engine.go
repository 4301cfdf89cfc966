// Package engine runs a live node's core with goroutines, locks and a clock. It knows nothing of the Collector's config.
package engine

import (
	"context"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/collector/consumer"
	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/tailbatch/tailbatch/internal/exchange"
	"github.com/tailbatch/tailbatch/internal/live/audit"
	"github.com/tailbatch/tailbatch/internal/live/core"
	"github.com/tailbatch/tailbatch/internal/live/intake"
	"github.com/tailbatch/tailbatch/internal/live/search"
	"github.com/tailbatch/tailbatch/internal/status"
	"github.com/tailbatch/tailbatch/internal/wire"
)

// Tick is how often the lanes are collected and evidence is published.
const Tick = 100 * time.Millisecond

// Config describes a node. The engine fills in its identity.
type Config struct {
	core.Config
	// Log is nil for a node that samples alone. The engine closes it and, at a stop, the Journal.
	Log  exchange.Log
	Next consumer.Traces
	// Earlier is what the run before a reload left, or nil.
	Earlier *Parked
	// AnswersSenders says that nothing ahead of the node acknowledges spans for it, as a batch processor does.
	AnswersSenders bool
	// MinPeers is how many other nodes there should be.
	MinPeers int
	// Report is told why the coordinator is out of reach, or that peers are missing, and nil once all is well again.
	Report func(error)
	// Counted, if set, reports whether another member of the fleet counts this very span.
	Counted func(pcommon.TraceID, pcommon.SpanID) bool
}

// Engine is safe for concurrent use.
//
// The core has one lock, which the engine's own goroutine and the log's reader take. A request takes it only when the window is full.
type Engine struct {
	// Input takes spans, and Logs log records.
	Input, Logs *Input
	Commands    Commands
	Queries     Queries
	Stages      status.Stages
	Refusals    Refusals
	Reporter    Reporter
	// Recent has the last verdicts, for the status page.
	Recent *status.Recent

	config            Config
	sender, logSender *sender
	logRefusals       Refusals
	searches          *search.Peer
	// journalLog belongs to the engine's own goroutine.
	journalLog journalLog

	mu   sync.Mutex
	run  *core.Run
	core *core.Core

	driver   driver
	stats    atomic.Pointer[reading]
	gotBytes atomic.Int64

	stopTicking context.CancelFunc
	ticking     sync.WaitGroup
}

// Start returns at once. What an earlier run left is read back beside the new traffic.
func Start(c Config) *Engine {
	c.Member.ID = rand.Uint64() | 1
	c.Member.Alone = c.Log == nil
	c.Member.Features = wire.AllFeatures
	c.Started = time.Now()
	e := &Engine{config: c, Reporter: Reporter{Since: c.Started, problems: new(audit.RecentProblems)}}
	var earlier *core.ParkedWindow
	if c.Earlier != nil {
		earlier = c.Earlier.ParkedWindow
		e.Reporter = c.Earlier.Reporter
		e.config.Earlier = nil // or its records would stay in memory
	}
	c.Config.Report = func() status.Report { return e.Reporter.Report(e.Stats()) }
	e.driver.engine = e
	e.run = core.Start(c.Config, earlier, &e.driver)
	e.core = e.run.Core
	e.Recent = e.core.Recent
	e.Input = newInput(&e.config, e.core, e.core.Admitter, e.makeRoom, &e.Refusals, &e.Stages)
	e.Logs = newInput(&e.config, e.core, e.core.Logs.Admitter, e.makeRoomForLogs, &e.logRefusals, &e.Stages)
	e.Commands = Commands{e}
	e.Queries = Queries{e}
	e.sender, e.logSender = newSender(e, e.core.Exports, "spans"), newSender(e, e.core.Spool.LogOutbox.Exports, "log records")
	e.sender.deliver = e.deliverSpans
	e.searches = search.NewPeer(e.core.Fleet.ID, &search.Store{Node: searchedNode{e}, Journal: c.Journal, TenantKeys: c.TenantKeys}, e.driver.Send)
	e.noteStats()
	if c.Log != nil {
		c.Log.Listen(e.core.Fleet.ID, e.receive)
	}
	go func() {
		for more, pause := true, false; more; {
			more, pause = e.run.ReadBack(&e.mu, e.now)
			if pause {
				time.Sleep(Tick / 10)
			}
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

// IsNearlyFull reports whether the window and the requests under way take over five eighths of the limit.
func (e *Engine) IsNearlyFull() bool {
	return e.core.Account.Used()+e.stats.Load().Export.Weight > e.core.Account.Limit()/8*5
}

func (e *Engine) makeRoom(try func() error) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.core.MakeRoom(try, e.collect, e.now)
}

// collect is called with mu held. Afterwards the window has every span that was acknowledged before.
func (e *Engine) collect() {
	defer e.Stages.Ingest.Since(time.Now())
	for _, in := range []*Input{e.Input, e.Logs} {
		in.emptyLanes(func(batches []*intake.Batch, bytes int64) { e.core.Collect(e.now(), batches, bytes) })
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
		case a := <-e.logSender.answers:
			e.logSender.finish(a)
		case <-ticker.C:
			if e.step() && e.config.Log != nil {
				health.check(&e.stats.Load().Stats, time.Now())
			}
			e.journalLog.check(e.config.Logger, e.Stats(), time.Now())
			e.Reporter.note(e.Stats(), e.reportRefusals)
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
	e.logSender.tick()
	e.noteStats()
	return e.run.IsMember()
}

func (e *Engine) reportRefusals(count func(kind status.ProblemKind, total int64, cause error)) {
	e.Refusals.report(count)
	e.logRefusals.reportAs(status.LogsRefused, count)
	e.Input.Passing.report(count)
}

func (e *Engine) noteStats() {
	e.stats.Store(&reading{e.core.Stats(), time.Now()})
}

func (e *Engine) receive(data []byte) {
	defer e.Stages.Exchange.Since(time.Now())
	e.gotBytes.Add(int64(len(data)))
	if m, isSearch := wire.DecodeSearch(data); isSearch {
		e.searches.Receive(m)
		return
	}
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
	e.run.Serve(e.now)
}

// asMember calls do with the lock held, unless the node has left the fleet.
func (e *Engine) asMember(do func() error) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	if !e.run.IsMember() {
		return errStopping
	}
	defer e.noteStats()
	return do()
}
