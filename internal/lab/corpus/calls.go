package corpus

import (
	"encoding/binary"
	"fmt"
	"math/rand/v2"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/ptrace"
)

// Calls returns seeded requests of one span each, in random order, with every kind of call that a service graph knows.
func Calls(seed uint64, calls int) (requests []ptrace.Traces) {
	random := rand.New(rand.NewPCG(seed, 0))
	add := func(trace pcommon.TraceID, kind ptrace.SpanKind, parent pcommon.SpanID) ptrace.Span {
		requests = append(requests, ptrace.NewTraces())
		rs := requests[len(requests)-1].ResourceSpans().AppendEmpty()
		rs.Resource().Attributes().PutStr("service.name", fmt.Sprint("service-", random.IntN(4)))
		rs.Resource().Attributes().PutStr("region", "north")
		span := rs.ScopeSpans().AppendEmpty().Spans().AppendEmpty()
		span.SetTraceID(trace)
		span.SetSpanID(pcommon.SpanID(binary.LittleEndian.AppendUint64(nil, random.Uint64())))
		span.SetParentSpanID(parent)
		span.SetKind(kind)
		span.SetName(fmt.Sprint("operation-", random.IntN(3)))
		span.Status().SetCode(ptrace.StatusCode(random.IntN(3)))
		span.TraceState().FromRaw([]string{"", "", "ot=th:c", "vendor=th:8"}[random.IntN(4)])
		span.SetStartTimestamp(1e18)
		// Half of them end on a whole millisecond, as the buckets do.
		span.SetEndTimestamp(pcommon.Timestamp(1e18 + random.Int64N(12)*1e6 + random.Int64N(2)*random.Int64N(1<<random.IntN(35))))
		if random.IntN(2) == 0 {
			span.Attributes().PutInt("code", 200+random.Int64N(2))
		}
		return span
	}
	for range calls {
		trace := pcommon.TraceID(binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(nil, random.Uint64()), random.Uint64()))
		root := add(trace, ptrace.SpanKindServer, pcommon.SpanID{}).SpanID()
		switch random.IntN(10) {
		case 0:
			add(trace, ptrace.SpanKindClient, root).Attributes().PutStr([]string{"db.name", "db.namespace"}[random.IntN(2)], "orders")
		case 1:
			add(trace, ptrace.SpanKindClient, root).Attributes().PutStr([]string{"peer.service", "db.system", "other"}[random.IntN(3)], "far")
		case 2:
			add(trace, ptrace.SpanKindConsumer, add(trace, ptrace.SpanKindProducer, root).SpanID())
		case 3:
			producer := add(trace, ptrace.SpanKindProducer, root)
			for range random.IntN(4) {
				link := add(pcommon.TraceID{1}, ptrace.SpanKindConsumer, pcommon.SpanID{}).Links().AppendEmpty()
				link.SetTraceID(trace)
				link.SetSpanID(producer.SpanID())
			}
		case 4:
			add(trace, ptrace.SpanKindServer, add(trace, ptrace.SpanKindInternal, root).SpanID())
		default:
			add(trace, ptrace.SpanKindServer, add(trace, ptrace.SpanKindClient, root).SpanID())
		}
	}
	random.Shuffle(len(requests), func(i, j int) { requests[i], requests[j] = requests[j], requests[i] })
	return requests
}
