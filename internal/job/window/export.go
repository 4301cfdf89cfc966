package window

import (
	"fmt"
	"time"

	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/tailbatch/tailbatch/internal/job/line"
	"github.com/tailbatch/tailbatch/internal/policy"
	"github.com/tailbatch/tailbatch/internal/wire"
)

const (
	// flushInterval is the longest that evidence, or a request with room left,
	// waits for more. Both cost more per message than per byte.
	flushInterval = 200 * time.Millisecond
	// prefetchLines is how many kept lines are fetched together. They have left the cache by now, and this way the waits overlap.
	prefetchLines = 32
)

// request is kept spans, and each stream's count to publish once they have been exported.
type request struct {
	traces ptrace.Traces
	counts map[uint64]wire.Released
}

// requestBuilder gathers kept lines into requests.
type requestBuilder struct {
	policies *policy.Set
	// send waits while the exporter is behind, which in turn holds back the readers.
	send func(request)
	// spans is a *line.SpanBuilder or a *line.Bundler. It is nil while there are no lines.
	spans interface {
		Fits(text []byte) bool
		Traces() ptrace.Traces
	}
	counts map[uint64]wire.Released
	// prefetched is never read. It keeps the compiler from removing the prefetch.
	prefetched byte
}

// add copies the kept lines of a release, and sends the requests that they fill.
func (b *requestBuilder) add(r Release[*line.Block], options line.SpanOptions) {
	for i, kept := range r.Kept {
		if i%prefetchLines == 0 {
			for _, soon := range r.Kept[i:min(i+prefetchLines, len(r.Kept))] {
				b.prefetched += soon.Payload.Prefetch(soon.Index)
			}
		}
		text := kept.Payload.Line(kept.Index, options)
		if b.spans != nil && !b.spans.Fits(text) {
			b.flush()
		}
		if b.spans == nil && options.Bundle {
			b.spans = line.NewBundler()
		} else if b.spans == nil {
			b.spans = line.NewSpanBuilder(options)
		}
		switch spans := b.spans.(type) {
		case *line.Bundler:
			spans.Add(r.Stream, kept.Line, text)
		case *line.SpanBuilder:
			span := spans.Add(text, kept.Payload.IsError(kept.Index))
			span.Attributes().PutInt(line.StreamKey, int64(r.Stream))
			span.Attributes().PutInt(line.LineKey, kept.Line)
			if kept.Verdict != nil {
				b.policies.Stamper.Apply(span, *kept.Verdict)
			}
		}
	}
	b.counts[r.Stream] = wire.Released{Stream: r.Stream, Line: r.Line, Through: r.Through, Kept: b.counts[r.Stream].Kept + int64(len(r.Kept))}
}

func (b *requestBuilder) flush() {
	if b.spans == nil && len(b.counts) == 0 {
		return
	}
	r := request{traces: ptrace.NewTraces(), counts: b.counts}
	if b.spans != nil {
		r.traces = b.spans.Traces()
	}
	b.spans = nil
	b.counts = map[uint64]wire.Released{}
	b.send(r)
}

// ballast trades memory for CPU once over one line in 40 turns out to be kept. Blocks lie outside the heap, which
// is so small that the garbage of requests would then keep the garbage collector running a third of the time.
type ballast struct {
	keptLines int64
	untouched []byte
}

func (b *ballast) count(kept int, linesRead int64) {
	const enoughToTell, oneIn, size = 50_000, 40, 24 << 20
	b.keptLines += int64(kept)
	if b.untouched == nil && b.keptLines > enoughToTell && b.keptLines*oneIn > linesRead {
		b.untouched = make([]byte, size)
	}
}

// buildRequests turns what the window releases into requests, until every stream has ended.
func (s *Sampler) buildRequests(requests chan<- request) {
	defer close(requests)
	builder := &requestBuilder{policies: s.policies, counts: map[uint64]wire.Released{}, send: func(r request) {
		select {
		case requests <- r:
		case <-s.ctx.Done():
		}
	}}
	defer builder.flush()
	flushes := time.Tick(flushInterval)
	for ended := 0; ended == 0 || ended < s.job.Components.Streams(); {
		select {
		case <-s.ctx.Done():
			return
		case <-flushes:
			s.flushEvidence()
			builder.flush()
		case <-s.releasable:
			ended += s.release(builder)
		}
	}
}

// release empties what it can of the window into builder, and returns how many streams have now ended.
func (s *Sampler) release(builder *requestBuilder) (ended int) {
	s.mu.Lock()
	releases, options := s.window.Release(), s.spans
	s.mu.Unlock()
	for _, r := range releases {
		if s.ctx.Err() != nil {
			break
		}
		began := time.Now()
		builder.add(r, options)
		if !s.checksumOnly {
			s.ballast.count(len(r.Kept), s.job.Progress.Spans.Load())
		}
		for _, b := range r.Spent {
			b.Release()
		}
		s.update(func() { s.window.Admission.Free(r.SpentBytes) })
		s.Stages.Select.Since(began)
		if r.Through == End {
			ended++
		}
	}
	return ended
}

// export leaves retries to the exporter, so whatever error comes back ends the job.
func (s *Sampler) export(requests <-chan request) {
	for r := range requests {
		if s.ctx.Err() != nil {
			return
		}
		if r.traces.SpanCount() > 0 {
			began := time.Now()
			err := s.next.ConsumeTraces(s.ctx, r.traces)
			s.Stages.Export.Since(began)
			if err != nil {
				s.job.Fail(fmt.Errorf("export kept spans: %w", err))
				return
			}
		}
		for _, count := range r.counts {
			count.Channel = s.channel
			s.job.Publish(wire.Message{Released: &count})
		}
	}
	if s.ctx.Err() == nil {
		s.job.Finish()
	}
}
