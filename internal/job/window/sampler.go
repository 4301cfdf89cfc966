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

// secondPassRun is how many bytes of a second pass are released together. No evidence comes then to prompt a release.
const secondPassRun = 1 << 20

// Sampler runs a Window. Each stream's reader adds blocks, the log's reader
// moves the watermarks, one goroutine builds requests of kept spans, and one exports them.
type Sampler struct {
	Stages status.Stages

	job     *job.Job
	account *job.MemoryAccount
	// whole is set if the streams are read twice, and checksumOnly if only a checksum exporter gets the spans.
	whole, checksumOnly bool
	channel             uint64
	policies            *policy.Set
	evaluator           *lineEvaluator
	next                consumer.Traces
	ballast             ballast

	ctx     context.Context
	stop    context.CancelFunc
	running sync.WaitGroup
	// releasable is sent when the window may have something to release.
	releasable job.Signal

	mu      sync.Mutex
	window  *Window[*line.Block]
	readers map[uint64]*reader
	// readerBytes adds up the readers' bytes.
	readerBytes int
	spans       line.SpanOptions
}

// reader is the goroutine that delivers a stream.
type reader struct {
	// room is signalled, under the sampler's lock, when the window may admit more.
	room  sync.Cond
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
		job:          j,
		account:      j.Components.Account(c.Name, c.MaxBytes),
		whole:        c.Clock.Whole,
		checksumOnly: j.Components.IsChecksumOnly(c.Name),
		channel:      wire.Hash(c.Name),
		policies:     c.Policies,
		next:         next,
		releasable:   job.NewSignal(),
		window:       New[*line.Block](c.Clock, c.Policies, c.MaxBytes),
		readers:      map[uint64]*reader{},
	}
	s.evaluator = newLineEvaluator(c.Policies, s.window.Verdicts.Direct(), c.Clock.ByTime)
	s.ctx, s.stop = context.WithCancel(j.Context())
	j.Components.AddProcessor(wire.Channel{Name: c.Name, Policies: c.Policies.Hash(), Clock: c.Clock, MaxBytes: c.MaxBytes}, s)

	requests := make(chan request, 2)
	s.running.Go(func() { s.buildRequests(requests) })
	s.running.Go(func() { s.export(requests) })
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
	return s.window.Admission.Bytes()
}

// Consume takes the delivery in ctx. It works from the blocks in both of the receiver's
// modes, so the two cannot differ. The spans of emit: spans are for other pipelines.
func (s *Sampler) Consume(ctx context.Context) error {
	d, ok := line.DeliveryFrom(ctx)
	if !ok || d.SecondPass && !s.whole {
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
		lines = s.evaluator.evaluate(s.ctx, d)
	}
	id, firstOfTwo := d.Stream.ID, s.whole && !d.SecondPass
	s.mu.Lock()
	defer s.mu.Unlock()
	err := s.noteReader(d)
	switch {
	case err != nil:
		return err
	case lines == nil && firstOfTwo:
		s.window.FinishFirstPass(id)
	case lines == nil:
		s.window.Finish(id)
		s.releasable.Send()
	case firstOfTwo:
		err = s.awaitRoom(id, func() (bool, error) { return s.window.AdmitFirstPass(id), nil })
		if err == nil {
			s.window.AddFirstPass(lines)
		}
	default:
		err = s.hold(id, lines)
	}
	s.publish(id, lines == nil)
	return err
}

// noteReader registers the reader of a delivery if it is new, and charges the account for its memory.
func (s *Sampler) noteReader(d line.Delivery) error {
	if len(s.readers) == 0 {
		s.window.Admission.Claim(s.job.Components.Streams(), s.job.Config.Streams == 0)
		s.spans = d.Spans
		s.spans.Bundle = d.Spans.Bundle || s.checksumOnly && d.Spans.RawLine
	}
	r := s.readers[d.Stream.ID]
	if r == nil {
		r = &reader{room: sync.Cond{L: &s.mu}}
		s.readers[d.Stream.ID] = r
	}
	if r.bytes == d.ReaderBytes {
		return nil
	}
	s.readerBytes += d.ReaderBytes - r.bytes
	r.bytes = d.ReaderBytes
	return s.account.Set(job.ForSources, s.readerBytes)
}

// hold puts lines in the window, once it has room.
func (s *Sampler) hold(id uint64, lines *Lines[*line.Block]) error {
	admission := s.window.Admission
	switch err := s.awaitRoom(id, func() (bool, error) {
		admission.aside = s.account.Except(job.ForLines)
		return admission.Admit(id, lines.Bytes)
	}); {
	case errors.Is(err, ErrWindowTooLarge) && s.whole:
		return fmt.Errorf("a block of lines does not fit in max_memory_mib; raise that (in use: %s)", s.account)
	case errors.Is(err, ErrWindowTooLarge):
		return fmt.Errorf("%w (in use: %s)", err, s.account)
	case err != nil:
		return err
	}
	if err := s.window.Add(id, lines); err != nil {
		return err
	}
	lines.Payload.Retain()
	if held, leaving := admission.Bytes(); s.whole && held-leaving >= secondPassRun {
		s.releasable.Send()
	}
	return s.charge()
}

func (s *Sampler) awaitRoom(id uint64, admit func() (bool, error)) error {
	for s.ctx.Err() == nil {
		if admitted, err := admit(); admitted || err != nil {
			return err
		}
		s.publish(id, true)
		if s.whole {
			s.releasable.Send()
		}
		s.readers[id].room.Wait()
	}
	return context.Cause(s.ctx)
}

// charge brings the account up to date with the window.
func (s *Sampler) charge() error {
	held, _ := s.window.Admission.Bytes()
	_ = s.account.Set(job.ForLines, held) // The next call checks the same sum.
	return s.account.Set(job.ForTraces, s.window.Verdicts.bytes())
}

// update makes a change to the window that does not come from a reader, and wakes the readers that it lets go on.
func (s *Sampler) update(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
	if err := s.charge(); err != nil {
		s.job.Fail(err)
	}
	s.job.Progress.Kept.Store(int64(s.window.Verdicts.KeptTraces()))
	for _, id := range s.window.Admission.Woken() {
		s.readers[id].room.Signal()
	}
}

func (s *Sampler) flushEvidence() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for id := range s.readers {
		s.publish(id, true)
	}
}

func (s *Sampler) publish(stream uint64, flush bool) {
	for _, e := range s.window.Evidence(stream, flush) {
		e.Channel, e.Policies = s.channel, s.policies.Hash()
		s.job.Publish(wire.Message{Evidence: e})
	}
}

// Begin implements job.Listener.
func (s *Sampler) Begin(plan job.Plan) { s.update(func() { s.window.Begin(plan.Streams) }) }

// Hear implements job.Listener.
func (s *Sampler) Hear(m *wire.Message) {
	if m.Evidence == nil || m.Evidence.Channel != s.channel {
		return
	}
	defer s.Stages.Exchange.Since(time.Now())
	s.update(func() { s.window.Hear(m.Evidence) })
	s.releasable.Send()
}
