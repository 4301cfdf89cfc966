package upstream

import (
	"testing"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/tailbatch/tailbatch/internal/policy"
	"github.com/tailbatch/tailbatch/internal/policy/example"
)

// TestBesideUpstream runs both on the cases of docs/policies.md, so that it fails if either changes.
func TestBesideUpstream(t *testing.T) {
	number := func(bounds string) string {
		return "type: numeric_attribute, numeric_attribute: {key: n, " + bounds + "}"
	}
	const (
		band      = `type: latency, latency: {threshold_ms: 10, upper_threshold_ms: 100}`
		isFalse   = `type: boolean_attribute, boolean_attribute: {key: b, value: false}`
		notHealth = `type: string_attribute, string_attribute: {key: path, values: [/health], invert_match: true}`
		longPath  = `type: ottl_condition, ottl_condition: {error_mode: propagate, span: ['Len(attributes["path"]) > 3']}`
		narrow    = `name: narrow, ` + example.IsError
		wide      = `name: wide, ` + example.IsSlow
		shares    = `, rate_allocation: [{policy: narrow, percent: 1}, {policy: wide, percent: 99}]`
	)
	composite := func(rest string, subs ...string) string {
		return "type: composite, composite: {max_total_spans_per_second: 100, composite_sub_policy: " + example.List(subs) + rest + "}"
	}
	health := example.Attr("path", "/health")
	for name, c := range map[string]struct {
		policies       []string
		trace          ptrace.Traces
		upstream, ours bool
	}{
		"upper latency, short span first": {[]string{band}, example.Trace(example.During(1, 50), example.During(1, 500)), true, false},
		"upper latency, long span first":  {[]string{band}, example.Trace(example.During(1, 500), example.During(1, 50)), false, false},
		"zero start":                      {[]string{example.IsSlow}, example.Trace(example.During(0, 5000)), true, false},
		"zero start beside a sound span":  {[]string{example.IsSlow}, example.Trace(example.During(5000, 5001), example.During(0, 5002)), true, false},
		"reversed span":                   {[]string{example.IsSlow}, example.Trace(example.During(9000, 8000), example.During(1, 2)), true, false},
		"min_value of 0":                  {[]string{number("min_value: 0, max_value: 9")}, example.Trace(example.Attr[int64]("n", -1)), true, false},
		"max_value of 0":                  {[]string{number("min_value: -9, max_value: 0")}, example.Trace(example.Attr[int64]("n", 1)), true, false},
		"double in range":                 {[]string{number("min_value: 1, max_value: 2")}, example.Trace(example.Attr("n", 1.5)), false, true},
		"double out of range":             {[]string{number("max_value: 2")}, example.Trace(example.Attr("n", 2.5)), true, false},
		"string as a number":              {[]string{number("max_value: 2")}, example.Trace(example.Attr("n", "many")), true, false},
		"string as a boolean":             {[]string{isFalse}, example.Trace(example.Attr("b", "true")), true, false},
		"OTTL error before a match":       {[]string{longPath}, example.Trace(example.Plain, health), false, true},
		"OTTL error after a match":        {[]string{longPath}, example.Trace(health, example.Plain), true, true},
		"OTTL error under not":            {[]string{example.Not(longPath)}, example.Trace(example.Plain), false, false},
		"OTTL error in a composite":       {[]string{composite("", longPath, example.Always)}, example.Trace(example.Plain), false, true},
		"invert_match never vetoes":       {[]string{notHealth, example.Always}, example.Trace(health), true, true},
		"invert_match needs no match":     {[]string{notHealth}, example.Trace(example.Attr("path", "/buy"), health), false, false},
		"invert_match beside a miss":      {[]string{notHealth, example.IsError}, example.Trace(example.Plain), true, true},
		"policy_order": {
			[]string{composite(shares+", policy_order: [wide, narrow]", narrow, wide)}, example.Trace(example.Failed, example.During(1, 500)), false, true,
		},
		"an unspent share is lent": {[]string{composite(shares, narrow, wide)}, example.Trace(example.Failed, example.During(1, 500)), false, true},
	} {
		t.Run(name, func(t *testing.T) {
			raw := example.Parse(t, c.policies...)
			kept, err := sampled(raw, c.trace)
			require.NoError(t, err)
			require.Equal(t, c.upstream, kept.SpanCount() > 0, "upstream")
			require.Equal(t, c.ours, example.Sample(example.CompileRaw(t, policy.Options{}, raw), c.trace).SpanCount() > 0, "ours")
		})
	}
}
