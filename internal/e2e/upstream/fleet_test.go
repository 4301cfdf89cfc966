package upstream

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/ptrace"
	"pgregory.net/rapid"

	"github.com/tailbatch/tailbatch/internal/lab/corpus"
	"github.com/tailbatch/tailbatch/internal/live/core"
	"github.com/tailbatch/tailbatch/internal/live/sim"
	"github.com/tailbatch/tailbatch/internal/policy"
	"github.com/tailbatch/tailbatch/internal/policy/example"
	"github.com/tailbatch/tailbatch/internal/policy/policytest"
)

// requireAsUpstream scatters td over fleets, and over most of a window. It reports whether some spans were kept and some not.
func requireAsUpstream(t require.TestingT, raw []map[string]any, td ptrace.Traces, seed uint64) bool {
	kept, err := sampled(raw, td)
	require.NoError(t, err)
	want := policytest.SpanIDs(kept)
	for _, all := range []bool{true, false} {
		set := example.CompileRaw(t, policy.Options{AllSummaries: all}, raw)
		if slices.ContainsFunc(set.Describe(), func(d policy.Description) bool { return !d.Exact }) {
			require.False(t, all)
			continue
		}
		for _, nodes := range []int{1, 3, 10} {
			f := sim.New(nodes, func(c *core.Config) { c.Policies, c.AllSummaries = set, all })
			random := rand.New(rand.NewPCG(seed, 1))
			const waves = 4
			for i, part := range policytest.Scatter(td, waves*nodes, seed) {
				require.NoError(t, f.Nodes[i%nodes].Give("", part))
				if i%nodes == nodes-1 {
					// A node that is slow to read or write must change nothing.
					slow := f.Nodes[random.IntN(nodes)]
					slow.Cut = random.IntN(3) == 0
					f.Run(sim.Wait / waves)
					slow.Cut = false
				}
			}
			f.Run(3 * sim.Wait)
			f.Close()
			var exported []ptrace.Traces
			for _, e := range f.Exports {
				exported = append(exported, e.Traces)
			}
			got := policytest.SpanIDs(exported...)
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
	for name, load := range map[string]func(testing.TB) ptrace.Traces{"demo": corpus.Demo, "hotel": corpus.Hotel} {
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
