package upstream

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/featuregate"
	"go.opentelemetry.io/collector/pdata/ptrace"
	"pgregory.net/rapid"

	"github.com/tailbatch/tailbatch/internal/lab/corpus"
	"github.com/tailbatch/tailbatch/internal/lab/replay"
	"github.com/tailbatch/tailbatch/internal/policy"
	"github.com/tailbatch/tailbatch/internal/policy/example"
	"github.com/tailbatch/tailbatch/internal/policy/policytest"
)

// agree checks that both keep the same spans, and reports whether that was some but not all.
func agree(t require.TestingT, raw []map[string]any, td ptrace.Traces) bool {
	want, err := sampled(raw, td)
	require.NoError(t, err)
	got := example.Sample(example.CompileRaw(t, policy.Options{}, raw), td)
	require.Equal(t, policytest.SpanIDs(want), policytest.SpanIDs(got), "%v", raw)
	return 0 < got.SpanCount() && got.SpanCount() < td.SpanCount()
}

func TestDecideAgreesWithUpstream(t *testing.T) {
	v, runs, selective := policytest.Small(), 0, 0
	rapid.Check(t, func(t *rapid.T) {
		runs++
		if agree(t, policytest.Policies(v).Draw(t, "policies"), policytest.Traces(v).Draw(t, "traces")) {
			selective++
		}
	})
	require.Greater(t, selective, runs/3, "the generators must exercise the policies")
}

func TestDecideAgreesWithUpstreamOnCorpus(t *testing.T) {
	for name, load := range map[string]func(testing.TB) ptrace.Traces{"demo": corpus.Demo, "hotel": corpus.Hotel} {
		t.Run(name, func(t *testing.T) {
			td := load(t)
			policies, selective := policytest.Policies(policytest.VocabularyOf(td)), 0
			for seed := range 15 {
				if agree(t, policies.Example(seed), td) {
					selective++
				}
			}
			require.Positive(t, selective)
		})
	}
}

func TestProbabilisticKeepsUpstreamsIDs(t *testing.T) {
	r, td := rand.New(rand.NewPCG(1, 1)), ptrace.NewTraces()
	for range 2000 {
		example.AppendTrace(td, example.RandomID(r), example.Plain)
	}
	for _, block := range []string{"sampling_percentage: 0.7", "sampling_percentage: 33.3, hash_salt: pepper", "sampling_percentage: 99"} {
		require.True(t, agree(t, example.Parse(t, "type: probabilistic, probabilistic: {"+block+"}"), td))
	}
}

func TestThresholdsAgreeWithUpstreamOnHeadSampledTraces(t *testing.T) {
	const gate = "processor.tailsamplingprocessor.usetracestate"
	require.NoError(t, featuregate.GlobalRegistry().Set(gate, true))
	t.Cleanup(func() { require.NoError(t, featuregate.GlobalRegistry().Set(gate, false)) })

	r, td := rand.New(rand.NewPCG(2, 2)), ptrace.NewTraces()
	for i := range 600 {
		head := example.State([]string{"ot=th:0", "ot=th:c,vendor=a", fmt.Sprintf("ot=rv:%014x;th:4", r.Uint64()>>8)}[i%3])
		example.AppendTrace(td, example.RandomID(r), head, []example.SpanOption{example.Plain, example.Plain, example.Failed, example.Attr("path", "/health")}[i%4])
	}
	states := func(td ptrace.Traces) map[string][]string {
		byTrace := map[string][]string{}
		for span := range replay.Spans(td) {
			id := span.TraceID().String()
			byTrace[id] = append(byTrace[id], span.TraceState().AsRaw())
		}
		return byTrace
	}
	raw := example.Parse(t, example.Tenth, example.IsError, example.And(example.IsHealth, example.Half))
	want, err := sampled(raw, td)
	require.NoError(t, err)
	require.Positive(t, want.SpanCount())
	require.Equal(t, states(want), states(example.Sample(example.CompileRaw(t, policy.Options{Thresholds: true}, raw), td)))
}
