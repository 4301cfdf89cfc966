package sim_test

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/tailbatch/tailbatch/internal/live/core"
	"github.com/tailbatch/tailbatch/internal/live/sim"
	"github.com/tailbatch/tailbatch/internal/status"
)

const keepChecks = "{name: checks, type: string_attribute, string_attribute: {key: url.path, values: [/health]}}"

func (f fleet) costs() (sum status.Costs) {
	for _, n := range f.Nodes {
		sum = sum.Plus(n.Stats().Costs)
	}
	return sum
}

func ofService(name string, td ptrace.Traces) ptrace.Traces {
	td.ResourceSpans().At(0).Resource().Attributes().PutStr("service.name", name)
	return td
}

// amountOf measures spans by what they add to an empty scope, whose own length stays within one byte.
func amountOf(names ...string) (a status.Amount) {
	empty, _ := emptyRequest()
	for _, name := range names {
		a.Add(status.Amount{Spans: 1, Bytes: int64(new(ptrace.ProtoMarshaler).TracesSize(named(name)) - new(ptrace.ProtoMarshaler).TracesSize(empty))})
	}
	return a
}

func TestCostsByPolicyAndService(t *testing.T) {
	for _, nodes := range []int{1, 3} {
		for _, dryRun := range []bool{false, true} {
			f := fleetOf(t, nodes, func(c *core.Config) {
				with(keepErrors, keepChecks)(c)
				c.Member.Alone, c.DryRun = nodes == 1, dryRun
			})
			f.give(0, ofService("cart", named("a1!", "b1", "c1!", "d1")))
			f.Run(time.Second)
			assert.Zero(t, f.costs().Settled, "there is no rate during the first window")
			f.give(1%nodes, ofService("pay", named("a2", "b2h", "d2")))
			f.give(2%nodes, ofService("pay", named("c2h")))
			f.settle()

			costs := f.costs()
			assert.Equal(t, []status.ServiceCost{
				{Name: "pay", Received: amountOf("a2", "b2h", "d2", "c2h"), Kept: amountOf("a2", "b2h", "c2h")},
				{Name: "cart", Received: amountOf("a1!", "b1", "c1!", "d1"), Kept: amountOf("a1!", "b1", "c1!")},
			}, costs.Services)
			assert.Equal(t, status.PolicyCost{Name: "errors", Kept: amountOf("a1!", "a2", "c1!", "c2h"), Only: amountOf("a1!", "a2"), SettledKept: 4, Verdicts: 2}, costs.Policy("errors"))
			assert.Equal(t, status.PolicyCost{Name: "checks", Kept: amountOf("b1", "b2h"), Only: amountOf("b1", "b2h"), SettledKept: 2, Verdicts: 1}, costs.Policy("checks"))
			assert.Equal(t, []int64{8, 6}, []int64{costs.Settled, costs.SettledKept})
		}
	}
}

func TestAKeepByOtherPoliciesCountsForItsNamesake(t *testing.T) {
	f := newFleet(t, 1, keepErrors)
	f.Join(with(keepChecks, keepErrors))
	f.Run(time.Second)
	f.send(0, "a1", "a2", "b1")
	f.send(1, "a3!", "b2h")
	f.settle()
	assert.Equal(t, amountOf("a1", "a2", "a3!"), f.costs().Policy("errors").Only)
	assert.Equal(t, amountOf("b1"), f.costs().Policy("").Kept)
}

func TestServicesPastTheBoundAreOne(t *testing.T) {
	f := fleetOf(t, 1, func(c *core.Config) { with(keepErrors)(c); c.MaxServices = 3 })
	for i := range 50 {
		f.give(0, ofService(fmt.Sprint("s", i), named("a1!")))
	}
	f.settle()
	services := f.costs().Services
	assert.Len(t, services, 4)
	assert.Equal(t, status.OtherServices, services[0].Name)
	assert.Equal(t, []int64{47, 47}, []int64{services[0].Received.Spans, services[0].Kept.Spans})
}

// Every trace is an error, and a quarter are health checks too. A small window has room to watch few of them.
func TestWhatOnePolicyKeepsIsEstimatedInAStorm(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	f := fleetOf(t, 2, func(c *core.Config) { with(keepErrors, keepChecks)(c); c.MaxBytes = 16 << 20 })
	f.traffic(4*sim.Wait, 100, 2, random, func(span ptrace.Span, place int) {
		span.Status().SetCode(ptrace.StatusCodeError)
		if place == 1 && random.IntN(4) == 0 {
			span.Attributes().PutStr("url.path", "/health")
		}
	})
	f.settle()
	costs := f.costs()
	assert.True(t, costs.Estimated)
	assert.InEpsilon(t, 0.75*float64(costs.Kept.Spans), costs.Policy("errors").Only.Spans, 0.08)
}
