package window_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/ptrace"
	"pgregory.net/rapid"

	"github.com/tailbatch/tailbatch/internal/policy"
	"github.com/tailbatch/tailbatch/internal/policy/policytest"
	"github.com/tailbatch/tailbatch/internal/window"
)

// requireAsUpstream scatters td over fleets, and over most of a window. It reports whether some spans were kept and some not.
func requireAsUpstream(t require.TestingT, raw []map[string]any, td ptrace.Traces, seed uint64) bool {
	kept, err := policytest.Upstream(raw, td)
	require.NoError(t, err)
	want := policytest.SpanIDs(kept)
	for _, all := range []bool{true, false} {
		set := compileRaw(t, policy.Options{AllSummaries: all}, raw)
		if slices.ContainsFunc(set.Describe(), func(d policy.Description) bool { return !d.Exact }) {
			require.False(t, all)
			continue
		}
		for _, nodes := range []int{1, 3, 10} {
			f := fleetOf(t, nodes, func(c *window.LiveConfig) { c.Policies, c.AllSummaries = set, all })
			random := rand.New(rand.NewPCG(seed, 1))
			const waves = 4
			for i, part := range policytest.Scatter(td, waves*nodes, seed) {
				f.give(i%nodes, 0, part)
				if i%nodes == nodes-1 {
					// A node that is slow to read or write must change nothing.
					slow := f.nodes[random.IntN(nodes)]
					slow.cut = random.IntN(3) == 0
					f.run(fleetWait / waves)
					slow.cut = false
				}
			}
			f.settle()
			var got []string
			for _, span := range f.kept {
				got = append(got, fmt.Sprintf("%s/%s", span.TraceID(), span.SpanID()))
			}
			slices.Sort(got)
			require.Equal(t, want, got, "%d nodes, all summaries: %t, policies: %v", nodes, all, raw)
		}
	}
	return len(want) > 0 && len(want) < td.SpanCount()
}

func TestFleetKeepsWhatUpstreamKeeps(t *testing.T) {
	v, telling := policytest.Small(), 0
	rapid.Check(t, func(t *rapid.T) {
		if requireAsUpstream(t, policytest.Policies(v).Draw(t, "policies"), policytest.Traces(v).Draw(t, "traces"), rapid.Uint64().Draw(t, "seed")) {
			telling++
		}
	})
	require.Positive(t, telling)
}

func TestFleetKeepsWhatUpstreamKeepsOfTheCorpus(t *testing.T) {
	for name, load := range map[string]func(testing.TB) ptrace.Traces{"demo": policytest.DemoCorpus, "hotel": policytest.HotelCorpus} {
		t.Run(name, func(t *testing.T) {
			td := load(t)
			policies, telling := policytest.Policies(policytest.VocabularyOf(td)), 0
			for seed := 0; telling < 3; seed++ {
				require.Less(t, seed, 30, "the policies keep everything or nothing")
				if requireAsUpstream(t, policies.Example(seed), td, uint64(seed)) {
					telling++
				}
			}
		})
	}
}
