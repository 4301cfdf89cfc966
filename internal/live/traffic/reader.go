package traffic

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"time"
	"unique"

	"github.com/open-telemetry/opentelemetry-collector-contrib/pkg/sampling"
	"github.com/zeebo/xxh3"
	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/tailbatch/tailbatch/internal/otlp"
	"github.com/tailbatch/tailbatch/internal/wire"
)

var (
	kindNames   = []string{"SPAN_KIND_UNSPECIFIED", "SPAN_KIND_INTERNAL", "SPAN_KIND_SERVER", "SPAN_KIND_CLIENT", "SPAN_KIND_PRODUCER", "SPAN_KIND_CONSUMER"}
	statusNames = []string{"STATUS_CODE_UNSET", "STATUS_CODE_OK", "STATUS_CODE_ERROR"}
)

func nameOf[Code ~int32](names []string, code Code) string {
	if code < 0 || int(code) >= len(names) {
		return ""
	}
	return names[code]
}

// attribute is a key, and its index among those that a scan finds.
type attribute struct {
	key   string
	index int
}

// Reader turns scanned spans into Readings. It never changes, so it is safe for concurrent use.
type Reader struct {
	// Keys are the attributes that the scan must find.
	Keys []string

	spans *SpanMetrics
	graph *ServiceGraph

	service, namespace                                attribute
	spanDimensions, graphDimensions, peers, databases []attribute
	omitsName, omitsKind, omitsStatus                 bool
}

// NewReader adds the attributes that it needs to those that the scan finds anyway.
func (c *Counter) NewReader(keys []string) *Reader {
	r := &Reader{Keys: slices.Clone(keys), spans: c.config.Spans, graph: c.config.Graph}
	ask := func(keys ...string) (all []attribute) {
		for _, key := range keys {
			if !slices.Contains(r.Keys, key) {
				r.Keys = append(r.Keys, key)
			}
			all = append(all, attribute{key, slices.Index(r.Keys, key)})
		}
		return all
	}
	r.service, r.namespace = ask(serviceLabel)[0], ask(namespaceLabel)[0]
	if s := r.spans; s != nil {
		for _, d := range s.Dimensions {
			r.spanDimensions = append(r.spanDimensions, ask(d.Name)...)
		}
		r.omitsName = slices.Contains(s.ExcludeDimensions, nameLabel)
		r.omitsKind = slices.Contains(s.ExcludeDimensions, kindLabel)
		r.omitsStatus = slices.Contains(s.ExcludeDimensions, statusLabel)
	}
	if g := r.graph; g != nil {
		r.graphDimensions, r.peers, r.databases = ask(g.Dimensions...), ask(g.VirtualNodePeerAttributes...), ask(g.DatabaseNameAttributes...)
	}
	return r
}

// Reading is what one request adds to the counts. It shares no memory with the request. The zero value is empty.
type Reading struct {
	// keys has each span's, end to end.
	keys   []byte
	spans  []spanCount
	halves []half

	// These are of the last span.
	service, namespace, traceState string
	weight                         float64
	// sides has that of the last half of each kind, which the next one most often has too.
	sides [ptrace.SpanKindConsumer + 1]unique.Handle[wire.CallSide]
}

type spanCount struct {
	keyEnd   int
	duration time.Duration
	weight   uint64
}

// Reset empties it, and keeps its memory.
func (r *Reading) Reset() { *r = Reading{keys: r.keys[:0], spans: r.spans[:0], halves: r.halves[:0]} }

// IsFull reports whether it should be added before more is read. Each span has a copy of its labels, so a reading can be far larger than its request.
func (r *Reading) IsFull() bool { return len(r.keys) > 256<<10 || len(r.spans)+len(r.halves) > 8192 }

// Read must be shown every span of a request, in order. One that is counted elsewhere adds nothing.
func (r *Reader) Read(into *Reading, tenant uint64, span *otlp.Span, isCountedElsewhere bool) {
	r.readResource(into, span)
	if isCountedElsewhere {
		return
	}
	if r.spans != nil {
		into.keys = r.appendKey(into.keys, into, span)
		into.spans = append(into.spans, spanCount{len(into.keys), span.Duration(), into.weightOf(span.TraceState)})
	}
	if r.graph != nil {
		r.readHalves(into, tenant, span)
	}
}

func (r *Reader) readResource(into *Reading, span *otlp.Span) {
	if !span.NewResource {
		return
	}
	if service, _ := r.service.ofResource(span); service != into.service || service == "" {
		into.service = strings.Clone(cmp.Or(service, otlp.NoService))
	}
	if namespace, _ := r.namespace.ofResource(span); namespace != into.namespace {
		into.namespace = strings.Clone(namespace)
	}
}

// appendKey writes the values in the order of spanLabels.
func (r *Reader) appendKey(key []byte, in *Reading, span *otlp.Span) []byte {
	var status, kind, name string
	if !r.omitsStatus {
		status = nameOf(statusNames, span.Status)
	}
	if !r.omitsKind {
		kind = nameOf(kindNames, span.Kind)
	}
	if !r.omitsName {
		name = cleanText(span.Name)
	}
	key = appendValues(key, in.service, status, in.namespace, kind, name)
	for i, d := range r.spanDimensions {
		value, found := d.ofSpan(span)
		if !found {
			value, found = d.ofResource(span)
		}
		if !found {
			value = r.spans.Dimensions[i].Default
		}
		key = appendValues(key, value)
	}
	return key
}

// weightOf is how many spans one stands for, if a sampler before this one has written ot=th. A fraction is rounded at random.
func (r *Reading) weightOf(traceState string) uint64 {
	if !strings.Contains(traceState, "th:") {
		return 1
	}
	if traceState != r.traceState {
		r.traceState, r.weight = strings.Clone(traceState), 1
		if parsed, err := sampling.NewW3CTraceState(r.traceState); err == nil {
			if threshold, found := parsed.OTelValue().TValueThreshold(); found {
				r.weight = threshold.AdjustedCount()
			}
		}
	}
	whole, fraction := math.Modf(r.weight)
	if rand.Float64() < fraction {
		whole++
	}
	return uint64(whole)
}

func (r *Reader) readHalves(into *Reading, tenant uint64, span *otlp.Span) {
	if span.Kind < ptrace.SpanKindServer || span.Kind > ptrace.SpanKindConsumer {
		return
	}
	side := wire.CallSide{
		Service: into.service, Failed: span.Status == ptrace.StatusCodeError,
		IsServer: span.Kind == ptrace.SpanKindServer || span.Kind == ptrace.SpanKindConsumer, IsMessaging: span.Kind >= ptrace.SpanKindProducer,
	}
	var dimensions []byte
	for _, d := range r.graphDimensions {
		value, _ := d.ofResourceOrSpan(span)
		dimensions = appendValues(dimensions, value)
	}
	side.Dimensions = string(dimensions)
	h := half{waitingHalf: waitingHalf{duration: span.Duration()}}
	if !side.IsServer {
		side.Peer = firstOf(r.databases, span, attribute.ofResourceOrSpan)
		h.isWhole = side.Peer != ""
		if !h.isWhole {
			side.Peer = firstOf(r.peers, span, attribute.ofSpan)
		}
	}
	if last := &into.sides[span.Kind]; *last == (unique.Handle[wire.CallSide]{}) || last.Value() != side {
		*last = unique.Make(side) // it copies the strings
	}
	h.side = into.sides[span.Kind]
	add := func(trace pcommon.TraceID, caller pcommon.SpanID) {
		h.key = callKey(tenant, trace, caller)
		into.halves = append(into.halves, h)
	}
	switch {
	case !side.IsServer:
		add(span.TraceID, span.SpanID)
	case side.IsMessaging && len(span.Links) > 0:
		for i, trace := range span.Links {
			if !trace.IsEmpty() && !span.LinkedSpans[i].IsEmpty() {
				add(trace, span.LinkedSpans[i])
			}
		}
	default:
		h.isWhole = span.Root
		add(span.TraceID, span.Parent)
	}
}

// callKey is the same for both spans of a call.
func callKey(tenant uint64, trace pcommon.TraceID, caller pcommon.SpanID) uint64 {
	var ids [len(trace) + len(caller)]byte
	copy(ids[copy(ids[:], trace[:]):], caller[:])
	return xxh3.HashSeed(ids[:], tenant) >> (64 - 8*wire.CallKeyBytes)
}

func firstOf(attributes []attribute, span *otlp.Span, valueOf func(attribute, *otlp.Span) (string, bool)) string {
	for _, a := range attributes {
		if span.Attributes[a.index].Found || span.Resource[a.index].Found {
			if value, _ := valueOf(a, span); value != "" {
				return value
			}
		}
	}
	return ""
}

func (a attribute) ofResourceOrSpan(span *otlp.Span) (string, bool) {
	if value, found := a.ofResource(span); found {
		return value, true
	}
	return a.ofSpan(span)
}

func (a attribute) ofSpan(span *otlp.Span) (string, bool) {
	return a.text(&span.Attributes[a.index], func() pcommon.Map {
		_, _, decoded := span.Whole()
		return decoded.Attributes()
	})
}

func (a attribute) ofResource(span *otlp.Span) (string, bool) {
	return a.text(&span.Resource[a.index], func() pcommon.Map {
		decoded, _, _ := span.Whole()
		return decoded.Resource().Attributes()
	})
}

// text may borrow the request. It decodes only for a list, a map or bytes.
func (a attribute) text(v *otlp.Value, decode func() pcommon.Map) (_ string, found bool) {
	switch v.Type {
	case pcommon.ValueTypeEmpty, pcommon.ValueTypeStr:
		return cleanText(v.Str), v.Found
	case pcommon.ValueTypeInt:
		return strconv.FormatInt(v.Int, 10), true
	case pcommon.ValueTypeBool:
		return strconv.FormatBool(v.Bool), true
	case pcommon.ValueTypeDouble:
		return pcommon.NewValueDouble(v.Double).AsString(), true
	default:
		if value, ok := decode().Get(a.key); ok {
			return cleanText(value.AsString()), true
		}
		return "", true
	}
}
