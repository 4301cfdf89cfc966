package sim_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/open-telemetry/opentelemetry-collector-contrib/pkg/sampling"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/tailbatch/tailbatch/internal/live/core"
	"github.com/tailbatch/tailbatch/internal/live/sim"
	"github.com/tailbatch/tailbatch/internal/policy"
)

// Only a trace's first span has a route, and its last one is in a service that few traces reach.
func TestAdaptiveKeepsRareKeysAndMeetsItsGoal(t *testing.T) {
	const goal, spansPerTrace, measured = 1200, 3, 45 * time.Second
	f := newFleet(t, 3, fmt.Sprintf("{name: spread, type: adaptive, adaptive: {keys: [service.name, route], spans_per_second: %d}}", goal))
	random := rand.New(rand.NewPCG(1, 1))
	routes := rand.NewZipf(random, 1.4, 1, 199)
	from := f.Now + 15*time.Second
	sent, sentByKey := 0.0, map[string][]pcommon.TraceID{}
	f.traffic(15*time.Second+measured, 200, spansPerTrace, random, func(span ptrace.Span, place int) {
		key := "db"
		if place == 0 {
			key = fmt.Sprint("/route/", routes.Uint64())
			span.Attributes().PutStr("route", key)
		} else if place == 2 && random.IntN(2000) == 0 {
			key = "legacy"
			span.Attributes().PutStr("service.name", key)
		}
		if sentAt(span) >= from {
			sent, sentByKey[key] = sent+1, append(sentByKey[key], span.TraceID())
		}
	})
	end := f.Now
	f.settle()
	f.requireWhole(spansPerTrace)

	adjusted, weights := 0.0, map[pcommon.TraceID]float64{}
	for _, span := range f.spans() {
		state, err := sampling.NewW3CTraceState(span.TraceState().AsRaw())
		require.NoError(t, err)
		weight := state.OTelValue().AdjustedCount()
		require.Contains(t, []float64{0, weight}, weights[span.TraceID()], "a trace has one threshold")
		weights[span.TraceID()] = weight
		if sentAt(span) >= from {
			adjusted += weight
		}
	}
	rare := 0
	for key, ids := range sentByKey {
		if float64(len(ids)) <= 1.5*measured.Seconds() {
			rare++
			for _, id := range ids {
				require.InDelta(t, 1, weights[id], 0, "every trace of %s is kept, and counts once", key)
			}
		}
	}
	t.Logf("%.0f spans a second; %d rare keys; adjusted count off by %.1f%%", f.keptRate(end, measured), rare, 100*math.Abs(adjusted/sent-1))
	assert.Greater(t, rare, 50)
	assert.InEpsilon(t, goal, f.keptRate(end, measured), 0.15)
	assert.InEpsilon(t, sent, adjusted, 0.05)
}

// A span that passes brings seven others along, which must be learnt without waiting for verdicts.
func TestAdaptiveMeetsItsGoalWithinTheFirstWindow(t *testing.T) {
	const wait = 30 * time.Second
	f := fleetOf(t, 3, func(c *core.Config) {
		c.Policies, c.Wait = compile(policy.Options{}, "{name: spread, type: adaptive, adaptive: {keys: [route], spans_per_second: 800}}"), wait
	})
	f.traffic(wait, 40, 8, rand.New(rand.NewPCG(1, 1)), func(span ptrace.Span, place int) {
		span.Attributes().PutInt("route", int64(place))
	})
	end := f.Now
	f.Run(wait)
	f.settle()
	f.requireWhole(8)
	assert.InEpsilon(t, 800, f.keptRate(end, 20*time.Second), 0.15)
}

// The simulator found this: the new run drew again for the spans in its window, with every key as rare.
func TestAdaptiveGoesOnAfterAReload(t *testing.T) {
	for name, storage := range map[string]int64{"in memory": 0, "with a journal": 1 << 30} {
		t.Run(name, func(t *testing.T) {
			configure := func(c *core.Config) {
				c.Policies, c.DiskBytes = compile(policy.Options{}, "{name: spread, type: adaptive, adaptive: {keys: [route], spans_per_second: 400}}"), storage
			}
			f, random := fleetOf(t, 2, configure), rand.New(rand.NewPCG(1, 1))
			f.traffic(20*time.Second, 100, 4, random, func(ptrace.Span, int) {})
			f.Nodes[0].Reload(configure)
			f.traffic(sim.Wait, 100, 4, random, func(ptrace.Span, int) {})
			end := f.Now
			f.settle()
			f.requireWhole(4)
			assert.InEpsilon(t, 400, f.keptRate(end-sim.Wait, sim.Wait), 0.15, "before the reload")
			assert.InEpsilon(t, 400, f.keptRate(end, sim.Wait), 0.15, "after it")
		})
	}
}

// The simulator found this: a run that has no rates yet keeps every span that it reads back.
func TestAdaptiveKeepsWholeTracesAcrossACrash(t *testing.T) {
	f, random := fleetOf(t, 2, func(c *core.Config) {
		c.Policies, c.DiskBytes = compile(policy.Options{}, "{name: spread, type: adaptive, adaptive: {keys: [route], spans_per_second: 40}}"), 1<<30
	}), rand.New(rand.NewPCG(1, 1))
	f.traffic(20*time.Second, 100, 1, random, plain)
	ids := func(name string) ptrace.Traces {
		td, spans := emptyRequest()
		for i := range 20 {
			span := spans.AppendEmpty()
			span.SetName(name)
			span.SetTraceID(pcommon.TraceID{0: 1, 15: byte(i)}) // too low to be drawn
		}
		return td
	}
	f.give(0, ids("first"))
	f.traffic(sim.Wait/2, 100, 1, random, plain)
	f.give(1, ids("second"))
	f.traffic(sim.Wait*3/4, 100, 1, random, plain)
	f.Nodes[1].Crash()
	f.Nodes[1].Start()
	f.settle()
	assert.NotContains(t, f.names(), "second")
}
