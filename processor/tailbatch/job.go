package tailbatch

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"go.opentelemetry.io/collector/consumer"
	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/tailbatch/tailbatch/internal/job"
	"github.com/tailbatch/tailbatch/internal/job/block"
	"github.com/tailbatch/tailbatch/internal/job/linespan"
	"github.com/tailbatch/tailbatch/internal/policy"
	"github.com/tailbatch/tailbatch/internal/window"
	"github.com/tailbatch/tailbatch/internal/wire"
)

// jobShell joins a job's stages. Each stream's reader adds blocks, the log's
// reader moves the watermarks, one goroutine builds the kept spans, and one exports them.
type jobShell struct {
	job      *job.Job
	channel  uint64
	policies *policy.Set
	judge    *lineJudge
	next     consumer.Traces

	ctx     context.Context
	stop    context.CancelFunc
	running sync.WaitGroup
	moved   chan struct{} // the window may have something to release
	stages
	stopMetrics func()

	mu      sync.Mutex
	room    *sync.Cond // on mu: the window may admit more
	window  *window.Job[*block.Block]
	streams map[uint64]struct{}
	spans   linespan.Options
}

func startJob(p *tailbatch, j *job.Job) (*jobShell, error) {
	options := p.config.policyOptions(p.settings.TelemetrySettings)
	options.TextAttributes, options.AllSummaries = true, true
	policies, err := policy.Compile(p.config.Policies, options)
	if err != nil {
		return nil, err
	}
	clock := p.config.Window.clock()
	s := &jobShell{
		job:      j,
		channel:  wire.Hash(p.settings.ID.String()),
		policies: policies,
		next:     p.next,
		moved:    make(chan struct{}, 1),
		window:   window.NewJob[*block.Block](clock, policies, p.config.MaxMemoryMiB<<20),
		streams:  map[uint64]struct{}{},
	}
	s.judge = newLineJudge(policies, s.window.Direct(), clock.ByTime)
	if s.stopMetrics, err = s.startMetrics(p); err != nil {
		return nil, err
	}
	s.room = sync.NewCond(&s.mu)
	s.ctx, s.stop = context.WithCancel(j.Context())
	j.AddChannel(wire.Channel{Name: p.settings.ID.String(), Policies: policies.Hash(), Clock: clock}, s)

	parcels := make(chan parcel, 2)
	s.running.Go(func() { s.build(parcels) })
	s.running.Go(func() { s.export(parcels) })
	s.running.Go(func() {
		<-s.ctx.Done()
		s.mu.Lock()
		defer s.mu.Unlock()
		s.room.Broadcast()
	})
	return s, nil
}

func (s *jobShell) shutdown(context.Context) error {
	s.stop()
	s.running.Wait()
	s.stopMetrics()
	return nil
}

// consume works from the blocks in both of the receiver's modes, so the two
// cannot differ. The spans of emit: spans are for other pipelines.
func (s *jobShell) consume(ctx context.Context, _ ptrace.Traces) error {
	d, ok := block.From(ctx)
	if !ok {
		return nil
	}
	defer s.ingesting.Since(time.Now())
	err := s.add(d)
	if disorder, ok := errors.AsType[*window.DisorderError](err); ok {
		err = &block.LineError{Line: d.Block.LineOf(disorder.Index), Err: err}
	}
	if err != nil {
		s.job.Fail(fmt.Errorf("%s: %w", d.Stream.Name, err))
	}
	return err
}

func (s *jobShell) add(d block.Delivery) error {
	var lines *window.Lines[*block.Block]
	if d.Block != nil {
		lines = s.judge.lines(s.ctx, d)
	}
	id := d.Stream.ID
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.streams) == 0 {
		s.window.Claim(s.job.Claimed())
	}
	s.streams[id], s.spans = struct{}{}, d.Spans
	if lines == nil {
		s.window.Finish(id)
		s.publish(id, true)
		return nil
	}
	for s.ctx.Err() == nil {
		admitted, err := s.window.Admit(id, lines.Bytes)
		if err != nil {
			return err
		}
		if admitted {
			if err := s.window.Add(id, lines); err != nil {
				return err
			}
			d.Block.Retain()
			s.publish(id, false)
			return nil
		}
		s.publish(id, true)
		s.room.Wait()
	}
	return context.Cause(s.ctx)
}

func (s *jobShell) publish(stream uint64, flush bool) {
	for _, e := range s.window.Evidence(stream, flush) {
		e.Channel, e.Policies = s.channel, s.policies.Hash()
		s.job.Publish(wire.Message{Evidence: e})
	}
}

// Begin implements job.Listener.
func (s *jobShell) Begin(plan job.Plan) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.window.Begin(plan.Streams)
}

// Hear implements job.Listener.
func (s *jobShell) Hear(m *wire.Message) {
	if m.Evidence == nil || m.Evidence.Channel != s.channel {
		return
	}
	defer s.exchanging.Since(time.Now())
	s.mu.Lock()
	defer s.mu.Unlock()
	s.window.Hear(m.Evidence)
	s.job.Progress.Kept.Store(int64(s.window.Traces()))
	s.room.Broadcast()
	nudge(s.moved)
}
