package policy_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/tailbatch/tailbatch/internal/evidence"
	"github.com/tailbatch/tailbatch/internal/policy"
	"github.com/tailbatch/tailbatch/internal/policy/example"
	"github.com/tailbatch/tailbatch/internal/policy/policytest"
)

// drawPresumingPolicies adds what random policies seldom have together: a drop, and a keep that needs no span.
func drawPresumingPolicies(t *rapid.T) []map[string]any {
	const overTwenty = `type: latency, latency: {threshold_ms: 20}`
	legs := rapid.SampledFrom([]string{
		example.IsError, example.Not(example.IsError), overTwenty, example.IsLarge, example.Not(example.IsLarge), example.Half, example.TenPerSec,
		`type: trace_state, trace_state: {key: vendor, values: [a]}`,
	})
	var added []string
	if rapid.Bool().Draw(t, "keep") {
		added = append(added, rapid.SampledFrom([]string{example.Half, example.Not(example.IsError), example.Always}).Draw(t, "keep"))
	}
	if rapid.Bool().Draw(t, "drop") {
		added = append(added, example.Drop(rapid.SliceOfN(legs, 1, 3).Draw(t, "legs")...))
	}
	random := policytest.AnyPolicies(policytest.Small()).Draw(t, "policies")
	return rapid.Permutation(slices.Concat(random, example.Parse(t, added...))).Draw(t, "order")
}

// The properties share their cases, since drawing and compiling those is most of the work.
// Each reports whether its premise held, and that must happen.
func TestPropertiesOfSilence(t *testing.T) {
	t.Parallel()
	properties := []func(*rapid.T, scattered) bool{silenceIsAKeep, silentNodesAgree, answersThatDoNotMatterChangeNoVerdict}
	applied := make([]int, len(properties))
	rapid.Check(t, func(t *rapid.T) {
		for range 3 {
			cfgs, err := policytest.Load(drawPresumingPolicies(t))
			require.NoError(t, err)
			td := policytest.Traces(policytest.Small()).Draw(t, "traces")
			parts := policytest.Scatter(td, rapid.IntRange(1, 10).Draw(t, "nodes"), rapid.Uint64().Draw(t, "seed"))
			all := rapid.Bool().Draw(t, "all summaries")
			for _, o := range []policy.Options{{}, {Thresholds: true}, {RecordPolicies: true, FirstMatch: rapid.Bool().Draw(t, "first")}} {
				o.AllSummaries = all
				set, err := policy.Compile(cfgs, o)
				require.NoError(t, err)
				checkEach(t, scatter(set, parts), properties, applied)
			}
		}
	})
	require.NotContains(t, applied, 0)
}

func (s scattered) decide(sum evidence.Summary) evidence.Verdict {
	return s.set.Rules.Decide(s.id, sum, s.set.NewBudgets(), 0)
}

func (s scattered) isKeptInSilence() bool {
	called := s.set.Stamper.DependsOnSpans() && s.set.Nominator.NeedsBriefs() && s.set.Nominator.BriefBounds().ReachedBy(s.whole.Milliseconds(), s.whole.Spans)
	return s.set.Nominator.PresumesKeep(s.id) && !called && !slices.ContainsFunc(s.nodes, func(local evidence.Summary) bool { return s.set.Nominator.ContestsKeep(s.id, local) })
}

func silenceIsAKeep(t *rapid.T, s scattered) bool {
	if !s.isKeptInSilence() {
		return false
	}
	require.Equal(t, evidence.Keep, s.want.Kind)
	return len(s.nodes) > 1 && !s.set.Rules.KeepsByID(s.id)
}

// In silence each node decides on its own spans, and stamps them with that verdict.
func silentNodesAgree(t *rapid.T, s scattered) bool {
	if !s.isKeptInSilence() {
		return false
	}
	want := s.want
	if s.set.Stamper.DependsOnSpans() && slices.ContainsFunc(s.set.Describe(), func(d policy.Description) bool { return !d.Exact }) {
		want = s.decide(s.nodes[0]) // a match that no one node can see is missing from the stamp
	}
	for _, local := range s.nodes {
		require.Equal(t, want, s.decide(local))
	}
	return len(s.nodes) > 1 && s.set.Stamper.DependsOnSpans()
}

// One node nominates. Each of the others answers, or not, on whichever of the earlier summaries it has heard.
func answersThatDoNotMatterChangeNoVerdict(t *rapid.T, s scattered) bool {
	told, spared := slices.Clone(s.nodes[:1]), []evidence.Summary(nil)
	for _, local := range s.nodes[1:] {
		if heard := told[:len(told)-rapid.IntRange(0, len(told)).Draw(t, "unheard")]; s.set.Nominator.CouldChangeVerdict(s.id, mergeAll(heard), local) {
			told = append(told, local)
		} else {
			spared = append(spared, local)
		}
	}
	// Whichever node decides has its own spans as well.
	for _, own := range append(spared, evidence.Summary{}) {
		known := mergeAll(told)
		known.Merge(own)
		require.Equal(t, s.want, s.decide(known))
		if s.want.Kind == evidence.Pass {
			require.Equal(t, s.whole.Conditions, known.Conditions, "a condition that a Pass did not know would reopen it")
		}
	}
	return len(spared) > 0
}

func mergeAll(sums []evidence.Summary) (all evidence.Summary) {
	for _, sum := range sums {
		all.Merge(sum)
	}
	return all
}

// The properties above would hold if little were presumed, and nearly every node objected and answered.
func TestObjectionsAreRare(t *testing.T) {
	t.Parallel()
	var (
		health, slow = example.Attr("path", "/health"), example.During(1, 500)
		dropHealth   = example.Drop(example.IsHealth)
		record       = policy.Options{RecordPolicies: true}
	)
	for name, c := range map[string]struct {
		options           policy.Options
		policies          []string
		span              example.SpanOption
		presumes, objects bool
	}{
		"no leg of the drop":        {policies: []string{example.Always, example.IsError, dropHealth}, span: example.Failed, presumes: true},
		"the drop":                  {policies: []string{example.Always, dropHealth}, span: health, presumes: true, objects: true},
		"its common leg":            {policies: []string{example.Always, example.Drop(example.IsHealth, example.IsError)}, span: health, presumes: true},
		"its rare leg":              {policies: []string{example.Always, example.Drop(example.IsHealth, example.IsError)}, span: example.Failed, presumes: true, objects: true},
		"not, open":                 {policies: []string{example.Not(example.IsHealth)}, span: example.Plain, presumes: true},
		"not, refuted":              {policies: []string{example.Not(example.IsHealth)}, span: health, presumes: true, objects: true},
		"a keep needs a span":       {policies: []string{example.IsError, dropHealth}, span: example.Failed},
		"a keep needs a budget":     {policies: []string{example.TenPerSec}, span: example.Plain},
		"a drop needs no condition": {policies: []string{example.Always, example.Drop(example.IsSlow)}, span: example.Plain},
		"the stamp stays":           {options: record, policies: []string{example.Always, example.IsSlow}, span: example.Plain, presumes: true},
		"the stamp grows":           {options: record, policies: []string{example.Always, example.IsSlow}, span: slow, presumes: true, objects: true},
		"an owner would call":       {options: policy.Options{RecordPolicies: true, AllSummaries: true}, policies: []string{example.Always, example.IsSlow}, span: example.Plain, presumes: true},
	} {
		t.Run(name, func(t *testing.T) {
			set := example.Compile(t, c.options, c.policies...)
			require.Equal(t, c.presumes, set.Nominator.PresumesKeep(example.SomeID))
			assert.Equal(t, c.objects, c.presumes && set.Nominator.ContestsKeep(example.SomeID, example.Summary(set, c.span)))
		})
	}
}

func TestAnswersAreRare(t *testing.T) {
	t.Parallel()
	health, dropHealth := example.Attr("path", "/health"), example.Drop(example.IsHealth)
	for name, c := range map[string]struct {
		policies      []string
		others, local example.SpanOption
		matters       bool
	}{
		"kept, and no leg of the drop": {[]string{example.IsError, example.IsSlow, example.TenPerSec, dropHealth}, example.Failed, example.Plain, false},
		"kept, but for the drop":       {[]string{example.IsError, dropHealth}, example.Failed, health, true},
		"kept twice":                   {[]string{example.IsError, example.IsHealth}, example.Failed, health, false},
		"the same leg":                 {[]string{example.And(example.IsError, example.IsHealth)}, example.Failed, example.Failed, false},
		"the other leg":                {[]string{example.And(example.IsError, example.IsHealth)}, example.Failed, health, true},
		"any span can make it slow":    {[]string{example.And(example.IsError, example.IsSlow)}, example.Failed, example.Plain, true},
		"slow already":                 {[]string{example.And(example.IsSlow, example.Not(example.IsHealth))}, example.During(1, 500), example.Plain, false},
		"slow, but for a probe":        {[]string{example.And(example.IsSlow, example.Not(example.IsHealth))}, example.During(1, 500), health, true},
		"any span costs":               {[]string{example.TenPerSec}, example.Plain, example.Plain, true},
	} {
		set := example.Compile(t, policy.Options{}, c.policies...)
		assert.Equal(t, c.matters, set.Nominator.CouldChangeVerdict(example.SomeID, example.Summary(set, c.others), example.Summary(set, c.local)), name)
	}
}
