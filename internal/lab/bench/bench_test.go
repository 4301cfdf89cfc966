package bench

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tailbatch/tailbatch/internal/lab/testbed"
)

func TestCompareInterleavesAndTakesMedians(t *testing.T) {
	const log = "gc 1 @0.012s 2%: 0.026+0.39+0.10 ms clock, 0.5+1/2.5/0+6 ms cpu, 4->4->0 MB, 5 MB goal, 2 P\n" +
		"info\tsomething else\n" +
		"gc 2 @0.1s 2%: 1+1+1 ms clock, 10+10/10/5+5 ms cpu, 4->4->0 MB, 5 MB goal, 2 P\n"
	var order []string
	scripted := func(name string, seconds ...int64) side {
		return side{name, func(context.Context) (sample, error) {
			order = append(order, name)
			n := seconds[0]
			seconds = seconds[1:]
			exit := testbed.Exit{Name: "filter", CPU: 2 * time.Second, PeakRSS: n * 1e6, Stderr: log}
			return sample{elapsed: time.Duration(n) * time.Second, exits: []testbed.Exit{exit}}, nil
		}}
	}
	var out strings.Builder
	cfg := Config{Runs: 4, Timeout: time.Hour, Out: &out}
	require.NoError(t, compare(t.Context(), cfg, scripted("a", 1, 2, 4, 2), scripted("b", 2, 2, 12, 18)))

	assert.Equal(t, []string{"a", "b", "b", "a", "a", "b", "b", "a"}, order)
	assert.Contains(t, out.String(), "pair 3   a 4.000 s   b 12.000 s   ratio 3.000")
	assert.Contains(t, out.String(), "median   a 2.000 s   b 7.000 s")
	assert.Contains(t, out.String(), "b / a = 2.500 (median of the pairs, which range from 1.000 to 9.000)")
	assert.Regexp(t, `filter +18 MB +2\.00 s +2\.5%`, out.String())
}
