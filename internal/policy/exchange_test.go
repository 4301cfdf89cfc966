package policy_test

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tailbatch/tailbatch/internal/evidence"
	"github.com/tailbatch/tailbatch/internal/policy"
)

// The properties in scatter_test.go would hold if Early never decided and every node nominated.
// These cases pin down that neither is so.
func TestEarlyIsPromptAndNominatesIsRare(t *testing.T) {
	var (
		health, slow = attr("path", "/health"), during(1, 500)
		record       = policy.Options{RecordPolicies: true}
		first        = policy.Options{RecordPolicies: true, FirstMatch: true}
		w3c          = policy.Options{Thresholds: true}
	)
	for name, c := range map[string]struct {
		options   policy.Options
		policies  []string
		span      spanOption
		early     evidence.Kind
		nominates bool
	}{
		"no match":                 {policies: []string{isError, isSlow}, span: plain},
		"error":                    {policies: []string{isError, tenPerSec}, span: failed, early: evidence.Keep, nominates: true},
		"slow":                     {policies: []string{isSlow}, span: slow, early: evidence.Keep, nominates: true},
		"error under a drop":       {policies: []string{isError, drop(isHealth)}, span: failed, nominates: true},
		"veto":                     {policies: []string{always, drop(isHealth)}, span: health, early: evidence.Veto},
		"half a drop":              {policies: []string{isError, drop(isHealth, isSlow)}, span: health},
		"drop ruled out":           {policies: []string{isError, drop(isHealth, not(isError))}, span: failed, early: evidence.Keep, nominates: true},
		"and, rare leg":            {policies: []string{and(isSlow, isHealth, isError)}, span: failed, nominates: true},
		"and, common leg":          {policies: []string{and(isSlow, isHealth, isError)}, span: health},
		"and, latency leg":         {policies: []string{and(isSlow, isHealth)}, span: slow},
		"not, refuted":             {policies: []string{not(isHealth)}, span: health},
		"not, open":                {policies: []string{not(isHealth)}, span: plain, nominates: true},
		"budget":                   {policies: []string{and(tenPerSec, isError)}, span: failed, nominates: true},
		"budget, no match":         {policies: []string{and(tenPerSec, isError)}, span: plain},
		"list can grow":            {options: record, policies: []string{isError, isHealth}, span: failed, nominates: true},
		"first match is known":     {options: first, policies: []string{isError, isHealth}, span: failed, early: evidence.Keep, nominates: true},
		"an earlier one can match": {options: first, policies: []string{isHealth, isError}, span: failed, nominates: true},
		"threshold is least":       {options: w3c, policies: []string{half, isError}, span: failed, early: evidence.Keep, nominates: true},
		"threshold can fall":       {options: w3c, policies: []string{half, isError}, span: state("ot=rv:ffffffffffffff"), nominates: true},
		"rv passes":                {options: w3c, policies: []string{half, tenth}, span: state("ot=rv:80000000000000"), early: evidence.Keep, nominates: true},
		"rv fails":                 {options: w3c, policies: []string{half}, span: state("ot=rv:7fffffffffffff")},
	} {
		t.Run(name, func(t *testing.T) {
			set := compile(t, c.options, c.policies...)
			sum := summary(set, c.span)
			assert.Equal(t, c.early, set.Early(someID, sum).Kind)
			assert.Equal(t, c.nominates, set.Nominates(someID, sum))
		})
	}
}

func TestAnIDLegRationsNominations(t *testing.T) {
	alone := compile(t, policy.Options{}, tenth)
	for _, set := range []*policy.Set{
		compile(t, policy.Options{}, and(isError, tenth)),
		compile(t, policy.Options{}, drop(isHealth), tenth),
	} {
		r, sum, kept := rand.New(rand.NewPCG(3, 3)), summary(set, failed), 0
		for range 2000 {
			id := randomID(r)
			require.Equal(t, alone.KeepsByID(id), set.Nominates(id, sum))
			require.False(t, set.KeepsByID(id))
			if alone.KeepsByID(id) {
				kept++
			}
		}
		require.InDelta(t, 200, kept, 50)
	}
}

func TestShortcuts(t *testing.T) {
	for _, c := range []struct {
		options                    policy.Options
		policies                   []string
		direct, usesID, statusOnly bool
	}{
		{policy.Options{}, []string{isError}, true, false, true},
		{policy.Options{}, []string{isError, tenth}, true, true, true},
		{policy.Options{}, []string{and(isHealth, tenth)}, true, false, false},
		{policy.Options{}, []string{and(isHealth, isError)}, false, false, false},
		{policy.Options{}, []string{always, drop(isError)}, false, false, true},
		{policy.Options{}, []string{always, drop(isError, half)}, false, true, true},
		{policy.Options{}, []string{isSlow}, false, false, false},
		{policy.Options{}, []string{isLarge, tenPerSec}, false, false, true},
		{policy.Options{}, []string{"type: bytes_limiting, bytes_limiting: {bytes_per_second: 1}"}, false, false, false},
		{policy.Options{RecordPolicies: true}, []string{isError}, true, false, true},
		{policy.Options{RecordPolicies: true}, []string{tenth, isError}, false, false, true},
		{policy.Options{RecordPolicies: true, FirstMatch: true}, []string{tenth, isError}, false, true, true},
		{policy.Options{Thresholds: true}, []string{tenth}, false, false, false},
	} {
		set := compile(t, c.options, c.policies...)
		assert.Equal(t, c.direct, set.Direct(), "Direct: %v", c)
		assert.Equal(t, c.usesID, set.UsesID(), "UsesID: %v", c)
		ifError, ifUnset, ok := set.StatusLeaves()
		if assert.Equal(t, c.statusOnly, ok, "StatusLeaves: %v", c) && ok {
			assert.Equal(t, summary(set, failed).Leaves, ifError)
			assert.Equal(t, summary(set, plain).Leaves, ifUnset)
		}
	}
}

func TestDescribe(t *testing.T) {
	policies := []string{isError, isSlow, isLarge, and(isSlow, isError), not(isSlow), tenPerSec, always, tenth}
	want := []policy.Description{
		{Name: "a", Exact: true},
		{Name: "b", Condition: "one node's spans of the trace cover at least 101 ms"},
		{Name: "c", Condition: "one node holds at least 5 of the trace's spans"},
		{Name: "d", Exact: true},
		{Name: "e", Exact: true, NominatesAll: true},
		{Name: "f", Exact: true, NominatesAll: true},
		{Name: "g", Exact: true},
		{Name: "h", Exact: true},
	}
	require.Equal(t, want, compile(t, policy.Options{}, policies...).Describe())

	want[1], want[2] = policy.Description{Name: "b", Exact: true}, policy.Description{Name: "c", Exact: true}
	want[6].NominatesAll = true
	want = append(want, policy.Description{Name: "i", Exact: true})
	require.Equal(t, want, compile(t, policy.Options{AllSummaries: true}, append(policies, drop(isSlow))...).Describe())
}
