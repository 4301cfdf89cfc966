package policy_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/tailbatch/tailbatch/internal/evidence"
	"github.com/tailbatch/tailbatch/internal/policy"
)

// drain offers the same trace until it is not kept, and returns how often it was.
func drain(set *policy.Set, b *policy.Budgets, sum evidence.Summary, now time.Duration) (kept int) {
	for kept < 10_000 && set.Decide(someID, sum, b, now).Kind == evidence.Keep {
		kept++
	}
	return kept
}

var oneSpan = evidence.Summary{Spans: 1}

func TestBucketRefills(t *testing.T) {
	set := compile(t, policy.Options{}, `type: rate_limiting, rate_limiting: {spans_per_second: 3}`)
	for _, start := range []time.Duration{0, -time.Hour, 1_700_000_000 * time.Second} {
		b := set.NewBudgets()
		require.Zero(t, drain(set, b, evidence.Summary{Spans: 7}, start), "larger than the burst")
		require.Equal(t, 6, drain(set, b, oneSpan, start), "the default burst is two seconds")
		kept := 0
		for ms := range time.Duration(10_001) {
			kept += drain(set, b, oneSpan, start+ms*time.Millisecond)
		}
		require.Equal(t, 30, kept, "small steps lose nothing")
		require.Zero(t, drain(set, b, oneSpan, start), "backwards")
		require.Zero(t, drain(set, b, oneSpan, start+10*time.Second), "the same seconds do not count twice")
		require.Equal(t, 6, drain(set, b, oneSpan, math.MaxInt64))
	}
}

func TestHugeRatesDoNotOverflow(t *testing.T) {
	set := compile(t, policy.Options{}, fmt.Sprintf(`type: bytes_limiting, bytes_limiting: {bytes_per_second: %d}`, int64(math.MaxInt64)))
	b, sum := set.NewBudgets(), evidence.Summary{Spans: 1, Bytes: 1 << 50}
	for range 100 {
		b.Charge([]evidence.Charge{{Cost: math.MaxUint64}}, math.MinInt64)
	}
	require.Equal(t, evidence.Pass, set.Decide(someID, sum, b, math.MinInt64).Kind)
	require.Equal(t, evidence.Verdict{Kind: evidence.Keep, Charges: []evidence.Charge{{Cost: 1 << 50}}}, set.Decide(someID, sum, b, math.MaxInt64))
}

func TestDebtIsBounded(t *testing.T) {
	set := compile(t, policy.Options{}, tenPerSec)
	b := set.NewBudgets()
	b.Charge([]evidence.Charge{{Budget: 9, Cost: 10}, {Cost: 4}}, 0)
	require.Equal(t, 6, drain(set, b, oneSpan, 0))
	for range 1000 {
		b.Charge([]evidence.Charge{{Cost: 10}}, 0)
	}
	require.Zero(t, drain(set, b, oneSpan, 32*time.Second))
	require.Equal(t, 10, drain(set, b, oneSpan, 33*time.Second))
}

func TestBudgetsAreSpentOnlyOnWhatTheyKeep(t *testing.T) {
	set := compile(t, policy.Options{}, and(tenPerSec, isSlow), isError, drop(isHealth), and(tenPerSec, not(tenPerSec)))
	b, slow := set.NewBudgets(), during(1, 500)
	for range 20 {
		require.Equal(t, evidence.Verdict{Kind: evidence.Keep}, set.Decide(someID, summary(set, slow, failed), b, 0))
		require.Equal(t, evidence.Verdict{Kind: evidence.Veto}, set.Decide(someID, summary(set, slow, attr("path", "/health")), b, 0))
	}
	require.Equal(t, evidence.Verdict{Kind: evidence.Pass, Charges: []evidence.Charge{{Budget: 2, Cost: 1}}}, set.Decide(someID, oneSpan, b, 0))
	require.Equal(t, []evidence.Charge{{Budget: 0, Cost: 2}, {Budget: 2, Cost: 2}}, set.Decide(someID, summary(set, slow, plain), b, 0).Charges)
}

func TestFirstMatchChargesOneBudget(t *testing.T) {
	for first, want := range map[bool]int{false: 10, true: 20} {
		set := compile(t, policy.Options{FirstMatch: first}, tenPerSec, tenPerSec)
		require.Equal(t, want, drain(set, set.NewBudgets(), oneSpan, 0))
	}
}

func TestLimitersUnderNotAndDrop(t *testing.T) {
	for _, c := range []struct {
		policies     []string
		within, over evidence.Kind
	}{
		{[]string{not(tenPerSec)}, evidence.Pass, evidence.Keep},
		{[]string{always, drop(tenPerSec)}, evidence.Veto, evidence.Keep},
		{[]string{always, drop(not(tenPerSec))}, evidence.Keep, evidence.Veto},
	} {
		set := compile(t, policy.Options{}, c.policies...)
		b := set.NewBudgets()
		for range 10 {
			require.Equal(t, evidence.Verdict{Kind: c.within, Charges: []evidence.Charge{{Cost: 1}}}, set.Decide(someID, oneSpan, b, 0))
		}
		require.Equal(t, evidence.Verdict{Kind: c.over}, set.Decide(someID, oneSpan, b, 0))
	}
}

func TestCompositeRates(t *testing.T) {
	const seconds = 60
	composite := func(allocation string) string {
		subs := list([]string{"name: errors, " + isError, "name: slow, " + isSlow, "name: rest, " + always})
		return fmt.Sprintf("type: composite, composite: {max_total_spans_per_second: 100, composite_sub_policy: %s, rate_allocation: [%s]}", subs, allocation)
	}
	const halfAndQuarter = "{policy: errors, percent: 50}, {policy: slow, percent: 25}"
	for name, c := range map[string]struct {
		allocation    string
		offered, want [3]int // spans a second: errors, slow, rest
	}{
		"all busy":             {halfAndQuarter, [3]int{200, 200, 200}, [3]int{50, 25, 25}},
		"the rest fills up":    {halfAndQuarter, [3]int{10, 0, 200}, [3]int{10, 0, 90}},
		"shares do not":        {halfAndQuarter, [3]int{200, 0, 0}, [3]int{50, 0, 0}},
		"equal shares":         {"", [3]int{200, 200, 0}, [3]int{33, 33, 0}},
		"a share for rest":     {"{policy: rest, percent: 20}", [3]int{0, 0, 200}, [3]int{0, 0, 20}},
		"the total is a limit": {"{policy: errors, percent: 80}, {policy: slow, percent: 80}", [3]int{0, 200, 200}, [3]int{0, 80, 20}},
		"shares exceed total":  {"{policy: errors, percent: 80}, {policy: rest, percent: 80}", [3]int{200, 0, 200}, [3]int{20, 0, 80}},
	} {
		t.Run(name, func(t *testing.T) {
			set := compile(t, policy.Options{}, composite(c.allocation))
			b, sums := set.NewBudgets(), [3]evidence.Summary{summary(set, failed), summary(set, during(1, 500)), oneSpan}
			var kept [3]int
			for tick := range time.Duration(10 * seconds) {
				for _, i := range []int{2, 1, 0} { // the rest goes first, and must not crowd out the others
					for range c.offered[i] / 10 {
						if set.Decide(someID, sums[i], b, tick*100*time.Millisecond).Kind == evidence.Keep {
							kept[i]++
						}
					}
				}
			}
			for i := range kept {
				require.InDelta(t, c.want[i], float64(kept[i])/seconds, 2, "sub-policy %d", i)
			}
		})
	}
}

// Each node decides its own traces, and hears of the others' only after the tick.
func TestFleetHoldsOneRate(t *testing.T) {
	const seconds = 300
	set := compile(t, policy.Options{}, `type: rate_limiting, rate_limiting: {spans_per_second: 1000}`)
	for _, n := range []int{1, 2, 10} {
		r, nodes, kept := rand.New(rand.NewPCG(4, 4)), make([]*policy.Budgets, n), uint64(0)
		for i := range nodes {
			nodes[i] = set.NewBudgets()
		}
		for now := time.Duration(0); now < seconds*time.Second; now += 200 * time.Millisecond {
			charges := make([][]evidence.Charge, n)
			for range 100 {
				i, sum := r.IntN(n), evidence.Summary{Spans: 1 + r.Uint64N(40)}
				if v := set.Decide(someID, sum, nodes[i], now); v.Kind == evidence.Keep {
					kept += sum.Spans
					charges[i] = append(charges[i], v.Charges...)
				}
			}
			for from := range nodes {
				for to, b := range nodes {
					if to != from {
						b.Charge(charges[from], now)
					}
				}
			}
		}
		require.InEpsilon(t, 1000, float64(kept)/seconds, 0.02, "%d nodes", n)
	}
}
