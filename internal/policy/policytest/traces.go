package policytest

import (
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/ptrace"
	"pgregory.net/rapid"
)

// epoch is when every generated trace starts.
const epoch = 1_700_000_000 * time.Second

// Traces generates up to 30 whole traces of up to 12 spans, with unique ids and sound timestamps.
// Some carry ot=th or rv, as after head sampling. It shrinks by the number of traces.
func Traces(v Vocabulary) *rapid.Generator[ptrace.Traces] {
	return rapid.Custom(func(t *rapid.T) ptrace.Traces {
		td := ptrace.NewTraces()
		seed := rapid.Uint64().Draw(t, "seed")
		for i := range 31 - rapid.IntRange(1, 30).Draw(t, "fewer traces") {
			builder{rand.New(rand.NewPCG(seed, uint64(i))), v}.appendTrace(td)
		}
		return td
	})
}

type builder struct {
	r *rand.Rand
	v Vocabulary
}

func choose[T any](r *rand.Rand, options ...T) T { return options[r.IntN(len(options))] }

func (b builder) appendTrace(td ptrace.Traces) {
	var id pcommon.TraceID
	binary.BigEndian.PutUint64(id[:], b.r.Uint64())
	binary.BigEndian.PutUint64(id[8:], b.r.Uint64())
	ot := choose(b.r, "", "", "ot=th:0,", fmt.Sprintf("ot=rv:%014x,", b.r.Uint64()>>8))

	var rs ptrace.ResourceSpans
	var ss ptrace.ScopeSpans
	for i := range choose(b.r, 1, 2, 3, 4, 5, 7, 12) {
		fresh := i == 0 || b.r.IntN(3) == 0
		if fresh {
			rs = td.ResourceSpans().AppendEmpty()
			b.attributes(rs.Resource().Attributes())
		}
		if fresh || b.r.IntN(4) == 0 {
			ss = rs.ScopeSpans().AppendEmpty()
			ss.Scope().SetName(choose(b.r, "first", "first", "second"))
		}
		span := ss.Spans().AppendEmpty()
		span.SetTraceID(id)
		span.SetSpanID(pcommon.SpanID{7: byte(i + 1)})
		span.SetParentSpanID(pcommon.SpanID{7: byte(i)})
		span.TraceState().FromRaw(choose(b.r, "", ot+"other=a", ot+"other=a", ot+"vendor=a", ot+"vendor=b", "vendor=a,NOT VALID"))
		b.fill(span)
	}
}

func (b builder) fill(span ptrace.Span) {
	span.SetName(choose(b.r, b.v.SpanNames...))
	span.SetKind(choose(b.r, ptrace.SpanKindServer, ptrace.SpanKindClient))
	span.SetFlags(choose[uint32](b.r, 0, 0, 0, 0x100, 0x102, 0x101))
	if b.r.IntN(3) == 0 {
		span.Status().SetCode(choose(b.r, ptrace.StatusCodeError, ptrace.StatusCodeOk))
	}
	// The durations fall on, just under and just over the policies' thresholds.
	start := epoch + choose[time.Duration](b.r, 0, 0, 0, 15, 50)*time.Millisecond
	length := choose[time.Duration](b.r, 0, 0, 5, 5, 20, 50)*time.Millisecond + choose(b.r, 0, time.Millisecond-1, time.Millisecond)
	span.SetStartTimestamp(pcommon.Timestamp(start))
	span.SetEndTimestamp(pcommon.Timestamp(start + length))
	b.attributes(span.Attributes())
	for b.r.IntN(5) == 0 {
		span.Events().AppendEmpty().SetName(choose(b.r, b.v.EventNames...))
	}
}

func (b builder) attributes(m pcommon.Map) {
	if a := choose(b.r, b.v.Strings...); b.r.IntN(2) == 0 {
		m.PutStr(a.Key, choose(b.r, a.Values...))
	}
	if a := choose(b.r, b.v.Numbers...); b.r.IntN(3) == 0 {
		m.PutInt(a.Key, choose(b.r, a.Values...))
	}
	if b.r.IntN(3) == 0 {
		m.PutBool(choose(b.r, b.v.Booleans...), b.r.IntN(2) == 0)
	}
}

// Scatter copies each span of td, under its resource and scope, to one of n parts chosen by seed.
func Scatter(td ptrace.Traces, n int, seed uint64) []ptrace.Traces {
	r := rand.New(rand.NewPCG(seed, 0))
	parts := make([]ptrace.Traces, n)
	for i := range parts {
		parts[i] = ptrace.NewTraces()
	}
	for _, rs := range td.ResourceSpans().All() {
		for _, ss := range rs.ScopeSpans().All() {
			copies := map[int]ptrace.SpanSlice{}
			for _, span := range ss.Spans().All() {
				i := r.IntN(n)
				if _, ok := copies[i]; !ok {
					copies[i] = appendHeaders(parts[i], rs, ss)
				}
				span.CopyTo(copies[i].AppendEmpty())
			}
		}
	}
	return parts
}

func appendHeaders(td ptrace.Traces, rs ptrace.ResourceSpans, ss ptrace.ScopeSpans) ptrace.SpanSlice {
	rsCopy := td.ResourceSpans().AppendEmpty()
	rs.Resource().CopyTo(rsCopy.Resource())
	rsCopy.SetSchemaUrl(rs.SchemaUrl())
	ssCopy := rsCopy.ScopeSpans().AppendEmpty()
	ss.Scope().CopyTo(ssCopy.Scope())
	ssCopy.SetSchemaUrl(ss.SchemaUrl())
	return ssCopy.Spans()
}

// Apart returns a copy of each span of td, under its resource and scope.
func Apart(td ptrace.Traces) (all []ptrace.Traces) {
	for _, rs := range td.ResourceSpans().All() {
		for _, ss := range rs.ScopeSpans().All() {
			for _, span := range ss.Spans().All() {
				all = append(all, ptrace.NewTraces())
				span.CopyTo(appendHeaders(all[len(all)-1], rs, ss).AppendEmpty())
			}
		}
	}
	return all
}

// Flatten returns each span of the wanted traces, under its resource and scope, as sorted JSON. A nil wanted takes all.
func Flatten(wanted func(pcommon.TraceID) bool, tds ...ptrace.Traces) []string {
	var all []string
	for _, td := range tds {
		for _, one := range Apart(td) {
			if wanted == nil || wanted(one.ResourceSpans().At(0).ScopeSpans().At(0).Spans().At(0).TraceID()) {
				text, _ := new(ptrace.JSONMarshaler).MarshalTraces(one) // it writes to memory
				all = append(all, string(text))
			}
		}
	}
	slices.Sort(all)
	return all
}
