package policy_test

import (
	"context"
	"math"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/tailbatch/tailbatch/internal/evidence"
	"github.com/tailbatch/tailbatch/internal/policy"
	"github.com/tailbatch/tailbatch/internal/policy/example"
	"github.com/tailbatch/tailbatch/internal/policy/policytest"
)

func TestBadTimestampsMakeNoLatency(t *testing.T) {
	t.Parallel()
	set := example.Compile(t, policy.Options{}, example.IsSlow)
	for name, spans := range map[string][]example.SpanOption{
		"none":                {example.Plain},
		"no start":            {example.During(0, 9000)},
		"no end":              {example.During(9000, 0)},
		"reversed":            {example.During(9000, 1)},
		"end before start":    {example.During(9000, 0), example.During(0, 1)},
		"none beside sound":   {example.Plain, example.During(9000, 9001), example.Plain},
		"reversed near epoch": {example.During(2, 1), example.During(9000, 9001)},
	} {
		assert.Zero(t, example.Sample(set, example.Trace(spans...)).SpanCount(), name)
	}
	require.Equal(t, 3, example.Sample(set, example.Trace(example.During(1, 0), example.Plain, example.During(0, 500))).SpanCount())
}

func TestOddSpansDoNoHarm(t *testing.T) {
	t.Parallel()
	set := example.Compile(t, policy.Options{}, example.IsError, example.IsLarge)
	sum := example.Summary(set, func(s ptrace.Span) { s.Status().SetCode(-1) }, func(s ptrace.Span) { s.Status().SetCode(3) })
	require.Equal(t, evidence.Summary{Spans: 2}, sum)
	sum.Merge(evidence.Summary{Spans: math.MaxUint64})
	require.Equal(t, evidence.Keep, set.Rules.DecideEarly(pcommon.TraceID{}, sum).Kind)
}

func TestTextAttributes(t *testing.T) {
	t.Parallel()
	policies := []string{
		`type: numeric_attribute, numeric_attribute: {key: n, min_value: 400}`,
		`type: boolean_attribute, boolean_attribute: {key: b, value: true}`,
	}
	text, typed := example.Compile(t, policy.Options{TextAttributes: true}, policies...), example.Compile(t, policy.Options{}, policies...)
	for c, want := range map[[2]string]int{
		{"n", "400"}: 1, {"n", "400.5"}: 1, {"n", "399"}: 0, {"n", ""}: 0, {"n", "Inf"}: 0, {"n", "500s"}: 0,
		{"b", "true"}: 1, {"b", "True"}: 1, {"b", "1"}: 1, {"b", "false"}: 0, {"b", "yes"}: 0,
	} {
		td := example.Trace(example.Attr(c[0], c[1]))
		assert.Equal(t, want, example.Sample(text, td).SpanCount(), c)
		assert.Zero(t, example.Sample(typed, td).SpanCount(), c)
	}
}

func TestBytesAreEachTracesSizeAlone(t *testing.T) {
	t.Parallel()
	set := example.Compile(t, policy.Options{}, `type: bytes_limiting, bytes_limiting: {bytes_per_second: 1}`)
	td := policytest.Traces(policytest.Small()).Example(1)
	// Put the first resource's spans in two traces, which then share it.
	shared := td.ResourceSpans().At(0).ScopeSpans().At(0).Spans()
	shared.At(0).CopyTo(shared.AppendEmpty())
	shared.At(0).SetTraceID(example.SomeID)

	for id, sum := range example.Summarize(set, td) {
		alone := ptrace.NewTraces()
		td.CopyTo(alone)
		alone.ResourceSpans().RemoveIf(func(rs ptrace.ResourceSpans) bool {
			rs.ScopeSpans().RemoveIf(func(ss ptrace.ScopeSpans) bool {
				ss.Spans().RemoveIf(func(s ptrace.Span) bool { return s.TraceID() != id })
				return ss.Spans().Len() == 0
			})
			return rs.ScopeSpans().Len() == 0
		})
		// Only the shared length prefixes can differ.
		require.InDelta(t, new(ptrace.ProtoMarshaler).TracesSize(alone), sum.Bytes, 2)
	}
	require.Zero(t, example.Summary(example.Compile(t, policy.Options{}, example.IsError), example.Plain).Bytes)
}

func TestBytesOfTextDoNotDependOnBatches(t *testing.T) {
	t.Parallel()
	set := example.Compile(t, policy.Options{TextAttributes: true}, `type: bytes_limiting, bytes_limiting: {bytes_per_second: 1}`)
	apart := example.Summary(set, example.Failed)
	apart.Merge(example.Summary(set, example.Plain))
	require.Positive(t, apart.Bytes)
	require.Equal(t, apart, example.Summary(set, example.Failed, example.Plain))
}

func TestSetIsSafeForConcurrentUse(t *testing.T) {
	t.Parallel()
	set := example.Compile(t, policy.Options{Thresholds: true}, example.Half,
		`type: string_attribute, string_attribute: {key: url.path, values: [health], enabled_regex_matching: true, cache_max_size: 1}`,
		`type: ottl_condition, ottl_condition: {span: ['IsMatch(name, "^G")'], spanevent: ['name == "exception"']}`)
	td := policytest.Traces(policytest.Small()).Example(1)
	td.MarkReadOnly()
	want := example.Summarize(set, td)
	var wg sync.WaitGroup
	for range 4 {
		wg.Go(func() { assert.Equal(t, want, example.Summarize(set, td)) })
	}
	wg.Wait()
}

var commonPolicies = []string{
	example.Drop(`type: string_attribute, string_attribute: {key: url.path, values: [health], enabled_regex_matching: true}`),
	example.IsError, example.IsSlow, example.Tenth, "type: trace_flags",
	`type: numeric_attribute, numeric_attribute: {key: http.status_code, min_value: 500}`,
}

func TestHotPathsDoNotAllocate(t *testing.T) {
	td := policytest.Traces(policytest.Small()).Example(1)
	for _, policies := range [][]string{commonPolicies, commonPolicies[1:]} {
		set, decided := example.Compile(t, policy.Options{}, policies...), 0
		each := func(span ptrace.Span, sum evidence.Summary) {
			if id := span.TraceID(); set.Rules.DecideEarly(id, sum).Kind != evidence.Undecided || set.Nominator.Nominates(id, sum, 0) {
				decided++
			}
		}
		// Under the race detector a sync.Pool drops a quarter of its items, so some runs allocate. Every run does the same work.
		least := 1.0
		for range 100 {
			least = min(least, testing.AllocsPerRun(1, func() { set.Summarizer.Summarize(context.Background(), td, each) }))
		}
		require.Zero(t, least)
		require.Positive(t, decided)
	}
}

func BenchmarkSummarize(b *testing.B) {
	td := ptrace.NewTraces()
	for seed := range 100 {
		policytest.Traces(policytest.Small()).Example(seed).ResourceSpans().MoveAndAppendTo(td.ResourceSpans())
	}
	set := example.Compile(b, policy.Options{}, commonPolicies...)
	var all evidence.Summary
	for b.Loop() {
		set.Summarizer.Summarize(context.Background(), td, func(_ ptrace.Span, sum evidence.Summary) { all.Merge(sum) })
	}
	require.EqualValues(b, b.N*td.SpanCount(), all.Spans)
	b.ReportMetric(float64(b.Elapsed())/float64(all.Spans), "ns/span")
}

func BenchmarkDecide(b *testing.B) {
	set := example.Compile(b, policy.Options{}, append([]string{example.TenPerSec}, commonPolicies...)...)
	sums, budgets := example.Summarize(set, policytest.Traces(policytest.Small()).Example(1)), set.NewBudgets()
	for b.Loop() {
		for id, sum := range sums {
			if set.Rules.DecideEarly(id, sum).Kind == evidence.Undecided && set.Nominator.Nominates(id, sum, 0) {
				set.Rules.Decide(id, sum, budgets, 0)
			}
		}
	}
	b.ReportMetric(float64(b.Elapsed())/float64(b.N*len(sums)), "ns/trace")
}
