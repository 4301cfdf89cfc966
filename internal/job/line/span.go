package line

import (
	"math"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/ptrace"
)

// Attributes of a span that came from a line.
const (
	// RawLineKey holds the line: a string, or bytes if it is not UTF-8.
	RawLineKey = "tailbatch.raw_line"
	// StreamKey and LineKey say where a job's kept span came from. LineKey counts span lines from 1.
	StreamKey = "tailbatch.stream"
	LineKey   = "tailbatch.line"
	// RereadKey is true on a span whose line had left the window, and was read again.
	RereadKey = "tailbatch.reread"
)

// SpanOptions says what a span holds beside its ids, name, times and status.
type SpanOptions struct {
	// Tags gives it the tags as attributes, and a resource with its service and host.
	Tags    bool
	RawLine bool
	// Padded leaves on the raw line any spaces and tabs at its end.
	Padded bool
	// Bundle asks for kept lines in a Bundler instead.
	Bundle       bool
	DurationUnit time.Duration
}

// A request is full at fullWeight. Its encoding is at most a few times that,
// or a few times its one long line: under gRPC's 4 MiB.
const (
	fullWeight = 512 << 10
	spanWeight = 128
)

// SpanBuilder collects spans into one request.
type SpanBuilder struct {
	options   SpanOptions
	traces    ptrace.Traces
	resources map[origin]int
	// order lists, for each resource, which calls of Add gave its spans.
	order  [][]int
	spans  int
	weight int
}

type origin struct{ service, host string }

// NewSpanBuilder returns an empty Builder.
func NewSpanBuilder(o SpanOptions) *SpanBuilder {
	return &SpanBuilder{options: o, traces: ptrace.NewTraces(), resources: map[origin]int{}}
}

// Len is the number of spans added.
func (b *SpanBuilder) Len() int { return b.spans }

// Fits reports whether the request has room for text.
func (b *SpanBuilder) Fits(text []byte) bool { return b.spans == 0 || b.weight+len(text) <= fullWeight }

// Traces returns the request.
func (b *SpanBuilder) Traces() ptrace.Traces { return b.traces }

// Order tells, for each span in the request's order, which call of Add gave it.
func (b *SpanBuilder) Order() []int { return slices.Concat(b.order...) }

// Add appends the span of a line that a scan has accepted.
func (b *SpanBuilder) Add(text []byte, isError bool) ptrace.Span {
	f, _ := Parse(text)
	var from origin
	if b.options.Tags {
		from = origin{validUTF8(f.Service), validUTF8(f.Host)}
	}
	span := b.spansOf(from).AppendEmpty()
	b.spans++
	b.weight += len(text) + spanWeight

	span.SetTraceID(f.TraceID)
	span.SetSpanID(f.SpanID)
	span.SetParentSpanID(f.ParentID)
	span.SetName(validUTF8(f.Name))
	start := min(f.Start, math.MaxInt64/1000) * 1000
	length := int64(min(max(f.Duration*float64(b.options.DurationUnit), 0), 1<<62))
	span.SetStartTimestamp(pcommon.Timestamp(start))
	span.SetEndTimestamp(pcommon.Timestamp(start) + pcommon.Timestamp(length))
	if isError {
		span.Status().SetCode(ptrace.StatusCodeError)
	}
	if b.options.Tags {
		putTags(span, validUTF8(f.Tags))
	}
	if b.options.RawLine {
		span.Attributes().EnsureCapacity(span.Attributes().Len() + 3) // a job adds two more
		if utf8.Valid(text) {
			span.Attributes().PutStr(RawLineKey, string(text))
		} else {
			span.Attributes().PutEmptyBytes(RawLineKey).FromRaw(text)
		}
	}
	return span
}

func (b *SpanBuilder) spansOf(from origin) ptrace.SpanSlice {
	i, ok := b.resources[from]
	if !ok {
		i = len(b.order)
		b.resources[from] = i
		b.order = append(b.order, nil)
		rs := b.traces.ResourceSpans().AppendEmpty()
		rs.ScopeSpans().AppendEmpty()
		if b.options.Tags {
			rs.Resource().Attributes().PutStr("service.name", from.service)
			rs.Resource().Attributes().PutStr("host.name", from.host)
		}
	}
	b.order[i] = append(b.order[i], b.spans)
	return b.traces.ResourceSpans().At(i).ScopeSpans().At(0).Spans()
}

var spanKinds = map[string]ptrace.SpanKind{
	"internal": ptrace.SpanKindInternal,
	"server":   ptrace.SpanKindServer,
	"client":   ptrace.SpanKindClient,
	"producer": ptrace.SpanKindProducer,
	"consumer": ptrace.SpanKindConsumer,
}

// putTags keeps the last value of a repeated key.
func putTags(span ptrace.Span, tags string) {
	attrs := span.Attributes()
	if n := strings.Count(tags, "&") + 1; n <= 128 {
		attrs.EnsureCapacity(n)
		for key, value := range Tags(tags) {
			attrs.PutStr(key, value)
		}
	} else {
		// PutStr searches the map, which is quadratic in a line of many tags.
		all := map[string]any{}
		for key, value := range Tags(tags) {
			all[key] = value
		}
		_ = attrs.FromRaw(all) // strings cannot fail
	}
	if kind, ok := attrs.Get("span.kind"); ok {
		span.SetKind(spanKinds[kind.Str()])
	}
}

// validUTF8 copies text into a string that protobuf accepts.
func validUTF8(text []byte) string {
	if utf8.Valid(text) {
		return string(text)
	}
	return strings.ToValidUTF8(string(text), "\ufffd")
}
