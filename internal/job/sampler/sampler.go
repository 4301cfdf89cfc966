// Package sampler runs a job's window with goroutines: blocks go in, and kept lines come out as spans.
package sampler

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"go.opentelemetry.io/collector/consumer"

	"github.com/tailbatch/tailbatch/internal/job"
	"github.com/tailbatch/tailbatch/internal/job/block"
	"github.com/tailbatch/tailbatch/internal/job/linespan"
	"github.com/tailbatch/tailbatch/internal/job/window"
	"github.com/tailbatch/tailbatch/internal/meter"
	"github.com/tailbatch/tailbatch/internal/policy"
	"github.com/tailbatch/tailbatch/internal/wire"
)

// Sampler joins a job's stages. Each stream's reader adds blocks, the log's
// reader moves the watermarks, one goroutine builds the kept spans, and one exports them.
type Sampler struct {
	job      *job.Job
	channel  uint64
	policies *policy.Set
	judge    *lineJudge
	next     consumer.Traces

	ctx     context.Context
	stop    context.CancelFunc
	running sync.WaitGroup
	moved   chan struct{} // the window may have something to release
	Stages  meter.Stages

	mu      sync.Mutex
	room    *sync.Cond // on mu: the window may admit more
	window  *window.Job[*block.Block]
	streams map[uint64]struct{}
	spans   linespan.Options
}

// Config describes one processor's part in a job.
type Config struct {
	// Name is the processor's id, which is the same in every member.
	Name     string
	Policies *policy.Set
	Clock    wire.Clock
	MaxBytes int
}

// Start returns a sampler that hands kept lines to next.
func Start(c Config, j *job.Job, next consumer.Traces) *Sampler {
	s := &Sampler{
		job:      j,
		channel:  wire.Hash(c.Name),
		policies: c.Policies,
		next:     next,
		moved:    make(chan struct{}, 1),
		window:   window.NewJob[*block.Block](c.Clock, c.Policies, c.MaxBytes),
		streams:  map[uint64]struct{}{},
	}
	s.judge = newLineJudge(c.Policies, s.window.Direct(), c.Clock.ByTime)
	s.room = sync.NewCond(&s.mu)
	s.ctx, s.stop = context.WithCancel(j.Context())
	j.AddChannel(wire.Channel{Name: c.Name, Policies: c.Policies.Hash(), Clock: c.Clock}, s)

	parcels := make(chan parcel, 2)
	s.running.Go(func() { s.build(parcels) })
	s.running.Go(func() { s.export(parcels) })
	s.running.Go(func() {
		<-s.ctx.Done()
		s.mu.Lock()
		defer s.mu.Unlock()
		s.room.Broadcast()
	})
	return s
}

// Stop returns once every goroutine has ended.
func (s *Sampler) Stop() {
	s.stop()
	s.running.Wait()
}

// Bytes is the memory of the blocks in the window, and of those on their way out.
func (s *Sampler) Bytes() (held, leaving int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.window.Bytes()
}

// Consume works from the blocks in both of the receiver's modes, so the two
// cannot differ. The spans of emit: spans are for other pipelines.
func (s *Sampler) Consume(ctx context.Context) error {
	d, ok := block.From(ctx)
	if !ok {
		return nil
	}
	defer s.Stages.Ingest.Since(time.Now())
	err := s.add(d)
	if disorder, ok := errors.AsType[*window.DisorderError](err); ok {
		err = &block.LineError{Line: d.Block.LineOf(disorder.Index), Err: err}
	}
	if err != nil {
		s.job.Fail(fmt.Errorf("%s: %w", d.Stream.Name, err))
	}
	return err
}

func (s *Sampler) add(d block.Delivery) error {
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

func (s *Sampler) publish(stream uint64, flush bool) {
	for _, e := range s.window.Evidence(stream, flush) {
		e.Channel, e.Policies = s.channel, s.policies.Hash()
		s.job.Publish(wire.Message{Evidence: e})
	}
}

// Begin implements job.Listener.
func (s *Sampler) Begin(plan job.Plan) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.window.Begin(plan.Streams)
}

// Hear implements job.Listener.
func (s *Sampler) Hear(m *wire.Message) {
	if m.Evidence == nil || m.Evidence.Channel != s.channel {
		return
	}
	defer s.Stages.Exchange.Since(time.Now())
	s.mu.Lock()
	defer s.mu.Unlock()
	s.window.Hear(m.Evidence)
	s.job.Progress.Kept.Store(int64(s.window.Traces()))
	s.room.Broadcast()
	select {
	case s.moved <- struct{}{}:
	default:
	}
}
