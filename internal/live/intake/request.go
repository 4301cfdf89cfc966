// Package intake turns requests into batches: it scans them, reserves their memory, compresses them, and appends them to the journal.
package intake

import (
	"context"
	"math"
	"slices"
	"sync"
	"sync/atomic"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/ptrace"
	"go.opentelemetry.io/collector/pdata/ptrace/ptraceotlp"

	"github.com/tailbatch/tailbatch/internal/evidence"
	"github.com/tailbatch/tailbatch/internal/live/decide"
	"github.com/tailbatch/tailbatch/internal/live/traffic"
	"github.com/tailbatch/tailbatch/internal/otlp"
	"github.com/tailbatch/tailbatch/internal/policy"
)

// Request is the core's input: encoded spans, and the result of one scan of them. A Lane keeps no part of it.
type Request struct {
	Tenant otlp.Tenant
	// OTLP is a well-formed TracesData.
	OTLP []byte
	// Parts has one for each trace, and PartOfSpan the index of each span's, in order.
	Parts      []decide.Part
	PartOfSpan []uint32

	// reading is what it adds to the span metrics and the service graph, unless walk is set, which shows its spans again.
	reading traffic.Reading
	walk    func(each func(*otlp.Span))
	// digest is for the journal, by which a search skips records.
	digest otlp.Digest
	// reserved is its memory, and stored counts its spans that are in records so far.
	reserved, stored int
	index            map[pcommon.TraceID]uint32
	encoded          *otlp.Scanner
	// wrapped is the buffer that logs are put in.
	wrapped []byte
}

// Scanner makes requests. It is safe for concurrent use.
type Scanner struct {
	Policies *policy.Set
	// MaxLinks is how many of a trace's links matter.
	MaxLinks   int
	TenantKeys []string
	// MaxWeight is the most that an encoded request may take to decode, were all its spans kept.
	MaxWeight int
	// Counted, if set, reports whether another member of the fleet counts this very span.
	Counted func(pcommon.TraceID, pcommon.SpanID) bool

	// Traffic is nil unless spans are counted. Its keys begin with those of the Policies.
	Traffic  *traffic.Reader
	LogRules otlp.LogRules
	// Digests says that requests go to a journal.
	Digests bool
	// Rules is nil, or holds nil, while there are none.
	Rules *atomic.Pointer[policy.Matcher]

	requests sync.Pool
}

func (s *Scanner) newRequest(ctx context.Context) *Request {
	r, ok := s.requests.Get().(*Request)
	if !ok {
		keys := s.Policies.Summarizer.AttributeKeys()
		if s.Traffic != nil {
			keys = s.Traffic.Keys
		}
		r = &Request{index: map[pcommon.TraceID]uint32{}, encoded: otlp.NewScanner(keys)}
	}
	r.Tenant = otlp.TenantOf(ctx, s.TenantKeys)
	return r
}

// Reuse takes back a request that is done with.
func (s *Scanner) Reuse(r *Request) {
	if len(r.PartOfSpan) <= growBy && cap(r.wrapped) <= 2*otlp.MaxPartBytes {
		clear(r.index)
		r.reading.Reset()
		r.digest.Reset()
		*r = Request{Parts: slices.Delete(r.Parts, 0, len(r.Parts)), PartOfSpan: r.PartOfSpan[:0], reading: r.reading, digest: r.digest, index: r.index, encoded: r.encoded, wrapped: r.wrapped}
		s.requests.Put(r)
	}
}

// add notes a span, and returns its trace's part.
func (r *Request) add(id pcommon.TraceID) *decide.Part {
	var i uint32
	if n := len(r.PartOfSpan); n > 0 && r.Parts[r.PartOfSpan[n-1]].ID == id {
		i = r.PartOfSpan[n-1]
	} else if known, found := r.index[id]; found {
		i = known
	} else {
		i, r.index[id], r.Parts = uint32(len(r.Parts)), uint32(len(r.Parts)), append(r.Parts, decide.Part{ID: id})
	}
	r.PartOfSpan = append(r.PartOfSpan, i)
	return &r.Parts[i]
}

func (s *Scanner) isCounted(trace pcommon.TraceID, span pcommon.SpanID) bool {
	return s.Counted != nil && s.Counted(trace, span)
}

func (s *Scanner) merge(part *decide.Part, id pcommon.SpanID, status ptrace.StatusCode, root bool, sum evidence.Summary) {
	if s.isCounted(part.ID, id) {
		sum.Spans, sum.Bytes = 0, 0
	}
	part.Summary.Merge(sum)
	part.HasError, part.HasRoot = part.HasError || status == ptrace.StatusCodeError, part.HasRoot || root
}

func addLink(part *decide.Part, to pcommon.TraceID, most int) {
	if len(part.Links) < most && !to.IsEmpty() && to != part.ID && !slices.Contains(part.Links, to) {
		part.Links = append(part.Links, to)
	}
}

// Scan encodes td, and judges each span. The request needs td only for Count.
func (s *Scanner) Scan(ctx context.Context, td ptrace.Traces) *Request {
	r := s.newRequest(ctx)
	r.OTLP, _ = new(ptrace.ProtoMarshaler).MarshalTraces(td) // it has no way to fail
	s.Policies.Summarizer.Summarize(ctx, td, func(span ptrace.Span, sum evidence.Summary) {
		part := r.add(span.TraceID())
		s.merge(part, span.SpanID(), span.Status().Code(), span.ParentSpanID().IsEmpty(), sum)
		for i := 0; s.MaxLinks > 0 && i < span.Links().Len(); i++ {
			addLink(part, span.Links().At(i).TraceID(), s.MaxLinks)
		}
	})
	if s.Traffic != nil {
		r.walk = func(each func(*otlp.Span)) {
			otlp.Walk(td, s.Traffic.Keys, func(span *otlp.Span, _ ptrace.Span) { each(span) })
		}
	}
	if s.Digests {
		r.encoded.Digest = &r.digest
		_, _, _ = r.encoded.Scan(r.OTLP, math.MaxInt, func(*otlp.Span) error { return nil }) // the digest says whether it is whole
	}
	if m := s.matcher(r); m != nil {
		m.Summarizer.Summarize(ctx, td, func(_ ptrace.Span, sum evidence.Summary) { m.add(sum) })
		m.finish()
	}
	return r
}

func (s *Scanner) read(r *Request, span *otlp.Span) {
	s.Traffic.Read(&r.reading, r.Tenant.ID, span, s.isCounted(span.TraceID, span.SpanID))
}

// Count adds a request that is sure to be acknowledged to the span metrics and the service graph.
func (s *Scanner) Count(r *Request, counter *traffic.Counter) {
	if s.Traffic == nil {
		return
	}
	if r.walk != nil {
		r.reading.Reset()
		r.walk(func(span *otlp.Span) {
			s.read(r, span)
			if r.reading.IsFull() {
				counter.Add(&r.reading)
			}
		})
	}
	counter.Add(&r.reading)
}

// rescan is a Request's walk.
func (r *Request) rescan(each func(*otlp.Span)) {
	r.encoded.Digest = nil
	_, _, _ = r.encoded.Scan(r.OTLP, math.MaxInt, func(span *otlp.Span) error { // it has been scanned before
		each(span)
		return nil
	})
}

// growBy is how many spans a scan takes before it reserves more for its tables.
const growBy = 4096

// ScanEncoded judges each span of a protobuf request in place. The result borrows data. Before its own tables grow
// large, and before it decodes a request that it cannot take as it stands, it asks grow for the memory.
// Its errors are grow's, and those of package otlp.
func (s *Scanner) ScanEncoded(ctx context.Context, data []byte, grow func(bytes int) error) (*Request, error) {
	r, reader, decodes := s.newRequest(ctx), s.Policies.Summarizer.NewReader(), s.Policies.Summarizer.NeedsBytes()
	r.OTLP = data
	if s.Digests {
		r.encoded.Digest = &r.digest
	}
	weight, usual, err := r.encoded.Scan(data, s.MaxWeight, func(span *otlp.Span) error {
		if decodes {
			return nil
		}
		part := r.add(span.TraceID)
		s.merge(part, span.SpanID, span.Status, span.Root, reader.Read(ctx, span, &part.Summary))
		for _, to := range span.Links {
			addLink(part, to, s.MaxLinks)
		}
		if s.Traffic != nil && r.walk == nil {
			s.read(r, span)
			if r.reading.IsFull() {
				r.walk = r.rescan
			}
		}
		if len(r.PartOfSpan)%growBy != 0 {
			return nil
		}
		// Tables double as they grow, and an index entry is smaller than a part.
		had := r.reserved
		r.reserved = 4*partCost*len(r.Parts) + 8*len(r.PartOfSpan) + 16*len(r.digest.Hashes)
		return grow(r.reserved - had)
	})
	r.reserved = 0
	if err == nil && usual && !decodes && s.matcher(r).scan(ctx, s.MaxWeight) {
		return r, nil
	}
	s.Reuse(r)
	if err == nil {
		err = grow(weight + len(data))
	}
	if err != nil {
		return nil, err
	}
	request := ptraceotlp.NewExportRequest()
	if request.UnmarshalProto(data) != nil {
		return nil, otlp.ErrMalformed
	}
	return s.Scan(ctx, request.Traces()), nil
}

// ScanStored judges spans afresh that an earlier run acknowledged. It never fails: a span that does not decode gives no evidence, and stays with its trace.
func (s *Scanner) ScanStored(ctx context.Context, data []byte) *Request {
	if otlp.TenantOf(ctx, nil).IsLogs() {
		r := s.newRequest(ctx)
		r.OTLP = data
		otlp.Envelopes(data, r.addLog)
		return r
	}
	r, err := s.ScanEncoded(ctx, data, func(int) error { return nil })
	if err == nil {
		return r
	}
	r = s.Scan(ctx, salvage(data))
	r.OTLP, r.PartOfSpan = data, r.PartOfSpan[:0]
	for _, id := range otlp.TraceIDs(data) {
		r.add(id)
	}
	return r
}

// salvage decodes what it can. OTLP in JSON can nest deeper than pdata will read in protobuf.
func salvage(data []byte) ptrace.Traces {
	if td, err := new(ptrace.ProtoUnmarshaler).UnmarshalTraces(data); err == nil {
		return td
	}
	td, spans := ptrace.NewTraces(), len(otlp.TraceIDs(data))
	for _, first := range []bool{true, false} {
		if spans > 1 {
			salvage(otlp.Cut(nil, data, func(span int) bool { return span < spans/2 == first })).ResourceSpans().MoveAndAppendTo(td.ResourceSpans())
		}
	}
	return td
}
