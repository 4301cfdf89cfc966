// Package intake turns requests into batches: it reserves their memory, gathers the small ones, and compresses them.
package intake

import (
	"context"
	"slices"
	"sync"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/tailbatch/tailbatch/internal/evidence"
	"github.com/tailbatch/tailbatch/internal/live/decide"
	"github.com/tailbatch/tailbatch/internal/live/tenant"
	"github.com/tailbatch/tailbatch/internal/policy"
)

// Request is the core's input: encoded spans, and the result of one scan of them.
type Request struct {
	Tenant tenant.Tenant
	// OTLP is a well-formed TracesData.
	OTLP []byte
	// Parts has one for each trace, and Owners the index of each span's, in order.
	Parts  []decide.Part
	Owners []uint32

	reserved int
}

// Scanner makes requests of pdata. It is safe for concurrent use.
type Scanner struct {
	Policies *policy.Set
	// MaxLinks is how many of a trace's links matter.
	MaxLinks   int
	TenantKeys []string
	// Counted, if set, reports whether another member of the fleet counts this very span.
	Counted func(pcommon.TraceID, pcommon.SpanID) bool
}

// grouper gathers spans by trace.
type grouper struct {
	parts []decide.Part
	index map[pcommon.TraceID]uint32
}

var groupers = sync.Pool{New: func() any { return &grouper{index: map[pcommon.TraceID]uint32{}} }}

// find returns the index of a trace's part. last is the one before, which is the most likely.
func (g *grouper) find(id pcommon.TraceID, last uint32) uint32 {
	if int(last) < len(g.parts) && g.parts[last].ID == id {
		return last
	}
	i, found := g.index[id]
	if !found {
		i, g.index[id], g.parts = uint32(len(g.parts)), uint32(len(g.parts)), append(g.parts, decide.Part{ID: id})
	}
	return i
}

// finish returns the parts, and gives g back.
func (g *grouper) finish() []decide.Part {
	const mostReused = 4096
	parts := g.parts
	if len(parts) <= mostReused {
		parts, g.parts = slices.Clone(parts), slices.Delete(parts, 0, len(parts))
		clear(g.index)
		groupers.Put(g)
	}
	return parts
}

// Scan encodes td, and judges each span. The request shares no memory with td.
func (s *Scanner) Scan(ctx context.Context, td ptrace.Traces) *Request {
	r := &Request{Tenant: tenant.Of(ctx, s.TenantKeys), Owners: make([]uint32, 0, td.SpanCount())}
	r.OTLP, _ = new(ptrace.ProtoMarshaler).MarshalTraces(td) // it has no way to fail
	g, i := groupers.Get().(*grouper), uint32(0)
	s.Policies.Summarize(ctx, td, func(span ptrace.Span, sum evidence.Summary) {
		i = g.find(span.TraceID(), i)
		part := &g.parts[i]
		if s.Counted != nil && s.Counted(part.ID, span.SpanID()) {
			sum.Spans, sum.Bytes = 0, 0
		}
		part.Summary.Merge(sum)
		part.HasError = part.HasError || span.Status().Code() == ptrace.StatusCodeError
		for j := 0; len(part.Links) < s.MaxLinks && j < span.Links().Len(); j++ {
			if to := span.Links().At(j).TraceID(); !to.IsEmpty() && to != part.ID && !slices.Contains(part.Links, to) {
				part.Links = append(part.Links, to)
			}
		}
		r.Owners = append(r.Owners, i)
	})
	r.Parts = g.finish()
	return r
}
