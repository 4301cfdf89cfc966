package window

import (
	"context"

	"go.opentelemetry.io/collector/consumer"

	"github.com/tailbatch/tailbatch/internal/job/line"
	"github.com/tailbatch/tailbatch/internal/policy"
	"github.com/tailbatch/tailbatch/internal/wire"
)

// prefetchAhead is how many kept lines ahead one is asked for. They have left the cache by now, and this way the waits overlap.
const prefetchAhead = 6

// Output is where kept lines go.
type Output struct {
	Next consumer.Traces
	// Encoded, if set, gives Next a request of so many spans as bytes. It keeps no part of them.
	Encoded func(ctx context.Context, otlp []byte, spans int) error
	// IsOnlyReported says that every exporter is a checksum exporter, which can take a trace back.
	IsOnlyReported bool
}

// request is kept lines, and each stream's count to publish once they have been exported.
type request struct {
	// Either of these is nil if it would be empty.
	spans   *line.SpanBuilder
	bundles *line.Bundler
	counts  map[uint64]wire.Released
	// then, if set, is called after that.
	then func()
}

// requestBuilder gathers kept lines into requests. It is not safe for concurrent use.
type requestBuilder struct {
	policies *policy.Set
	sender   *sender
	next     request
}

// add copies the kept lines of a release, and sends the requests that they fill. reread marks them as those of a second reading.
func (b *requestBuilder) add(r Release[*line.Block], options line.SpanOptions, reread bool) {
	for i, kept := range r.Kept {
		if soon := i + prefetchAhead; soon < len(r.Kept) {
			line.Prefetch(r.Kept[soon].Payload.Text(r.Kept[soon].Index))
		}
		text := kept.Payload.Line(kept.Index, options)
		if options.Bundle || kept.Repeated {
			b.bundlerFor(text).Add(r.Stream, reread, kept.Line, text)
			continue
		}
		span := b.spansFor(text, options).Add(text, kept.Payload.IsError(kept.Index))
		span.Attributes().PutInt(line.StreamKey, int64(r.Stream))
		span.Attributes().PutInt(line.LineKey, kept.Line)
		if reread {
			span.Attributes().PutBool(line.RereadKey, true)
		}
		if kept.Verdict != nil {
			b.policies.Stamper.Apply(span, *kept.Verdict)
		}
	}
	if b.next.counts == nil {
		b.next.counts = map[uint64]wire.Released{}
	}
	b.next.counts[r.Stream] = wire.Released{Stream: r.Stream, Line: r.Line, Through: r.Through, Kept: b.next.counts[r.Stream].Kept + int64(len(r.Kept)), Reread: reread}
}

func (b *requestBuilder) bundlerFor(text []byte) *line.Bundler {
	if b.next.bundles != nil && !b.next.bundles.Fits(text) {
		b.flush(nil)
	}
	if b.next.bundles == nil {
		b.next.bundles = line.NewBundler(b.sender.spareBuffer())
	}
	return b.next.bundles
}

func (b *requestBuilder) spansFor(text []byte, options line.SpanOptions) *line.SpanBuilder {
	if b.next.spans != nil && !b.next.spans.Fits(text) {
		b.flush(nil)
	}
	if b.next.spans == nil {
		b.next.spans = line.NewSpanBuilder(options)
	}
	return b.next.spans
}

// flush sends what there is. then, which may be nil, is called once all lines so far have been exported.
func (b *requestBuilder) flush(then func()) {
	r := b.next
	r.then = then
	b.next = request{}
	if r.spans != nil || r.bundles != nil || r.counts != nil || then != nil {
		b.sender.send(r)
	}
}

// ballast trades memory for CPU once over one line in 40 turns out to become a span. Blocks lie outside the heap, which
// is so small that the garbage of requests would then keep the garbage collector running a third of the time.
type ballast struct {
	spans     int64
	untouched []byte
}

func (b *ballast) count(spans int, linesRead int64) {
	const enoughToTell, oneIn, size = 50_000, 40, 24 << 20
	b.spans += int64(spans)
	if b.untouched == nil && b.spans > enoughToTell && b.spans*oneIn > linesRead {
		b.untouched = make([]byte, size)
	}
}
