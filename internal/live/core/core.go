// Package core is one live node with no goroutine, lock or clock: the parts under internal/live, joined.
// A [Run] takes it from start to end, for the engine on real time and sockets, and for the simulator on a seed.
package core

import (
	"errors"
	"time"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.uber.org/zap"

	"github.com/tailbatch/tailbatch/internal/live/audit"
	"github.com/tailbatch/tailbatch/internal/live/decide"
	"github.com/tailbatch/tailbatch/internal/live/export"
	"github.com/tailbatch/tailbatch/internal/live/intake"
	"github.com/tailbatch/tailbatch/internal/live/journal"
	"github.com/tailbatch/tailbatch/internal/live/peers"
	"github.com/tailbatch/tailbatch/internal/live/spool"
	"github.com/tailbatch/tailbatch/internal/live/traffic"
	"github.com/tailbatch/tailbatch/internal/memory"
	"github.com/tailbatch/tailbatch/internal/otlp"
	"github.com/tailbatch/tailbatch/internal/status"
	"github.com/tailbatch/tailbatch/internal/wire"
)

const (
	// lingerGrace is how long, beyond a window, a node that stops waits for the last watermarks and verdicts.
	lingerGrace = 3 * time.Second
	// maxTickBytes keeps one message from holding up the log for long.
	maxTickBytes = 768 << 10
	// minWeight lets a small window take any usual request.
	minWeight = 16 << 20
	// bytesAtOnce bounds what one Publish queues. The rest waits in the window.
	bytesAtOnce = 2 << 20
	// repeatRules is the longest between two messages of a rule, which must be within what the log and the journal keep.
	repeatRules = 10 * time.Second
	// The history, and the traces that are watched for a second policy, each take a share of MaxBytes on top of it.
	historyShare, mostHistory = 32, 64 << 20
	watchShare, mostWatch     = 64, 16 << 20
	// So do the journal's newest index, and the filters of the ones before it.
	tableShare, mostTable     = 16, 8 << 20
	filterShare, leastFilters = 8, 1 << 20
)

// Config describes a node.
type Config struct {
	decide.Config
	Member peers.FleetConfig
	// Name is the processor's id. Only nodes with the same one hear each other.
	Name string
	// Siblings counts the other pipelines of this collector that have the processor. Each is a member too.
	Siblings int
	MaxBytes int
	// ReleaseOldest makes room by deciding early, instead of refusing.
	ReleaseOldest bool
	TenantKeys    []string
	// Route is the way that kept spans take to their exporter.
	Route export.Route
	// HasLogs says that a pipeline takes kept log records, by LogRoute.
	HasLogs  bool
	LogRoute export.Route
	LogRules otlp.LogRules
	// MaxServices are told apart in the costs.
	MaxServices int
	// Verdicts, if set, is the decision log. Report, if set, is what peers are told of this node.
	Verdicts func(pcommon.TraceID, status.Finding)
	Report   func() status.Report
	// Traffic says what is counted of all spans, which may be nothing.
	Traffic traffic.Config
	// Earlier is nil unless this run follows a reload.
	Earlier *EarlierAudit
	// Journal is nil for a node that has only its memory. It keeps dropped spans for KeepFor, within DiskBytes.
	Journal   *journal.Journal
	KeepFor   time.Duration
	DiskBytes int64
	// Started is the time of day when the core's clock is 0. It only dates what outlasts a run.
	Started time.Time
	Logger  *zap.Logger
}

// Channel tells this node's messages from others' in the log. Dry runs have one of their own, so that they bind nobody.
func (c *Config) Channel() uint64 {
	if c.DryRun {
		return wire.Hash(c.Name + " dry run")
	}
	return wire.Hash(c.Name)
}

// Recalls reports whether dropped spans are kept.
func (c *Config) Recalls() bool { return c.Journal != nil && c.KeepFor > 0 }

// JournalLimits are for journal.Open.
func (c *Config) JournalLimits() journal.Limits {
	return journal.Limits{
		KeepFor: c.KeepFor, MaxBytes: c.DiskBytes, TableBytes: min(max(c.MaxBytes/tableShare, 64<<10), mostTable), FilterBytes: max(c.MaxBytes/filterShare, leastFilters),
	}
}

// Linger is the longest that a node which stops waits for its peers. Briefs take four more messages than other evidence.
func (c *Config) Linger() time.Duration {
	if c.Policies.Nominator.NeedsBriefs() {
		return c.Wait + lingerGrace + 4*c.Member.Heartbeat
	}
	return c.Wait + lingerGrace
}

// Transport is where a node's messages go.
type Transport interface {
	// Publish writes to the log, and Send to one member, which may never get it.
	Publish(data []byte)
	Send(member uint64, data []byte)
	// MaxMessage is the most bytes that either takes.
	MaxMessage() int
}

// Core is not safe for concurrent use, but its Admitter and Scanner are. Every time is the node's own, from 0.
//
// Invariants, which the simulator checks after every step:
//  1. Conservation. Every acknowledged span is held, exported, dropped by a verdict, or lost under a named counter.
//     One that is recalled counts as acknowledged anew, and that happens to it at most once.
//  2. The oracle. A trace whose spans arrive within Wait of each other gets the verdict of one sampler that holds
//     them all, and comes out whole and once, unless its policy is inexact or a fault touched that very trace.
//     What it then loses is counted, unless a crash took the evidence along.
//  3. Agreement. While two sets of policies coexist, a trace that both keep is kept, and one that both veto is not,
//     if the questions that were asked of its spans show that.
//  4. No forgetting. A verdict is remembered for TTL after the trace's last span. Short of room, input is refused.
//  5. Memory. All that is held is in the Account, and that stays within its limit.
//  6. Blame. A kept span is given up only when its backend takes other spans, and keeps refusing that one alone, for good.
type Core struct {
	config  Config
	channel uint64

	Scanner  *intake.Scanner
	Admitter *intake.Admitter
	Account  *memory.Account
	Fleet    *peers.Fleet
	Decider  *decide.Decider
	Exports  *export.Queue
	Spool    *spool.Spool
	Logs     *Logs
	Rules    *peers.Rules
	Recall   *Recall
	// Traffic is safe for concurrent use.
	Traffic *traffic.Counter
	// These are for the status page. Recent and Reports are safe for concurrent use.
	Explainer *Explainer
	Costs     *audit.CostCounter
	Recent    *status.Recent
	Reports   *peers.Reports
	observer  *observer
	marker    *spanMarker
	ticks     *storedTicks

	// Restoring holds back the watermark and every verdict, while an earlier run's records are read. hasReplayed says that all of the journal's are.
	Restoring, hasReplayed bool
	inherited              inheritance
	// now is the time of the last tick.
	now time.Duration

	// entered counts what has come out of the lanes.
	entered, enteredBytes int64
	unreadable            int64
}

// newCore returns an empty node. start begins a task.
func newCore(c Config, start func(spool.Task)) *Core {
	c.Member.Policies, c.Durable = c.Policies.Hash(), c.Journal != nil
	if c.Journal == nil {
		c.KeepFor = 0
	}
	c.Member.KeepFor = c.KeepFor
	if c.MaxKeptRate > 0 {
		c.Member.Features &^= wire.Presumes // nodes would not cap the same traces
	}
	n := &Core{config: c, channel: c.Channel(), Account: memory.NewAccount(c.MaxBytes), Fleet: peers.NewFleet(c.Member, 0)}
	n.Rules = peers.NewRules(peers.RulesConfig{Every: min(c.TTL/3, repeatRules), Started: c.Started, Logger: c.Logger})
	n.Scanner = &intake.Scanner{Policies: c.Policies, Rules: &n.Rules.Matcher, MaxLinks: c.MaxLinks, TenantKeys: c.TenantKeys, MaxWeight: max(c.MaxBytes, minWeight), Digests: c.Journal != nil, LogRules: c.LogRules}
	n.Admitter = &intake.Admitter{Account: n.Account, Decide: &n.config.Config}
	if c.Journal != nil {
		n.Admitter.Journal = c.Journal.Appender
	}
	n.Logs = newLogs(n)
	n.observe(&c)
	n.marker = &spanMarker{policies: c.Policies, dryRun: c.DryRun, observer: n.observer}
	n.ticks = &storedTicks{core: n}
	n.Spool = spool.New(spool.Config{
		Journal: c.Journal, KeepFor: c.KeepFor, TTL: c.TTL, TenantKeys: c.TenantKeys, Policies: c.Policies.Hash(), Account: n.Account,
		Export:   export.Config{Tenants: len(c.TenantKeys) > 0, Encoded: c.Route == export.Direct},
		Observer: n.observer, MarkRecalled: n.marker.recalled, Go: start, Ticks: n.ticks.take,
		Logs: spool.LogsConfig{
			Account: n.Logs.Account, Observer: n.Logs, Recalled: markRecalledLog,
			Export: export.Config{Tenants: len(c.TenantKeys) > 0, Encoded: c.LogRoute == export.Direct, Allowance: logRequestBytes},
		},
	})
	n.Exports = n.Spool.Outbox.Exports
	if c.Recalls() {
		c.Archive = n.Spool.Recall
	}
	n.Decider = decide.New(c.Config, n.Fleet, n.Account, 0)
	if c.Journal != nil {
		n.Spool.Recall.Decider = n.Decider.Recall
	}
	n.Recall = newRecall(n)
	n.Explainer = newExplainer(n)
	return n
}

func (n *Core) countTraffic(earlier *traffic.Counter) {
	c := &n.config
	n.Traffic = traffic.NewCounter(c.Traffic, earlier, n.Account, c.Member.ID, c.Started)
	if c.Traffic.IsOn() {
		n.Scanner.Traffic = n.Traffic.NewReader(c.Policies.Summarizer.AttributeKeys())
	}
}

// tickTraffic tells peers whether this node pairs calls, and exchanges halves with those that do.
func (n *Core) tickTraffic(now time.Duration, link Transport) {
	n.Fleet.Features &^= wire.PairsCalls
	if n.Traffic.PairsCalls() {
		n.Fleet.Features |= wire.PairsCalls
	}
	n.Traffic.Tick(n.config.Started.Add(now), n.Fleet.Having(wire.PairsCalls), link.Send)
}

func (n *Core) observe(c *Config) {
	earlier := c.Earlier
	if earlier == nil {
		earlier = &EarlierAudit{History: audit.NewHistory(c.Started, 0), Recent: new(status.Recent)}
		earlier.History.Forgot = c.Member.Counter > 0 // it has a journal, and has run before
	}
	earlier.History.Resize(min(c.MaxBytes/historyShare, mostHistory))
	n.Recent, n.Reports = earlier.Recent, peers.NewReports()
	n.Costs = audit.NewCostCounter(audit.CostsConfig{
		Policies: c.Policies, Wait: c.Wait, Slack: 4 * c.Member.Heartbeat, Alone: c.Member.Alone, MaxServices: c.MaxServices, MaxBytes: min(c.MaxBytes/watchShare, mostWatch),
	})
	n.countTraffic(earlier.Traffic)
	n.observer = &observer{history: earlier.History, costs: n.Costs, recent: n.Recent, log: c.Verdicts, rules: n.Rules, alone: c.Member.Alone, now: c.Started}
	for _, d := range c.Policies.Describe() {
		n.observer.names = append(n.observer.names, d.Name)
	}
	c.Observer = n.observer
}

func (n *Core) admitterOf(t otlp.Tenant) *intake.Admitter {
	if t.IsLogs() {
		return n.Logs.Admitter
	}
	return n.Admitter
}

// Collect puts what a lane has in the window.
func (n *Core) Collect(now time.Duration, batches []*intake.Batch, bytes int64) {
	if len(batches) > 0 && !batches[0].Tenant.IsLogs() {
		n.enteredBytes += bytes
	}
	for _, in := range batches {
		if in.Tenant.IsLogs() {
			n.Logs.entered += int64(in.Spans)
		} else {
			n.entered += int64(in.Spans)
		}
		n.add(now, in, decide.Received)
	}
}

func (n *Core) add(now time.Duration, in *intake.Batch, origin decide.Origin) {
	if in.Tenant.IsLogs() {
		n.Logs.add(now, in, origin)
		return
	}
	b := &windowBatch{core: n, account: n.Account, tenant: in.Tenant, records: in.Records, cohort: n.Costs.Entered(now, in.Spans), waiting: len(in.Parts), cost: in.ForBatch}
	if origin == decide.Received || n.config.Earlier == nil {
		n.Costs.Received(in.Services)
	}
	n.Spool.Enter(in)
	n.Decider.Add(now, decide.Arrival{Tenant: in.Tenant.ID, Parts: in.Parts, Holder: b, Origin: origin})
	n.Account.Release(in.ForTables)
}

// Tick does what time alone brings about. Collect every lane first.
func (n *Core) Tick(now time.Duration) {
	n.now, n.observer.now = now, n.config.Started.Add(now)
	n.Fleet.Tick(now)
	if !n.Restoring {
		n.Decider.Tick(now)
	}
	n.Costs.Tick(now)
	n.Serve(now)
	n.Decider.Tallies.TakeByRule(n.Rules.Count)
	n.Rules.Tick(now, func() bool { return n.Fleet.IsFirstBut(0) })
	if n.hasReplayed {
		// A verdict is needed for as long as spans that it could apply to may be read back.
		kept, _ := n.Spool.Outbox.Oldest()
		keptLogs, _ := n.Spool.LogOutbox.Oldest()
		n.config.Journal.Notes.ForgetTicks(n.config.TTL + max(n.Decider.Window.Length(), n.Decider.Logs.Length(), kept, keptLogs))
	}
	n.Logs.tick(now)
	backlogged := n.Exports.Backlogged(n.roomForBacklog())
	n.Admitter.Backlogged.Store(&backlogged)
	n.Admitter.Closed.Store(now < n.Decider.Traces.ClosedUntil)
}

// roomForBacklog is the bytes that are left for kept spans to wait in, and at least an eighth of all there are.
func (n *Core) roomForBacklog() int {
	if n.Spool.IsDurable() {
		disk := n.config.Journal.Stats()
		return int(max(disk.Room, disk.Quota/8))
	}
	return max(n.Account.InputLimit()-n.Account.Used(), n.Account.Limit()/8)
}

// IsAsked reports whether Serve has a request or a question to take up.
func (n *Core) IsAsked() bool { return n.Recall.Requests.Waiting() || n.Explainer.Questions.Waiting() }

// Serve takes up what operators have asked. Collect every lane first. Call it before the log's next entry
// is heard, which may be a peer's keep of a recalled trace, and would leave the request less to count.
func (n *Core) Serve(now time.Duration) {
	if !n.Restoring {
		n.Recall.serve(now)
		n.Explainer.serve(now)
	}
}

// MakeRoom lets go of whatever spans it may, for as long as admit returns intake.ErrFull. collect must Collect every lane.
func (n *Core) MakeRoom(admit func() error, collect func(), now func() time.Duration) (err error) {
	collect() // which turns reservations into real sizes
	n.Spool.Outbox.Pack(0)
	for shed := true; shed; n.Spool.Outbox.Pack(0) {
		err = admit()
		if !errors.Is(err, intake.ErrFull) {
			break
		}
		// Releasing early makes no room if what fills it is kept spans that the exporter will not take.
		early := n.config.ReleaseOldest && (n.Spool.IsDurable() || n.Exports.Stats().Bytes < int64(n.Account.Limit()/2))
		shed = !n.Restoring && n.Decider.Shed(now(), early)
	}
	return err
}

// Publish writes the evidence since the last call, or a heartbeat, if either is due. Collect every lane first, and do
// not call it while the log is not taking messages. With last set it leaves nothing out, and with leaving it says goodbye.
func (n *Core) Publish(now time.Duration, last, leaving bool, link Transport) {
	if n.Fleet.Alone {
		return
	}
	writer, limit := n.Decider.Writer, min(link.MaxMessage(), maxTickBytes)
	if !n.Restoring && !last {
		n.Decider.Owners.Send(now, limit, link.Send)
	}
	// Each of these has a message of its own, which keeps to no pace.
	tell := func(changes wire.Changes) {
		link.Publish(wire.Encode2(n.Fleet.Write(now, &wire.Tick{Channel: n.channel, Changes: changes}, false)))
	}
	n.Rules.Tell(now, tell)
	n.Recall.Requests.Tell(tell)
	n.Explainer.Questions.Tell(tell)
	if n.config.Report != nil {
		n.Reports.Tell(now, func() []byte { return wire.Pack(n.config.Report()) }, tell)
	}
	more := last || n.Fleet.Due(now, writer.Pending())
	for sent := 0; more && (last || sent < bytesAtOnce); {
		overlaps := n.Costs.Overlaps.Tell(min(limit/32, wire.MaxRecords))
		tick := writer.Next(limit - 4*len(overlaps))
		more = writer.Pending()
		tick.Channel, tick.Overlaps = n.channel, overlaps
		data := wire.Encode2(n.Fleet.Write(now, tick, !more && !n.Restoring))
		sent += len(data)
		link.Publish(data)
	}
	if leaving {
		link.Publish(wire.Encode2(n.Fleet.Write(now, &wire.Tick{Channel: n.channel, Leaving: true}, true)))
	}
}

// Receive takes a message that was sent to this node alone.
func (n *Core) Receive(data []byte, link Transport) {
	if m, err := wire.Decode(data); err == nil {
		n.Decider.Owners.Receive(&m, link.Send)
		n.Traffic.Receive(&m, link.Send)
	} else {
		n.unreadable++
	}
}

// Hear takes the log's next entry, which was age old when this node connected. Unless it is whole, only its place counts.
func (n *Core) Hear(now time.Duration, place wire.Place, age time.Duration, data []byte, whole bool) {
	if n.Fleet.Read(now, place) {
		n.Decider.Writer.Repeat()
		n.Rules.Repeat()
	}
	m, err := wire.Decode(data)
	if err != nil && whole {
		n.unreadable++
	}
	// The log may no longer have the rules.
	if m.Tick != nil && m.Tick.Channel == n.channel && age == 0 && n.Fleet.IsNewcomer(&m) && m.Member != n.Fleet.ID && n.Fleet.IsFirstBut(m.Member) {
		n.Rules.Repeat()
	}
	stale := age > max(n.config.TTL+n.config.Wait, n.Fleet.Timeout)
	// An earlier run's spans may have waited for any verdict that the log still has.
	inherits := n.config.Journal != nil || n.config.Earlier != nil
	if err != nil || m.Tick == nil || m.Tick.Channel != n.channel || m.Member == 0 || stale && !inherits || !n.Fleet.Hear(&m, age) {
		return
	}
	n.hearChanges(now, &m, age, stale)
	n.Decider.Reader.Hear(now, m.Member, m.Tick, age, stale)
	n.Admitter.Closed.Store(now < n.Decider.Traces.ClosedUntil)
}

func (n *Core) hearChanges(now time.Duration, m *wire.Message, age time.Duration, stale bool) {
	changes, own := m.Tick.Changes, m.Member == n.Fleet.ID
	if changes.Rule != nil {
		n.Decider.Tallies.TakeByRule(n.Rules.Count)
		n.Rules.Hear(now, changes.Rule, age, own)
	}
	if !stale {
		n.Recall.hear(now, m.Member, changes, age)
	}
	if age == 0 && !own {
		n.Explainer.hear(now, m.Member, changes)
		n.Reports.Hear(now, m.Member, changes)
		n.Costs.Overlaps.Hear(m.Tick.Overlaps)
	}
}

// Free gives back the memory outside the heap. Whatever is still held is gone.
func (n *Core) Free() {
	n.Decider.Traces.Free()
	n.Spool.End()
}
