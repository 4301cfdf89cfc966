package intake_test

import (
	"bytes"
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/ptrace"
	"go.opentelemetry.io/collector/pdata/ptrace/ptraceotlp"
	"google.golang.org/protobuf/encoding/protowire"
	"pgregory.net/rapid"

	"github.com/tailbatch/tailbatch/internal/lab/corpus"
	"github.com/tailbatch/tailbatch/internal/lab/replay"
	"github.com/tailbatch/tailbatch/internal/live/intake"
	"github.com/tailbatch/tailbatch/internal/otlp"
	"github.com/tailbatch/tailbatch/internal/policy"
	"github.com/tailbatch/tailbatch/internal/policy/example"
	"github.com/tailbatch/tailbatch/internal/policy/policytest"
)

func scannerOf(set *policy.Set) *intake.Scanner {
	return &intake.Scanner{Policies: set, MaxLinks: 2, MaxWeight: math.MaxInt}
}

func encode(td ptrace.Traces) []byte {
	data, _ := new(ptrace.ProtoMarshaler).MarshalTraces(td)
	return data
}

// requireAsPdata holds the scan of bytes to pdata: whether they are taken, each trace's verdict, and the spans that can be
// cut out. Without OTTL, which may be left unasked, the summaries must be equal too. It reports whether they were taken.
func requireAsPdata(t require.TestingT, s *intake.Scanner, exact bool, data []byte) bool {
	ctx, request := context.Background(), ptraceotlp.NewExportRequest()
	got, err := s.ScanEncoded(ctx, data, func(int) error { return nil })
	if request.UnmarshalProto(data) != nil {
		require.ErrorIs(t, err, otlp.ErrMalformed)
		return false
	}
	require.NoError(t, err)
	defer s.Reuse(got)
	want := s.Scan(ctx, request.Traces())
	defer s.Reuse(want)
	require.True(t, slices.Equal(want.PartOfSpan, got.PartOfSpan))
	require.Len(t, got.Parts, len(want.Parts))
	for i, part := range got.Parts {
		decide := func(r *intake.Request) string {
			return fmt.Sprint(s.Policies.Rules.Decide(part.ID, r.Parts[i].Summary, s.Policies.NewBudgets(), 0))
		}
		require.Equal(t, decide(want), decide(got))
		if !exact {
			part.Summary.Conditions = want.Parts[i].Summary.Conditions
		}
		require.Equal(t, want.Parts[i], part)
	}
	even := func(id pcommon.TraceID) bool { return id[15]%2 == 0 }
	kept, err := new(ptrace.ProtoUnmarshaler).UnmarshalTraces(otlp.Cut(nil, got.OTLP, func(span int) bool { return even(got.Parts[got.PartOfSpan[span]].ID) }))
	require.NoError(t, err)
	// Through protobuf once more, in which an absent value and an empty one are alike.
	again := func(td ptrace.Traces) ptrace.Traces {
		td, err := new(ptrace.ProtoUnmarshaler).UnmarshalTraces(encode(td))
		require.NoError(t, err)
		return td
	}
	require.Equal(t, policytest.Flatten(even, again(request.Traces())), policytest.Flatten(nil, again(kept)))
	return true
}

// scramble writes a message again as no usual encoder would: in another order, with fields twice, split or unknown,
// with padded numbers, and with the deprecated field for scopes. Now and then the result is not valid.
func scramble(r *rand.Rand, m []byte, depth, oneIn int) []byte {
	var fields [][]byte
	isPair := bytes.Contains(m, []byte("url.path")) || bytes.Contains(m, []byte("retry")) || bytes.Contains(m, []byte("offset"))
	for rest := m; len(rest) > 0; {
		number, wire, size := protowire.ConsumeField(rest)
		if size < 0 {
			return m // it is text
		}
		field := rest[:size]
		rest = rest[size:]
		if wire == protowire.BytesType {
			_, _, at := protowire.ConsumeTag(field)
			body, _ := protowire.ConsumeBytes(field[at:])
			// Down through resources, scopes and spans, to their attributes, events, links and status, and to values.
			if depth == 0 || depth < 3 && number == 2 || number >= 9 && depth == 3 || number == 2 && depth == 4 && isPair {
				body = scramble(r, body, depth+1, oneIn)
			}
			if depth == 1 && number == 2 && r.IntN(4*oneIn) == 0 {
				number = 1000
			}
			field = protowire.AppendBytes(protowire.AppendTag(nil, number, wire), body)
			if r.IntN(4*oneIn) == 0 {
				field = slices.Concat(protowire.AppendTag(nil, number, wire), padded(len(body), byte(2*r.IntN(2))), body)
			}
		}
		if r.IntN(8*oneIn) == 0 && field[0] < 0x80 {
			field = append([]byte{field[0] | 0x80, 0}, field[1:]...)
		}
		fields = append(fields, field)
		if r.IntN(oneIn) == 0 && (depth != 2 || number != 2) {
			fields = append(fields, field)
		}
	}
	if r.IntN(oneIn) == 0 && (depth > 2 || r.IntN(4) == 0) {
		fields = append(fields, [][]byte{{0xa0, 6, 1}, {0xa2, 6, 1, 'x'}, {0xa5, 6, 1, 2, 3, 4}, {0xa3, 6, 0xa4, 6, 0xa0, 6, 1}, {0xa3, 6, 0xa0, 6, 1}}[r.IntN(5)])
	}
	r.Shuffle(len(fields), func(i, j int) { fields[i], fields[j] = fields[j], fields[i] })
	return slices.Concat(fields...)
}

// padded is a varint of ten bytes. pdata ignores all but the lowest bit of the last.
func padded(n int, last byte) (b []byte) {
	for ; len(b) < 9; n >>= 7 {
		b = append(b, byte(n)|0x80)
	}
	return append(b, last)
}

func inside(number protowire.Number, body []byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(nil, number, protowire.BytesType), body)
}

func TestLengthWithBitsToSpareKeepsItsSpans(t *testing.T) {
	plain := encode(example.Trace(example.Plain))
	body, _ := protowire.ConsumeBytes(plain[1:])
	odd := slices.Concat(plain[:1], padded(len(body), 2), body)
	for _, data := range [][]byte{slices.Concat(plain, odd), slices.Concat(odd, plain)} {
		require.True(t, requireAsPdata(t, scannerOf(example.Compile(t, policy.Options{}, example.IsError)), true, data))
		r, err := scannerOf(example.Compile(t, policy.Options{}, example.IsError)).ScanEncoded(t.Context(), data, func(int) error { return nil })
		require.NoError(t, err)
		require.Empty(t, otlp.Cut(nil, r.OTLP, func(int) bool { return false }))
	}
}

func TestOTTLDecodesAResourceOnceAndReservesForAHeavySpan(t *testing.T) {
	s := scannerOf(example.Compile(t, policy.Options{}, `type: ottl_condition, ottl_condition: {span: ['name == "wanted"']}`))
	resource := inside(1, bytes.Repeat(inside(1, inside(1, []byte("key"))), 1000))
	manyScopes := inside(1, slices.Concat(resource, bytes.Repeat(inside(2, inside(2, nil)), 1000)))
	require.Less(t, testing.AllocsPerRun(1, func() { _, _ = s.ScanEncoded(t.Context(), manyScopes, func(int) error { return nil }) }), 50_000.0)

	heavy, reserved := inside(1, inside(2, inside(2, bytes.Repeat(inside(9, nil), 100_000)))), 0
	_, err := s.ScanEncoded(t.Context(), heavy, func(bytes int) error {
		reserved += bytes
		return nil
	})
	require.NoError(t, err)
	require.GreaterOrEqual(t, reserved, otlp.Weight(heavy))
}

func enriched(td ptrace.Traces) ptrace.Traces {
	for span := range replay.Spans(td) {
		id := span.TraceID()
		span.Links().AppendEmpty().SetTraceID(pcommon.TraceID{id[0] % 4})
		switch values := span.Attributes(); id[1] % 8 {
		case 0:
			values.PutDouble("offset", float64(id[2])/20)
		case 1:
			values.PutEmptySlice("url.path").AppendEmpty().SetStr("/health")
		case 2:
			values.PutEmptyBytes("retry").FromRaw(id[:])
		case 3:
			values.PutEmptyMap("http.status_code").PutStr("long", string(make([]byte, 200)))
		case 4:
			span.SetName("Recv.grpc.health.v1.Health.Check")
		case 5:
			values.PutStr("grpc.status_code", "14")
			values.PutBool("error", id[2]%2 == 0)
		}
	}
	return td
}

func TestScanGivesTheAnswersOfPdata(t *testing.T) {
	v, runs, taken := policytest.Small(), 0, 0
	rapid.Check(t, func(t *rapid.T) {
		raw := policytest.AnyPolicies(v).Draw(t, "policies")
		s := scannerOf(example.CompileRaw(t, policy.Options{Thresholds: rapid.Bool().Draw(t, "thresholds"), RecordPolicies: true}, raw))
		data, random := encode(enriched(policytest.Traces(v).Draw(t, "traces"))), rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), 0))
		require.True(t, requireAsPdata(t, s, false, data))
		requireAsPdata(t, s, false, data[:random.IntN(len(data))])
		for _, oneIn := range []int{5, 50, 1 << 20} {
			runs++
			if requireAsPdata(t, s, false, scramble(random, data, 0, oneIn)) {
				taken++
			}
		}
	})
	require.Greater(t, taken, runs/2)
}

func TestScanGivesTheAnswersOfPdataOnTheCorpus(t *testing.T) {
	td := corpus.Demo(t)
	for seed := range 5 {
		require.True(t, requireAsPdata(t, scannerOf(example.CompileRaw(t, policy.Options{}, policytest.Policies(policytest.VocabularyOf(td)).Example(seed))), false, encode(td)))
	}
}

func TestScanStopsAtTheDepthThatPdataDoes(t *testing.T) {
	s, taken := scannerOf(example.Compile(t, policy.Options{}, example.IsError)), map[bool]int{}
	for depth := 30; depth < 55; depth++ {
		for _, nest := range []func(pcommon.Value) pcommon.Value{
			func(v pcommon.Value) pcommon.Value { return v.SetEmptySlice().AppendEmpty() },
			func(v pcommon.Value) pcommon.Value { return v.SetEmptyMap().PutEmpty("k") },
		} {
			taken[requireAsPdata(t, s, true, encode(example.Trace(func(span ptrace.Span) {
				v := span.Attributes().PutEmpty("deep")
				for range depth {
					v = nest(v)
				}
				v.SetStr("end")
			})))]++
		}
	}
	require.Len(t, taken, 2)
}

func TestOTTLDecodesOnlyTheSpansThatItMust(t *testing.T) {
	const condition = `type: ottl_condition, ottl_condition: {span: ['name == "wanted"']}`
	random, apart, together := rand.New(rand.NewPCG(1, 1)), ptrace.NewTraces(), ptrace.NewTraces()
	for range 1000 {
		example.AppendTrace(apart, example.RandomID(random), example.Plain)
	}
	example.AppendTrace(together, example.SomeID, slices.Repeat([]example.SpanOption{func(s ptrace.Span) { s.SetName("wanted") }}, 1000)...)
	allocations := func(td ptrace.Traces, policies ...string) float64 {
		s, data := scannerOf(example.Compile(t, policy.Options{}, policies...)), encode(td)
		return testing.AllocsPerRun(5, func() {
			r, _ := s.ScanEncoded(t.Context(), data, func(int) error { return nil })
			s.Reuse(r)
		})
	}
	all := allocations(apart, condition)
	require.Less(t, allocations(apart, example.And(example.Tenth, condition)), all/5, "the id rules most out")
	require.Less(t, allocations(together, condition), all/50, "the first span answers for the trace")
}

func FuzzScanEncoded(f *testing.F) {
	plain := []string{
		example.IsError, example.IsSlow, example.Tenth, "type: trace_flags", "type: trace_state, trace_state: {key: vendor, values: [a]}",
		"type: string_attribute, string_attribute: {key: url.path, values: [^/health], enabled_regex_matching: true}",
		"type: string_attribute, string_attribute: {key: service.name, values: [cart]}",
		"type: numeric_attribute, numeric_attribute: {key: offset, min_value: 1}", "type: boolean_attribute, boolean_attribute: {key: retry, value: true}",
		"type: health_check", "type: health_check, health_check: {paths: [/buy]}",
		"type: failure, failure: {marks: [http_status, grpc_status]}", "type: failure, failure: {marks: [exception_event]}", "type: failure, failure: {marks: [error_attribute, error_type]}",
		"type: adaptive, adaptive: {keys: [offset, retry, url.path, http.status_code], spans_per_second: 10}",
	}
	exact := scannerOf(example.Compile(f, policy.Options{RecordPolicies: true}, plain...))
	ottl := scannerOf(example.Compile(f, policy.Options{}, `type: ottl_condition, ottl_condition: {span: ['name == "GET" and scope.name == "first"', 'resource.attributes["retry"] == true']}`))
	for seed := range 6 {
		for _, td := range policytest.Apart(enriched(policytest.Traces(policytest.Small()).Example(seed)))[:1] {
			f.Add(encode(td))
			f.Add(scramble(rand.New(rand.NewPCG(uint64(seed), 0)), slices.Concat(encode(td), encode(td)), 0, 3))
		}
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		requireAsPdata(t, exact, true, data)
		requireAsPdata(t, ottl, false, data)
		_, _, err := otlp.NewScanner(nil).Scan(data, math.MaxInt, func(*otlp.Span) error { return nil })
		require.Equal(t, ptraceotlp.NewExportRequest().UnmarshalProto(data) == nil, err == nil, "the scan alone, with no help from pdata")
	})
}
