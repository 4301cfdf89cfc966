package policy_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/confmap"
	"pgregory.net/rapid"

	"github.com/tailbatch/tailbatch/internal/policy"
	"github.com/tailbatch/tailbatch/internal/policy/example"
	"github.com/tailbatch/tailbatch/internal/policy/policytest"
)

func compileError(raw []map[string]any) error {
	cfgs, err := policytest.Load(raw)
	if err == nil {
		_, err = policy.Compile(cfgs, policy.Options{})
	}
	return err
}

func TestBadConfigNamesPolicyAndKey(t *testing.T) {
	t.Parallel()
	block := func(kind, keys string) string { return fmt.Sprintf("type: %s, %[1]s: {%s}", kind, keys) }
	composite := func(keys string) string {
		return block("composite", "max_total_spans_per_second: 9, composite_sub_policy: [{name: x, type: always_sample}], "+keys)
	}
	for _, c := range [][2]string{
		{`name: a`, "type: must be set"},
		{`type: sometimes`, `type: "sometimes"`},
		{`type: latency, latancy: {threshold_ms: 1}`, "latancy"},
		{block("latency", "threshold: 1"), "threshold"},
		{block("latency", "threshold_ms: soon"), "threshold_ms"},
		{block("latency", "threshold_ms: -5"), "latency::threshold_ms"},
		{block("latency", "threshold_ms: 5, upper_threshold_ms: 5"), "latency::upper_threshold_ms"},
		{block("span_count", "min_spans: -1"), "span_count::min_spans"},
		{block("span_count", "min_spans: 3, max_spans: 2"), "span_count::max_spans"},
		{block("probabilistic", "sampling_percentage: -1"), "probabilistic::sampling_percentage"},
		{block("probabilistic", "sampling_percentage: .nan"), "probabilistic::sampling_percentage"},
		{`type: status_code`, "status_code::status_codes"},
		{block("status_code", "status_codes: [error]"), `status_code::status_codes: "error"`},
		{block("string_attribute", "values: [x]"), "string_attribute::key"},
		{block("string_attribute", "key: k, values: ['('], enabled_regex_matching: true"), "string_attribute::values"},
		{block("numeric_attribute", "key: k"), "numeric_attribute::min_value"},
		{block("numeric_attribute", "key: k, min_value: 1, max_value: 0"), "numeric_attribute::max_value"},
		{block("boolean_attribute", "value: true"), "boolean_attribute::key"},
		{block("trace_state", "values: [x]"), "trace_state::key"},
		{`type: ottl_condition`, "ottl_condition::span"},
		{block("ottl_condition", "span: ['name ==']"), "ottl_condition::span"},
		{block("ottl_condition", "spanevent: ['Nothing()']"), "ottl_condition::spanevent"},
		{block("ottl_condition", "span: ['true'], error_mode: loud"), "error_mode"},
		{`type: rate_limiting`, "rate_limiting::spans_per_second"},
		{block("bytes_limiting", "bytes_per_second: 1, burst_capacity: -1"), "bytes_limiting::burst_capacity"},
		{block("adaptive", "spans_per_second: 1"), "adaptive::keys"},
		{block("adaptive", "keys: [k]"), "adaptive::spans_per_second"},
		{block("adaptive", "keys: [k], spans_per_second: 1, max_keys: 10001"), "adaptive::max_keys"},
		{example.And(block("adaptive", "keys: [k], spans_per_second: 1")), `"adaptive" cannot be a sub-policy of "and"`},
		{`type: and`, "and::and_sub_policy"},
		{`type: drop`, "drop::drop_sub_policy"},
		{`type: not`, "not::not_sub_policy"},
		{example.And(example.Always, example.Drop(example.Always)), `and::and_sub_policy[1]: type: "drop" cannot be a sub-policy of "and"`},
		{
			example.And(example.Always, "name: leg, "+example.Not("name: inner, type: status_code")),
			`and::and_sub_policy[1] "leg": not::not_sub_policy "inner": status_code::status_codes`,
		},
		{example.And("name: leg, type: latency, latency: {bogus: 1}"), `policy "leg"`},
		{`type: composite`, "composite::max_total_spans_per_second"},
		{block("composite", "max_total_spans_per_second: 9"), "composite::composite_sub_policy"},
		{composite("policy_order: [y]"), "composite::policy_order"},
		{composite("rate_allocation: [{policy: y, percent: 1}]"), "composite::rate_allocation[0]::policy"},
		{composite("rate_allocation: [{policy: x, percent: 101}]"), "composite::rate_allocation[0]::percent"},
	} {
		err := compileError(example.Parse(t, c[0]))
		assert.ErrorContains(t, err, `policy "a": `, c[0])
		assert.ErrorContains(t, err, c[1], c[0])
	}
	require.ErrorContains(t, compileError(example.Parse(t, example.Always, "name: '', "+example.Always)), "policies[1]: name")
	require.ErrorContains(t, compileError(example.Parse(t, example.Always, "name: a, "+example.Always)), `policy "a": name`)
}

func TestBlocksWithoutKeysLoad(t *testing.T) {
	t.Parallel()
	require.NoError(t, compileError(example.Parse(t, "type: always_sample, always_sample: {}", "type: trace_flags, trace_flags: null")))
}

func TestLeavesAreSharedAndLimited(t *testing.T) {
	t.Parallel()
	var policies []string
	for i := range 257 {
		policies = append(policies, fmt.Sprintf("name: p%d, type: boolean_attribute, boolean_attribute: {key: k%[1]d, value: true}", i))
	}
	require.ErrorContains(t, compileError(example.Parse(t, policies...)), "more than 256")

	policies[256] = "type: boolean_attribute, boolean_attribute: {key: k255, value: true, invert_match: true}"
	set := example.Compile(t, policy.Options{RecordPolicies: true}, policies...)
	v := set.Rules.Decide(example.SomeID, example.Summary(set, example.Attr("k255", true), example.Attr("k64", true)), set.NewBudgets(), 0)
	require.Equal(t, []uint16{64, 255}, v.Policies)
}

func TestHashTellsMeaningsApart(t *testing.T) {
	t.Parallel()
	seen := map[uint64]bool{}
	add := func(o policy.Options, policies ...string) {
		hash := example.Compile(t, o, policies...).Hash()
		require.False(t, seen[hash], "%v %v", o, policies)
		seen[hash] = true
	}
	for _, p := range []string{example.IsError, example.IsHealth, example.IsSlow, example.IsLarge, example.Tenth, example.Half, example.Always, example.TenPerSec} {
		add(policy.Options{}, p)
		add(policy.Options{}, example.Not(p))
		add(policy.Options{}, example.Drop(p))
		add(policy.Options{}, "name: other, "+p)
		add(policy.Options{}, p, example.IsError)
	}
	for _, o := range []policy.Options{{TextAttributes: true}, {FirstMatch: true}, {RecordPolicies: true}, {Thresholds: true}, {AllSummaries: true}} {
		add(o, example.IsError)
	}
}

// The collector marshals its configuration for extensions that watch it.
func TestHashSurvivesMarshalling(t *testing.T) {
	t.Parallel()
	type block struct {
		Policies []policy.Config `mapstructure:"policies"`
	}
	rapid.Check(t, func(t *rapid.T) {
		raw := policytest.AnyPolicies(policytest.Small()).Draw(t, "policies")
		cfgs, err := policytest.Load(raw)
		require.NoError(t, err)
		conf, again := confmap.New(), block{}
		require.NoError(t, conf.Marshal(block{cfgs}))
		require.NoError(t, conf.Unmarshal(&again))
		set, err := policy.Compile(again.Policies, policy.Options{})
		require.NoError(t, err)
		require.Equal(t, example.CompileRaw(t, policy.Options{}, raw).Hash(), set.Hash())
	})
}
