package sim_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/tailbatch/tailbatch/internal/evidence"
	"github.com/tailbatch/tailbatch/internal/live/core"
	"github.com/tailbatch/tailbatch/internal/live/decide"
	"github.com/tailbatch/tailbatch/internal/live/sim"
	"github.com/tailbatch/tailbatch/internal/policy"
)

func stored(policies ...string) func(*core.Config) {
	return func(c *core.Config) { c.Policies, c.DiskBytes = compile(policy.Options{}, policies...), 1<<30 }
}

func TestNextRunWaitsForPeersThatAnEmptyLogDoesNotName(t *testing.T) {
	f := newFleet(t, 2, keepErrors)
	f.Nodes[1].Cut = true
	f.send(1, "a2!")
	f.LoseLog()
	f.Nodes[0].Reload(with(keepErrors))
	f.send(0, "a1")
	f.Run(2 * sim.Wait)
	f.Nodes[1].Cut = false
	f.settle()
	assert.Equal(t, []string{"a1", "a2!"}, f.names())
}

func TestNextRunKnowsADropMatchAndItsVerdicts(t *testing.T) {
	for name, next := range map[string][]string{"the same policies": {keepErrors, dropHealthPath}, "others": {keepSlow(9), dropHealthPath, keepErrors}} {
		t.Run(name, func(t *testing.T) {
			f := newFleet(t, 2, keepErrors, dropHealthPath)
			f.send(0, "a1h", "b1!")
			f.Run(2 * sim.Wait)
			f.LoseLog()
			f.Nodes[0].Reload(with(next...))
			f.Run(sim.Tick)
			kept, _ := f.Nodes[0].Decider.Traces.Explain(evidence.TraceKey{ID: pcommon.TraceID{'b'}})
			assert.True(t, kept.Kind == evidence.Keep && !kept.Dated, "it cannot say who decided, or when")
			f.send(1, "a2!")
			f.send(0, "b2")
			f.settle()
			assert.Equal(t, []string{"b1!", "b2"}, f.names())
		})
	}
}

func TestStoredSpansFollowOldVerdictsOrAreCounted(t *testing.T) {
	for name, c := range map[string]struct {
		trimmed                    bool
		kept, dropped, unconfirmed int64
	}{"the log has it all": {false, 1, 1, 0}, "the log was trimmed": {true, 0, 2, 2}} {
		t.Run(name, func(t *testing.T) {
			f := fleetOf(t, 2, stored(keepErrors))
			f.send(0, "a1", "b1")
			f.Nodes[0].Crash()
			f.send(1, "a2!")
			f.Run(10 * sim.Wait)
			if c.trimmed {
				f.TrimLog()
			}
			f.Nodes[0].Start()
			f.settle()
			got := f.stats(0)
			assert.Equal(t, []int64{c.kept, c.dropped, c.unconfirmed}, []int64{got.Kept, got.Dropped, got.Unconfirmed})
		})
	}
}

// The simulator found this: the record with the health check had been deleted, and the rest of the trace was kept.
func TestCrashForgetsNoVetoOfSpansThatAreGone(t *testing.T) {
	f := fleetOf(t, 1, stored(keepErrors, dropHealthPath))
	f.send(0, "a1h")
	f.Run(sim.Wait - time.Second)
	f.send(0, "a2!")
	f.Run(3 * time.Second)
	require.EqualValues(t, 1, f.Nodes[0].Stats().Held)
	f.Nodes[0].Crash()
	f.Nodes[0].Start()
	f.settle()
	assert.Empty(t, f.names())
}

func TestDryRunLeavesNoVerdictToTheRunAfterIt(t *testing.T) {
	f := newFleet(t, 1, keepErrors)
	dry := f.Join(func(c *core.Config) { c.Policies, c.DryRun = compile(policy.Options{}, keepErrors), true })
	f.send(1, "a1!")
	f.Run(time.Second)
	dry.Reload(with(keepErrors))
	f.send(0, "a2")
	f.settle()
	assert.Equal(t, []string{"a1!"}, f.names())
}

// The simulator found this: to the new run the verdict looked fresh, so it let its peers forget it.
func TestVerdictThatIsReadBackIsToldAgainForALateSpan(t *testing.T) {
	f := newFleet(t, 2, keepErrors)
	f.send(0, "a1!")
	f.Run(3 * sim.Wait)
	f.Nodes[1].Reload(with(keepErrors))
	f.Run(time.Second)
	f.send(1, "a2")
	f.Run(3 * sim.Wait)
	f.send(0, "a3")
	f.settle()
	assert.Equal(t, []string{"a1!", "a2", "a3"}, f.names())
}

func TestVerdictsExpireHoweverOftenNodesReload(t *testing.T) {
	f := newFleet(t, 2, keepErrors)
	f.send(0, "a1!")
	for range 8 {
		f.Run(sim.Wait)
		f.Nodes[0].Reload(with(keepErrors))
	}
	f.Run(time.Second)
	assert.Zero(t, f.Nodes[0].Decider.Traces.Count()+f.Nodes[1].Decider.Traces.Count())
}

func TestVerdictIsToldAgainIfTheLogWasLostInAReload(t *testing.T) {
	f := newFleet(t, 2, keepErrors)
	f.Nodes[1].Cut = true
	f.send(0, "a1!")
	f.send(1, "a2")
	f.Run(time.Second)
	f.LoseLog()
	f.Nodes[0].Reload(with(keepErrors))
	f.Nodes[1].Cut = false
	f.settle()
	assert.Equal(t, []string{"a1!", "a2"}, f.names())
}

func TestSpanThatDoesNotDecodeCostsNoOtherAtAReload(t *testing.T) {
	for name, configure := range map[string]func(*core.Config){"in memory": with(keepErrors), "in a journal": stored(keepErrors)} {
		t.Run(name, func(t *testing.T) {
			f, td := fleetOf(t, 1, configure), named("a1", "b1", "c1")
			list := td.ResourceSpans().At(0).ScopeSpans().At(0).Spans().At(1).Attributes().PutEmptySlice("deep")
			for range 60 {
				list = list.AppendEmpty().SetEmptySlice()
			}
			f.give(0, td)
			f.Nodes[0].Reload(configure)
			f.Run(time.Second)
			assert.EqualValues(t, 3, f.Nodes[0].Stats().Held, "it stays with its trace, as it would have without the reload")
			f.Nodes[0].Reload(configure)
			f.send(0, "a2!", "c2!")
			f.settle()
			assert.Equal(t, []string{"a1", "a2!", "c1", "c2!"}, f.names())
		})
	}
}

// The simulator found these. A node that reloaded waited for a silent peer all over again, beyond the time for which that peer kept its verdicts.
func TestReloadDoesNotRestartPeerTimeout(t *testing.T) {
	f := newFleet(t, 2, keepErrors)
	timeout := f.Nodes[0].Config.Member.Timeout
	f.Nodes[1].Cut = true
	f.LoseLog() // or it would show how long the peer has been silent
	f.Run(timeout - 2*time.Second)
	f.Nodes[0].Reload(with(keepErrors))
	f.Run(time.Second)
	assert.Len(t, f.Nodes[0].Peers(), 1)
	f.Run(2 * time.Second)
	assert.Empty(t, f.Nodes[0].Peers())
}

func TestSpansThatWaitedThroughAReloadFollowAnOldVerdict(t *testing.T) {
	f := newFleet(t, 2, keepErrors)
	f.Nodes[1].Cut = true
	f.send(0, "a1!")
	f.send(1, "a2")
	f.Run(3 * sim.Wait)
	f.Nodes[1].Reload(with(keepErrors))
	f.Run(3 * sim.Wait)
	f.Nodes[1].Cut = false
	f.settle()
	assert.Equal(t, []string{"a1!", "a2"}, f.names())
}

// The simulator found this: a node that had kept a trace in silence came back, read an old verdict, and told nobody that the trace had gone on.
func TestOldVerdictIsToldAgainForSpansThatCameInAnOutage(t *testing.T) {
	const keepNearlyAll = "{name: most, type: probabilistic, probabilistic: {sampling_percentage: 99.9, record_odds: true}}"
	f := fleetOf(t, 2, func(c *core.Config) {
		c.Policies = compile(policy.Options{}, keepNearlyAll, keepErrors)
		c.Member.Timeout = 2 * sim.Wait
	})
	explain := func(node int) decide.Explanation {
		e, _ := f.Nodes[node].Decider.Traces.Explain(evidence.TraceKey{ID: pcommon.TraceID{'a'}})
		return e
	}
	f.Nodes[1].Cut = true
	f.send(0, "a1!")
	f.send(1, "a2")
	f.Run(3 * sim.Wait)
	require.True(t, explain(1).Silent)
	f.send(1, "a3")
	f.Nodes[1].Cut = false
	f.Run(4*sim.Wait - time.Second)
	assert.Equal(t, evidence.Keep, explain(0).Kind)
}
