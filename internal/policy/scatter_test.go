package policy_test

import (
	"context"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/ptrace"
	"pgregory.net/rapid"

	"github.com/tailbatch/tailbatch/internal/evidence"
	"github.com/tailbatch/tailbatch/internal/policy"
	"github.com/tailbatch/tailbatch/internal/policy/example"
	"github.com/tailbatch/tailbatch/internal/policy/policytest"
)

// scattered is one trace under random policies and options.
type scattered struct {
	set   *policy.Set
	id    pcommon.TraceID
	nodes []evidence.Summary // of the nodes that hold any of its spans
	spans []evidence.Summary
	whole evidence.Summary
	want  evidence.Verdict
}

// checkEach counts, for each property, the traces on which its premise held.
func checkEach(t *rapid.T, traces []*scattered, properties []func(*rapid.T, scattered) bool, applied []int) {
	for _, s := range traces {
		for i, property := range properties {
			if property(t, *s) {
				applied[i]++
			}
		}
	}
}

// The properties share their cases, since drawing and compiling those is most of the work.
// Each reports whether its premise held, and that must happen.
func TestPropertiesOfScatteredTraces(t *testing.T) {
	t.Parallel()
	properties := []func(*rapid.T, scattered) bool{
		causeIsAPolicyThatMatched, earlyIsNeverOverturned, someNodeNominatesWhatExactPoliciesKeep, keepsByIDIsFinal, directNeedsOneSpan, mergeIgnoresOrder,
	}
	v, applied := policytest.Small(), make([]int, len(properties))
	rapid.Check(t, func(t *rapid.T) {
		cfgs, err := policytest.Load(policytest.AnyPolicies(v).Draw(t, "policies"))
		require.NoError(t, err)
		td := policytest.Traces(v).Draw(t, "traces")
		parts := policytest.Scatter(td, rapid.IntRange(1, 10).Draw(t, "nodes"), rapid.Uint64().Draw(t, "seed"))
		for _, o := range []policy.Options{
			{},
			{Thresholds: true},
			{RecordPolicies: true},
			{RecordPolicies: true, FirstMatch: true, Thresholds: rapid.Bool().Draw(t, "thresholds")},
		} {
			set, err := policy.Compile(cfgs, o)
			require.NoError(t, err)
			checkEach(t, scatter(set, parts), properties, applied)
		}
	})
	require.NotContains(t, applied, 0)
}

func scatter(set *policy.Set, parts []ptrace.Traces) []*scattered {
	var all []*scattered
	byID := map[pcommon.TraceID]*scattered{}
	for _, part := range parts {
		set.Summarizer.Summarize(context.Background(), part, func(span ptrace.Span, sum evidence.Summary) {
			id := span.TraceID()
			if byID[id] == nil {
				byID[id] = &scattered{set: set, id: id}
				all = append(all, byID[id])
			}
			byID[id].spans = append(byID[id].spans, sum)
		})
		for id, sum := range example.Summarize(set, part) {
			byID[id].nodes = append(byID[id].nodes, sum)
			byID[id].whole.Merge(sum)
		}
	}
	for _, s := range all {
		s.want = set.Rules.Decide(s.id, s.whole, set.NewBudgets(), 0)
	}
	return all
}

func earlyIsNeverOverturned(t *rapid.T, s scattered) (decided bool) {
	var merged evidence.Summary
	for _, local := range slices.Concat([]evidence.Summary{{}}, s.nodes) {
		merged.Merge(local)
		for _, sum := range []evidence.Summary{local, merged} {
			if got := s.set.Rules.DecideEarly(s.id, sum); got.Kind != evidence.Undecided {
				require.Equal(t, s.want, got)
				require.NotEqual(t, evidence.Pass, got.Kind)
				decided = true
			}
		}
	}
	return decided
}

func someNodeNominatesWhatExactPoliciesKeep(t *rapid.T, s scattered) bool {
	if s.want.Kind != evidence.Keep {
		return false
	}
	require.True(t, s.set.Nominator.Nominates(s.id, s.whole, 0), "one node with every span is always exact")
	ds := s.set.Describe()
	exact := !slices.ContainsFunc(ds, func(d policy.Description) bool { return !d.Exact }) ||
		slices.ContainsFunc(s.want.Policies, func(i uint16) bool { return ds[i].Exact })
	if exact {
		require.True(t, slices.ContainsFunc(s.nodes, func(sum evidence.Summary) bool { return s.set.Nominator.Nominates(s.id, sum, 0) }))
	}
	return exact
}

func keepsByIDIsFinal(t *rapid.T, s scattered) bool {
	keeps := s.set.Rules.KeepsByID(s.id)
	require.Equal(t, s.set.Rules.DecideEarly(s.id, evidence.Summary{}).Kind == evidence.Keep, keeps)
	if keeps {
		require.True(t, s.set.Rules.UsesID())
		for _, sum := range s.nodes {
			require.Equal(t, s.want, s.set.Rules.DecideEarly(s.id, sum))
		}
	}
	return keeps
}

func directNeedsOneSpan(t *rapid.T, s scattered) bool {
	if !s.set.Rules.DecidesPerSpan() {
		return false
	}
	got := evidence.Verdict{Kind: evidence.Pass}
	for _, sum := range s.spans {
		if v := s.set.Rules.DecideEarly(s.id, sum); v.Kind != evidence.Undecided {
			require.Equal(t, s.want, v)
			got = v
		}
	}
	require.Equal(t, s.want, got)
	return got.Kind == evidence.Keep
}

func mergeIgnoresOrder(t *rapid.T, s scattered) bool {
	var got evidence.Summary
	for _, sum := range slices.Backward(s.spans) {
		got.Merge(sum)
	}
	require.Equal(t, s.whole, got)
	return len(s.nodes) > 1
}
