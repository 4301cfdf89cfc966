package otlp

import (
	"cmp"
	"iter"
	"math"
	"strings"

	"go.opentelemetry.io/collector/pdata/pcommon"
)

const (
	// NoService is what OpenTelemetry's SDKs call a service that has no name.
	NoService = "unknown_service"
	// maxService bounds a name, which becomes a metric's label.
	maxService = 128
)

// children calls each with the fields of one kind, and their sizes, in a message that has been checked.
func children(m []byte, in, wanted kind, each func(body []byte, size int)) {
	var f field
	for r := (reader{most: math.MaxInt}); len(m) > 0; {
		size := len(m)
		m = r.next(m, in, &f)
		if r.err == nil && f.kind == wanted {
			each(f.body, size-len(m))
		}
	}
}

func spansOf(resource []byte, each func(body []byte, size int)) {
	children(resource, resourceSpans, scopeSpans, func(scope []byte, _ int) { children(scope, scopeSpans, span, each) })
}

// Share is some spans of one service. Bytes is their size as fields of their scopes.
type Share struct {
	Service      string
	Spans, Bytes int64
}

// Shares sums the spans of well-formed TracesData by service, without looking inside any. counts is asked about each, in order.
func Shares(data []byte, counts func(span, size int, encoded []byte) bool) (shares []Share) {
	index, next := map[string]int{}, 0
	children(data, tracesData, resourceSpans, func(resource []byte, _ int) {
		var spans, bytes int64
		spansOf(resource, func(span []byte, size int) {
			next++
			if counts(next-1, size, span) {
				spans++
				bytes += int64(size)
			}
		})
		if spans == 0 {
			return
		}
		name := serviceOf(resource)
		i, found := index[name]
		if !found {
			i = len(shares)
			index[name] = i
			shares = append(shares, Share{Service: ServiceName(name)})
		}
		shares[i].Spans += spans
		shares[i].Bytes += bytes
	})
	return shares
}

// serviceOf borrows its result.
func serviceOf(m []byte) (name string) {
	children(m, resourceSpans, resource, func(fields []byte, _ int) {
		children(fields, resource, keyValue, func(pair []byte, _ int) {
			if name == "" && string(keyOf(pair)) == "service.name" {
				name = valueOf(pair).Str
			}
		})
	})
	return name
}

// keyOf reads a KeyValue that has been checked.
func keyOf(pair []byte) []byte {
	if key, value := splitPair(pair); value != nil {
		return key
	}
	return new(reader).last(pair, keyValue, 1, field{}).body
}

// ServiceName is a copy of a service.name, as it is counted.
func ServiceName(name string) string {
	return cmp.Or(strings.Clone(strings.ToValidUTF8(name[:min(len(name), maxService)], "\ufffd")), NoService)
}

// TraceIDs lists the trace id of each span in well-formed TracesData.
func TraceIDs(data []byte) (ids []pcommon.TraceID) {
	children(data, tracesData, resourceSpans, func(resource []byte, _ int) {
		spansOf(resource, func(body []byte, _ int) { ids = append(ids, traceIDOf(new(reader).last(body, span, 1, field{}).body)) })
	})
	return ids
}

// Runs yields each id with how many times in a row it comes.
func Runs(ids []pcommon.TraceID) iter.Seq2[pcommon.TraceID, int] {
	return func(yield func(pcommon.TraceID, int) bool) {
		first := 0
		for i, id := range ids {
			if i+1 < len(ids) && ids[i+1] == id {
				continue
			}
			if !yield(id, i+1-first) {
				return
			}
			first = i + 1
		}
	}
}

// ServiceOf is the ServiceName of well-formed ResourceSpans.
func ServiceOf(resourceSpans []byte) string { return ServiceName(serviceOf(resourceSpans)) }
