package bench

import (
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
		return side{name, func(*testbed.Rig) sample {
			order = append(order, name)
			n := seconds[0]
			seconds = seconds[1:]
			exit := testbed.Exit{Name: "filter", CPU: 2 * time.Second, PeakRSS: n * 1e6, Stderr: log}
			return sample{elapsed: time.Duration(n) * time.Second, exits: []testbed.Exit{exit}}
		}}
	}
	var out strings.Builder
	job := Job{Runs: 4, Timeout: time.Hour, Out: &out}
	require.NoError(t, testbed.Try(func() { job.compare(t.Context(), scripted("a", 1, 2, 4, 2), scripted("b", 2, 2, 12, 18)) }))

	assert.Equal(t, []string{"a", "b", "b", "a", "a", "b", "b", "a"}, order)
	assert.Contains(t, out.String(), "pair 3   a 4.000 s   b 12.000 s   ratio 3.000")
	assert.Contains(t, out.String(), "median   a 2.000 s   b 7.000 s")
	assert.Contains(t, out.String(), "b / a = 2.500 (median of the pairs, which range from 1.000 to 9.000)")
	assert.Regexp(t, `filter +18 MB +2\.00 s +2\.5%`, out.String())
}

func TestEachTurnStartsWithAnotherSideAndAFailureNamesItsSide(t *testing.T) {
	var order []int
	err := testbed.Try(func() {
		inTurns(t.Context(), 3, []string{"a", "b", "c"}, func(side, turn int) int {
			order = append(order, side)
			testbed.Require(turn < 2, "wrong answer")
			return side
		})
	})
	assert.EqualError(t, err, "c: wrong answer")
	assert.Equal(t, []int{0, 1, 2, 1, 2, 0, 2}, order)
}

func TestFiguresAreComparedWithinATurn(t *testing.T) {
	own, base := series{10, 40, 90}, series{1, 20, 3}
	assert.Equal(t, series{10, 2, 30}, own.over(base))
	assert.Equal(t, series{8, 0, 84}, own.minus(2, base))
}

func TestLockWaitSumsAProfile(t *testing.T) {
	const profile = "--- mutex:\ncycles/second=2000\nsampling period=1\n3000 7 @ 0x1 0x2\n#\t0x1\tsync.(*Mutex).Unlock+0x1\n\n1000 1 @ 0x3\n"
	assert.InDelta(t, 2, lockWait(profile), 1e-9)
	assert.ErrorContains(t, testbed.Try(func() { lockWait("404 page not found") }), "no clock rate")
}
