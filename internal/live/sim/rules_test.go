package sim_test

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/tailbatch/tailbatch/internal/live/core"
	"github.com/tailbatch/tailbatch/internal/live/peers"
	"github.com/tailbatch/tailbatch/internal/live/sim"
	"github.com/tailbatch/tailbatch/internal/policy"
)

// ruleSpreads is how soon a rule, or its end, must reach every node.
const ruleSpreads = 2 * time.Second

func acme(name string) ptrace.Traces {
	td := named(name)
	td.ResourceSpans().At(0).Resource().Attributes().PutStr("customer", "acme")
	return td
}

func gold(name string) ptrace.Traces {
	td := named(name)
	td.ResourceSpans().At(0).ScopeSpans().At(0).Spans().At(0).Attributes().PutBool("gold", true)
	return td
}

func (f fleet) addRule(length time.Duration, policy string) {
	require.NoError(f.t, f.Nodes[0].AddRule("acme", length, policy))
	f.Run(ruleSpreads)
}

func (f fleet) holders() (nodes int) {
	for _, n := range f.Nodes {
		if n.Up {
			nodes += len(n.Rules.List())
		}
	}
	return nodes
}

func TestRuleKeepsWholeTracesUnlessADropMatches(t *testing.T) {
	f := newFleet(t, 3, keepErrors, dropHealthPath)
	f.send(0, "a1", "b1", "c1")
	f.addRule(time.Minute, acmeRule)
	f.give(1, acme("a2"))
	f.give(1, acme("b2"))
	f.send(2, "a3", "b3h", "c2")
	f.settle()
	assert.Equal(t, []string{"a1", "a2", "a3"}, f.names())
	for _, n := range f.Nodes {
		assert.Equal(t, "1 1", fmt.Sprint(n.Rules.List()[0].Kept, n.Rules.List()[0].Spans))
	}
}

func TestRulesLegsMayBeOnDifferentNodes(t *testing.T) {
	f := newFleet(t, 3, keepErrors)
	f.addRule(time.Minute, bothRule)
	f.send(0, "a1", "b1", "c1", "d1")
	f.give(1, gold("a2"))
	f.give(1, acme("b2"))
	f.give(1, gold("c2"))
	f.give(1, acme("d2"))
	f.Run(sim.Wait - 2*sim.Tick)
	f.give(2, acme("a3"))
	f.give(2, gold("b3"))
	f.settle()
	assert.Equal(t, []string{"a1", "a2", "a3", "b1", "b2", "b3"}, f.names())
}

func TestRuleEndsOnTimeWhateverTheClocksSay(t *testing.T) {
	configure := func(c *core.Config) { with(keepErrors)(c); addJournal(c) }
	f := fleetOf(t, 3, configure)
	ends := f.Now + time.Hour
	f.addRule(time.Hour, acmeRule)
	f.Run(20 * time.Minute)
	// One's clock jumps past the end while it is down, one's goes back, and the log has only its last entry for a third.
	for i, skew := range []time.Duration{5 * time.Hour, -5 * time.Hour} {
		f.Nodes[i].Crash()
		f.Nodes[i].Skew = skew
		f.Nodes[i].Start()
		f.Run(time.Minute)
	}
	f.TrimLog()
	f.Join(configure)
	f.Run(ruleSpreads)
	require.Equal(t, 4, f.holders())
	f.Run(ends - f.Now - 3*sim.Tick)
	require.Equal(t, 4, f.holders())
	f.Run(6 * sim.Tick)
	assert.Zero(t, f.holders())
}

func TestEndedRuleIsNotBroughtBack(t *testing.T) {
	f := newFleet(t, 3, keepErrors)
	f.addRule(time.Hour, acmeRule)
	f.Nodes[2].Cut = true
	require.True(t, f.Nodes[1].EndRule("acme"))
	f.Run(time.Minute)
	require.Equal(t, 1, f.holders())
	f.LoseLog()
	f.Nodes[2].Cut = false
	f.Run(ruleSpreads)
	assert.Zero(t, f.holders())
}

func TestLoneNodeKeepsItsRuleAndWhatThatHasMatched(t *testing.T) {
	configure := func(c *core.Config) {
		with(keepErrors, dropHealthPath)(c)
		c.Member.Alone = true
	}
	withStorage := func(c *core.Config) { configure(c); addJournal(c) }
	for name, c := range map[string]struct {
		configure func(*core.Config)
		restart   func(*sim.Node)
	}{
		"reload": {configure, func(n *sim.Node) { n.Reload(configure) }},
		"crash":  {withStorage, func(n *sim.Node) { n.Crash(); n.Start() }},
	} {
		t.Run(name, func(t *testing.T) {
			f := fleetOf(t, 1, c.configure)
			f.addRule(3*time.Second, acmeRule)
			f.give(0, acme("a1"))
			f.Run(2 * time.Second)
			f.addRule(time.Hour, goldRule)
			c.restart(f.Nodes[0])
			f.Run(time.Second)
			f.give(0, gold("b1"))
			f.give(0, acme("c1"))
			f.settle()
			assert.Equal(t, []string{"a1", "b1"}, f.names())
		})
	}
}

func TestCapAppliesToARule(t *testing.T) {
	f := fleetOf(t, 3, func(c *core.Config) { with(keepErrors)(c); c.MaxKeptRate = 200 })
	f.addRule(time.Hour, `{"type": "always_sample"}`)
	f.traffic(30*time.Second, 40, 5, rand.New(rand.NewPCG(1, 1)), plain)
	end := f.Now
	f.settle()
	f.requireWhole(5)
	assert.InEpsilon(t, 200, f.keptRate(end, 20*time.Second), 0.2)
}

func TestRulesKeepIsNamedAndHasNoThreshold(t *testing.T) {
	f := fleetOf(t, 2, func(c *core.Config) {
		c.Policies = compile(policy.Options{RecordPolicies: true, Thresholds: true}, keepErrors)
	})
	f.addRule(time.Hour, acmeRule)
	td := named("a1")
	td.ResourceSpans().At(0).ScopeSpans().At(0).Spans().At(0).TraceState().FromRaw("ot=th:8")
	f.give(0, td)
	f.give(1, acme("a2"))
	f.settle()
	require.Len(t, f.spans(), 2)
	for _, span := range f.spans() {
		names, _ := span.Attributes().Get(policy.PoliciesAttribute)
		assert.JSONEq(t, `["rule acme"]`, names.AsString())
		assert.Empty(t, span.TraceState().AsRaw())
	}
}

func TestRulesAreLimited(t *testing.T) {
	n := newFleet(t, 1, keepErrors).Nodes[0]
	for i := range peers.MaxAddedRules {
		require.NoError(t, n.AddRule(fmt.Sprint(i), time.Hour, acmeRule))
	}
	require.ErrorIs(t, n.AddRule("more", time.Hour, acmeRule), peers.ErrTooManyRules)
	require.NoError(t, n.AddRule("0", time.Hour, goldRule), "it replaces one")
	assert.Len(t, n.Rules.List(), peers.MaxAddedRules)
}

// The simulator found this: a reload gave the span a new window, and a later rule kept it when a peer had dropped the rest.
func TestRuleIsNotAskedOfEarlierSpansAfterAReload(t *testing.T) {
	f := newFleet(t, 2, keepErrors)
	f.give(0, acme("a1"))
	f.addRule(time.Hour, acmeRule)
	f.Nodes[0].Reload(with(keepErrors))
	f.settle()
	assert.Empty(t, f.names())
}
