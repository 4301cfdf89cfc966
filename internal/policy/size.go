package policy

import (
	"math/bits"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/ptrace"
)

// A sizer divides a resource's OTLP protobuf bytes among its spans. A trace's first span under a
// resource or scope also pays for that, since the trace would need a copy if it were sent alone.
type sizer struct {
	headers   bool
	resource  int                       // bytes beside its scopes
	scopes    map[ptrace.ScopeSpans]int // bytes beside their spans
	spans     []int                     // of all scopes, in order
	done      int                       // spans that next has returned
	lastScope map[pcommon.TraceID]ptrace.ScopeSpans
}

// field is the size of a nested message with its tag and length.
func field(size int) int { return 1 + (bits.Len(uint(size)|1)+6)/7 + size }

// enterResource measures rs. Without headers, only the spans count.
func (z *sizer) enterResource(rs ptrace.ResourceSpans, headers bool) {
	var m ptrace.ProtoMarshaler
	z.headers = headers
	z.spans = z.spans[:0]
	z.done = 0
	if headers {
		z.scopes = map[ptrace.ScopeSpans]int{}
	}
	inScopes := 0
	for _, ss := range rs.ScopeSpans().All() {
		inSpans := 0
		for _, span := range ss.Spans().All() {
			size := field(m.SpanSize(span))
			z.spans = append(z.spans, size)
			inSpans += size
		}
		if headers {
			size := field(m.ScopeSpansSize(ss))
			z.scopes[ss] = size - inSpans
			inScopes += size
		}
	}
	if headers {
		z.resource = field(m.ResourceSpansSize(rs)) - inScopes
		z.lastScope = map[pcommon.TraceID]ptrace.ScopeSpans{}
	}
}

// next returns the bytes of the resource's next span.
func (z *sizer) next(scope ptrace.ScopeSpans, id pcommon.TraceID) uint64 {
	size := z.spans[z.done]
	z.done++
	if !z.headers {
		return uint64(size)
	}
	last, seen := z.lastScope[id]
	if !seen {
		size += z.resource
	}
	if !seen || last != scope {
		size += z.scopes[scope]
		z.lastScope[id] = scope
	}
	return uint64(size)
}
