package sim_test

import (
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/tailbatch/tailbatch/internal/live/core"
	"github.com/tailbatch/tailbatch/internal/live/sim"
)

const (
	budgetRate, budgetSpans = 500, 5
	// A rate is measured once it has had time to settle.
	settling, measured = 10 * time.Second, 20 * time.Second
)

// budgetFleet has the default heartbeat, with which peers hear of each other's spending latest.
func budgetFleet(t *testing.T, nodes int, policies ...string) fleet {
	t.Parallel()
	return fleetOf(t, nodes, func(c *core.Config) {
		with(policies...)(c)
		c.Member.Heartbeat = time.Second
	})
}

// offer sends that many spans a second, and returns when it ended.
func (f fleet) offer(d time.Duration, spans int, random *rand.Rand, fill func(ptrace.Span, int)) time.Duration {
	f.traffic(d, spans/budgetSpans/int(time.Second/sim.Tick), budgetSpans, random, fill)
	return f.Now
}

func plain(ptrace.Span, int) {}

func TestLimiterHoldsTheFleetsRate(t *testing.T) {
	var next uint64
	sequential := func(span ptrace.Span, place int) {
		if place == 0 {
			next++
		}
		span.SetTraceID(pcommon.TraceID(binary.BigEndian.AppendUint64(make([]byte, 8), next)))
	}
	short := func(span ptrace.Span, _ int) {
		id := span.TraceID()
		clear(id[:8])
		span.SetTraceID(id)
	}
	for name, c := range map[string]struct {
		nodes  int
		fill   func(ptrace.Span, int)
		skewed bool
	}{
		"1 node": {1, plain, false}, "3 nodes": {3, plain, false}, "12 nodes": {12, plain, false}, "50 nodes": {50, plain, false},
		"skewed load": {12, plain, true}, "sequential ids": {12, sequential, false}, "64-bit ids": {12, short, false},
	} {
		t.Run(name, func(t *testing.T) {
			f, random := budgetFleet(t, c.nodes, keepRate(budgetRate)), rand.New(rand.NewPCG(1, 1))
			f.skewed = c.skewed
			before := f.offer(settling+measured, 2*budgetRate, random, c.fill)
			after := f.offer(settling+measured, 20*budgetRate, random, c.fill)
			below := f.offer(settling+measured, budgetRate*9/10, random, c.fill)
			f.settle()
			f.requireWhole(budgetSpans)
			t.Logf("%.0f spans a second; %.0f in the first seconds of a tenfold rise, and %.0f after", f.keptRate(before, measured), f.keptRate(before+settling, settling), f.keptRate(after, measured))
			assert.InEpsilon(t, budgetRate, f.keptRate(before, measured), 0.05)
			assert.InEpsilon(t, budgetRate, f.keptRate(after, measured), 0.05, "after a tenfold rise")
			assert.InDelta(t, budgetRate*9/10, f.keptRate(below, measured), 0, "below the rate, all is kept")
		})
	}
}

// Most candidates never ask for the budget, and only one node of each knows that.
func TestLimiterGetsItsRateBesideADropAndErrors(t *testing.T) {
	f, random := budgetFleet(t, 6, keepErrors, dropHealthPath, keepRate(budgetRate)), rand.New(rand.NewPCG(1, 1))
	failed := map[pcommon.TraceID]bool{}
	end := f.offer(settling+measured, 20*budgetRate, random, func(span ptrace.Span, place int) {
		if draw := random.IntN(10); place == 0 && draw < 7 {
			span.Attributes().PutStr("url.path", "/health")
		} else if place == 0 && draw == 7 {
			span.Status().SetCode(ptrace.StatusCodeError)
			failed[span.TraceID()] = true
		}
	})
	f.settle()
	f.requireWhole(budgetSpans)
	assert.InEpsilon(t, budgetRate, f.keptRateOf(end, measured, func(s ptrace.Span) bool { return !failed[s.TraceID()] }), 0.05)
}

// A new run lets every id through at first, and its spans wait anew, when peers may have dropped theirs.
func TestLimiterKeepsWholeTracesAcrossAReload(t *testing.T) {
	f, random := newFleet(t, 3, keepRate(budgetRate)), rand.New(rand.NewPCG(1, 1))
	f.offer(settling, 10*budgetRate, random, plain)
	f.Nodes[0].Reload(with(keepRate(budgetRate)))
	end := f.offer(settling, 10*budgetRate, random, plain)
	f.settle()
	f.requireWhole(budgetSpans)
	assert.InEpsilon(t, budgetRate, f.keptRate(end, settling+sim.Wait), 0.1)
}

func TestCompositeHoldsItsTotalAgainstLargeTraces(t *testing.T) {
	sub := func(kind string) string {
		return fmt.Sprintf("{name: %s, type: string_attribute, string_attribute: {key: kind, values: [%[1]s]}}", kind)
	}
	composite := fmt.Sprintf("{name: p, type: composite, composite: {max_total_spans_per_second: 100, composite_sub_policy: [%s, %s, %s], "+
		"rate_allocation: [{policy: first, percent: 5}, {policy: second, percent: 15}, {policy: third, percent: 80}]}}", sub("first"), sub("second"), sub("third"))
	of := func(kind string) func(ptrace.Span, int) {
		return func(span ptrace.Span, _ int) { span.Attributes().PutStr("kind", kind) }
	}
	for _, spans := range []int{90, 200} {
		t.Run(fmt.Sprint(spans), func(t *testing.T) {
			f, random := budgetFleet(t, 12, composite), rand.New(rand.NewPCG(1, 1))
			for range 700 {
				f.traffic(sim.Tick, 1, spans, random, of("first"))
				f.traffic(sim.Tick, 2, 3, random, of("second"))
			}
			end := f.Now
			f.settle()
			assert.Less(t, f.keptRate(end, 2*time.Minute), 105.0)
		})
	}
}

func TestCompositeLendsAcrossTheFleet(t *testing.T) {
	kinds := []string{"first", "second", "third"}
	sub := func(kind string) string {
		return fmt.Sprintf("{name: %s, type: string_attribute, string_attribute: {key: kind, values: [%[1]s]}}", kind)
	}
	composite := fmt.Sprintf("{name: p, type: composite, composite: {max_total_spans_per_second: 1000, policy_order: [first, second], composite_sub_policy: [%s, %s, %s], "+
		"rate_allocation: [{policy: first, percent: 5}, {policy: second, percent: 15}, {policy: third, percent: 80}]}}", sub("third"), sub("second"), sub("first"))
	for name, c := range map[string]struct{ offered, want [3]float64 }{
		"room for all":    {[3]float64{300, 200, 300}, [3]float64{300, 200, 300}},
		"all busy":        {[3]float64{2000, 2000, 4000}, [3]float64{50, 150, 800}},
		"the first takes": {[3]float64{3000, 3000, 200}, [3]float64{650, 150, 200}},
		"and leaves some": {[3]float64{300, 3000, 200}, [3]float64{300, 500, 200}},
	} {
		for _, nodes := range []int{1, 3, 20} {
			t.Run(fmt.Sprint(name, "/", nodes), func(t *testing.T) {
				f, random := budgetFleet(t, nodes, composite), rand.New(rand.NewPCG(1, 1))
				all, due, kind := c.offered[0]+c.offered[1]+c.offered[2], [3]float64{}, 0
				// The loans of the first seconds take longer to pay off.
				end := f.offer(2*settling+measured, int(all), random, func(span ptrace.Span, place int) {
					for i := 0; place == 0 && i < len(due); i++ { // each kind in its turn, so that the offer is exact
						due[i] += c.offered[i]
						if i == 0 || due[i] > due[kind] {
							kind = i
						}
					}
					span.SetName(kinds[kind])
					if place == 0 {
						due[kind] -= all
						span.Attributes().PutStr("kind", kinds[kind])
					}
				})
				f.settle()
				f.requireWhole(budgetSpans)
				assert.InEpsilon(t, c.want[0]+c.want[1]+c.want[2], f.keptRate(end, measured), 0.05)
				for i, kind := range kinds {
					assert.InDelta(t, c.want[i], f.keptRateOf(end, measured, func(s ptrace.Span) bool { return s.Name() == kind }), 50, kind)
				}
			})
		}
	}
}
