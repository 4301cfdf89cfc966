package window

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"go.opentelemetry.io/collector/consumer"

	"github.com/tailbatch/tailbatch/internal/job"
	"github.com/tailbatch/tailbatch/internal/job/line"
	"github.com/tailbatch/tailbatch/internal/policy"
	"github.com/tailbatch/tailbatch/internal/status"
	"github.com/tailbatch/tailbatch/internal/wire"
)

// secondPassRun is how many bytes of a second pass wake the builder, which no evidence does then.
const secondPassRun = 1 << 20

// Sampler joins a job's stages. Each stream's reader adds blocks, the log's
// reader moves the watermarks, one goroutine builds the kept spans, and one exports them.
type Sampler struct {
	job     *job.Job
	account *job.MemoryAccount
	// whole is set if the streams come twice, and unseen if only a checksum exporter gets the spans.
	whole, unseen bool
	channel       uint64
	policies      *policy.Set
	judge         *lineJudge
	next          consumer.Traces

	ctx     context.Context
	stop    context.CancelFunc
	running sync.WaitGroup
	moved   chan struct{} // the window may have something to release
	Stages  status.Stages

	mu      sync.Mutex
	window  *Window[*line.Block]
	readers map[uint64]*reader
	// readerBytes adds up the readers' bytes.
	readerBytes int
	spans       line.SpanOptions
}

// reader is the goroutine that delivers a stream.
type reader struct {
	room  sync.Cond // on mu: the window may admit more
	bytes int
}

// SamplerConfig describes one processor's part in a job.
type SamplerConfig struct {
	// Name is the processor's id, which is the same in every member.
	Name     string
	Policies *policy.Set
	Clock    wire.Clock
	MaxBytes int
}

// StartSampler returns a sampler that hands kept lines to next.
func StartSampler(c SamplerConfig, j *job.Job, next consumer.Traces) *Sampler {
	s := &Sampler{
		job:      j,
		account:  j.Account(c.Name, c.MaxBytes),
		whole:    c.Clock.Whole,
		unseen:   j.Unseen(c.Name),
		channel:  wire.Hash(c.Name),
		policies: c.Policies,
		next:     next,
		moved:    make(chan struct{}, 1),
		window:   New[*line.Block](c.Clock, c.Policies, c.MaxBytes),
		readers:  map[uint64]*reader{},
	}
	s.judge = newLineJudge(c.Policies, s.window.Direct(), c.Clock.ByTime)
	s.ctx, s.stop = context.WithCancel(j.Context())
	j.AddChannel(wire.Channel{Name: c.Name, Policies: c.Policies.Hash(), Clock: c.Clock, MaxBytes: c.MaxBytes}, s)

	parcels := make(chan parcel, 2)
	s.running.Go(func() { s.build(parcels) })
	s.running.Go(func() { s.export(parcels) })
	s.running.Go(func() {
		<-s.ctx.Done()
		s.mu.Lock()
		defer s.mu.Unlock()
		for _, r := range s.readers {
			r.room.Signal()
		}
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
	d, ok := line.DeliveryFrom(ctx)
	if !ok || d.Again && !s.whole {
		return nil
	}
	defer s.Stages.Ingest.Since(time.Now())
	err := s.add(d)
	if disorder, ok := errors.AsType[*DisorderError](err); ok {
		err = &line.Error{Line: d.Block.LineOf(disorder.Index), Err: err}
	}
	if err != nil {
		s.job.Fail(fmt.Errorf("%s: %w", d.Stream.Name, err))
	}
	return err
}

func (s *Sampler) add(d line.Delivery) error {
	var lines *Lines[*line.Block]
	if d.Block != nil {
		lines = s.judge.lines(s.ctx, d)
	}
	id, survey := d.Stream.ID, s.whole && !d.Again
	s.mu.Lock()
	defer s.mu.Unlock()
	r, err := s.reader(d)
	switch {
	case err != nil:
		return err
	case lines == nil && survey:
		s.window.FinishSurvey(id)
	case lines == nil:
		s.window.Finish(id)
		s.move()
	case survey:
		if err = s.await(id, r, func() (bool, error) { return s.window.AdmitSurvey(id), nil }); err == nil {
			s.window.Survey(lines)
		}
	default:
		err = s.hold(id, r, lines)
	}
	s.publish(id, lines == nil)
	return err
}

// reader returns that of a delivery, and charges for it.
func (s *Sampler) reader(d line.Delivery) (*reader, error) {
	if len(s.readers) == 0 {
		s.window.Claim(s.job.Claimed(), s.job.Config.Streams == 0)
		s.spans = d.Spans
		s.spans.Bundle = d.Spans.Bundle || s.unseen && d.Spans.RawLine
	}
	r := s.readers[d.Stream.ID]
	if r == nil {
		r = &reader{room: sync.Cond{L: &s.mu}}
		s.readers[d.Stream.ID] = r
	}
	if r.bytes == d.ReaderBytes {
		return r, nil
	}
	s.readerBytes, r.bytes = s.readerBytes+d.ReaderBytes-r.bytes, d.ReaderBytes
	return r, s.account.Set(job.ForSources, s.readerBytes)
}

// hold puts lines in the window, once it has room.
func (s *Sampler) hold(id uint64, r *reader, lines *Lines[*line.Block]) error {
	err := s.await(id, r, func() (bool, error) {
		s.window.SetAside(s.account.Beside(job.ForLines))
		return s.window.Admit(id, lines.Bytes)
	})
	if errors.Is(err, ErrWindowTooLarge) && s.whole {
		return fmt.Errorf("a block of lines does not fit in max_memory_mib; raise that (in use: %s)", s.account)
	}
	if errors.Is(err, ErrWindowTooLarge) {
		return fmt.Errorf("%w (in use: %s)", err, s.account)
	}
	if err == nil {
		err = s.window.Add(id, lines)
	}
	if err != nil {
		return err
	}
	lines.Payload.Retain()
	if held, leaving := s.window.Bytes(); s.whole && held-leaving >= secondPassRun {
		s.move()
	}
	return s.charge()
}

func (s *Sampler) await(id uint64, r *reader, admit func() (bool, error)) error {
	for s.ctx.Err() == nil {
		if admitted, err := admit(); admitted || err != nil {
			return err
		}
		s.publish(id, true)
		if s.whole {
			s.move()
		}
		r.room.Wait()
	}
	return context.Cause(s.ctx)
}

// charge brings the account up to date with the window.
func (s *Sampler) charge() error {
	held, _ := s.window.Bytes()
	_ = s.account.Set(job.ForLines, held) // the next call sees the same sum
	return s.account.Set(job.ForTraces, s.window.TraceBytes())
}

// changed follows a change to the window that did not come from a reader.
func (s *Sampler) changed() {
	if err := s.charge(); err != nil {
		s.job.Fail(err)
	}
	s.job.Progress.Kept.Store(int64(s.window.Traces()))
	for _, id := range s.window.Woken() {
		s.readers[id].room.Signal()
	}
}

// move tells the builder that the window may have something to release.
func (s *Sampler) move() {
	select {
	case s.moved <- struct{}{}:
	default:
	}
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
	s.changed()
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
	s.changed()
	s.move()
}
