package tailbatch

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"go.opentelemetry.io/collector/consumer/consumererror"
	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/tailbatch/tailbatch/internal/evidence"
	"github.com/tailbatch/tailbatch/internal/packed"
	"github.com/tailbatch/tailbatch/internal/window"
	"github.com/tailbatch/tailbatch/internal/wire"
)

// batchBytes is when an open batch is sealed. Small requests compress well
// only together, but a whole batch is unpacked for one kept span.
const batchBytes = 256 << 10

var errWindowFull = errors.New("the sampling window is full (max_memory_mib); try again later")

// liveBatch is what the window holds. Nothing in it points into pdata.
type liveBatch struct {
	tenant tenant
	// packed is nil if the spans are only in record, which is nil without storage.
	packed *packed.Held
	record *record
	traces int
}

// openBatch gathers one tenant's requests.
type openBatch struct {
	tenant tenant
	otlp   []byte
	traces traceList
	// charged is what the window was told of it.
	charged int
}

// ingest is the open batches.
type ingest struct {
	tenantKeys []string
	nameless   sync.Once
	openMu     sync.Mutex
	open       map[uint64]*openBatch
}

func newIngest(c *Config) ingest {
	return ingest{tenantKeys: c.tenantKeys(), open: map[uint64]*openBatch{}}
}

// traceList merges the summaries of spans by trace.
type traceList struct {
	items []window.TraceSpans
	index map[pcommon.TraceID]int
}

func (l *traceList) add(spans window.TraceSpans) {
	i := len(l.items) - 1
	if i < 0 || l.items[i].ID != spans.ID {
		var found bool
		if i, found = l.index[spans.ID]; !found {
			l.index[spans.ID] = len(l.items)
			l.items = append(l.items, spans)
			return
		}
	}
	l.items[i].Summary.Merge(spans.Summary)
	l.items[i].Omitted += spans.Omitted
	l.items[i].Links = append(l.items[i].Links, spans.Links...)
}

// evidenceOf is what the window needs to know of one span.
func (s *liveShell) evidenceOf(span ptrace.Span, summary evidence.Summary) window.TraceSpans {
	spans := window.TraceSpans{ID: span.TraceID(), Summary: summary}
	for i := 0; s.config.MaxLinkedTraces > 0 && i < span.Links().Len(); i++ {
		spans.Links = append(spans.Links, span.Links().At(i).TraceID())
	}
	return spans
}

// Open batches are reused, for a request's own traces too.
var openBatches = sync.Pool{New: func() any {
	return &openBatch{traces: traceList{index: map[pcommon.TraceID]int{}}}
}}

func (b *openBatch) recycle() {
	if cap(b.otlp) <= 4*batchBytes && len(b.traces.items) <= 4096 {
		clear(b.traces.index)
		*b = openBatch{otlp: b.otlp[:0], traces: traceList{items: b.traces.items[:0], index: b.traces.index}}
		openBatches.Put(b)
	}
}

// consume takes all of a request or none of it, and never waits for the exchange.
func (s *liveShell) consume(ctx context.Context, td ptrace.Traces) error {
	spans := int64(td.SpanCount())
	if spans == 0 {
		return nil
	}
	began := time.Now()
	err := s.take(ctx, td)
	if s.counts.ingesting.Since(began); err != nil {
		s.counts.refused.Add(spans)
	} else {
		s.counts.received.Add(spans)
		s.clocks.sample(ctx, td)
	}
	return err
}

func (s *liveShell) take(ctx context.Context, td ptrace.Traces) error {
	who := tenantOf(ctx, s.tenantKeys)
	if len(s.tenantKeys) > 0 && len(who.metadata) == 0 {
		s.nameless.Do(func() {
			s.logger.Warn("A request has none of metadata_keys, and all such are one tenant; does the receiver have include_metadata: true?")
		})
	}
	otlp, err := new(ptrace.ProtoMarshaler).MarshalTraces(td)
	if err != nil {
		return consumererror.NewPermanent(err)
	}
	charge := len(otlp) + who.size()
	oversized, err := s.reserve(charge)
	if err != nil {
		return err
	}
	request := openBatches.Get().(*openBatch)
	defer request.recycle()
	if len(oversized) == 0 {
		s.policies.Summarize(ctx, td, func(span ptrace.Span, summary evidence.Summary) {
			request.traces.add(s.evidenceOf(span, summary))
		})
	} else {
		rest := s.withoutOversized(ctx, td, who, oversized, &request.traces)
		s.charge(len(rest) - len(otlp))
		otlp, charge = rest, charge+len(rest)-len(otlp)
	}

	if s.disk != nil {
		// The sender's acknowledgement waits for the write, so nothing is gathered.
		defer s.charge(-charge)
		return s.addStored(ctx, who, packed.Pack(otlp), request.traces.items)
	}

	s.openMu.Lock()
	b := s.open[who.id]
	if b == nil {
		b = openBatches.Get().(*openBatch)
		b.tenant, s.open[who.id] = who, b
	}
	b.otlp, b.charged = append(b.otlp, otlp...), b.charged+charge
	for _, spans := range request.traces.items {
		b.traces.add(spans)
	}
	full := len(b.otlp) >= batchBytes
	if full {
		delete(s.open, who.id)
	}
	s.openMu.Unlock()
	if full {
		s.seal(b)
	}
	return nil
}

// reserve finds room for a request, and returns the traces that may not use it.
func (s *liveShell) reserve(bytes int) (map[wire.Key]struct{}, error) {
	limit := s.config.MaxMemoryMiB << 20
	if bytes > limit/2 {
		return nil, consumererror.NewPermanent(fmt.Errorf("a request of %d bytes is over half of max_memory_mib", bytes))
	}
	// Releasing early makes no room if what fills it is kept spans that the exporter will not take.
	early := s.config.OnFull == onFullReleaseOldest && s.exports.backlog() < limit/2
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.window.MakeRoom(s.now(), bytes, early) {
		return nil, errWindowFull
	}
	s.window.Charge(bytes)
	return s.window.Oversized(), nil
}

// withoutOversized encodes td less the spans of oversized traces. They still
// count as evidence, and one that keeps its trace, or is an error, stays.
func (s *liveShell) withoutOversized(ctx context.Context, td ptrace.Traces, who tenant, oversized map[wire.Key]struct{}, traces *traceList) []byte {
	rest := ptrace.NewTraces()
	td.CopyTo(rest)
	omit := map[ptrace.Span]bool{}
	s.policies.Summarize(ctx, rest, func(span ptrace.Span, summary evidence.Summary) {
		spans := s.evidenceOf(span, summary)
		if _, over := oversized[wire.Key{Tenant: who.id, ID: spans.ID}]; over && !s.config.DryRun &&
			span.Status().Code() != ptrace.StatusCodeError && s.policies.Early(spans.ID, summary).Kind != evidence.Keep {
			omit[span], spans.Omitted = true, 1
		}
		traces.add(spans)
	})
	for _, rs := range rest.ResourceSpans().All() {
		for _, ss := range rs.ScopeSpans().All() {
			ss.Spans().RemoveIf(func(span ptrace.Span) bool { return omit[span] })
		}
	}
	otlp, _ := new(ptrace.ProtoMarshaler).MarshalTraces(rest) // the whole has just been encoded
	return otlp
}

// openBytes is what waits to be sealed.
func (s *liveShell) openBytes() (bytes int64) {
	s.openMu.Lock()
	defer s.openMu.Unlock()
	for _, b := range s.open {
		bytes += int64(len(b.otlp))
	}
	return bytes
}

func (s *liveShell) sealAll() {
	s.openMu.Lock()
	open := s.open
	s.open = map[uint64]*openBatch{}
	s.openMu.Unlock()
	for _, b := range open {
		s.seal(b)
	}
}

func (s *liveShell) seal(b *openBatch) {
	s.add(b.tenant, packed.Pack(b.otlp), nil, b.traces.items)
	s.charge(-b.charged)
	b.recycle()
}

// add puts a batch in the window. Past half of the memory, a stored one stays on disk only.
func (s *liveShell) add(who tenant, spans []byte, stored *record, traces []window.TraceSpans) {
	b := &liveBatch{tenant: who, packed: packed.Hold(spans), record: stored, traces: len(traces)}
	s.mu.Lock()
	defer s.mu.Unlock()
	if stored != nil && s.window.Bytes() > s.config.MaxMemoryMiB<<19 {
		b.packed = nil
	}
	s.window.Add(s.now(), window.Batch[*liveBatch]{
		Tenant: b.tenant.id, Traces: traces, Bytes: b.packed.Size() + b.tenant.size(), Payload: b, Inherited: stored != nil && stored.inherited,
	})
}
