package sim_test

import (
	"errors"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/tailbatch/tailbatch/internal/evidence"
	"github.com/tailbatch/tailbatch/internal/live/core"
	"github.com/tailbatch/tailbatch/internal/live/decide"
	"github.com/tailbatch/tailbatch/internal/live/sim"
	"github.com/tailbatch/tailbatch/internal/policy"
	"github.com/tailbatch/tailbatch/internal/status"
)

func TestFinalKeepLeavesAtOnceAndLateSpansFollow(t *testing.T) {
	f := newFleet(t, 3, keepErrors)
	f.send(0, "a1", "b1")
	f.send(1, "a2!")
	f.Run(2 * sim.Tick)
	assert.Equal(t, []string{"a1", "a2!"}, f.names())
	f.Run(3 * sim.Wait)
	f.send(2, "a3", "b2")
	f.settle()
	assert.Equal(t, []string{"a1", "a2!", "a3"}, f.names())
	assert.Equal(t, status.Spans{Kept: 1, Dropped: 1, Late: 1}, f.stats(2))
}

func TestDropOnOneNodeVetoesOnAll(t *testing.T) {
	f := newFleet(t, 3, keepErrors, dropHealthPath)
	f.send(0, "a1!", "b1!")
	f.send(1, "a2", "b2", "c1h")
	f.Run(sim.Wait - sim.Tick)
	f.send(2, "a3h")
	assert.Empty(t, f.names(), "a keep waits for a drop")
	f.settle()
	f.send(0, "a4!", "c2!")
	f.settle()
	assert.Equal(t, []string{"b1!", "b2"}, f.names(), "nor does a late error undo a veto")
}

func TestLateErrorKeepsWhatIsLeftAsPartial(t *testing.T) {
	f := newFleet(t, 2, keepErrors)
	f.send(0, "a1")
	f.Run(2 * sim.Wait)
	f.send(0, "a2")
	f.send(1, "a3!")
	f.settle()
	assert.Equal(t, []string{"a2", "a3!"}, f.names())
	assert.EqualValues(t, 1, f.stats(0).Partial)
}

func TestTenantsShareNoVerdict(t *testing.T) {
	f := fleetOf(t, 2, func(c *core.Config) {
		c.Policies, c.TenantKeys = compile(policy.Options{}, keepErrors), []string{sim.TenantKey}
	})
	require.NoError(t, errors.Join(f.Nodes[0].Give("x", named("a1!")), f.Nodes[1].Give("x", named("a2")), f.Nodes[1].Give("y", named("a3"))))
	f.settle()
	assert.Equal(t, []string{"a1!", "a2"}, f.names())
}

func TestSpansWithoutAnIDAreNoTrace(t *testing.T) {
	f := newFleet(t, 2, keepErrors)
	f.send(0, "\x001")
	f.send(1, "\x002!")
	f.send(1, "\x003")
	f.settle()
	assert.Equal(t, []string{"\x002!"}, f.names())
}

func TestWindowsHoldOnForANodeThatIsCutOff(t *testing.T) {
	for name, policies := range map[string][]string{"any span": {keepErrors}, "with a drop": {keepErrors, dropHealthPath}} {
		t.Run(name, func(t *testing.T) {
			f := newFleet(t, 3, policies...)
			f.Nodes[2].Cut = true
			f.send(0, "a1", "b1!", "c1")
			f.send(2, "a2!", "b2", "c2")
			f.Run(2*sim.Wait + time.Second)
			f.Nodes[2].Cut = false
			f.settle()
			assert.Equal(t, []string{"a1", "a2!", "b1!", "b2"}, f.names())
			assert.Zero(t, f.stats(0).Unconfirmed+f.stats(2).Unconfirmed)
		})
	}
}

func TestSilentNodeIsGivenUpOnAndCounted(t *testing.T) {
	f := newFleet(t, 2, keepErrors)
	f.Nodes[1].Crash()
	f.send(0, "a1")
	f.Run(3 * sim.Wait)
	assert.EqualValues(t, 1, f.Nodes[0].Stats().Held)
	f.settle()
	assert.Equal(t, status.Spans{Dropped: 1, Unconfirmed: 1}, f.stats(0))
	assert.Empty(t, f.Nodes[0].Peers())
}

// The simulator found this: the peer that was given up on had the span that would have lifted the veto.
func TestVetoForWantOfASilentPeersSpanIsCounted(t *testing.T) {
	f := newFleet(t, 2, "{name: all, type: always_sample}", "{name: fine, type: drop, drop: {drop_sub_policy: [{type: not, not: {not_sub_policy: "+keepErrors+"}}]}}")
	f.Nodes[1].Cut = true
	f.send(0, "a1")
	f.send(1, "a2!")
	f.Run(6 * sim.Wait)
	assert.Equal(t, status.Spans{Dropped: 1, Unconfirmed: 1}, f.stats(0))
}

func TestNobodyWaitsForANodeThatSaidGoodbye(t *testing.T) {
	f := newFleet(t, 2, keepErrors)
	f.send(0, "a1", "b1")
	f.send(1, "a2!")
	f.Nodes[1].Stop()
	f.Run(sim.Wait + time.Second)
	assert.Equal(t, status.Spans{Kept: 1, Dropped: 1}, f.stats(0))
}

func TestEvidenceIsRepeatedInANewLog(t *testing.T) {
	for name, policies := range map[string][]string{"any span": {keepErrors}, "with a drop": {keepErrors, dropHealthPath}} {
		t.Run(name, func(t *testing.T) {
			f := newFleet(t, 2, policies...)
			f.Nodes[1].Cut = true
			f.send(0, "a1!")
			f.send(1, "a2")
			f.Run(time.Second)
			f.LoseLog()
			f.Nodes[1].Cut = false
			f.settle()
			assert.Equal(t, []string{"a1!", "a2"}, f.names())
		})
	}
}

func TestNewNodeReplaysVerdicts(t *testing.T) {
	f := newFleet(t, 1, keepErrors)
	f.send(0, "a1!")
	f.Run(time.Second)
	f.Join(func(c *core.Config) { c.Policies = f.Nodes[0].Config.Policies })
	f.send(1, "a2")
	f.settle()
	assert.Equal(t, []string{"a1!", "a2"}, f.names())
}

// The second node's first bit means a health check, and the first one's an error.
func TestOtherPoliciesShareVerdicts(t *testing.T) {
	const keepHealth = "{name: checks, type: string_attribute, string_attribute: {key: url.path, values: [/health]}}"
	f := newFleet(t, 1, keepErrors)
	f.Join(func(c *core.Config) { c.Policies = compile(policy.Options{}, dropHealthPath, keepErrors) })
	f.Join(func(c *core.Config) { c.Policies = compile(policy.Options{}, keepHealth) })
	f.Run(time.Second)
	f.send(0, "a1!", "b1", "c1", "d1h")
	f.send(1, "a2", "b2", "c2!", "d2h")
	f.send(2, "a3", "b3h", "c3", "d3!")
	f.settle()
	assert.Equal(t, []string{"a1!", "a2", "a3", "b1", "b2", "b3h", "c1", "c2!", "c3"}, f.names())
	for _, peer := range f.Nodes[0].Peers() {
		assert.False(t, peer.SamePolicies)
	}
	assert.Equal(t, []decide.Tally{{Keeps: 2}, {}}, f.Nodes[0].Decider.Tallies.ByPolicy())
	costs := f.Nodes[0].Stats().Costs
	assert.Equal(t, []int64{2, 1}, []int64{costs.Policy("errors").Kept.Spans, costs.Policy("").Kept.Spans}, "it reads c's error from the second node, but another config's index names no policy here")
}

// With a drop, the linking trace's verdict comes only after the linked ones would have left the window.
func TestLinksKeepOneHopUpToTheCap(t *testing.T) {
	linking := func(name, to string) ptrace.Traces {
		td := named(name)
		for _, id := range []byte(to) {
			td.ResourceSpans().At(0).ScopeSpans().At(0).Spans().At(0).Links().AppendEmpty().SetTraceID(pcommon.TraceID{id})
		}
		return td
	}
	for _, policies := range [][]string{{keepErrors}, {keepErrors, dropHealthPath}} {
		f := fleetOf(t, 3, func(c *core.Config) { c.Policies, c.MaxLinks = compile(policy.Options{}, policies...), 2 })
		f.give(1, linking("b1", "e"))
		f.give(1, linking("x1", "y"))
		f.send(1, "c1", "d1", "e1", "y1")
		f.Run(sim.Wait / 2)
		f.give(0, linking("a1", "abb"))
		f.send(2, "a2!")
		f.Run(time.Second)
		f.give(0, linking("a3", "cd"))
		f.Run(sim.Wait / 2)
		f.send(1, "e2") // still in the window when b is kept
		f.settle()
		assert.Equal(t, []string{"a1", "a2!", "a3", "b1", "c1"}, f.names())
		f.Run(10 * sim.Wait)
		for _, n := range f.Nodes {
			assert.Zero(t, n.Decider.Traces.Count())
		}
		f.Run(10 * sim.Wait)
		assert.Zero(t, f.Nodes[1].Account.Used(), "unfollowed links are given back")
	}
}

func TestExplainNamesThePolicyAndTheNodes(t *testing.T) {
	const both = "{name: both, type: and, and: {and_sub_policy: [" + keepErrors + ", {type: span_count, span_count: {min_spans: 2}}]}}"
	f := newFleet(t, 3, dropHealthPath, both)
	f.send(1, "a1!", "b1!", "c1!", "d1")
	f.send(2, "a2", "b2h")
	f.Run(time.Second)
	explain := func(node int, id byte) decide.Explanation {
		e, known := f.Nodes[node].Decider.Traces.Explain(evidence.TraceKey{ID: pcommon.TraceID{id}})
		require.True(t, known)
		e.Age = 0
		return e
	}
	assert.Equal(t, decide.Explanation{Open: true, Policies: []uint16{1}, Witnesses: []string{"n1"}}, explain(0, 'a'))
	assert.Equal(t, decide.Explanation{Spans: 1, Held: 1, Remaining: sim.Wait - time.Second + sim.Tick}, explain(1, 'd'))
	f.settle()
	assert.Equal(t, decide.Explanation{Kind: evidence.Keep, Policies: []uint16{1}, Witnesses: []string{"n1"}, Dated: true, Author: "n1"}, explain(0, 'a'))
	assert.Equal(t, decide.Explanation{Kind: evidence.Veto, Policies: []uint16{0}, Witnesses: []string{"n1", "n2"}, Dated: true, Author: "n2"}, explain(0, 'b'))
	assert.Equal(t, evidence.Pass, explain(0, 'c').Kind)
	roll := f.Nodes[0].Explain(pcommon.TraceID{'d'})
	f.Run(3 * sim.Tick)
	assert.Equal(t, []status.Finding{{Trace: status.Trace{State: status.TraceDropped}, Counts: status.Counts{Received: 1, Dropped: 1}}}, roll().Answers[1].Answer.Traces)
}

func TestMemoryIsFlatUnderLoadAndEmptyAfterIt(t *testing.T) {
	f, random := newFleet(t, 3, keepErrors, dropHealthPath), rand.New(rand.NewPCG(1, 1))
	n := f.Nodes[0]
	f.traffic(20*sim.Wait, 10, 3, random, failOneIn(10, random))
	early := n.Account.Used()
	f.traffic(80*sim.Wait, 10, 3, random, failOneIn(10, random))
	assert.InEpsilon(t, early, n.Account.Used(), 0.15)
	f.Run(3*n.Config.TTL + 3*sim.Wait)
	f.requireWhole(3)
	assert.Zero(t, n.Decider.Traces.Count())
	assert.Zero(t, n.Account.Used())
}
