// Package job runs one collector's membership of a job: joining, heartbeats, and the one outcome.
// The coordinator owns the Job, and the other components find it through the host.
//
// The packages below it follow a line's way. source reads bytes, line cuts them into blocks and scans
// them, window decides which lines are kept, and ledger turns those into checksums.
package job

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"go.opentelemetry.io/collector/component"

	"github.com/tailbatch/tailbatch/internal/exchange"
	"github.com/tailbatch/tailbatch/internal/secret"
	"github.com/tailbatch/tailbatch/internal/status"
	"github.com/tailbatch/tailbatch/internal/wire"
)

// goodbyeTimeout bounds the wait for the other members at the end.
const goodbyeTimeout = 2 * time.Second

// ErrNoJob is for components that cannot work outside a job.
var ErrNoJob = errors.New("needs a coordinator extension with a job section, listed in service::extensions")

var errDone = errors.New("the job is done")

// Owner is the extension that holds a Job.
type Owner interface {
	// Job is nil in live work.
	Job() *Job
}

// Find returns this collector's job, or nil.
func Find(host component.Host) *Job {
	for _, extension := range host.GetExtensions() {
		if owner, ok := extension.(Owner); ok && owner.Job() != nil {
			return owner.Job()
		}
	}
	return nil
}

// Options describes this member.
type Options struct {
	Config Config
	Node   string
	// Hosts is set if the log dies with this process.
	Hosts bool
	Log   exchange.Log
	// Console takes the progress lines and the closing summary.
	Console io.Writer
}

// Job is this collector's membership of a job. It is safe for concurrent use.
type Job struct {
	Options
	Components Components
	Progress   Progress
	Port       Port

	ctx     context.Context
	end     context.CancelCauseFunc
	created time.Time
	console console
	running sync.WaitGroup
	// Each of these is closed when the job gets that far.
	started, joined, allRead chan struct{}

	// sendMu keeps this member's messages in the order of their counter.
	sendMu  sync.Mutex
	counter uint64

	mu     sync.Mutex
	roster *roster
	// rosterChanged wakes the wait for the other members' goodbyes.
	rosterChanged Signal
}

// New returns a job that is silent until Start.
func New(o Options) *Job {
	j := &Job{
		Options:       o,
		Port:          Port{known: make(chan struct{})},
		Components:    Components{accounts: map[string]*MemoryAccount{}},
		created:       time.Now(),
		console:       newConsole(o.Console),
		started:       make(chan struct{}),
		joined:        make(chan struct{}),
		allRead:       make(chan struct{}),
		roster:        newRoster(o.Config, rand.Uint64()),
		rosterChanged: NewSignal(),
	}
	j.ctx, j.end = context.WithCancelCause(context.Background())
	return j
}

// Context ends when the job does, whether it succeeds or fails.
func (j *Job) Context() context.Context { return j.ctx }

// Joined is closed once this member's hello is in the log.
func (j *Job) Joined() <-chan struct{} { return j.joined }

// AllRead is closed once every member has exported all that it kept.
func (j *Job) AllRead() <-chan struct{} { return j.allRead }

// Start joins the job. Every component must have registered by now.
func (j *Job) Start() {
	j.mu.Lock()
	defer j.mu.Unlock()
	if len(j.Components.processors) > 0 && j.Config.Streams > 1 {
		j.Log.Listen(j.roster.self, j.hearDirectly)
	}
	j.Notify(wire.Notice{Hello: &wire.Hello{Node: j.Node, Streams: j.Config.Streams, Hosts: j.Hosts, Reports: j.Components.Reporter != nil, Checks: true}})
	if j.ctx.Err() != nil {
		j.Notify(failure(context.Cause(j.ctx)))
	}
	close(j.started)
	j.Log.Follow(j.hear)
	j.running.Go(j.sendHeartbeats)
	if j.Config.ProgressInterval > 0 {
		j.running.Go(func() { j.console.showProgress(j.ctx, j.Config.ProgressInterval, &j.Progress, j.elapsed) })
	}
}

// Claim waits for the job to start, and takes the streams. No block may be delivered before it returns.
func (j *Job) Claim(ctx context.Context, streams []wire.Stream) error {
	select {
	case <-j.started:
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	j.Components.streams.Store(int64(len(streams)))
	j.Notify(wire.Notice{Claim: &wire.Claim{Streams: streams, Channels: j.Components.Processors}})
	return nil
}

// Checked says that a processor, or the reporter, has published its wide traces. Only the reporter passes what it reports.
func (j *Job) Checked(reports *wire.Checked) {
	c := &j.Components
	c.reports.CompareAndSwap(nil, reports)
	if c.unchecked.Add(-1) == 0 {
		j.Notify(wire.Notice{Checked: cmp.Or(c.reports.Load(), new(wire.Checked))})
	}
}

// PublishWide names wide traces to every member.
func (j *Job) PublishWide(w wire.Wide) {
	for ids := range slices.Chunk(w.IDs, wire.MaxRecords) {
		j.Publish(wire.Message{Wide: &wire.Wide{Channel: w.Channel, IDs: ids, Lost: w.Lost}})
	}
}

// Finish says that the receiver, or a processor, has handed on all its data.
func (j *Job) Finish() {
	if j.Components.unfinished.Add(-1) == 0 {
		j.Notify(wire.Notice{Finished: new(j.Progress.read())})
	}
}

// Publish sends a message in this member's name.
func (j *Job) Publish(m wire.Message) {
	j.sendMu.Lock()
	defer j.sendMu.Unlock()
	j.counter++
	m.Member = j.roster.self
	m.Counter = j.counter
	j.Log.Publish(wire.Encode(m))
}

// Send gives evidence to some members outside the log, where it may be lost.
func (j *Job) Send(members []uint64, e *wire.Evidence) {
	data := wire.Encode(wire.Message{Member: j.roster.self, Evidence: e})
	for _, member := range members {
		j.Log.Send(member, data)
	}
}

// hearDirectly passes over what it cannot read, since the log will bring the same.
func (j *Job) hearDirectly(data []byte) {
	if m, err := wire.Decode(data); err == nil && m.Evidence != nil {
		for _, p := range j.Components.processors {
			p.HearDirectly(m.Evidence)
		}
	}
}

// Notify tells every member how far this one is.
func (j *Job) Notify(n wire.Notice) { j.Publish(wire.Message{Notice: &n}) }

// Interrupt fails the job because the collector is stopping, unless it has ended already.
func (j *Job) Interrupt() { j.Fail(errors.New("interrupted before the end")) }

// Fail ends the job for every member, unless it has ended already. It does nothing if err is nil.
func (j *Job) Fail(err error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.failLocked(err)
}

func (j *Job) failLocked(err error) {
	if err == nil || j.ctx.Err() != nil {
		return
	}
	err = secret.Error(err)
	j.end(err)
	if _, known := errors.AsType[*peerError](err); !known && isClosed(j.started) {
		j.Notify(failure(err))
	}
}

func failure(err error) wire.Notice {
	const maxText = 4096
	text := err.Error()
	return wire.Notice{Failed: text[:min(len(text), maxText)]}
}

// hear takes the log's next entry, and passes a new message on to the components.
func (j *Job) hear(e exchange.Entry) {
	m, err := wire.Decode(e.Data)
	j.mu.Lock()
	wasPlanned, wasChecked, fresh := j.roster.planned(), j.roster.checked, false
	switch gap := j.roster.advance(e.Place); {
	case gap != nil || e.Partial:
		err = gap
	case err != nil:
		err = fmt.Errorf("entry %d of the job's log: %w", e.Place.Sequence, err)
	case m.Notice != nil && m.Notice.Hello != nil && !m.Notice.Hello.Checks:
		err = fmt.Errorf("member %q runs an earlier release; run every collector of a job on the same one", m.Notice.Hello.Node)
	default:
		fresh, err = j.roster.hear(&m, time.Since(j.created))
		j.roster.setAge(m.Member, e.Age)
	}
	j.failLocked(err)
	j.followRoster()
	begin, plan := !wasPlanned && j.roster.planned(), j.roster.plan
	checked := !wasChecked && j.roster.checked
	j.mu.Unlock()

	// A reporter that joins after the check is too late to have anything read again.
	if !fresh || j.ctx.Err() != nil || wasChecked && m.Wide != nil && !m.Wide.Lost {
		return
	}
	for _, l := range j.Components.listeners {
		if begin {
			l.Begin(plan)
		}
		l.Hear(&m)
		if checked {
			l.Checked(j.roster.reporters)
		}
	}
}

// followRoster wakes whoever waits for the state that the roster has now reached.
func (j *Job) followRoster() {
	closeIf(j.joined, j.roster.joined())
	if j.roster.allRead() {
		j.console.meter.EndBar() // The report may go to the same terminal.
		closeIf(j.allRead, j.ctx.Err() == nil)
	}
	if j.roster.done() && j.Components.unfinished.Load() == 0 {
		j.end(errDone)
	}
	j.rosterChanged.Send()
}

// sendHeartbeats also applies the timeouts, which can fail a job but never complete it.
func (j *Job) sendHeartbeats() {
	every(j.ctx, min(j.Config.PeerTimeout/5, time.Second), func() {
		if j.Log.Backlog() == 0 {
			j.Notify(wire.Notice{})
		}
		j.mu.Lock()
		defer j.mu.Unlock()
		j.failLocked(j.roster.check(time.Since(j.created), j.elapsed(), j.Log.Err()))
	})
}

// elapsed is how long there has been work to do.
func (j *Job) elapsed() time.Duration { return j.Port.sinceKnown(j.created) }

// Leave prints the outcome, says goodbye, and returns why the job failed. A job that has not ended fails.
func (j *Job) Leave(ctx context.Context) error {
	j.Interrupt()
	j.running.Wait()
	if !isClosed(j.started) {
		return nil // Start-up failed, and has its own error.
	}
	defer j.sayGoodbye(ctx)
	if err := context.Cause(j.ctx); !errors.Is(err, errDone) {
		err = fmt.Errorf("job failed: %w", err)
		fmt.Fprintln(j.Console, "tailbatch:", err)
		return err
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	j.console.showSummary(j.roster, j.elapsed(), j.Progress.wide.Load())
	return nil
}

// sayGoodbye waits for the others if this member hosts the log. From a NATS that runs elsewhere, the last to leave removes it.
func (j *Job) sayGoodbye(ctx context.Context) {
	removable, _ := j.Log.(exchange.Removable)
	if removable != nil {
		removable.Retire()
	}
	j.Notify(wire.Notice{Goodbye: true})
	ctx, cancel := context.WithTimeout(ctx, goodbyeTimeout)
	defer cancel()
	holds := func(condition func() bool) bool {
		j.mu.Lock()
		defer j.mu.Unlock()
		return condition()
	}
	await := func(condition func() bool) {
		for !holds(condition) && ctx.Err() == nil {
			select {
			case <-j.rosterChanged:
			case <-ctx.Done():
			}
		}
	}
	alone := func() bool { return j.roster.alone(time.Since(j.created)) }
	switch {
	case j.Log.Flush(ctx) != nil:
	case j.Hosts:
		await(alone)
	case removable != nil && !holds(j.roster.hosted):
		await(j.roster.left)
		if holds(func() bool { return j.roster.leftLast() && alone() }) {
			removable.Remove(ctx)
		}
	}
}

// Snapshot implements status.Source.
func (j *Job) Snapshot() status.Snapshot {
	p := &j.Progress
	shown := &status.Job{
		ID: j.Config.ID, State: status.JobJoining, Elapsed: status.In(j.elapsed()),
		Bytes: p.Bytes.Load(), Spans: p.Spans.Load(), Skipped: p.Skipped.Load(), KeptTraces: p.traces(),
		Remaining: status.In(p.remaining(j.elapsed())), Stalled: p.stalled(),
	}
	if p.Unsized.Load() == 0 {
		shown.TotalBytes = p.TotalBytes.Load()
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	switch err := context.Cause(j.ctx); {
	case errors.Is(err, errDone):
		shown.State = status.JobDone
	case err != nil:
		shown.State, shown.Error = status.JobFailed, err.Error()
	case j.roster.planned():
		shown.State = status.JobRunning
	}
	for id, m := range j.roster.members {
		shown.Members = append(shown.Members, status.JobMember{
			Node: m.Node, Self: id == j.roster.self, Silence: status.In(time.Since(j.created) - m.heard), Reading: m.reading, Reporting: m.reporting, Left: m.left,
		})
	}
	slices.SortFunc(shown.Members, func(a, b status.JobMember) int { return cmp.Compare(a.Node, b.Node) })
	return status.Snapshot{Node: j.Node, Coordinator: status.CoordinatorOf(j.Log.Err()), Job: shown}
}
