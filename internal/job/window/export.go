package window

import (
	"fmt"
	"time"

	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/tailbatch/tailbatch/internal/job/line"
	"github.com/tailbatch/tailbatch/internal/wire"
)

// flushInterval is the longest that evidence, or a request with room left,
// waits for more. Both cost more per message than per byte.
const flushInterval = 200 * time.Millisecond

// parcel is a request, and the counts to publish once it has been exported.
type parcel struct {
	traces ptrace.Traces
	counts map[uint64]*wire.Released
	last   bool
}

// filling is a request: a line.Builder or a line.Bundler.
type filling interface {
	Fits(text []byte) bool
	Traces() ptrace.Traces
}

// packer fills parcels.
type packer struct {
	*Sampler
	parcels chan<- parcel
	request filling // nil while empty
	counts  map[uint64]*wire.Released
	fetched byte
	// kept counts lines. ballast is never touched.
	kept    int64
	ballast []byte
}

// fetchAhead is how many kept lines are fetched together. They have left the cache by now, and so the waits overlap.
const fetchAhead = 32

// build turns what the window releases into parcels, until every stream is through.
func (s *Sampler) build(parcels chan<- parcel) {
	defer close(parcels)
	p := &packer{Sampler: s, parcels: parcels, counts: map[uint64]*wire.Released{}}
	ticker := time.NewTicker(flushInterval)
	defer ticker.Stop()
	for ended := 0; ; {
		select {
		case <-s.ctx.Done():
			return
		case <-ticker.C:
			s.flushEvidence()
			p.send(false)
			continue
		case <-s.moved:
		}
		s.mu.Lock()
		releases, options := s.window.Release(), s.spans
		s.mu.Unlock()
		for _, r := range releases {
			p.pack(r, options)
			if r.Through == End {
				ended++
			}
		}
		if ended > 0 && ended == s.job.Claimed() {
			p.send(true)
			return
		}
	}
}

func (s *Sampler) flushEvidence() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for id := range s.readers {
		s.publish(id, true)
	}
}

func (p *packer) pack(r Release[*line.Block], options line.SpanOptions) {
	defer p.Stages.Select.Since(time.Now())
	for i, kept := range r.Kept {
		if i%fetchAhead == 0 {
			for _, soon := range r.Kept[i:min(i+fetchAhead, len(r.Kept))] {
				p.fetched += soon.Payload.Fetch(soon.Index)
			}
		}
		text := kept.Payload.Line(kept.Index, options)
		if p.request != nil && !p.request.Fits(text) {
			p.send(false)
		}
		if p.ctx.Err() != nil {
			return
		}
		if p.request == nil && options.Bundle {
			p.request = line.NewBundler()
		} else if p.request == nil {
			p.request = line.NewSpanBuilder(options)
		}
		switch request := p.request.(type) {
		case *line.Bundler:
			request.Add(r.Stream, kept.Line, text)
		case *line.SpanBuilder:
			span := request.Add(text, kept.Payload.IsError(kept.Index))
			span.Attributes().PutInt(line.StreamKey, int64(r.Stream))
			span.Attributes().PutInt(line.LineKey, kept.Line)
			if kept.Verdict != nil {
				p.policies.Stamper.Apply(span, *kept.Verdict)
			}
		}
	}
	p.weigh(len(r.Kept))
	count := p.counts[r.Stream]
	if count == nil {
		count = &wire.Released{Channel: p.channel, Stream: r.Stream}
		p.counts[r.Stream] = count
	}
	count.Line, count.Through, count.Kept = r.Line, r.Through, count.Kept+int64(len(r.Kept))

	for _, b := range r.Spent {
		b.Release()
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.window.Free(r.SpentBytes)
	p.changed()
}

// weigh trades memory for CPU once over one line in 40 turns out to be kept. Blocks lie outside the heap, which
// is so small that the garbage of requests would then keep the garbage collector running a third of the time.
func (p *packer) weigh(kept int) {
	const enoughToTell, oneIn, ballastBytes = 50_000, 40, 24 << 20
	p.kept += int64(kept)
	if p.ballast == nil && !p.unseen && p.kept > enoughToTell && p.kept*oneIn > p.job.Progress.Spans.Load() {
		p.ballast = make([]byte, ballastBytes)
	}
}

// send waits while the exporter is behind, which in turn holds back the readers.
func (p *packer) send(last bool) {
	if p.request == nil && len(p.counts) == 0 {
		return
	}
	out := parcel{traces: ptrace.NewTraces(), counts: p.counts, last: last}
	if p.request != nil {
		out.traces = p.request.Traces()
	}
	p.request, p.counts = nil, map[uint64]*wire.Released{}
	select {
	case p.parcels <- out:
	case <-p.ctx.Done():
	}
}

// export leaves retries to the exporter: whatever error comes back ends the job.
func (s *Sampler) export(parcels <-chan parcel) {
	for p := range parcels {
		if s.ctx.Err() != nil {
			return
		}
		if p.traces.SpanCount() > 0 {
			began := time.Now()
			err := s.next.ConsumeTraces(s.ctx, p.traces)
			s.Stages.Export.Since(began)
			if err != nil {
				s.job.Fail(fmt.Errorf("export kept spans: %w", err))
				return
			}
		}
		for _, count := range p.counts {
			s.job.Publish(wire.Message{Released: count})
		}
		if p.last {
			s.job.Finish()
		}
	}
}
