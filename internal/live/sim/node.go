package sim

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/tailbatch/tailbatch/internal/live/core"
	"github.com/tailbatch/tailbatch/internal/live/export"
	"github.com/tailbatch/tailbatch/internal/live/intake"
	"github.com/tailbatch/tailbatch/internal/live/journal"
	"github.com/tailbatch/tailbatch/internal/live/journal/journaltest"
	"github.com/tailbatch/tailbatch/internal/live/peers"
	"github.com/tailbatch/tailbatch/internal/live/spool"
	"github.com/tailbatch/tailbatch/internal/otlp"
	"github.com/tailbatch/tailbatch/internal/status"
	"github.com/tailbatch/tailbatch/internal/wire"
)

// TenantKey is the metadata key that Give puts a tenant under.
const TenantKey = "tenant"

// ErrDown is the answer of a node that takes no requests.
var ErrDown = errors.New("the node is down")

// Node drives one core.Run after another, as the engine does, but a step at a time.
type Node struct {
	*Run
	Name string
	// Cut off, it neither writes nor reads. Lag is how late it reads, and Latency how long its backend takes.
	// Skew is how far its time of day is ahead, from its next start.
	Cut                bool
	Lag, Latency, Skew time.Duration
	// Disk is the journal's, and outlasts a run.
	Disk journaltest.Disk

	fleet     *Fleet
	configure func(*core.Config)
	// next is the place in the log of the entry that it reads next.
	next int
}

// Run is a core, and what the simulator has seen go in and out of it.
type Run struct {
	*core.Core
	Life   *core.Run
	Config core.Config
	// Up is cleared when the run ends. Stopping is set once it takes no more requests, for a stop or a reload.
	Up, Stopping bool
	// Acknowledged and Delivered count spans. Left is how many it still had when it ended.
	Acknowledged, Delivered, Left int64
	// Overflows counts the requests that found the window full.
	Overflows int
	// Err is what its stop or its reload returned.
	Err error
	// Started is by the fleet's clock.
	Started time.Duration

	// connected is when it started, or last reached the log again.
	connected     time.Duration
	lane, logLane *intake.Lane
	joiner        wire.Joiner
	// unpublished has the messages that wait for the log.
	unpublished [][]byte
	out         []attempt
	// paused says that it begins no more attempts.
	paused bool
	// tasks wait for the disk.
	tasks []spool.Task
}

type attempt struct {
	*export.Request
	// These are by the fleet's clock.
	sent, answered time.Duration
}

func (n *Node) now() time.Duration { return n.fleet.Now - n.Started }

// Start starts a node that is down. With a journal it is the member that it was.
func (n *Node) Start() { n.start(nil) }

func (n *Node) start(earlier *core.ParkedWindow) {
	c := n.newConfig()
	n.fleet.members++
	c.Member.ID = n.fleet.members
	if c.DiskBytes > 0 && earlier != nil && earlier.Journal != nil {
		c.Journal = earlier.Journal
	} else if c.DiskBytes > 0 {
		c.Journal = n.openJournal(&c)
	}
	life := core.Start(c, earlier, driver{n})
	n.Run = &Run{Core: life.Core, Life: life, Config: c, Up: true, Started: n.fleet.Now, connected: n.fleet.Now, lane: life.Core.Admitter.NewLane(), logLane: life.Core.Logs.Admitter.NewLane()}
	n.next = 0
	if earlier == nil && c.Journal == nil {
		n.readBack()
	}
	life.Publish(n.now())
}

// openJournal does not hang, since a process that waits for its disk has not started yet.
func (n *Node) openJournal(c *core.Config) *journal.Journal {
	var disk journal.Disk = &n.Disk
	if n.fleet.Disks != nil {
		disk = n.fleet.Disks(n)
	}
	n.Disk.Hangs, n.Disk.CrashAt = false, 0
	began := c.Started.Add(-n.fleet.Now)
	j, err := journal.Open(disk, journal.Options{Limits: c.JournalLimits(), Clock: func() time.Time { return began.Add(n.fleet.Now) }, Simulated: true, ID: n.fleet.members})
	if err != nil {
		panic(err)
	}
	return j
}

// survive is deferred by whatever uses the disk. If that has crashed the node, it sets err, unless that is nil.
func (n *Node) survive(err *error) {
	cause := recover()
	if _, isCrash := cause.(journaltest.Crash); cause != nil && !isCrash {
		panic(cause)
	} else if isCrash {
		n.Crash()
	}
	if cause != nil && err != nil {
		*err = ErrDown
	}
}

// Give hands the node a request.
func (n *Node) Give(who string, td ptrace.Traces) (err error) {
	if !n.Up || n.Stopping {
		return ErrDown
	}
	ctx := otlp.Tenant{Metadata: map[string][]string{TenantKey: {who}}}.Context(context.Background())
	r := n.scan(ctx, td)
	defer n.Scanner.Reuse(r)
	defer n.survive(&err)
	admit := func() error { return n.Admitter.Admit(r, 0) }
	err = admit()
	if errors.Is(err, intake.ErrFull) {
		n.Overflows++
		err = n.MakeRoom(admit, n.collect, n.now)
	}
	var prepared *intake.Batch
	if err == nil {
		prepared, err = n.Admitter.Prepare(r)
	}
	if err == nil {
		n.lane.Add(r, prepared)
		n.Acknowledged += int64(td.SpanCount())
	}
	return err
}

// scan takes every other request of the fleet as otlp_raw would bring it.
func (n *Node) scan(ctx context.Context, td ptrace.Traces) *intake.Request {
	n.fleet.requests++
	if n.fleet.requests%2 == 0 && !n.fleet.Decoded {
		data, _ := new(ptrace.ProtoMarshaler).MarshalTraces(td) // it has no way to fail
		r, err := n.Scanner.ScanEncoded(ctx, data, func(int) error { return nil })
		if err != nil {
			panic(err)
		}
		return r
	}
	return n.Scanner.Scan(ctx, td)
}

func (n *Node) collect() {
	for _, lane := range []*intake.Lane{n.lane, n.logLane} {
		batches, bytes := lane.Take()
		n.Collect(n.now(), batches, bytes)
	}
}

func (n *Node) step() {
	if !n.Up {
		return
	}
	defer n.survive(nil)
	n.flush()
	n.readBack()
	n.Life.Step(n.now)
	n.useDisk()
	n.Life.Publish(n.now())
	n.export()
	n.advance()
}

// readBack reads only a few records, so that new traffic comes between them.
func (n *Node) readBack() {
	if !n.Disk.Hangs || n.Life.HasParked() {
		n.Life.ReadBack(new(sync.Mutex), n.now)
	}
}

// useDisk runs every task, unless the disk hangs. It reports whether there was one.
func (n *Node) useDisk() (used bool) {
	for len(n.tasks) > 0 && !n.Disk.Hangs {
		task := n.tasks[0]
		n.tasks, used = n.tasks[1:], true
		task()()
	}
	return used
}

// Ask recalls traces from the whole fleet. The result fills with each member's answer.
func (n *Node) Ask(ids ...pcommon.TraceID) map[uint64]*wire.Answer {
	n.fleet.requests += 2
	answers, _ := n.Recall.Requests.Open(n.now(), &wire.Recall{ID: n.fleet.requests, Traces: ids}) // it is nil if there was no room
	n.Life.Serve(n.now)
	return answers
}

// Explain asks the whole fleet about a trace. The result gives the answers so far.
func (n *Node) Explain(id pcommon.TraceID) func() status.FleetAnswers[status.TraceFindings] {
	n.fleet.requests += 2
	run, question := n.Run, &wire.Question{ID: n.fleet.requests, Trace: id}
	answers, _ := n.Explainer.Questions.Open(n.now(), question) // it is nil if there was no room
	n.Life.Serve(n.now)
	return func() status.FleetAnswers[status.TraceFindings] {
		run.Explainer.Questions.Close(question)
		return peers.SortAnswers(slices.Concat(run.Fleet.List(), run.Fleet.Lost()), peers.Unpacked[status.TraceFindings](func(member uint64) []byte { return answers[member] }))
	}
}

// AddRule takes a policy in JSON.
func (n *Node) AddRule(name string, length time.Duration, policy string) error {
	n.fleet.requests += 2
	return n.Rules.Add(n.now(), wire.Rule{ID: n.fleet.requests, Name: name, Node: n.Name, Policy: []byte(policy), Remaining: length})
}

// EndRule reports whether there was one with that name.
func (n *Node) EndRule(name string) bool { return n.Rules.End(n.now(), name) }

// export answers the attempts that are due, and begins others.
func (n *Node) export() {
	if n.fleet.LogBackend != nil {
		n.exportLogs()
	}
	for {
		for !n.paused {
			r := n.Exports.Next(n.now())
			if r == nil && n.useDisk() {
				continue
			} else if r == nil {
				break
			}
			n.out = append(n.out, attempt{r, n.fleet.Now, n.fleet.Now + n.Latency})
		}
		if len(n.out) == 0 || n.out[0].answered > n.fleet.Now {
			return
		}
		n.Exports.Done(n.now(), n.out[0].Request, n.deliver(n.out[0]))
		n.out = n.out[1:]
	}
}

func (n *Node) deliver(r attempt) error {
	td, err := r.Traces()
	e := Export{Traces: td, Sent: r.sent}
	if values := r.Tenant.Metadata[TenantKey]; values != nil {
		e.Tenant = values[0]
	}
	if err == nil && n.fleet.Backend != nil {
		err = n.fleet.Backend(n, e)
	}
	if _, isPartial := errors.AsType[*export.PartialSuccess](err); err == nil || isPartial {
		n.fleet.Exports, n.Delivered = append(n.fleet.Exports, e), n.Delivered+int64(td.SpanCount())
	}
	return err
}

func (n *Node) read() {
	if n.Cut {
		n.connected = n.fleet.Now
	}
	for log := n.fleet.log; n.Up && !n.Cut && n.next < len(log) && log[n.next].at+n.Lag <= n.fleet.Now; n.next++ {
		if e := log[n.next]; e.data != nil {
			data, whole := n.joiner.Join(e.data)
			n.Life.Hear(n.now(), wire.Place{Epoch: n.fleet.epoch, Sequence: uint64(n.fleet.forgotten + n.next + 1)}, max(n.connected-e.at, 0), data, whole)
			n.Life.Serve(n.now)
		}
	}
}

func (n *Node) receive(mail [][]byte) {
	for i := 0; n.Up && !n.Cut && i < len(mail); i++ {
		n.Life.Receive(mail[i])
	}
}

// Stop is SIGTERM. The node goes down in a later step.
func (n *Node) Stop() {
	n.Stopping = true
	n.Life.Stop(n.now())
}

// Reload hands the window to a run with another config. The node must be up. The new run starts at once,
// unless the old one has to wait for its backend, its disk or the log.
func (n *Node) Reload(configure func(*core.Config)) {
	n.Stopping, n.configure = true, configure
	n.Life.Reload()
	defer n.survive(nil)
	n.advance()
}

// advance takes a stop or a reload as far as it goes in no time.
func (n *Node) advance() {
	for n.Stopping && n.Life.State() != core.Drained {
		before := n.Life.State()
		n.Life.Advance(n.now)
		n.useDisk()
		n.export()
		n.useDisk()
		if n.Life.State() == before {
			return
		}
	}
	if n.Stopping {
		n.end()
	}
}

func (n *Node) end() {
	n.goDown()
	var parked *core.ParkedWindow
	n.Disk.CrashAt = 0
	parked, n.Err = n.Life.End(n.now())
	if parked != nil {
		n.start(parked)
	}
}

// Crash is kill -9.
func (n *Node) Crash() {
	if n.Up {
		n.collect()
		n.goDown()
		n.Free()
	}
}

func (n *Node) goDown() {
	n.Up, n.Left = false, n.Held()
	if n.fleet.Ending != nil {
		n.fleet.Ending(n)
	}
}

// Held counts the spans in the lane, in the window, and on their way to the backend.
func (r *Run) Held() int64 { return new(r.Stats()).Waiting() }

// HasUnpublished reports whether messages wait for the log.
func (r *Run) HasUnpublished() bool { return len(r.unpublished) > 0 }

// Recalling reports whether anything waits for the disk.
func (r *Run) Recalling() bool { return r.Spool.Recall != nil && !r.Spool.Recall.IsIdle() }

// Peers lists the other members that it waits for.
func (r *Run) Peers() []peers.Member {
	return slices.DeleteFunc(r.Fleet.List(), func(m peers.Member) bool { return !m.IsPeer() })
}
