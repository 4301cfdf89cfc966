package policy_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/tailbatch/tailbatch/internal/evidence"
	"github.com/tailbatch/tailbatch/internal/policy"
	"github.com/tailbatch/tailbatch/internal/policy/example"
)

func TestOddsMultiply(t *testing.T) {
	t.Parallel()
	const half = 1 << 55
	id := pcommon.TraceID{9: 0x80}
	for before, after := range map[string]string{
		"":                          "ot=rv:c0000000000000;th:8",
		"ot=th:0":                   "ot=rv:c0000000000000;th:8",
		"a=b,ot=th:8;x:y":           "ot=rv:c0000000000000;th:c;x:y,a=b",
		"ot=th:c;rv:ffffffffffffff": "ot=rv:ffffffffffffff;th:e",
		"ot=rv:00000000000000":      "ot=rv:80000000000000;th:8",
		"NOT VALID":                 "ot=rv:c0000000000000;th:8,NOT VALID",
		"ot=th:0,1a=b":              "ot=rv:c0000000000000;th:8,1a=b",
		"Vendor=x, ot=th:0 ,a=":     "ot=rv:c0000000000000;th:8,Vendor=x,a=",
		"ot=th:0;rv:12":             "ot=rv:c0000000000000;th:8",
		"ot=th:0;th:0,ot=th:0":      "ot=rv:c0000000000000;th:8",
		"ot=th:zz;x:y":              "ot=x:y",
	} {
		assert.Equal(t, after, policy.WithOdds(before, id, half), before)
	}
}

func TestKeepHasTheBestOddsOfThePoliciesThatMatch(t *testing.T) {
	t.Parallel()
	odds := func(percent string) string {
		return "type: probabilistic, probabilistic: {record_odds: true, sampling_percentage: " + percent + "}"
	}
	const always = "type: probabilistic, probabilistic: {sampling_percentage: 99.9999}"
	for name, c := range map[string]struct {
		policies []string
		span     example.SpanOption
		want     uint64
	}{
		"one":                        {[]string{odds("50"), example.IsError}, example.Plain, 1 << 55},
		"the larger share":           {[]string{odds("50"), example.And(odds("75"), example.IsError)}, example.Failed, 1 << 54},
		"a failure":                  {[]string{odds("50"), example.IsError}, example.Failed, 0},
		"a drop that thins":          {[]string{example.Always, example.Drop(example.IsError, example.Not(odds("50")))}, example.Failed, 1 << 55},
		"a leg that records none":    {[]string{example.And(odds("50"), always)}, example.Plain, evidence.UnknownThreshold},
		"a policy that records none": {[]string{always}, example.Plain, evidence.UnknownThreshold},
		"a budget":                   {[]string{example.TenPerSec}, example.Plain, evidence.UnknownThreshold},
	} {
		set, id, half := example.Compile(t, policy.Options{}, c.policies...), example.SomeID, example.Compile(t, policy.Options{}, odds("50"))
		for !half.Nominator.PresumesKeep(id) {
			id[15]++
		}
		verdict := set.Rules.Decide(id, example.Summary(set, c.span), set.NewBudgets(), 0)
		assert.Equal(t, evidence.Keep, verdict.Kind, name)
		assert.Equal(t, c.want, verdict.Threshold, name)
	}
}
