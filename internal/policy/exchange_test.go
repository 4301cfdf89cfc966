package policy_test

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tailbatch/tailbatch/internal/evidence"
	"github.com/tailbatch/tailbatch/internal/policy"
	"github.com/tailbatch/tailbatch/internal/policy/example"
)

// The properties in scatter_test.go would hold if DecideEarly never decided and every node nominated.
// These cases pin down that neither is so.
func TestEarlyIsPromptAndNominatesIsRare(t *testing.T) {
	t.Parallel()
	var (
		health, slow = example.Attr("path", "/health"), example.During(1, 500)
		record       = policy.Options{RecordPolicies: true}
		first        = policy.Options{RecordPolicies: true, FirstMatch: true}
		w3c          = policy.Options{Thresholds: true}
	)
	for name, c := range map[string]struct {
		options   policy.Options
		policies  []string
		span      example.SpanOption
		early     evidence.Kind
		nominates bool
	}{
		"no match":                 {policies: []string{example.IsError, example.IsSlow}, span: example.Plain},
		"error":                    {policies: []string{example.IsError, example.TenPerSec}, span: example.Failed, early: evidence.Keep, nominates: true},
		"slow":                     {policies: []string{example.IsSlow}, span: slow, early: evidence.Keep, nominates: true},
		"error under a drop":       {policies: []string{example.IsError, example.Drop(example.IsHealth)}, span: example.Failed, nominates: true},
		"veto":                     {policies: []string{example.Always, example.Drop(example.IsHealth)}, span: health, early: evidence.Veto},
		"half a drop":              {policies: []string{example.IsError, example.Drop(example.IsHealth, example.IsSlow)}, span: health},
		"drop ruled out":           {policies: []string{example.IsError, example.Drop(example.IsHealth, example.Not(example.IsError))}, span: example.Failed, early: evidence.Keep, nominates: true},
		"and, rare leg":            {policies: []string{example.And(example.IsSlow, example.IsHealth, example.IsError)}, span: example.Failed, nominates: true},
		"and, common leg":          {policies: []string{example.And(example.IsSlow, example.IsHealth, example.IsError)}, span: health},
		"and, latency leg":         {policies: []string{example.And(example.IsSlow, example.IsHealth)}, span: slow},
		"not, refuted":             {policies: []string{example.Not(example.IsHealth)}, span: health},
		"not, open":                {policies: []string{example.Not(example.IsHealth)}, span: example.Plain, nominates: true},
		"budget":                   {policies: []string{example.And(example.TenPerSec, example.IsError)}, span: example.Failed, nominates: true},
		"budget, no match":         {policies: []string{example.And(example.TenPerSec, example.IsError)}, span: example.Plain},
		"list can grow":            {options: record, policies: []string{example.IsError, example.IsHealth}, span: example.Failed, nominates: true},
		"first match is known":     {options: first, policies: []string{example.IsError, example.IsHealth}, span: example.Failed, early: evidence.Keep, nominates: true},
		"an earlier one can match": {options: first, policies: []string{example.IsHealth, example.IsError}, span: example.Failed, nominates: true},
		"threshold is least":       {options: w3c, policies: []string{example.Half, example.IsError}, span: example.Failed, early: evidence.Keep, nominates: true},
		"threshold can fall":       {options: w3c, policies: []string{example.Half, example.IsError}, span: example.State("ot=rv:ffffffffffffff"), nominates: true},
		"rv passes":                {options: w3c, policies: []string{example.Half, example.Tenth}, span: example.State("ot=rv:80000000000000"), early: evidence.Keep, nominates: true},
		"rv fails":                 {options: w3c, policies: []string{example.Half}, span: example.State("ot=rv:7fffffffffffff")},
	} {
		t.Run(name, func(t *testing.T) {
			set := example.Compile(t, c.options, c.policies...)
			sum := example.Summary(set, c.span)
			assert.Equal(t, c.early, set.Rules.DecideEarly(example.SomeID, sum).Kind)
			assert.Equal(t, c.nominates, set.Nominator.Nominates(example.SomeID, sum, 0))
		})
	}
}

func TestAnIDLegRationsNominations(t *testing.T) {
	t.Parallel()
	alone := example.Compile(t, policy.Options{}, example.Tenth)
	for _, set := range []*policy.Set{
		example.Compile(t, policy.Options{}, example.And(example.IsError, example.Tenth)),
		example.Compile(t, policy.Options{}, example.Drop(example.IsHealth), example.Tenth),
	} {
		r, sum, kept := rand.New(rand.NewPCG(3, 3)), example.Summary(set, example.Failed), 0
		for range 2000 {
			id := example.RandomID(r)
			require.Equal(t, alone.Rules.KeepsByID(id), set.Nominator.Nominates(id, sum, 0))
			require.False(t, set.Rules.KeepsByID(id))
			if alone.Rules.KeepsByID(id) {
				kept++
			}
		}
		require.InDelta(t, 200, kept, 50)
	}
}

func TestShortcuts(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		options                    policy.Options
		policies                   []string
		direct, usesID, statusOnly bool
	}{
		{policy.Options{}, []string{example.IsError}, true, false, true},
		{policy.Options{}, []string{example.IsError, example.Tenth}, true, true, true},
		{policy.Options{}, []string{example.And(example.IsHealth, example.Tenth)}, true, false, false},
		{policy.Options{}, []string{example.And(example.IsHealth, example.IsError)}, false, false, false},
		{policy.Options{}, []string{example.Always, example.Drop(example.IsError)}, false, false, true},
		{policy.Options{}, []string{example.Always, example.Drop(example.IsError, example.Half)}, false, true, true},
		{policy.Options{}, []string{example.IsSlow}, false, false, false},
		{policy.Options{}, []string{example.IsLarge, example.TenPerSec}, false, false, true},
		{policy.Options{}, []string{"type: bytes_limiting, bytes_limiting: {bytes_per_second: 1}"}, false, false, false},
		{policy.Options{RecordPolicies: true}, []string{example.IsError}, true, false, true},
		{policy.Options{RecordPolicies: true}, []string{example.Tenth, example.IsError}, false, false, true},
		{policy.Options{RecordPolicies: true, FirstMatch: true}, []string{example.Tenth, example.IsError}, false, true, true},
		{policy.Options{Thresholds: true}, []string{example.Tenth}, false, false, false},
	} {
		set := example.Compile(t, c.options, c.policies...)
		assert.Equal(t, c.direct, set.Rules.DecidesPerSpan(), "Direct: %v", c)
		assert.Equal(t, c.usesID, set.Rules.UsesID(), "UsesID: %v", c)
		ifError, ifUnset, ok := set.Summarizer.StatusConditions()
		if assert.Equal(t, c.statusOnly, ok, "StatusLeaves: %v", c) && ok {
			assert.Equal(t, example.Summary(set, example.Failed).Conditions, ifError)
			assert.Equal(t, example.Summary(set, example.Plain).Conditions, ifUnset)
		}
	}
}

func TestDescribe(t *testing.T) {
	t.Parallel()
	policies := []string{example.IsError, example.IsSlow, example.IsLarge, example.And(example.IsSlow, example.IsError), example.Not(example.IsSlow), example.TenPerSec, example.Always, example.Tenth}
	want := []policy.Description{
		{Name: "a", Exact: true},
		{Name: "b", Condition: "one node's spans of the trace cover at least 101 ms"},
		{Name: "c", Condition: "one node holds at least 5 of the trace's spans"},
		{Name: "d", Exact: true},
		{Name: "e", Exact: true, NominatesAll: true},
		{Name: "f", Exact: true},
		{Name: "g", Exact: true},
		{Name: "h", Exact: true},
	}
	require.Equal(t, want, example.Compile(t, policy.Options{}, policies...).Describe())

	want[1], want[2] = policy.Description{Name: "b", Exact: true}, policy.Description{Name: "c", Exact: true}
	want[6].NominatesAll = true
	want = append(want, policy.Description{Name: "i", Exact: true})
	require.Equal(t, want, example.Compile(t, policy.Options{AllSummaries: true}, append(policies, example.Drop(example.IsSlow))...).Describe())
}
