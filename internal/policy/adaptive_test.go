package policy_test

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/tailbatch/tailbatch/internal/evidence"
	"github.com/tailbatch/tailbatch/internal/policy"
	"github.com/tailbatch/tailbatch/internal/policy/example"
	"github.com/tailbatch/tailbatch/internal/policy/policytest"
)

const adaptive = `type: adaptive, adaptive: {keys: [route], spans_per_second: 100, max_keys: 10}`

// adapt gives a set 30 seconds of one-span traces, and returns how many it kept in the last ten.
func adapt(set *policy.Set, perSecond int, spans func(i int, id pcommon.TraceID) example.SpanOption) (kept int, counts []evidence.KeyCount) {
	rates, random := set.NewAdaptiveRates(0), rand.New(rand.NewPCG(1, 1))
	for second := range time.Duration(30) {
		td := ptrace.NewTraces()
		for i := range perSecond {
			id := example.RandomID(random)
			if span := spans(i, id); span != nil {
				example.AppendTrace(td, id, span)
			}
		}
		if n := example.Sample(set, td).SpanCount(); second >= 20 {
			kept += n
		}
		counts = rates.Adjust((second+1)*time.Second, 1)
	}
	return kept, counts
}

func TestAdaptiveBoundsItsKeys(t *testing.T) {
	t.Parallel()
	n := 0
	kept, counts := adapt(example.Compile(t, policy.Options{}, adaptive), 2000, func(int, pcommon.TraceID) example.SpanOption {
		n++
		return example.Attr("route", fmt.Sprint("/user/", n))
	})
	assert.LessOrEqual(t, len(counts), 11)
	assert.InEpsilon(t, 1000, kept, 0.15, "the rest are thinned out as one key")
}

func TestAdaptiveMeetsItsGoalAfterHeadSampling(t *testing.T) {
	t.Parallel()
	kept, _ := adapt(example.Compile(t, policy.Options{}, adaptive), 4000, func(_ int, id pcommon.TraceID) example.SpanOption {
		if id[9] < 0xc0 {
			return nil
		}
		return example.State("ot=th:c")
	})
	assert.InEpsilon(t, 1000, kept, 0.15)
}

func TestAdaptiveLetsAFinalKeepGoAtOnce(t *testing.T) {
	t.Parallel()
	set := example.Compile(t, policy.Options{}, adaptive, example.IsError)
	assert.Equal(t, evidence.Verdict{Kind: evidence.Keep}, set.Rules.DecideEarly(pcommon.TraceID{1}, example.Summary(set, example.Failed)))
	assert.Equal(t, evidence.Verdict{}, set.Rules.DecideEarly(pcommon.TraceID{1}, example.Summary(set, example.Plain)), "another span may raise its chance")
}

func TestAdaptiveIsOneAndLive(t *testing.T) {
	t.Parallel()
	configs, err := policytest.Load(example.Parse(t, adaptive, adaptive))
	require.NoError(t, err)
	_, err = policy.Compile(configs, policy.Options{})
	assert.ErrorContains(t, err, "only one adaptive")
	_, err = policy.Compile(configs[:1], policy.Options{TextAttributes: true})
	assert.ErrorContains(t, err, "not for a job")
}

func TestTimingsCountNoTraffic(t *testing.T) {
	t.Parallel()
	set := example.Compile(t, policy.Options{}, adaptive)
	sampled := false
	set.NewTimings().Sample(t.Context(), func() ptrace.Traces {
		sampled = true
		return example.Trace(example.Plain)
	})
	require.True(t, sampled)
	assert.Empty(t, set.NewAdaptiveRates(0).Adjust(time.Second, 1))
	example.Summary(set, example.Plain)
	assert.Len(t, set.NewAdaptiveRates(0).Adjust(time.Second, 1), 1)
}
