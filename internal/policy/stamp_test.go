package policy_test

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/open-telemetry/opentelemetry-collector-contrib/pkg/sampling"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/tailbatch/tailbatch/internal/evidence"
	"github.com/tailbatch/tailbatch/internal/policy"
	"github.com/tailbatch/tailbatch/internal/policy/example"
	"github.com/tailbatch/tailbatch/internal/policy/policytest"
)

func TestStampListsPolicies(t *testing.T) {
	t.Parallel()
	set := example.Compile(t, policy.Options{RecordPolicies: true}, example.Drop(example.IsSlow), example.IsError, example.IsHealth, example.Always)
	v := set.Rules.Decide(example.SomeID, example.Summary(set, example.Failed), set.NewBudgets(), 0)
	require.Equal(t, []uint16{1, 3}, v.Policies)

	span := ptrace.NewSpan()
	set.Stamper.Apply(span, evidence.Verdict{Kind: evidence.Keep, Policies: []uint16{99}})
	require.Equal(t, ptrace.NewSpan(), span)
	v.Policies = append(v.Policies, 99)
	set.Stamper.Apply(span, v)
	require.Equal(t, map[string]any{"tailbatch.policies": []any{"b", "d"}}, span.Attributes().AsRaw())
	require.Empty(t, span.TraceState().AsRaw())
}

func TestStampTouchesNothingByDefault(t *testing.T) {
	t.Parallel()
	set, span := example.Compile(t, policy.Options{}, example.Always), ptrace.NewSpan()
	set.Stamper.Apply(span, evidence.Verdict{Kind: evidence.Keep, Policies: []uint16{0}, Threshold: 1 << 55})
	require.False(t, set.Stamper.DependsOnSpans())
	require.Equal(t, ptrace.NewSpan(), span)
}

func TestStampWritesThreshold(t *testing.T) {
	t.Parallel()
	set := example.Compile(t, policy.Options{Thresholds: true}, example.Always)
	for _, c := range []struct {
		before    string
		threshold uint64
		after     string
	}{
		{"", 0, "ot=th:0"},
		{"a=b,ot=th:4;x:y", 1 << 55, "ot=th:8;x:y,a=b"},
		{"a=b, ot=th:8", 1 << 55, "a=b, ot=th:8"},
		{"ot=th:c", 1 << 55, "ot=th:c"},
		{"ot=rv:ffffffffffffff;th:c", evidence.UnknownThreshold, "ot=rv:ffffffffffffff"},
		{"ot=th:c,a=b", evidence.UnknownThreshold, "a=b"},
		{"NOT VALID", 1 << 55, "ot=th:8,NOT VALID"},
		{"NOT VALID", evidence.UnknownThreshold, "NOT VALID"},
		{"ot=th:0,1a=b", 1 << 55, "ot=th:8,1a=b"},
		{"ot=th:0,Vendor=x,a=", evidence.UnknownThreshold, "Vendor=x,a="},
		{"ot=th:0;rv:12", evidence.UnknownThreshold, "ot=rv:12"},
		{"ot=th:0,ot=th:0", evidence.UnknownThreshold, ""},
		{"ot=th:zz", 1 << 55, ""},
	} {
		span := ptrace.NewSpan()
		span.TraceState().FromRaw(c.before)
		set.Stamper.Apply(span, evidence.Verdict{Kind: evidence.Keep, Threshold: c.threshold})
		require.Equal(t, c.after, span.TraceState().AsRaw())
	}
}

func TestThresholdIsUnknownWhereNoneDescribesTheKeep(t *testing.T) {
	t.Parallel()
	for _, policies := range [][]string{
		{example.TenPerSec}, {example.Not(example.Half)}, {example.Always, example.Drop(example.Half)}, {example.Always, example.Drop(example.Not(example.TenPerSec))},
	} {
		set := example.Compile(t, policy.Options{Thresholds: true}, policies...)
		v := set.Rules.Decide(example.SomeID, oneSpan, set.NewBudgets(), 0)
		require.Equal(t, evidence.Keep, v.Kind, policies)
		require.Equal(t, evidence.UnknownThreshold, v.Threshold, policies)
	}
}

func TestAdjustedCountsAddUp(t *testing.T) {
	t.Parallel()
	const population = 24_000
	r, td := rand.New(rand.NewPCG(5, 5)), ptrace.NewTraces()
	for i := range population {
		id, rv, head := example.RandomID(r), r.Uint64()>>8, ""
		switch i % 3 { // not head-sampled, or at 50% by the id, or at 50% by an rv
		case 1:
			rv, head = sampling.TraceIDToRandomness(id).Unsigned(), "ot=th:8"
		case 2:
			head = fmt.Sprintf("ot=rv:%014x;th:8", rv)
		}
		if kind := []example.SpanOption{example.Plain, example.Plain, example.Failed, example.Attr("path", "/health")}[i%4]; head == "" || rv >= 1<<55 {
			example.AppendTrace(td, id, func(s ptrace.Span) { kind(s); example.State(head)(s) })
		}
	}
	const salted = `type: probabilistic, probabilistic: {sampling_percentage: 30, hash_salt: pepper}`
	for _, policies := range [][]string{
		{example.Tenth, salted, example.IsError},
		{example.And(example.Half, salted)},
		{example.Always, example.Drop(example.IsHealth, example.Not(example.Tenth))},
	} {
		kept, total := example.Sample(example.Compile(t, policy.Options{Thresholds: true}, policies...), td), 0.0
		for span := range policytest.Spans(kept) {
			ts, err := sampling.NewW3CTraceState(span.TraceState().AsRaw())
			require.NoError(t, err)
			total += ts.OTelValue().AdjustedCount()
		}
		require.Less(t, kept.SpanCount(), td.SpanCount())
		require.InEpsilon(t, population, total, 0.04, policies)
	}
}
