package window

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/tailbatch/tailbatch/internal/job"
	"github.com/tailbatch/tailbatch/internal/job/line"
	"github.com/tailbatch/tailbatch/internal/policy"
	"github.com/tailbatch/tailbatch/internal/status"
	"github.com/tailbatch/tailbatch/internal/wire"
)

// Entries of the log, and requests, cost more for each message than for each byte. These are the longest that they wait for more.
const (
	// logInterval also sets the pace of a job whose direct messages do not arrive.
	logInterval     = 50 * time.Millisecond
	requestInterval = 200 * time.Millisecond
)

// Sampler is one processor's part in a job. It takes the streams through the first reading and any second one, and hands on the kept lines.
type Sampler struct {
	Stages status.Stages

	name      string
	job       *job.Job
	account   *job.MemoryAccount
	clock     wire.Clock
	evaluator *lineEvaluator
	first     *firstReading
	second    *secondReading
	// spans is how kept lines are handed on. The first delivery sets it.
	spans     line.SpanOptions
	noteSpans sync.Once

	// building guards builder, and rereadStreams, which counts those whose second reading is over.
	building      sync.Mutex
	builder       requestBuilder
	rereadStreams int

	// checked gets the reporters once the job knows its wide traces. planned is closed once rereading is set.
	checked   chan job.Reporters
	planned   chan struct{}
	rereading job.Rereading

	ctx     context.Context
	stop    context.CancelFunc
	running sync.WaitGroup
}

// SamplerConfig describes a Sampler.
type SamplerConfig struct {
	// Name is the processor's id, which is the same in every member.
	Name     string
	Policies *policy.Set
	Clock    wire.Clock
	MaxBytes int
}

// StartSampler returns a sampler that hands kept lines to out.
func StartSampler(c SamplerConfig, j *job.Job, out Output) *Sampler {
	s := &Sampler{name: c.Name, job: j, account: j.Components.Account(c.Name, c.MaxBytes), clock: c.Clock, checked: make(chan job.Reporters, 1), planned: make(chan struct{})}
	s.ctx, s.stop = context.WithCancel(j.Context())
	w := New[*line.Block](c.Clock, c.Policies, c.MaxBytes)
	s.evaluator = newLineEvaluator(c.Policies, w.Verdicts.Direct(), c.Clock.ByTime)
	s.first = &firstReading{
		ctx: s.ctx, job: j, account: s.account, clock: c.Clock, blank: wire.Evidence{Channel: wire.Hash(c.Name), Policies: c.Policies.Hash()},
		releasable: job.NewSignal(), window: w, relay: relay{job: j, streams: map[uint64]*relayedStream{}}, readers: map[uint64]*reader{},
	}
	s.second = &secondReading{clock: c.Clock, verdicts: w.Verdicts, wide: NewIDTable[struct{}]()}
	sender := &sender{Output: out, ctx: s.ctx, job: j, channel: wire.Hash(c.Name), stopwatch: &s.Stages.Export, requests: make(chan request, 1), buffers: make(chan []byte, 3), counts: map[uint64]wire.Released{}}
	sender.toReporter.Store(j.Components.IsChecksumOnly(c.Name))
	s.builder = requestBuilder{policies: c.Policies, sender: sender}
	j.Components.AddProcessor(wire.Channel{Name: c.Name, Policies: c.Policies.Hash(), Clock: c.Clock, MaxBytes: c.MaxBytes}, s)

	s.running.Go(sender.run)
	s.running.Go(func() {
		s.job.Fail(s.run())
		<-s.ctx.Done()
		s.second.history.close()
		s.first.close()
	})
	context.AfterFunc(s.ctx, s.first.abort)
	return s
}

// Stop returns once every goroutine has ended.
func (s *Sampler) Stop() {
	s.stop()
	s.running.Wait()
}

// Bytes is the memory of the blocks in the window, and of those on their way out.
func (s *Sampler) Bytes() (held, leaving int) { return s.first.bytes() }

// Consume takes the delivery in ctx. It works from the blocks in both of the receiver's
// modes, so the two cannot differ. The spans of emit: spans are for other pipelines.
func (s *Sampler) Consume(ctx context.Context) error {
	d, ok := line.DeliveryFrom(ctx)
	if !ok || d.Reread && !s.rereading.Needed {
		return nil
	}
	defer s.Stages.Ingest.Since(time.Now())
	s.noteSpans.Do(func() {
		s.spans = d.Spans
		s.spans.Bundle = d.Spans.Bundle || d.Spans.RawLine && s.job.Components.IsChecksumOnly(s.name)
	})
	var lines *Lines[*line.Block]
	if d.Block != nil {
		lines = s.evaluator.evaluate(s.ctx, d)
	}
	var err error
	if lines != nil && !d.Reread && !s.clock.Trust && !s.clock.Whole {
		s.second.history.add(place{d.Stream.ID, d.Run}, lines.IDs, lines.Starts, d.Block.SpansBefore)
		err = s.second.history.charge(s.account)
	}
	if d.Reread {
		err = s.first.chargeReader(d)
		s.addAgain(d.Stream.ID, lines)
	} else if err == nil {
		err = s.first.add(d, lines)
	}
	if disorder, ok := errors.AsType[*DisorderError](err); ok {
		err = &line.Error{Line: d.Block.LineOf(disorder.Index), Err: err}
	}
	if err != nil {
		s.job.Fail(fmt.Errorf("%s: %w", d.Stream.Name, err))
	}
	return err
}

// addAgain takes a block of the second reading, or nil at the end of a stream.
func (s *Sampler) addAgain(stream uint64, lines *Lines[*line.Block]) {
	r := Release[*line.Block]{Stream: stream, Line: End - 1, Through: End}
	if lines != nil {
		r = Release[*line.Block]{Stream: stream, Kept: s.second.pick(lines), Line: lines.Payload.SpansBefore + int64(len(lines.IDs)), Through: Beginning}
		if len(r.Kept) == 0 {
			return
		}
	}
	s.building.Lock()
	defer s.building.Unlock()
	s.builder.add(r, s.spans, !s.clock.Whole)
	if lines == nil {
		s.rereadStreams++
		if s.rereadStreams == s.job.Components.Streams() {
			s.builder.flush(s.job.Finish)
		}
	}
}

// run takes the sampler as far as the second reading, which the readers drive. Until then it has the builder to itself.
func (s *Sampler) run() error {
	if !s.releaseAll() {
		return nil
	}
	wide, err := s.second.check(s.account, s.spans.Bundle || s.builder.sender.IsOnlyReported)
	if err != nil {
		return err
	}
	s.job.PublishWide(wire.Wide{Channel: wire.Hash(s.name), IDs: wide})
	s.builder.flush(func() { s.job.Checked(nil) })
	select {
	case reporters := <-s.checked:
		return s.plan(reporters)
	case <-s.ctx.Done():
		return nil
	}
}

// releaseAll turns what the window releases into requests. It reports whether it got to the end.
func (s *Sampler) releaseAll() bool {
	evidenceTicks, requestTicks := time.Tick(logInterval), time.Tick(requestInterval)
	for isOver := false; !isOver; {
		select {
		case <-s.ctx.Done():
			return false
		case <-evidenceTicks:
			s.first.flush()
		case <-requestTicks:
			s.builder.flush(nil)
		case <-s.first.releasable:
			began := time.Now()
			var releases []Release[*line.Block]
			releases, isOver = s.first.release()
			for _, r := range releases {
				s.builder.add(r, s.spans, false)
				s.first.free(r)
			}
			s.Stages.Select.Since(began)
		}
	}
	return true
}

func (s *Sampler) plan(reporters job.Reporters) error {
	s.second.repeats = reporters.Here || reporters.Elsewhere
	rereading, lost, err := s.second.plan(s.first.readers)
	if err != nil && (len(lost) == 0 || !s.second.repeats || reporters.Strict) {
		return err
	}
	s.job.PublishWide(wire.Wide{Channel: wire.Hash(s.name), IDs: lost, Lost: true})
	s.job.Progress.CountWide(s.name, s.second.wide.Len())
	// From here on, a pipeline of real spans has bundles only for lines that it has had before. Other exporters must not see those.
	if !s.spans.Bundle {
		s.builder.sender.toReporter.Store(!reporters.Elsewhere)
		s.builder.sender.toLog.Store(reporters.Elsewhere)
	}
	if !rereading.Needed {
		s.job.Finish()
	}
	s.rereading = rereading
	close(s.planned)
	return nil
}

// Rereading implements job.Processor.
func (s *Sampler) Rereading(ctx context.Context) (job.Rereading, error) {
	select {
	case <-s.planned:
		return s.rereading, nil
	case <-ctx.Done():
		return job.Rereading{}, context.Cause(ctx)
	}
}

// Begin implements job.Listener.
func (s *Sampler) Begin(plan job.Plan) { s.first.begin(plan) }

// Checked implements job.Listener.
func (s *Sampler) Checked(reporters map[string]job.Reporters) { s.checked <- reporters[s.name] }

// Hear implements job.Listener.
func (s *Sampler) Hear(m *wire.Message) {
	switch {
	case m.Evidence != nil:
		s.HearDirectly(m.Evidence)
	case m.Wide != nil && !m.Wide.Lost && m.Wide.Channel == s.first.blank.Channel:
		for _, id := range m.Wide.IDs {
			s.second.wide.Add(id)
		}
	}
}

// HearDirectly implements job.Processor.
func (s *Sampler) HearDirectly(e *wire.Evidence) {
	if e.Channel == s.first.blank.Channel {
		defer s.Stages.Exchange.Since(time.Now())
		s.first.hear(e)
	}
}
