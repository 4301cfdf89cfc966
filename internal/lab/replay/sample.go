package replay

import (
	"encoding/binary"
	"errors"
	"iter"
	"math/rand/v2"
	"time"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/ptrace"
)

// Generate returns 1,000 spans of a small shop. Each service's spans are in requests of their own, so every trace is scattered.
func Generate(seed uint64) []ptrace.Traces {
	const traces, perRequest = 200, 25
	services := []string{"frontend", "checkout", "cart", "payment", "postgres"}
	routes := []string{"/products", "/products", "/products", "/products", "/cart", "/cart", "/checkout", "/health"}
	customers := []string{"acme", "globex", "initech", "umbrella", "hooli", "stark", "wayne"}
	random := rand.New(rand.NewPCG(seed, 0))
	var requests []ptrace.Traces
	for depth, service := range services {
		var spans ptrace.SpanSlice
		for trace := range traces {
			if trace%perRequest == 0 {
				requests = append(requests, ptrace.NewTraces())
				rs := requests[len(requests)-1].ResourceSpans().AppendEmpty()
				rs.Resource().Attributes().PutStr("service.name", service)
				spans = rs.ScopeSpans().AppendEmpty().Spans()
			}
			span, route := spans.AppendEmpty(), routes[trace%len(routes)]
			span.SetTraceID(pcommon.TraceID{1, byte(trace)})
			span.SetSpanID(pcommon.SpanID{byte(depth + 1), byte(trace)})
			if depth > 0 {
				span.SetParentSpanID(pcommon.SpanID{byte(depth), byte(trace)})
			} else {
				span.SetKind(ptrace.SpanKindServer)
				span.Attributes().PutStr("customer", customers[trace%len(customers)])
			}
			span.SetName("GET " + route)
			span.Attributes().PutStr("http.route", route)
			span.Attributes().PutEmptyBytes("session").Append(binary.LittleEndian.AppendUint64(nil, random.Uint64())...)
			start := time.Now().Add(time.Duration(depth) * time.Millisecond)
			span.SetStartTimestamp(pcommon.NewTimestampFromTime(start))
			span.SetEndTimestamp(pcommon.NewTimestampFromTime(start.Add(time.Duration(len(services)-depth) * 10 * time.Millisecond)))
		}
	}
	random.Shuffle(len(requests), func(i, j int) { requests[i], requests[j] = requests[j], requests[i] })
	return requests
}

// sample is the requests that every round sends again, under new trace ids.
type sample struct {
	requests []ptrace.Traces
	// spans is in the order of the requests, and firstSpan has each request's first index in it, and then its length.
	spans     []sampleSpan
	firstSpan []int
	// traces lists each trace's spans.
	traces [][]int
	index  map[spanKey]int
}

type sampleSpan struct {
	ptrace.Span
	trace, request int
}

type spanKey struct {
	trace int
	id    pcommon.SpanID
}

func newSample(requests []ptrace.Traces) (*sample, error) {
	s := &sample{index: map[spanKey]int{}, firstSpan: []int{0}}
	traces := map[pcommon.TraceID]int{}
	for _, td := range requests {
		if td.SpanCount() == 0 {
			continue
		}
		own := ptrace.NewTraces()
		td.CopyTo(own)
		for span := range Spans(own) {
			trace, known := traces[span.TraceID()]
			if !known {
				trace = len(traces)
				traces[span.TraceID()] = trace
				s.traces = append(s.traces, nil)
			}
			// The backend tells spans apart by their ids, so a repeated id is changed.
			for id := span.SpanID(); s.has(trace, id); span.SetSpanID(id) {
				binary.BigEndian.PutUint64(id[:], binary.BigEndian.Uint64(id[:])+uint64(len(s.spans)))
			}
			s.index[spanKey{trace, span.SpanID()}] = len(s.spans)
			s.traces[trace] = append(s.traces[trace], len(s.spans))
			s.spans = append(s.spans, sampleSpan{span, trace, len(s.requests)})
		}
		s.requests = append(s.requests, own)
		s.firstSpan = append(s.firstSpan, len(s.spans))
	}
	if len(s.spans) == 0 {
		return nil, errors.New("the sample has no spans")
	}
	return s, nil
}

func (s *sample) has(trace int, id pcommon.SpanID) bool {
	_, ok := s.index[spanKey{trace, id}]
	return ok
}

// SpanCount counts the spans of all the requests.
func SpanCount(requests []ptrace.Traces) (spans int) {
	for _, td := range requests {
		spans += td.SpanCount()
	}
	return spans
}

// Spans yields every span of td, in order.
func Spans(td ptrace.Traces) iter.Seq[ptrace.Span] {
	return func(yield func(ptrace.Span) bool) {
		for _, rs := range td.ResourceSpans().All() {
			for _, ss := range rs.ScopeSpans().All() {
				for _, span := range ss.Spans().All() {
					if !yield(span) {
						return
					}
				}
			}
		}
	}
}
