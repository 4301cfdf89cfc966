package otlp

import (
	"math"
	"slices"
	"sync"
	"time"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/ptrace"
)

// Span has the parts of a span that policies ask about. It borrows the request, and the next span overwrites it.
type Span struct {
	TraceID    pcommon.TraceID
	SpanID     pcommon.SpanID
	Parent     pcommon.SpanID
	Kind       ptrace.SpanKind
	Start, End uint64
	Flags      uint32
	Status     ptrace.StatusCode
	Name       string
	TraceState string
	// Links and LinkedSpans have the two ids of each link.
	Links       []pcommon.TraceID
	LinkedSpans []pcommon.SpanID
	// Events are the names of its events.
	Events []string
	// Attributes and Resource have the first value of each key that was asked for.
	Attributes, Resource []Value
	// Root says that it has no parent.
	Root bool
	// NewResource is set on the first span of each resource.
	NewResource bool
	// Whole decodes it, its resource and its scope. They need not lie inside each other.
	Whole func() (ptrace.ResourceSpans, ptrace.ScopeSpans, ptrace.Span)
}

// Value is the value of an attribute. Each field is zero for another Type.
type Value struct {
	Found  bool
	Type   pcommon.ValueType
	Bool   bool
	Str    string
	Int    int64
	Double float64
}

// ValueFrom converts a decoded one.
func ValueFrom(v pcommon.Value) Value {
	return Value{Found: true, Type: v.Type(), Bool: v.Bool(), Str: v.Str(), Int: v.Int(), Double: v.Double()}
}

// Duration is 0 for a span that has no start, or that ends before it.
func (s *Span) Duration() time.Duration {
	if s.Start == 0 || s.End < s.Start {
		return 0
	}
	return time.Duration(min(s.End-s.Start, math.MaxInt64))
}

// keyIndex finds a key among those that are asked for. Most are not, and one bit rules those out.
type keyIndex struct {
	keys []string
	// lastBytes has, by the length of a key, a bit for its last byte.
	lastBytes [64]uint64
}

func newKeyIndex(keys []string) keyIndex {
	index := keyIndex{keys: keys}
	for _, key := range keys {
		index.lastBytes[len(key)%64] |= lastByteBit(key)
	}
	return index
}

func lastByteBit(key string) uint64 {
	if key == "" {
		return 1
	}
	return 1 << (key[len(key)-1] % 64)
}

// find returns -1 for a key that is not asked for.
func (x *keyIndex) find(key string) int {
	if x.lastBytes[len(key)%64]&lastByteBit(key) == 0 {
		return -1
	}
	return slices.Index(x.keys, key)
}

func (x *keyIndex) read(m pcommon.Map, into []Value) {
	if len(x.keys) == 0 {
		return
	}
	clear(into)
	for key, v := range m.All() {
		if i := x.find(key); i >= 0 && !into[i].Found {
			into[i] = ValueFrom(v)
		}
	}
}

// forgetEvents empties a list for the next request, so that it holds on to no part of the last.
func forgetEvents(names []string) []string {
	const mostReused = 256
	if cap(names) > mostReused {
		return nil
	}
	clear(names[:cap(names)])
	return names[:0]
}

// walker holds the span that Walk has reached. It is pooled, so that Walk allocates nothing.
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

func (s *Span) readFields(span ptrace.Span) {
	s.TraceID, s.SpanID = span.TraceID(), span.SpanID()
	s.Start, s.End = uint64(span.StartTimestamp()), uint64(span.EndTimestamp())
	s.Flags = span.Flags()
	s.Status = span.Status().Code()
	s.TraceState = span.TraceState().AsRaw()
	s.Name = span.Name()
	s.Parent, s.Kind = span.ParentSpanID(), span.Kind()
	s.Root = s.Parent.IsEmpty()
	s.Links, s.LinkedSpans = s.Links[:0], s.LinkedSpans[:0]
	for _, link := range span.Links().All() {
		s.Links, s.LinkedSpans = append(s.Links, link.TraceID()), append(s.LinkedSpans, link.SpanID())
	}
	s.Events = s.Events[:0]
	for _, event := range span.Events().All() {
		s.Events = append(s.Events, event.Name())
	}
}

// Walk shows decoded spans as a Scanner shows encoded ones. No key may come twice.
func Walk(td ptrace.Traces, keys []string, each func(*Span, ptrace.Span)) {
	w := walkers.Get().(*walker)
	s, index := &w.facts, newKeyIndex(keys)
	w.values = slices.Grow(w.values[:0], 2*len(keys))[:2*len(keys)]
	s.Attributes, s.Resource = w.values[:len(keys)], w.values[len(keys):]
	for i := range td.ResourceSpans().Len() {
		w.rs = td.ResourceSpans().At(i)
		s.NewResource = true
		index.read(w.rs.Resource().Attributes(), s.Resource)
		for j := range w.rs.ScopeSpans().Len() {
			w.ss = w.rs.ScopeSpans().At(j)
			for k := range w.ss.Spans().Len() {
				span := w.ss.Spans().At(k)
				w.span = span
				s.readFields(span)
				index.read(span.Attributes(), s.Attributes)
				each(s, span)
				s.NewResource = false
			}
		}
	}
	clear(w.values)
	*w = walker{facts: Span{Whole: s.Whole, Events: forgetEvents(s.Events)}, values: w.values}
	walkers.Put(w)
}
