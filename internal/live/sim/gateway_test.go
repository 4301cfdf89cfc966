package sim_test

import (
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/open-telemetry/opentelemetry-collector-contrib/pkg/sampling"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/confmap"
	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/tailbatch/tailbatch/internal/live/core"
	"github.com/tailbatch/tailbatch/internal/live/sim"
	"github.com/tailbatch/tailbatch/internal/policy"
	"github.com/tailbatch/tailbatch/internal/policy/example"
	"github.com/tailbatch/tailbatch/internal/wire"
	"github.com/tailbatch/tailbatch/processor/tailbatch"
	"github.com/tailbatch/tailbatch/provider/preset"
)

// gateway has the policies of that preset, as these variables and their values set them.
func gateway(t *testing.T, env ...string) func(*core.Config) {
	t.Setenv("BACKEND_URL", "http://127.0.0.1:1")
	t.Setenv("MEMORY_LIMIT_MIB", "1024")
	for i := 0; i < len(env); i += 2 {
		t.Setenv(env[i], env[i+1])
	}
	resolver := must(confmap.NewResolver(confmap.ResolverSettings{URIs: []string{"preset:gateway"}, ProviderFactories: []confmap.ProviderFactory{preset.NewFactory()}}))
	config := *tailbatch.NewFactory().CreateDefaultConfig().(*tailbatch.Config)
	require.NoError(t, must(must(resolver.Resolve(t.Context())).Sub("processors::tailbatch")).Unmarshal(&config))
	return func(c *core.Config) {
		c.Policies = must(config.Compile())
		c.AllSummaries = config.Core(c.Policies).AllSummaries
	}
}

// earlierGateway is that preset in release 3ed6df7, with one of its four ways to find a health check.
func earlierGateway(c *core.Config) {
	c.Policies = compile(policy.Options{}, keepErrors, keepSlow(1000), "{name: baseline, type: probabilistic, probabilistic: {sampling_percentage: 1}}", dropHealthPath)
	c.Member.Features &^= wire.MixesBriefs
}

var (
	headSampled = example.State("ot=th:0")
	callsReady  = example.All(example.Child, example.Attr("url.path", "/health"))
)

// baselineIDs returns some that the baseline keeps in both releases, or some that it keeps in neither.
func baselineIDs(n int, kept bool) (ids []pcommon.TraceID) {
	earlier := compile(policy.Options{}, keepShare(1))
	now := compile(policy.Options{}, "{name: baseline, type: probabilistic, probabilistic: {sampling_percentage: 1, record_odds: true}}")
	for random := rand.New(rand.NewPCG(7, 7)); len(ids) < n; {
		if id := example.RandomID(random); earlier.Nominator.PresumesKeep(id) == kept && now.Nominator.PresumesKeep(id) == kept {
			ids = append(ids, id)
		}
	}
	return ids
}

// sendEach gives a node one span of each trace.
func (f fleet) sendEach(node int, ids []pcommon.TraceID, name string, options ...example.SpanOption) {
	td := ptrace.NewTraces()
	for _, id := range ids {
		example.AppendTrace(td, id, example.All(example.Named(name), headSampled, example.During(1000, 1020), example.All(options...)))
	}
	f.give(node, td)
}

// standsFor counts the kept spans by their name, and the number of spans that each says it stands for. That is 0 where it has no ot=th.
func (f fleet) standsFor() map[string]int {
	counts := map[string]int{}
	for _, span := range f.spans() {
		state := must(sampling.NewW3CTraceState(span.TraceState().AsRaw()))
		counts[fmt.Sprintf("%s x%.0f", span.Name(), state.OTelValue().AdjustedCount())]++
	}
	return counts
}

func TestGatewaysBaselineGivesTheRightOdds(t *testing.T) {
	later := example.During(4000, 4020)
	for name, c := range map[string]struct {
		// second comes to another node than the first span, and third to the first node again.
		second example.SpanOption
		after  time.Duration
		rule   bool
		want   map[string]int
	}{
		"healthy":                 {second: example.Plain, after: time.Second, want: map[string]int{"first x100": 20, "second x100": 20, "third x100": 20}},
		"a late healthy span":     {second: example.Plain, after: 3 * sim.Wait, want: map[string]int{"first x100": 20, "second x100": 20, "third x100": 20}},
		"an error":                {second: example.Event("exception"), after: sim.Wait - time.Second, want: map[string]int{"first x1": 20, "second x1": 20, "third x1": 20}},
		"a late error":            {second: example.Failed, after: 3 * sim.Wait, want: map[string]int{"first x100": 20, "second x1": 20, "third x1": 20}},
		"slow on one node":        {second: example.During(1000, 3000), after: time.Second, want: map[string]int{"first x1": 20, "second x1": 20, "third x1": 20}},
		"slow only across nodes":  {second: later, after: sim.Wait - sim.Tick, want: map[string]int{"first x1": 20, "second x1": 20, "third x1": 20}},
		"a late slow span":        {second: example.During(1000, 30_000), after: 3 * sim.Wait, want: map[string]int{"first x100": 20, "second x0": 20, "third x0": 20}},
		"a rule keeps it as well": {second: example.Attr("customer", "acme"), after: time.Second, rule: true, want: map[string]int{"first x0": 20, "second x0": 20, "third x0": 20}},
		"a late span of a rule":   {second: example.Attr("customer", "acme"), after: 3 * sim.Wait, rule: true, want: map[string]int{"first x100": 20, "second x0": 20, "third x0": 20}},
		"a probe":                 {second: example.Attr("url.path", "/health"), after: sim.Wait - time.Second, want: map[string]int{}},
	} {
		for _, nodes := range []int{1, 3} {
			t.Run(fmt.Sprint(name, "/", nodes), func(t *testing.T) {
				f, ids := fleetOf(t, nodes, gateway(t)), baselineIDs(20, true)
				if c.rule {
					f.addRule(time.Hour, acmeRule)
				}
				f.sendEach(0, ids, "first", example.Child)
				f.Run(c.after)
				f.sendEach(nodes-1, ids, "second", c.second)
				f.settle()
				f.sendEach(0, ids, "third", example.Child)
				f.settle()
				assert.Equal(t, c.want, f.standsFor())
			})
		}
	}
}

func TestLinkTakesTheOddsOffABaselineTrace(t *testing.T) {
	configure := gateway(t)
	f, linked := fleetOf(t, 2, func(c *core.Config) { configure(c); c.MaxLinks = 1 }), baselineIDs(1, true)
	f.sendEach(0, linked, "linked")
	f.sendEach(1, baselineIDs(1, false), "failed", example.Failed, func(s ptrace.Span) { s.Links().AppendEmpty().SetTraceID(linked[0]) })
	f.settle()
	assert.Equal(t, map[string]int{"failed x1": 1, "linked x0": 1}, f.standsFor())
}

func TestCapThatThinsTakesTheOddsOffTheBaseline(t *testing.T) {
	configure := gateway(t, "BASELINE_PERCENT", "50")
	f := fleetOf(t, 2, func(c *core.Config) { configure(c); c.MaxKeptRate = 50 })
	f.traffic(4*sim.Wait, 20, 2, rand.New(rand.NewPCG(1, 1)), func(span ptrace.Span, _ int) {
		headSampled(span)
		if sentAt(span) > 2*sim.Wait {
			span.SetName("thinned")
		}
	})
	f.settle()
	got := f.standsFor()
	assert.Positive(t, got["thinned x0"])
	assert.Zero(t, got["thinned x1"]+got["thinned x2"])
}

func TestGatewaysCountsAddUp(t *testing.T) {
	const population = 40_000
	random := rand.New(rand.NewPCG(3, 3))
	for name, draw := range map[string]func(i uint64) (id pcommon.TraceID, traceState string, sent bool){
		"ids that count up": func(i uint64) (id pcommon.TraceID, _ string, _ bool) {
			binary.BigEndian.PutUint64(id[8:], i+1)
			return id, "", true
		},
		"ids that end in zeros": func(uint64) (id pcommon.TraceID, _ string, _ bool) {
			binary.BigEndian.PutUint64(id[:], random.Uint64())
			return id, "ot=th:0", true
		},
		"half, by the id": func(uint64) (pcommon.TraceID, string, bool) {
			id := example.RandomID(random)
			return id, "ot=th:8", id[9] >= 0x80
		},
		"half, by an rv": func(uint64) (pcommon.TraceID, string, bool) {
			rv := random.Uint64() >> 8
			return example.RandomID(random), fmt.Sprintf("vendor=a,ot=th:8;rv:%014x", rv), rv >= 1<<55
		},
	} {
		t.Run(name, func(t *testing.T) {
			f, td, sent := fleetOf(t, 1, gateway(t, "BASELINE_PERCENT", "10")), ptrace.NewTraces(), 0
			for i := range uint64(population) {
				if id, traceState, ok := draw(i); ok {
					example.AppendTrace(td, id, example.State(traceState))
					sent++
				}
			}
			f.give(0, td)
			f.settle()
			var total float64
			for _, span := range f.spans() {
				state := must(sampling.NewW3CTraceState(span.TraceState().AsRaw()))
				th, _ := state.OTelValue().TValueThreshold()
				rv, _ := state.OTelValue().RValueRandomness()
				require.True(t, th.ShouldSample(rv), "a later sampler would find %s inconsistent", span.TraceState().AsRaw())
				total += th.AdjustedCount()
			}
			assert.InEpsilon(t, sent/10, len(f.spans()), 0.06)
			assert.InEpsilon(t, population, total, 0.06)
		})
	}
}

func TestPoliciesThatRecordNoOddsLeaveNoStaleOnes(t *testing.T) {
	for name, c := range map[string]struct {
		policies []string
		want     map[string]int
	}{
		"by id":        {[]string{keepErrors, keepShare(1)}, map[string]int{"failed x1": 5, "lucky x0": 5}},
		"in silence":   {[]string{keepErrors, keepShare(1), dropHealthPath}, map[string]int{"failed x1": 5, "lucky x0": 5}},
		"by a limiter": {[]string{keepErrors, keepRate(1000)}, map[string]int{"failed x1": 5, "lucky x0": 5}},
		"by no chance": {[]string{keepAll}, map[string]int{"failed x1": 5, "lucky x1": 5}},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFleet(t, 2, c.policies...)
			f.sendEach(0, baselineIDs(5, true), "lucky")
			f.sendEach(1, baselineIDs(5, false), "failed", example.Failed)
			f.settle()
			assert.Equal(t, c.want, f.standsFor())
		})
	}
}

// healthyTraffic returns the bytes that the log takes for a window of traces of which a third are probes, as a multiple of an idle fleet's.
func (f fleet) healthyTraffic() float64 {
	idle, before, random := f.logged(0), f.Published.Bytes, rand.New(rand.NewPCG(1, 1))
	f.traffic(sim.Wait, 20, 5, random, func(span ptrace.Span, place int) {
		if place == 0 && random.IntN(3) == 0 {
			span.Attributes().PutStr("url.path", "/health")
		}
	})
	f.settle()
	f.requireWhole(5)
	return float64(f.Published.Bytes-before) / float64(idle)
}

func TestGatewayNominatesNeitherItsBaselineNorProbes(t *testing.T) {
	f := fleetOf(t, 3, gateway(t))
	assert.Less(t, f.healthyTraffic(), 1.2)

	f = fleetOf(t, 3, gateway(t, "BASELINE_PERCENT", "50"))
	assert.InEpsilon(t, f.logged(0), f.logged(20), 0.1, "only heartbeats")
	assert.InEpsilon(t, 5*20*int(sim.Wait/sim.Tick)/2, len(f.spans()), 0.1)
}

// To nominate every trace would have each node track the whole fleet's, and hold its spans for twice as long.
func TestGatewaysRolloutDoesNotNominateEveryTrace(t *testing.T) {
	for name, other := range map[string]func(*core.Config){"an upgrade": earlierGateway, "another threshold": gateway(t, "SLOW_MS", "2000")} {
		t.Run(name, func(t *testing.T) {
			f := fleetOf(t, 2, gateway(t, "SLOW_MS", "1000"))
			f.Join(other)
			f.Run(2 * time.Second)
			assert.Less(t, f.healthyTraffic(), 2.0, "only the baselines are nominated")
		})
	}
}

func TestSlowIsExactWhileItsThresholdChanges(t *testing.T) {
	f, ids := fleetOf(t, 2, gateway(t, "SLOW_MS", "1000")), baselineIDs(60, false)
	f.sendEach(0, ids, "producer")
	f.Run(time.Second)
	// It owns some of the traces, and by its own threshold none is slow.
	f.Join(gateway(t, "SLOW_MS", "60000"))
	f.Run(2 * time.Second)
	f.sendEach(1, ids[:40], "consumer", example.Child, example.During(4000, 4020))
	f.sendEach(1, ids[40:], "quick", example.Child)
	f.settle()
	assert.Equal(t, map[string]int{"producer x1": 40, "consumer x1": 40}, f.standsFor())
}

func TestGatewaysUpgradeLosesNoFailure(t *testing.T) {
	const upgraded, earlier = 0, 1
	for name, c := range map[string]struct {
		failsOn        int
		failure, other example.SpanOption
	}{
		"a status on the earlier release":         {earlier, example.Failed, example.Plain},
		"a status on this one":                    {upgraded, example.Failed, example.Plain},
		"a mark that only this one knows":         {upgraded, example.Attr("http.status_code", "503"), example.Plain},
		"the earlier release has a call to ready": {upgraded, example.Failed, callsReady},
		"this one has a call to ready":            {earlier, example.Failed, callsReady},
	} {
		t.Run(name, func(t *testing.T) {
			f, ids := fleetOf(t, 1, gateway(t)), baselineIDs(20, false)
			f.Join(earlierGateway)
			f.Run(time.Second)
			f.sendEach(upgraded, ids, "before", example.Child)
			f.sendEach(1-c.failsOn, ids, "other", c.other)
			f.Run(2 * time.Second)
			f.sendEach(c.failsOn, ids, "failed", c.failure)
			f.settle()
			assert.Len(t, f.spans(), 3*len(ids))
			f.requireWhole(3)
		})
	}
}

// That release writes a threshold of 0 in every verdict.
func TestBaselineOfTheEarlierGatewayIsNotTakenForCertain(t *testing.T) {
	f, ids := fleetOf(t, 1, gateway(t)), baselineIDs(20, true)
	f.Join(earlierGateway)
	f.Run(time.Second)
	f.sendEach(1, ids, "first")
	f.Run(2 * time.Second)
	f.sendEach(0, ids, "second", example.Child)
	f.settle()
	assert.Equal(t, 20, f.standsFor()["second x0"])
}
