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
	"github.com/tailbatch/tailbatch/internal/policy/example"
)

// drain offers the same trace until it is not kept, and returns how often it was.
func drain(set *policy.Set, b *policy.Budgets, sum evidence.Summary, now time.Duration) (kept int) {
	for kept < 10_000 && set.Rules.Decide(example.SomeID, sum, b, now).Kind == evidence.Keep {
		kept++
	}
	return kept
}

var oneSpan = evidence.Summary{Spans: 1}

func TestBucketRefills(t *testing.T) {
	t.Parallel()
	set := example.Compile(t, policy.Options{}, `type: rate_limiting, rate_limiting: {spans_per_second: 3}`)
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
	t.Parallel()
	set := example.Compile(t, policy.Options{}, fmt.Sprintf(`type: bytes_limiting, bytes_limiting: {bytes_per_second: %d}`, int64(math.MaxInt64)))
	b, sum := set.NewBudgets(), evidence.Summary{Spans: 1, Bytes: 1 << 50}
	for range 100 {
		b.Charge([]evidence.Charge{{Cost: math.MaxUint64}}, math.MinInt64)
	}
	require.Equal(t, evidence.Pass, set.Rules.Decide(example.SomeID, sum, b, math.MinInt64).Kind)
	require.Equal(t, evidence.Verdict{Kind: evidence.Keep, Threshold: evidence.UnknownThreshold, Charges: []evidence.Charge{{Cost: 1 << 50}}}, set.Rules.Decide(example.SomeID, sum, b, math.MaxInt64))
}

func TestDebtIsBounded(t *testing.T) {
	t.Parallel()
	set := example.Compile(t, policy.Options{}, example.TenPerSec)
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
	t.Parallel()
	set := example.Compile(t, policy.Options{}, example.And(example.TenPerSec, example.IsSlow), example.IsError, example.Drop(example.IsHealth), example.And(example.TenPerSec, example.Not(example.TenPerSec)))
	b, slow := set.NewBudgets(), example.During(1, 500)
	for range 20 {
		require.Equal(t, evidence.Verdict{Kind: evidence.Keep}, set.Rules.Decide(example.SomeID, example.Summary(set, slow, example.Failed), b, 0))
		require.Equal(t, evidence.Verdict{Kind: evidence.Veto}, set.Rules.Decide(example.SomeID, example.Summary(set, slow, example.Attr("path", "/health")), b, 0))
	}
	require.Equal(t, evidence.Verdict{Kind: evidence.Pass, Charges: []evidence.Charge{{Budget: 2, Cost: 1}}}, set.Rules.Decide(example.SomeID, oneSpan, b, 0))
	require.Equal(t, []evidence.Charge{{Budget: 0, Cost: 2}, {Budget: 2, Cost: 2}}, set.Rules.Decide(example.SomeID, example.Summary(set, slow, example.Plain), b, 0).Charges)
}

func TestFirstMatchChargesOneBudget(t *testing.T) {
	t.Parallel()
	for first, want := range map[bool]int{false: 10, true: 20} {
		set := example.Compile(t, policy.Options{FirstMatch: first}, example.TenPerSec, example.TenPerSec)
		require.Equal(t, want, drain(set, set.NewBudgets(), oneSpan, 0))
	}
}

func TestLimitersUnderNotAndDrop(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		policies     []string
		within, over evidence.Kind
	}{
		{[]string{example.Not(example.TenPerSec)}, evidence.Pass, evidence.Keep},
		{[]string{example.Always, example.Drop(example.TenPerSec)}, evidence.Veto, evidence.Keep},
		{[]string{example.Always, example.Drop(example.Not(example.TenPerSec))}, evidence.Keep, evidence.Veto},
	} {
		set := example.Compile(t, policy.Options{}, c.policies...)
		b := set.NewBudgets()
		threshold := map[evidence.Kind]uint64{evidence.Keep: evidence.UnknownThreshold}
		for range 10 {
			require.Equal(t, evidence.Verdict{Kind: c.within, Threshold: threshold[c.within], Charges: []evidence.Charge{{Cost: 1}}}, set.Rules.Decide(example.SomeID, oneSpan, b, 0))
		}
		require.Equal(t, evidence.Verdict{Kind: c.over, Threshold: threshold[c.over]}, set.Rules.Decide(example.SomeID, oneSpan, b, 0))
	}
}

func TestCompositeRates(t *testing.T) {
	t.Parallel()
	const settling, seconds = 5, 60
	composite := func(allocation string) string {
		subs := example.List([]string{"name: errors, " + example.IsError, "name: slow, " + example.IsSlow, "name: rest, " + example.Always})
		return fmt.Sprintf("type: composite, composite: {max_total_spans_per_second: 100, composite_sub_policy: %s, rate_allocation: [%s]}", subs, allocation)
	}
	const halfAndQuarter = "{policy: errors, percent: 50}, {policy: slow, percent: 25}"
	for name, c := range map[string]struct {
		allocation    string
		offered, want [3]int // spans a second: errors, slow, rest
	}{
		"all busy":                {halfAndQuarter, [3]int{200, 200, 200}, [3]int{50, 25, 25}},
		"the rest fills up":       {halfAndQuarter, [3]int{10, 0, 200}, [3]int{10, 0, 90}},
		"so does a share":         {halfAndQuarter, [3]int{200, 0, 0}, [3]int{100, 0, 0}},
		"the first borrows first": {"", [3]int{200, 200, 0}, [3]int{67, 33, 0}},
		"and leaves what it must": {"{policy: errors, percent: 10}, {policy: slow, percent: 10}, {policy: rest, percent: 80}", [3]int{40, 200, 20}, [3]int{40, 40, 20}},
		"a share for rest":        {"{policy: rest, percent: 20}", [3]int{0, 0, 200}, [3]int{0, 0, 100}},
		"a share comes first":     {"{policy: errors, percent: 10}, {policy: slow, percent: 10}, {policy: rest, percent: 80}", [3]int{200, 10, 80}, [3]int{10, 10, 80}},
		"the total is a limit":    {"{policy: errors, percent: 80}, {policy: slow, percent: 80}", [3]int{0, 200, 200}, [3]int{0, 100, 0}},
		"shares exceed total":     {"{policy: errors, percent: 80}, {policy: rest, percent: 80}", [3]int{200, 0, 200}, [3]int{20, 0, 80}},
	} {
		t.Run(name, func(t *testing.T) {
			set := example.Compile(t, policy.Options{}, composite(c.allocation))
			b, sums := set.NewBudgets(), [3]evidence.Summary{example.Summary(set, example.Failed), example.Summary(set, example.During(1, 500)), oneSpan}
			var kept [3]int
			for tick := range time.Duration(10 * (settling + seconds)) {
				if tick == 10*settling {
					kept = [3]int{}
				}
				for _, i := range []int{2, 1, 0} { // the rest goes first, and must not crowd out the others
					for range c.offered[i] / 10 {
						if set.Rules.Decide(example.SomeID, sums[i], b, tick*100*time.Millisecond).Kind == evidence.Keep {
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

func TestCompositeLendsInABurstAndHoldsItsTotal(t *testing.T) {
	t.Parallel()
	subs := example.List([]string{"name: errors, " + example.IsError, "name: rest, " + example.Always})
	set := example.Compile(t, policy.Options{}, "type: composite, composite: {max_total_spans_per_second: 1000, composite_sub_policy: "+subs+
		", rate_allocation: [{policy: errors, percent: 5}, {policy: rest, percent: 95}]}")
	b, failed := set.NewBudgets(), example.Summary(set, example.Failed)
	for range 300 {
		verdict := set.Rules.Decide(example.SomeID, failed, b, 0)
		require.Equal(t, evidence.Keep, verdict.Kind)
		require.Zero(t, set.Explainer.Cause(example.SomeID, failed, verdict))
	}
	require.Equal(t, 950, drain(set, b, oneSpan, 0), "no loan keeps it from its share")
	require.Zero(t, drain(set, b, failed, 0))
	require.Equal(t, 750, drain(set, b, failed, time.Second), "the overdraft is paid off")
}

// The errors' share is 10 spans a second, and its bucket holds 100. The total's holds 200.
func TestShareTakesATraceLargerThanItsBucket(t *testing.T) {
	t.Parallel()
	subs := example.List([]string{"name: errors, " + example.IsError, "name: slow, " + example.IsSlow})
	set := example.Compile(t, policy.Options{}, "type: composite, composite: {max_total_spans_per_second: 20, composite_sub_policy: "+subs+"}")
	for name, c := range map[string]struct {
		spans uint64
		every time.Duration
		want  int
	}{
		"under its allowance":          {120, 20 * time.Second, 12},
		"nearly the total's bucket":    {190, 20 * time.Second, 12},
		"over it, and charged in full": {200, 5 * time.Second, 12},
		"larger than the total's":      {201, 20 * time.Second, 0},
	} {
		b, slow, failed := set.NewLiveBudgets(), example.Summary(set, example.During(1, 500)), example.Summary(set, example.Failed)
		failed.Spans = c.spans
		kept, spans := 0, 0
		for now := time.Duration(0); now < 4*time.Minute; now += 5 * time.Second {
			spans += drain(set, b, slow, now)
			if now%c.every == 0 && set.Rules.Decide(example.SomeID, failed, b, now).Kind == evidence.Keep {
				kept++
				spans += int(c.spans)
			}
		}
		require.InDelta(t, c.want, kept, float64(c.spans/200), name)
		require.InEpsilon(t, 20*240, spans, 0.1, name)
	}
}

// Each node decides its own traces, and hears of the others' only after the tick.
func TestFleetHoldsOneRate(t *testing.T) {
	t.Parallel()
	const seconds = 300
	set := example.Compile(t, policy.Options{}, `type: rate_limiting, rate_limiting: {spans_per_second: 1000}`)
	for _, n := range []int{1, 2, 10} {
		r, nodes, kept := rand.New(rand.NewPCG(4, 4)), make([]*policy.Budgets, n), uint64(0)
		for i := range nodes {
			nodes[i] = set.NewBudgets()
		}
		for now := time.Duration(0); now < seconds*time.Second; now += 200 * time.Millisecond {
			charges := make([][]evidence.Charge, n)
			for range 100 {
				i, sum := r.IntN(n), evidence.Summary{Spans: 1 + r.Uint64N(40)}
				if v := set.Rules.Decide(example.SomeID, sum, nodes[i], now); v.Kind == evidence.Keep {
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
