package otlp

import (
	"slices"
	"sync"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/ptrace"
)

// Span is what policies ask of one. It borrows the request, and the next span overwrites it.
type Span struct {
	TraceID    pcommon.TraceID
	SpanID     pcommon.SpanID
	Start, End uint64
	Flags      uint32
	Status     ptrace.StatusCode
	TraceState string
	Links      []pcommon.TraceID
	// Attributes and Resource have the first value of each key that was asked for.
	Attributes, Resource []Value
	// Root says that it has no parent.
	Root bool
	// NewResource is set on the first span of each.
	NewResource bool
	// Whole decodes it, its resource and its scope. They need not lie inside each other.
	Whole func() (ptrace.ResourceSpans, ptrace.ScopeSpans, ptrace.Span)
}

// Value is an attribute's. Each field is zero for another Type.
type Value struct {
	Found  bool
	Type   pcommon.ValueType
	Bool   bool
	Str    string
	Int    int64
	Double float64
}

func valuesOf(values []Value, keys []string, m pcommon.Map) {
	for i, key := range keys {
		values[i] = Value{}
		if v, ok := m.Get(key); ok {
			values[i] = Value{Found: true, Type: v.Type(), Bool: v.Bool(), Str: v.Str(), Int: v.Int(), Double: v.Double()}
		}
	}
}

// walker is where Walk is.
type walker struct {
	facts  Span
	values []Value
	rs     ptrace.ResourceSpans
	ss     ptrace.ScopeSpans
	span   ptrace.Span
}

var walkers = sync.Pool{New: func() any {
	w := new(walker)
	w.facts.Whole = func() (ptrace.ResourceSpans, ptrace.ScopeSpans, ptrace.Span) { return w.rs, w.ss, w.span }
	return w
}}

// Walk shows decoded spans as a Scanner shows encoded ones, but for their Links.
func Walk(td ptrace.Traces, keys []string, each func(*Span, ptrace.Span)) {
	w := walkers.Get().(*walker)
	s := &w.facts
	w.values = slices.Grow(w.values[:0], 2*len(keys))[:2*len(keys)]
	s.Attributes, s.Resource = w.values[:len(keys)], w.values[len(keys):]
	for i := range td.ResourceSpans().Len() {
		w.rs, s.NewResource = td.ResourceSpans().At(i), true
		valuesOf(s.Resource, keys, w.rs.Resource().Attributes())
		for j := range w.rs.ScopeSpans().Len() {
			w.ss = w.rs.ScopeSpans().At(j)
			for k := range w.ss.Spans().Len() {
				span := w.ss.Spans().At(k)
				s.TraceID, s.SpanID, s.Start, s.End = span.TraceID(), span.SpanID(), uint64(span.StartTimestamp()), uint64(span.EndTimestamp())
				s.Flags, s.Status, s.TraceState, w.span = span.Flags(), span.Status().Code(), span.TraceState().AsRaw(), span
				s.Root = span.ParentSpanID().IsEmpty()
				valuesOf(s.Attributes, keys, span.Attributes())
				each(s, span)
				s.NewResource = false
			}
		}
	}
	clear(w.values)
	*w = walker{facts: Span{Whole: s.Whole}, values: w.values}
	walkers.Put(w)
}
