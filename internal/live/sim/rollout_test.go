package sim_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/tailbatch/tailbatch/internal/live/core"
	"github.com/tailbatch/tailbatch/internal/live/sim"
	"github.com/tailbatch/tailbatch/internal/policy"
)

func isNamed(name string) string {
	return fmt.Sprintf(`{name: %s, type: ottl_condition, ottl_condition: {span: ['name == "%[1]s"']}}`, name)
}

func both(first, second string) string {
	return "{name: both, type: and, and: {and_sub_policy: [" + first + ", " + second + "]}}"
}

func dropOf(legs ...string) string {
	return "{name: unwanted, type: drop, drop: {drop_sub_policy: [" + strings.Join(legs, ", ") + "]}}"
}

// Each case sends "a1" to a node with the old policies and, half a second later, "a2" or "a2!" to one with the new.
func TestRolloutKeepsWhatBothSetsKeep(t *testing.T) {
	const always = "{name: all, type: always_sample}"
	for name, c := range map[string]struct {
		old, new []string
		second   string
		kept     bool
	}{
		"one leg here, an error there": {
			[]string{keepErrors, keepSlow(500), dropHealthPath, both(isNamed("a1"), isNamed("z"))},
			[]string{keepErrors, keepSlow(400), dropHealthPath, both(isNamed("a1"), isNamed("z"))},
			"a2!", true,
		},
		"a leg on each":            {[]string{both(isNamed("a1"), isNamed("a2"))}, []string{keepErrors, both(isNamed("a1"), isNamed("a2"))}, "a2", true},
		"each anchor on the other": {[]string{both(isNamed("a2"), isNamed("a1"))}, []string{both(isNamed("a1"), isNamed("a2"))}, "a2", true},
		"a blind pass":             {[]string{keepErrors, dropHealthPath, both(isNamed("a1"), isNamed("z"))}, []string{isNamed("a2!"), dropHealthPath}, "a2!", true},
		"a blind veto":             {[]string{always, dropOf("{type: not, not: {not_sub_policy: " + isNamed("a2") + "}}")}, []string{always, dropHealthPath}, "a2", true},
		"a veto with a leg on each": {
			[]string{always, dropOf(isNamed("a1"), isNamed("a2"))}, []string{keepErrors, always, dropOf(isNamed("a2"), isNamed("a1"))}, "a2", false,
		},
	} {
		for _, reloadFirst := range []bool{true, false} {
			t.Run(fmt.Sprint(name, "/", reloadFirst), func(t *testing.T) {
				f := newFleet(t, 2, c.old...)
				if !reloadFirst {
					f.send(0, "a1")
				}
				f.Nodes[1].Reload(with(c.new...))
				f.Run(time.Second)
				if reloadFirst {
					f.send(0, "a1")
				}
				f.Run(time.Second / 2)
				f.send(1, c.second)
				f.settle()
				assert.Equal(t, map[bool][]string{true: {"a1", c.second}}[c.kept], f.names())
			})
		}
	}
}

func TestKeepByIDFromBeforeARolloutIsTold(t *testing.T) {
	f := newFleet(t, 2, "{name: all, type: always_sample}")
	f.send(0, "a1!")
	f.Run(time.Second)
	f.Nodes[1].Reload(with(keepErrors))
	f.send(1, "a2")
	f.settle()
	assert.Equal(t, []string{"a1!", "a2"}, f.names())
}

func TestDryRunBindsNobody(t *testing.T) {
	const limited = "{name: few, type: and, and: {and_sub_policy: [" + keepErrors + ", {type: rate_limiting, rate_limiting: {spans_per_second: 1, burst_capacity: 1}}]}}"
	for name, draft := range map[string][]string{"a veto": {keepErrors, dropOf(isNamed("a1!"))}, "a keep": {"{name: all, type: always_sample}"}, "a budget": {limited}} {
		t.Run(name, func(t *testing.T) {
			f := newFleet(t, 1, limited)
			dry := f.Join(func(c *core.Config) { c.Policies, c.DryRun = compile(policy.Options{}, draft...), true })
			f.Run(time.Second)
			f.send(1, "a1!", "b1")
			f.Run(sim.Tick)
			f.send(0, "a1!", "b1")
			f.Run(time.Second)
			assert.Empty(t, f.Nodes[0].Peers(), "nor is it waited for")
			f.settle()
			assert.Equal(t, []int64{1, 2}, []int64{f.Nodes[0].Delivered, dry.Delivered})
		})
	}
}

// The simulator found this: the link's round was decided before the trace's own window had passed.
func TestLinkThatComesBeforeItsTraceWaitsForAVeto(t *testing.T) {
	f := fleetOf(t, 2, func(c *core.Config) {
		c.Policies, c.MaxLinks = compile(policy.Options{}, keepErrors, dropHealthPath), 1
	})
	td := named("a1!")
	td.ResourceSpans().At(0).ScopeSpans().At(0).Spans().At(0).Links().AppendEmpty().SetTraceID(pcommon.TraceID{'b'})
	f.give(0, td)
	f.Run(sim.Wait - time.Second)
	f.send(1, "b1")
	f.Run(sim.Wait - time.Second)
	f.send(1, "b2h")
	f.settle()
	assert.Equal(t, []string{"a1!"}, f.names())
}
