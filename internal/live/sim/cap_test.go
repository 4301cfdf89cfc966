package sim_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tailbatch/tailbatch/internal/evidence"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/tailbatch/tailbatch/internal/live/core"
	"github.com/tailbatch/tailbatch/internal/live/sim"
	"github.com/tailbatch/tailbatch/internal/policy"
	"github.com/tailbatch/tailbatch/internal/policy/example"
	"github.com/tailbatch/tailbatch/internal/wire"
)

// For 20 s of a minute, every one of 1,000 traces a second is an error. Each has 6 spans over 3 nodes.
func TestCapThinsAnOutageToWholeTracesAndLifts(t *testing.T) {
	for name, policies := range map[string][]string{"keeps at once": {keepErrors}, "keeps wait for a drop": {keepErrors, dropHealthPath}} {
		t.Run(name, func(t *testing.T) {
			failed, kept, bytes := runOutage(t, policies)

			perSecond := func(from, to int, count func(second int) int) (mean float64) {
				for second := from; second < to; second++ {
					mean += float64(count(second)) / float64(to-from)
				}
				return mean
			}
			keptSpans := func(second int) (spans int) {
				for _, id := range failed[second] {
					require.Contains(t, []int{0, 6}, kept[id], "a trace is whole or absent")
					spans += kept[id]
				}
				return spans
			}
			assert.InDelta(t, 60, perSecond(0, 10, keptSpans), 1e-6, "nothing is capped before")
			assert.InEpsilon(t, 600, perSecond(20, 30, keptSpans), 0.05, "once it has made up for the onset")
			assert.Less(t, perSecond(10, 15, keptSpans), 2400.0, "the onset passes less than half of the demand")
			assert.InDelta(t, 60, perSecond(33, 50, keptSpans), 1e-6, "nor after")
			assert.Less(t, perSecond(17, 30, func(second int) int { return bytes[second] }), 25_000.0, "less than a bare verdict per failed trace")
		})
	}
}

// In each case 200 traces of 6 spans come every second, scattered over 6 nodes with a long window, under a cap of 300.
func TestCapFollowsWhatIsReallyKept(t *testing.T) {
	const wait, limit, spansPerTrace = 20 * time.Second, 300, 6
	const short = "{name: short, type: span_count, span_count: {min_spans: 1, max_spans: 2}}"
	for name, c := range map[string]struct {
		policies     []string
		allSummaries bool
		failing      func(trace, place int) bool
		from         time.Duration
		want         float64
	}{
		"errors on every node":      {[]string{keepErrors}, false, func(int, int) bool { return true }, 10 * time.Second, limit},
		"before the first verdict":  {[]string{keepErrors, dropHealthPath}, false, func(_, place int) bool { return place == 0 }, 10 * time.Second, limit},
		"many candidates, few kept": {[]string{keepErrors}, true, func(trace, place int) bool { return trace%20 == 0 && place == 0 }, 0, 60},
		"candidates that look kept": {[]string{keepErrors, short}, true, func(trace, place int) bool { return trace%20 == 0 && place == 0 }, 0, 60},
	} {
		t.Run(name, func(t *testing.T) {
			f := fleetOf(t, 6, func(config *core.Config) {
				config.Policies, config.Wait, config.MaxKeptRate, config.AllSummaries = compile(policy.Options{}, c.policies...), wait, limit, c.allSummaries
			})
			spans := 0
			f.traffic(wait, 20, spansPerTrace, rand.New(rand.NewPCG(1, 1)), func(span ptrace.Span, place int) {
				if c.failing(spans/spansPerTrace, place) {
					span.Status().SetCode(ptrace.StatusCodeError)
				}
				spans++
			})
			end := f.Now
			f.Run(wait)
			f.settle()
			f.requireWhole(spansPerTrace)
			assert.InEpsilon(t, c.want, f.keptRate(end, wait-c.from), 0.15)
		})
	}
}

func TestThinnedTracesClaimNoProbabilityEvenIfTheCapHasLifted(t *testing.T) {
	f := fleetOf(t, 3, func(c *core.Config) {
		c.Policies, c.MaxKeptRate, c.Wait = compile(policy.Options{Thresholds: true}, keepErrors, dropHealthPath), 300, 20*time.Second
	})
	random := rand.New(rand.NewPCG(1, 1))
	capped := f.Now + 4*time.Second
	f.traffic(8*time.Second, 20, 6, random, failOneIn(1, random))
	f.Run(policy.LongestPause + 2*time.Second)
	lifted := f.Now
	f.traffic(time.Second, 1, 6, random, failOneIn(1, random))
	f.Run(20 * time.Second)
	f.settle()
	thresholds := map[bool]map[string]bool{false: {}, true: {}}
	for _, span := range f.spans() {
		if at := sentAt(span); at >= capped {
			thresholds[at >= lifted][span.TraceState().AsRaw()] = true
		}
	}
	assert.Equal(t, map[bool]map[string]bool{false: {"": true}, true: {"ot=th:0": true}}, thresholds)
}

// runOutage returns the error traces of each second, the spans kept of each trace, and the bytes published in each second.
func runOutage(t *testing.T, policies []string) (failed [50][]pcommon.TraceID, kept map[pcommon.TraceID]int, bytes [50]int) {
	f := fleetOf(t, 3, func(c *core.Config) {
		c.Policies, c.Wait, c.Member.Heartbeat, c.MaxKeptRate = compile(policy.Options{}, policies...), 2*time.Second, 200*time.Millisecond, 600
	})
	random := rand.New(rand.NewPCG(1, 2))
	for second := range failed {
		traces, before := 0, f.Published.Bytes
		f.traffic(time.Second, 100, 6, random, func(span ptrace.Span, place int) {
			if place > 0 {
				return
			}
			traces++
			if traces%100 == 0 || second >= 10 && second < 30 {
				span.Status().SetCode(ptrace.StatusCodeError)
				failed[second] = append(failed[second], span.TraceID())
			}
		})
		bytes[second] = f.Published.Bytes - before
	}
	f.settle()
	kept = map[pcommon.TraceID]int{}
	for _, span := range f.spans() {
		kept[span.TraceID()]++
	}
	return failed, kept, bytes
}

// oneSpanTraces returns one request. Those named "slow" are slow, "fine" are healthy, and the others fail.
func oneSpanTraces(random *rand.Rand, flows ...batchOf) ptrace.Traces {
	td, spans := emptyRequest()
	for _, flow := range flows {
		for range flow.traces {
			span := spans.AppendEmpty()
			span.SetTraceID(example.RandomID(random))
			span.SetName(flow.name)
			span.TraceState().FromRaw("ot=th:0")
			span.SetStartTimestamp(pcommon.Timestamp(1_800_000_000 * time.Second))
			span.SetEndTimestamp(span.StartTimestamp() + 1)
			switch flow.name {
			case "fine":
			case "slow":
				span.SetEndTimestamp(span.StartTimestamp() + pcommon.Timestamp(time.Minute))
			default:
				span.Status().SetCode(ptrace.StatusCodeError)
			}
		}
	}
	return td
}

type batchOf struct {
	name   string
	traces int
}

func (f fleet) keptByName() map[string]int {
	kept := map[string]int{}
	for _, span := range f.spans() {
		kept[span.Name()]++
	}
	return kept
}

func cappedGateway(t *testing.T) func(*core.Config) {
	configure := gateway(t, "BASELINE_PERCENT", "50")
	return func(c *core.Config) {
		configure(c)
		c.MaxKeptRate = 20
	}
}

func TestCapKeepsFailuresBesideAFlood(t *testing.T) {
	for name, c := range map[string]struct {
		configure func(*core.Config)
		flood     string
	}{
		"slow":                     {cappedGateway(t), "slow"},
		"baseline":                 {cappedGateway(t), "fine"},
		"slow that leaves at once": {with(keepErrors, keepSlow(100)), "slow"},
		"failures that wait":       {with(keepErrors, keepSlow(100), dropHealthPath), "slow"},
	} {
		for _, period := range []time.Duration{5 * time.Second, 500 * time.Millisecond} {
			for _, nodes := range []int{1, 2} {
				t.Run(fmt.Sprint(name, "/", period, "/", nodes), func(t *testing.T) {
					t.Parallel()
					f, random := fleetOf(t, nodes, func(config *core.Config) { c.configure(config); config.MaxKeptRate = 20 }), rand.New(rand.NewPCG(1, 1))
					for range time.Minute / period {
						f.give(0, oneSpanTraces(random, batchOf{c.flood, int(80 * period.Seconds())}))
						f.give(nodes-1, oneSpanTraces(random, batchOf{"error", int(4 * period.Seconds())}))
						f.Run(period)
					}
					f.settle()
					assert.Equal(t, 4*60, f.keptByName()["error"])
					assert.InEpsilon(t, 20*60, len(f.spans()), 0.1)
				})
			}
		}
	}
}

// One service's batch always comes just after another's, which alone is four times the cap.
func TestCapThinsAStormWhateverTheOrderOfArrival(t *testing.T) {
	f, random := fleetOf(t, 1, cappedGateway(t)), rand.New(rand.NewPCG(1, 1))
	const rounds = 40
	for range rounds {
		f.give(0, oneSpanTraces(random, batchOf{"first", 400}))
		f.Run(sim.Tick)
		f.give(0, oneSpanTraces(random, batchOf{"last", 10}))
		f.Run(5*time.Second - sim.Tick)
	}
	f.settle()
	kept := f.keptByName()
	t.Log(kept)
	assert.InEpsilon(t, float64(kept["first"])/400, float64(kept["last"])/10, 0.3)
	assert.InEpsilon(t, rounds*100, len(f.spans()), 0.05)
}

func TestCapTakesTheOddsOffAStormsFirstBatch(t *testing.T) {
	for _, name := range []string{"error", "fine"} {
		for traces, thinned := range map[int]bool{100: false, 800: true} {
			f := fleetOf(t, 1, cappedGateway(t))
			f.give(0, oneSpanTraces(rand.New(rand.NewPCG(1, 1)), batchOf{name, traces}))
			f.settle()
			require.NotEmpty(t, f.spans())
			for _, span := range f.spans() {
				require.Equal(t, thinned, !strings.Contains(span.TraceState().AsRaw(), "th:"), "%d of %s", traces, name)
			}
		}
	}
}

// The other node is of a release whose cap lets every batch through.
func TestCapLeavesANodeItsPartBesideOneThatOverspends(t *testing.T) {
	f, random := fleetOf(t, 1, cappedGateway(t)), rand.New(rand.NewPCG(1, 1))
	f.Join(func(c *core.Config) {
		cappedGateway(t)(c)
		c.MaxKeptRate = 1e6
		c.Member.Features &^= wire.HoldsCap
	})
	f.Run(sim.Wait)
	for range 12 {
		f.give(1, oneSpanTraces(random, batchOf{"old", 400}))
		f.Run(2 * time.Second)
		f.give(0, oneSpanTraces(random, batchOf{"new", 400}))
		f.Run(3 * time.Second)
	}
	f.settle()
	assert.InEpsilon(t, 10*60, f.keptByName()["new"], 0.2)
}

func TestCapKeepsATraceThatFailsAfterItWasRefusedAsSlow(t *testing.T) {
	f := fleetOf(t, 1, cappedGateway(t))
	td := oneSpanTraces(rand.New(rand.NewPCG(1, 1)), batchOf{"slow", 400})
	last := td.ResourceSpans().At(0).ScopeSpans().At(0).Spans().At(399).TraceID()
	f.give(0, td)
	f.sendEach(0, []pcommon.TraceID{last}, "failed", example.Failed)
	f.settle()
	whole := 0
	for _, span := range f.spans() {
		if span.TraceID() == last {
			whole++
		}
	}
	assert.Equal(t, 2, whole)
}

// The simulator found this: the node told of the spans that the cap had cost, and their number kept the rest.
func TestSpansThatTheCapDroppedDoNotKeepTheRest(t *testing.T) {
	const failedAndLarge = "{name: both, type: and, and: {and_sub_policy: [" + keepErrors + ", {type: span_count, span_count: {min_spans: 3}}]}}"
	const adaptive = "{name: spread, type: adaptive, adaptive: {keys: [url.path], spans_per_second: 1}}"
	f := fleetOf(t, 2, func(c *core.Config) {
		c.Policies = compile(policy.Options{}, failedAndLarge, adaptive)
		c.MaxKeptRate = 10
	})
	f.traffic(2*sim.Wait, 10, 3, rand.New(rand.NewPCG(1, 1)), func(span ptrace.Span, _ int) { example.Failed(span) })
	f.send(1, "a1!", "a2", "a3")
	f.Run(sim.Wait + 2*time.Second)
	e, _ := f.Nodes[1].Decider.Traces.Explain(evidence.TraceKey{ID: pcommon.TraceID{'a'}})
	require.True(t, e.Capped && e.Lost)
	f.Run(2 * sim.Wait)
	f.send(0, "a4!")
	f.settle()
	assert.NotContains(t, f.names(), "a4!")
}

// The simulator found this too: a reload forgot that the cap had kept a trace from a budget, which then kept what was left of it.
func TestReloadDoesNotOfferABudgetWhatTheCapRefused(t *testing.T) {
	configure := func(c *core.Config) {
		c.Policies = compile(policy.Options{}, keepErrors, keepRate(1000))
		c.MaxKeptRate = 10
	}
	f := fleetOf(t, 2, configure)
	f.give(0, numbered(0, 200, "storm!"))
	f.Run(time.Second)
	f.send(0, "a1")
	f.Run(sim.Wait - time.Second)
	f.send(1, "a2")
	f.Run(3 * time.Second)
	for _, n := range f.Nodes {
		e, _ := n.Decider.Traces.Explain(evidence.TraceKey{ID: pcommon.TraceID{'a'}})
		require.True(t, e.Capped)
		n.Reload(configure)
	}
	f.settle()
	assert.False(t, slices.Contains(f.names(), "a2"))
}
