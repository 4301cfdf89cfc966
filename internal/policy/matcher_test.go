package policy_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/ptrace"
	"pgregory.net/rapid"

	"github.com/tailbatch/tailbatch/internal/evidence"
	"github.com/tailbatch/tailbatch/internal/policy"
	"github.com/tailbatch/tailbatch/internal/policy/policytest"
)

func TestRuleIsRefusedByName(t *testing.T) {
	t.Parallel()
	and := func(legs ...string) string {
		return `{"type": "and", "and": {"and_sub_policy": [` + strings.Join(legs, ",") + `]}}`
	}
	var many []string
	for i := range 9 {
		many = append(many, fmt.Sprintf(`{"type": "boolean_attribute", "boolean_attribute": {"key": "k%d"}}`, i))
	}
	refusals := map[string]string{
		`[]`: "must be an object",
		`{}`: "type: must be set",
		`{"type": "string_attribute", "string_attribute": {"key": "k", "values": []}}`:                          "string_attribute::values",
		`{"type": "search", "search": {"attribute": ["acme"]}}`:                                                 "KEY=VALUE",
		`{"type": "string_attribute", "string_attribute": {"key": "k", "value": "v"}}`:                          "value",
		`{"type": "string_attribute", "string_attribute": {"values": ["v"]}}`:                                   "string_attribute::key",
		`{"type": "string_attribute", "string_attribute": {"key": "k", "values": ["v"], "invert_match": true}}`: "invert_match",
		`{"type": "numeric_attribute", "numeric_attribute": {"key": "k", "min_value": 1.5}}`:                    "min_value",
		`{"type": "ottl_condition", "ottl_condition": {"span": ["name =="]}}`:                                   "ottl_condition::",
		and(many...):                        "at most 8",
		and(many[0], `{"type": "latency"}`): `and::and_sub_policy[1]: type: "latency" cannot be exact`,
	}
	for _, kind := range []string{"latency", "span_count", "not", "drop", "rate_limiting", "bytes_limiting", "composite", "adaptive"} {
		refusals[fmt.Sprintf(`{"type": %q}`, kind)] = fmt.Sprintf("type: %q cannot be exact", kind)
	}
	for text, want := range refusals {
		_, err := policy.ParseRule([]byte(text))
		assert.ErrorContains(t, err, want, text)
	}
	c, err := policy.ParseRule([]byte(`{"type": "numeric_attribute", "numeric_attribute": {"key": "k", "min_value": 9007199254740993}}`))
	require.NoError(t, err)
	assert.EqualValues(t, 9007199254740993, *c.NumericAttribute.MinValue)
}

// However a trace is scattered, its matches merge to what the same policy gives in a config, and some span nominates it.
func TestRuleIsAnOrdinaryPolicy(t *testing.T) {
	t.Parallel()
	kept := 0
	rapid.Check(t, func(rt *rapid.T) {
		td := policytest.Traces(policytest.Small()).Draw(rt, "traces")
		for _, raw := range policytest.AnyPolicies(policytest.Small()).Draw(rt, "policies") {
			text, err := json.Marshal(raw)
			require.NoError(rt, err)
			c, err := policy.ParseRule(text)
			if err != nil {
				require.ErrorContains(rt, err, "cannot be exact")
				continue
			}
			matcher := policy.NewMatcher()
			require.NoError(rt, matcher.Add(2, c))
			matches, nominated := map[pcommon.TraceID]evidence.Matches{}, map[pcommon.TraceID]bool{}
			matcher.Summarizer.Summarize(t.Context(), td, func(span ptrace.Span, sum evidence.Summary) {
				id := span.TraceID()
				all, own := matches[id], matcher.Match(id, &sum.Conditions)
				all.Merge(own)
				matches[id], nominated[id] = all, nominated[id] || own.Nominates()
			})
			c.Name = "p"
			set, err := policy.Compile([]policy.Config{*c}, policy.Options{})
			require.NoError(rt, err)
			whole := map[pcommon.TraceID]evidence.Summary{}
			set.Summarizer.Summarize(t.Context(), td, func(span ptrace.Span, sum evidence.Summary) {
				sum.Merge(whole[span.TraceID()])
				whole[span.TraceID()] = sum
			})
			for id, sum := range whole {
				want := set.Rules.Decide(id, sum, set.NewBudgets(), 0).Kind == evidence.Keep
				require.Equal(rt, want, matches[id].Met() == 2 && nominated[id])
				if want {
					kept++
				}
			}
		}
	})
	assert.Positive(t, kept)
}
