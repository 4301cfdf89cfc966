//go:build unix

package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tailbatch/tailbatch/internal/lab/gen"
)

const (
	shopTraces = 30_000
	isError    = "{name: error, type: status_code, status_code: {status_codes: [ERROR]}}"
	isGold     = "{name: gold, type: string_attribute, string_attribute: {key: tier, values: [gold]}}"
)

// Trace i of the shop has a line in each file, so no filter can judge it alone. A thousand start each second.
func gold(i int) bool   { return i%7 == 0 }
func broken(i int) bool { return i%11 == 0 }
func slow(i int) bool   { return i%13 == 0 }

// shop wants the traces that keep chooses.
func shop(t *testing.T, keep func(i int) bool) data {
	t.Helper()
	var one, two strings.Builder
	want := gen.Answers{}
	for i := range shopTraces {
		id, tier, status, length := fmt.Sprintf("%x", i+1), "tier=tin", fine, 100
		if gold(i) {
			tier = "tier=gold"
		}
		if broken(i) {
			status = failed
		}
		if slow(i) {
			length = 2 * second
		}
		first, last := root(id, i*1000, tier), root(id, i*1000+length, status)
		one.WriteString(first)
		two.WriteString(last)
		if keep(i) {
			want[id] = checksum(first, last)
		}
	}
	return written(t, want, one.String(), two.String())
}

func policies(list ...string) string {
	return "processors::tailbatch::policies: [" + strings.Join(list, ", ") + "]"
}

func TestPoliciesSeeWholeTraces(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		policies string
		keep     func(int) bool
	}{
		"string_attribute": {policies(isGold), gold},
		"either":           {policies(isGold, isError), func(i int) bool { return gold(i) || broken(i) }},
		"and": {
			policies("{name: both, type: and, and: {and_sub_policy: [" + isGold + ", " + isError + "]}}"),
			func(i int) bool { return gold(i) && broken(i) },
		},
		"drop": {
			policies(isError, "{name: veto, type: drop, drop: {drop_sub_policy: ["+isGold+"]}}"),
			func(i int) bool { return broken(i) && !gold(i) },
		},
		"latency": {policies("{name: slow, type: latency, latency: {threshold_ms: 1000}}"), slow},
	} {
		t.Run(name, func(t *testing.T) {
			computes(t)
			solveBothWays(t, shop(t, c.keep), c.policies)
		})
	}
}

func TestRateLimitGivesTheSameAnswerEveryTime(t *testing.T) {
	computes(t)
	d := shop(t, func(int) bool { return true })
	limit := policies("{name: rate, type: rate_limiting, rate_limiting: {spans_per_second: 100}}")
	first := reportOf(t, runFiles(t, d.files, limit))
	// 30 s of span time at 50 traces a second, and a full bucket to start with.
	require.InDelta(t, 30*50+100, len(first), 5)
	for id, sum := range first {
		require.Equal(t, d.want[id], sum, "trace %s is not whole", id)
	}
	d.want, d.files = first, []string{d.files[1], d.files[0]}
	solveBothWays(t, d, limit)
}
