package policy_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/tailbatch/tailbatch/internal/policy"
	"github.com/tailbatch/tailbatch/internal/policy/example"
)

// Nodes of different releases compare these hashes, and take a difference for other policies.
func TestHashesAreThoseOfEarlierReleases(t *testing.T) {
	t.Parallel()
	everyType := []string{
		example.IsError, example.IsHealth, example.IsSlow, example.IsLarge, example.Tenth, example.TenPerSec,
		`type: numeric_attribute, numeric_attribute: {key: n, min_value: 3}`,
		`type: boolean_attribute, boolean_attribute: {key: b, value: true, invert_match: true}`,
		`type: trace_state, trace_state: {key: k, values: [v]}`,
		`type: trace_flags`,
		`type: ottl_condition, ottl_condition: {span: ['name == "x"']}`,
		`type: bytes_limiting, bytes_limiting: {bytes_per_second: 1000}`,
		example.And(example.IsError, example.Not(example.Half)),
		example.Drop(example.IsHealth, example.Not(example.TenPerSec)),
	}
	composite := []string{`type: composite, composite: {max_total_spans_per_second: 100, rate_allocation: [{policy: e, percent: 30}],
		composite_sub_policy: [{name: e, ` + example.IsError + `}, {name: rest, type: always_sample}]}`}
	for name, c := range map[string]struct {
		options  policy.Options
		policies []string
		want     string
	}{
		"every type":           {policy.Options{}, everyType, "551b35e6f28bbc05"},
		"every option":         {policy.Options{FirstMatch: true, RecordPolicies: true, Thresholds: true, AllSummaries: true, TenantKeys: []string{"t"}}, everyType, "95098302fc0dd198"},
		"a composite":          {policy.Options{}, composite, "91d7464e485cb2a5"},
		"a composite in a job": {policy.Options{TextAttributes: true}, composite, "d0c80a88d917b8c1"},
		"adaptive":             {policy.Options{}, []string{`type: adaptive, adaptive: {keys: [k], spans_per_second: 10}`}, "de7f73b301656e21"},
		"the gateway's types": {policy.Options{}, []string{
			`type: failure`, example.Drop(`type: health_check`), `type: probabilistic, probabilistic: {sampling_percentage: 1, record_odds: true}`,
		}, "57f087c0d07817b0"},
	} {
		assert.Equal(t, c.want, fmt.Sprintf("%016x", example.Compile(t, c.options, c.policies...).Hash()), name)
	}
}
