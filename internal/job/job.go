// Package job runs one collector's membership of a job: joining, heartbeats,
// and the one outcome. The coordinator owns the Job; the other components find
// it through the host.
package job

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/tailbatch/tailbatch/internal/exchange"
	"github.com/tailbatch/tailbatch/internal/secret"
	"github.com/tailbatch/tailbatch/internal/status/progress"
	"github.com/tailbatch/tailbatch/internal/wire"
)

// farewellTimeout bounds the wait for goodbyes at the end.
const farewellTimeout = 2 * time.Second

var errDone = errors.New("the job is done")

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

// Job is safe for concurrent use.
type Job struct {
	Options
	// Progress is what the components have done so far.
	Progress Progress

	ctx     context.Context
	end     context.CancelCauseFunc
	created time.Time
	meter   *progress.Meter
	running sync.WaitGroup
	// Each of these is closed when its moment comes.
	started, joined, allRead, left, alone chan struct{}

	sendMu  sync.Mutex
	self    uint64
	counter uint64

	mu sync.Mutex
	parts
	roster  *roster
	leaving bool
}

// New returns a job that is silent until Start.
func New(o Options) *Job {
	j := &Job{
		Options: o,
		created: time.Now(),
		meter:   progress.New(o.Console, "tailbatch", 0),
		started: make(chan struct{}),
		joined:  make(chan struct{}),
		allRead: make(chan struct{}),
		left:    make(chan struct{}),
		alone:   make(chan struct{}),
		self:    rand.Uint64(),
	}
	j.accounts = map[string]*MemoryAccount{}
	j.roster = newRoster(o.Config, j.self)
	j.ctx, j.end = context.WithCancelCause(context.Background())
	return j
}

// Context ends when the job does, either way.
func (j *Job) Context() context.Context { return j.ctx }

// Joined is closed once this member's hello is in the log.
func (j *Job) Joined() <-chan struct{} { return j.joined }

// AllRead is closed once every member has exported all that it kept.
func (j *Job) AllRead() <-chan struct{} { return j.allRead }

// Start joins the job. Every component has registered by now.
func (j *Job) Start() {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.Publish(wire.Message{Notice: &wire.Notice{Hello: &wire.Hello{
		Node: j.Node, Streams: j.Config.Streams, Hosts: j.Hosts, Reports: j.reports,
	}}})
	if j.ctx.Err() != nil {
		j.Publish(failure(context.Cause(j.ctx)))
	}
	close(j.started)
	j.Log.Follow(j.hear)
	j.running.Go(j.watch)
	if j.Config.ProgressInterval > 0 {
		j.running.Go(j.showProgress)
	}
}

// Publish sends a message in this member's name.
func (j *Job) Publish(m wire.Message) {
	j.sendMu.Lock()
	defer j.sendMu.Unlock()
	j.counter++
	m.Member, m.Counter = j.self, j.counter
	j.Log.Publish(wire.Encode(m))
}

// Fail ends the job for every member, unless it has ended already.
func (j *Job) Fail(err error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.fail(err)
}

func (j *Job) fail(err error) {
	if j.ctx.Err() != nil {
		return
	}
	err = secret.Error(err)
	j.end(err)
	if _, known := errors.AsType[*peerError](err); !known && closed(j.started) {
		j.Publish(failure(err))
	}
}

func failure(err error) wire.Message {
	const most = 4096
	text := err.Error()
	return wire.Message{Notice: &wire.Notice{Failed: text[:min(len(text), most)]}}
}

func (j *Job) hear(e exchange.Entry) {
	m, err := wire.Decode(e.Data)
	j.mu.Lock()
	wasPlanned, fresh := j.roster.planned(), false
	switch gap := j.roster.advance(e.Place); {
	case gap != nil || e.Partial:
		err = gap
	case err != nil:
		err = fmt.Errorf("entry %d of the job's log: %w", e.Place.Sequence, err)
	default:
		fresh, err = j.roster.hear(&m, time.Since(j.created))
		j.roster.aged(m.Member, e.Age)
	}
	if err != nil {
		j.fail(err)
	}
	j.noteMoments()
	begin, plan, listeners := !wasPlanned && j.roster.planned(), j.roster.plan, j.listeners
	j.mu.Unlock()

	if !fresh || j.ctx.Err() != nil {
		return
	}
	for _, l := range listeners {
		if begin {
			l.Begin(plan)
		}
		l.Hear(&m)
	}
}

func (j *Job) noteMoments() {
	closeIf(j.joined, j.roster.joined())
	if j.roster.allRead() {
		j.meter.EndBar() // the report may go to the same terminal
	}
	closeIf(j.allRead, j.ctx.Err() == nil && j.roster.allRead())
	closeIf(j.left, j.roster.left())
	closeIf(j.alone, j.leaving && j.roster.alone(time.Since(j.created)))
	if j.roster.done() && j.work == 0 {
		j.end(errDone)
	}
}

// watch sends heartbeats and applies the timeouts, which can fail a job but never complete it.
func (j *Job) watch() {
	ticker := time.NewTicker(min(j.Config.PeerTimeout/5, time.Second))
	defer ticker.Stop()
	for {
		select {
		case <-j.ctx.Done():
			return
		case <-ticker.C:
		}
		if j.Log.Backlog() == 0 {
			j.Publish(wire.Message{Notice: &wire.Notice{}})
		}
		j.mu.Lock()
		if err := j.roster.check(time.Since(j.created), j.sinceBegun(), j.Log.Err()); err != nil {
			j.fail(err)
		}
		j.mu.Unlock()
	}
}

// Leave says goodbye, and returns the outcome. A job that has not ended fails.
func (j *Job) Leave(ctx context.Context) error {
	j.Interrupt()
	j.running.Wait()
	if !closed(j.started) {
		return nil // start-up failed, and has its own error
	}
	j.sayGoodbye(ctx)
	if err := context.Cause(j.ctx); !errors.Is(err, errDone) {
		return fmt.Errorf("job failed: %w", err)
	}
	j.showSummary()
	j.adviseWhole()
	return nil
}

// sayGoodbye waits for the others if this member hosts the log. From a NATS that runs elsewhere, the last to leave removes it.
func (j *Job) sayGoodbye(ctx context.Context) {
	removable, _ := j.Log.(exchange.Removable)
	if removable != nil {
		removable.Retire()
	}
	j.Publish(wire.Message{Notice: &wire.Notice{Goodbye: true}})
	j.mu.Lock()
	j.leaving = true
	j.noteMoments()
	hosted := j.roster.hosted()
	j.mu.Unlock()
	ctx, cancel := context.WithTimeout(ctx, farewellTimeout)
	defer cancel()
	reached := func(moment <-chan struct{}) bool {
		select {
		case <-moment:
		case <-ctx.Done():
		}
		return closed(moment)
	}
	switch {
	case j.Log.Flush(ctx) != nil:
	case j.Hosts:
		reached(j.alone)
	case removable != nil && !hosted && reached(j.left):
		j.mu.Lock()
		last := j.roster.leftLast(time.Since(j.created))
		j.mu.Unlock()
		if last {
			removable.Remove(ctx)
		}
	}
}

// adviseWhole follows the summary if a window may have cut traces short.
func (j *Job) adviseWhole() {
	j.mu.Lock()
	report, windowed := j.roster.report, slices.ContainsFunc(j.roster.plan.Channels, func(c wire.Channel) bool { return !c.Clock.Whole })
	j.mu.Unlock()
	if windowed && report != nil && report.NoRoot+report.MissingParent+report.Incomplete > 0 {
		fmt.Fprintln(j.Console, "tailbatch: lines of broken traces may lie beyond the window; to be sure, set window::whole, which reads twice and needs none")
	}
}

// Interrupt fails the job, because the collector is stopping, unless it has ended already.
func (j *Job) Interrupt() { j.Fail(errors.New("interrupted before the end")) }

func closed(moment <-chan struct{}) bool {
	select {
	case <-moment:
		return true
	default:
		return false
	}
}

func closeIf(moment chan struct{}, now bool) {
	if now && !closed(moment) {
		close(moment)
	}
}
