package window_test

import (
	"math/rand/v2"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/tailbatch/tailbatch/internal/evidence"
	"github.com/tailbatch/tailbatch/internal/window"
)

func TestFinalKeepLeavesAtOnceAndLateSpansFollow(t *testing.T) {
	f := newFleet(t, 3, keepErrors)
	f.send(0, "a1", "b1")
	f.send(1, "a2!")
	f.run(2 * fleetTick)
	assert.Equal(t, []string{"a1", "a2!"}, f.names())
	f.run(3 * fleetWait)
	f.send(2, "a3", "b2")
	f.settle()
	assert.Equal(t, []string{"a1", "a2!", "a3"}, f.names())
	assert.Equal(t, window.Stats{Kept: 1, Dropped: 1, Late: 1}, f.nodes[2].Stats)
}

func TestDropOnOneNodeVetoesOnAll(t *testing.T) {
	f := newFleet(t, 3, keepErrors, dropHealth)
	f.send(0, "a1!", "b1!")
	f.send(1, "a2", "b2", "c1h")
	f.run(fleetWait - fleetTick)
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
	f.run(2 * fleetWait)
	f.send(0, "a2")
	f.send(1, "a3!")
	f.settle()
	assert.Equal(t, []string{"a2", "a3!"}, f.names())
	assert.EqualValues(t, 1, f.nodes[0].Stats.Partial)
}

func TestTenantsShareNoVerdict(t *testing.T) {
	f := newFleet(t, 2, keepErrors)
	f.give(0, 1, named("a1!"))
	f.give(1, 1, named("a2"))
	f.give(1, 2, named("a3"))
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
	for name, policies := range map[string][]string{"any span": {keepErrors}, "with a drop": {keepErrors, dropHealth}} {
		t.Run(name, func(t *testing.T) {
			f := newFleet(t, 3, policies...)
			f.nodes[2].cut = true
			f.send(0, "a1", "b1!", "c1")
			f.send(2, "a2!", "b2", "c2")
			f.run(2*fleetWait + time.Second)
			f.nodes[2].cut = false
			f.settle()
			assert.Equal(t, []string{"a1", "a2!", "b1!", "b2"}, f.names())
			assert.Zero(t, f.nodes[0].Stats.Unconfirmed+f.nodes[2].Stats.Unconfirmed)
		})
	}
}

func TestSilentNodeIsGivenUpOnAndCounted(t *testing.T) {
	f := newFleet(t, 2, keepErrors)
	f.nodes[1].gone = true
	f.send(0, "a1")
	f.run(3 * fleetWait)
	assert.EqualValues(t, 1, f.nodes[0].Stats.Held)
	f.settle()
	assert.Equal(t, window.Stats{Dropped: 1, Unconfirmed: 1}, f.nodes[0].Stats)
	assert.Empty(t, f.nodes[0].Peers())
}

func TestNobodyWaitsForANodeThatSaidGoodbye(t *testing.T) {
	f := newFleet(t, 2, keepErrors)
	f.send(0, "a1", "b1")
	f.send(1, "a2!")
	f.publish(f.nodes[1], true)
	f.nodes[1].gone = true
	f.run(fleetWait + time.Second)
	assert.Equal(t, window.Stats{Kept: 1, Dropped: 1}, f.nodes[0].Stats)
}

func TestEvidenceIsRepeatedInANewLog(t *testing.T) {
	for name, policies := range map[string][]string{"any span": {keepErrors}, "with a drop": {keepErrors, dropHealth}} {
		t.Run(name, func(t *testing.T) {
			f := newFleet(t, 2, policies...)
			f.nodes[1].cut = true
			f.send(0, "a1!")
			f.send(1, "a2")
			f.run(time.Second)
			f.loseLog()
			f.nodes[1].cut = false
			f.settle()
			assert.Equal(t, []string{"a1!", "a2"}, f.names())
		})
	}
}

func TestNewNodeReplaysVerdicts(t *testing.T) {
	f := newFleet(t, 1, keepErrors)
	f.send(0, "a1!")
	f.run(time.Second)
	f.join(func(c *window.LiveConfig) { c.Policies = f.nodes[0].Policies })
	f.send(1, "a2")
	f.settle()
	assert.Equal(t, []string{"a1!", "a2"}, f.names())
}

// The second node's first bit means a health check, and the first one's an error.
func TestOtherPoliciesShareVerdictsButNoBits(t *testing.T) {
	const keepHealth = "{name: checks, type: string_attribute, string_attribute: {key: route, values: [/health]}}"
	f := newFleet(t, 1, keepErrors)
	f.join(func(c *window.LiveConfig) { c.Policies = compile(t, dropHealth, keepErrors) })
	f.join(func(c *window.LiveConfig) { c.Policies = compile(t, keepHealth) })
	f.run(time.Second)
	f.send(0, "a1!", "b1", "c1", "d1h")
	f.send(1, "a2", "b2", "c2!", "d2h")
	f.send(2, "a3", "b3h", "c3", "d3!")
	f.settle()
	assert.Equal(t, []string{"a1!", "a2", "a3", "b1", "b2", "b3h", "c1", "c2!", "c3"}, f.names())
	for _, peer := range f.nodes[0].Peers() {
		assert.False(t, peer.SamePolicies)
	}
	assert.Equal(t, []window.Tally{{KeptSpans: 1, Keeps: 1}, {KeptSpans: 2}}, f.nodes[0].Tallies(), "another config's index names no policy here")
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
	for _, policies := range [][]string{{keepErrors}, {keepErrors, dropHealth}} {
		f := fleetOf(t, 3, func(c *window.LiveConfig) { c.Policies, c.MaxLinks = compile(t, policies...), 2 })
		f.give(1, 0, linking("b1", "e"))
		f.give(1, 0, linking("x1", "y"))
		f.send(1, "c1", "d1", "e1", "y1")
		f.run(fleetWait / 2)
		f.give(0, 0, linking("a1", "abb"))
		f.send(2, "a2!")
		f.run(time.Second)
		f.give(0, 0, linking("a3", "cd"))
		f.run(fleetWait / 2)
		f.send(1, "e2") // still in the window when b is kept
		f.settle()
		assert.Equal(t, []string{"a1", "a2!", "a3", "b1", "c1"}, f.names())
		f.run(10 * fleetWait)
		for _, n := range f.nodes {
			assert.Zero(t, n.Traces())
		}
		f.run(10 * fleetWait)
		assert.Zero(t, f.nodes[1].Bytes(), "unfollowed links are given back")
	}
}

func TestFullWindowRefusesOrReleasesEarly(t *testing.T) {
	f := fleetOf(t, 1, func(c *window.LiveConfig) {
		c.Policies, c.MaxBytes = compile(t, keepErrors, dropHealth), 1<<20
	})
	n := f.nodes[0]
	f.send(0, "a1!", "a2", "b1")
	assert.False(t, n.MakeRoom(f.now, n.MaxBytes-n.Bytes()+1, false))
	assert.EqualValues(t, 3, n.Stats.Held)
	n.MakeRoom(f.now, n.MaxBytes, true)
	f.collect(n)
	assert.Equal(t, []string{"a1!", "a2"}, f.names())
	assert.Equal(t, window.Stats{Kept: 2, Dropped: 1, Early: 3}, n.Stats)
}

func TestExplainNamesThePolicyAndTheNodes(t *testing.T) {
	const both = "{name: both, type: and, and: {and_sub_policy: [" + keepErrors + ", {type: span_count, span_count: {min_spans: 2}}]}}"
	f := newFleet(t, 3, dropHealth, both)
	f.send(1, "a1!", "b1!", "c1!", "d1")
	f.send(2, "a2", "b2h")
	f.run(time.Second)
	explain := func(node int, id byte) window.Explanation {
		all := f.nodes[node].Explain(pcommon.TraceID{id}, false)
		require.Len(t, all, 1)
		all[0].Age = 0
		return all[0]
	}
	assert.Equal(t, window.Explanation{Open: true, Policies: []uint16{1}, Witnesses: []string{"n1"}}, explain(0, 'a'))
	assert.Equal(t, window.Explanation{Spans: 1, Held: 1, Remaining: fleetWait - time.Second}, explain(1, 'd'))
	f.settle()
	assert.Equal(t, window.Explanation{Kind: evidence.Keep, Policies: []uint16{1}, Witnesses: []string{"n1"}, Dated: true, Author: "n1"}, explain(0, 'a'))
	assert.Equal(t, window.Explanation{Kind: evidence.Veto, Policies: []uint16{0}, Witnesses: []string{"n1", "n2"}, Dated: true, Author: "n2"}, explain(0, 'b'))
	assert.Equal(t, evidence.Pass, explain(0, 'c').Kind)
	assert.Equal(t, window.Explanation{Lost: true}, explain(1, 'd'))
	assert.Empty(t, f.nodes[0].Explain(pcommon.TraceID{'d'}, false))
}

func failOneIn(n int, random *rand.Rand) func(ptrace.Span, int) {
	return func(span ptrace.Span, place int) {
		if place == 0 && random.IntN(n) == 0 {
			span.Status().SetCode(ptrace.StatusCodeError)
		}
	}
}

func TestMemoryIsFlatUnderLoadAndEmptyAfterIt(t *testing.T) {
	f, random := newFleet(t, 3, keepErrors, dropHealth), rand.New(rand.NewPCG(1, 1))
	n := f.nodes[0]
	f.traffic(20*fleetWait, 10, 3, random, failOneIn(10, random))
	early := n.Bytes()
	f.traffic(80*fleetWait, 10, 3, random, failOneIn(10, random))
	assert.InEpsilon(t, early, n.Bytes(), 0.15)
	f.run(3*n.Remember + 3*fleetWait)
	f.requireWhole(3)
	assert.Zero(t, n.Traces())
	assert.Zero(t, n.Bytes())
}

// max_memory_mib is only as good as the costs that the window counts its own tables at.
func TestCountedBytesCoverTheHeap(t *testing.T) {
	heap := func() int {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int(stats.HeapAlloc)
	}
	for name, policies := range map[string][]string{"held": {dropHealth}, "nominated": {keepErrors, dropHealth}, "remembered": {keepErrors}} {
		set := compile(t, policies...)
		var failed evidence.Summary
		set.Summarize(t.Context(), named("a!"), func(_ ptrace.Span, sum evidence.Summary) { failed = sum })
		before := heap()
		w := window.NewLive[struct{}](window.LiveConfig{Member: 1, Policies: set, Wait: time.Hour, PeerTimeout: time.Hour, Remember: time.Hour, MaxBytes: 1 << 30}, 0)
		for i := range 1000 {
			var batch window.Batch[struct{}]
			for j := range 50 {
				batch.Traces = append(batch.Traces, window.TraceSpans{ID: pcommon.TraceID{1, byte(i), byte(i >> 8), byte(j)}, Summary: failed})
			}
			now := time.Duration(i) * time.Second
			w.Add(now, batch)
			w.Tick(now)
			w.Messages(now, false)
			w.Release()
		}
		used := heap() - before
		assert.LessOrEqual(t, used, w.Bytes(), name)
		assert.Greater(t, used, w.Bytes()/2, name)
	}
}
