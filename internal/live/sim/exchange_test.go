package sim_test

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/tailbatch/tailbatch/internal/live/core"
	"github.com/tailbatch/tailbatch/internal/live/sim"
	"github.com/tailbatch/tailbatch/internal/policy"
	"github.com/tailbatch/tailbatch/internal/wire"
)

const keepAll = "{name: all, type: always_sample}"

// withoutBriefs is a node that has withdrawn them, so that its fleet must nominate every trace.
func withoutBriefs(configure func(*core.Config)) func(*core.Config) {
	return func(c *core.Config) {
		configure(c)
		c.Member.Features &^= wire.TakesBriefs
	}
}

func withAllSummaries(policies ...string) func(*core.Config) {
	return func(c *core.Config) {
		c.Policies, c.AllSummaries = compile(policy.Options{AllSummaries: true}, policies...), true
	}
}

// logged returns the bytes that the log takes in a window of such traffic, and in the wait for its verdicts.
func (f fleet) logged(tracesPerTick int) int {
	before := f.Published.Bytes
	f.traffic(sim.Wait, tracesPerTick, 5, rand.New(rand.NewPCG(1, uint64(f.Now))), plain)
	f.settle()
	return f.Published.Bytes - before
}

func TestSilenceIsTheKeep(t *testing.T) {
	f := newFleet(t, 3, keepAll, dropHealthPath)
	idle := f.logged(0)
	assert.InEpsilon(t, idle, f.logged(20), 0.1, "only heartbeats")
	assert.Len(t, f.spans(), 5*20*int(sim.Wait/sim.Tick))
}

func TestOnlyTheNodeWithADropsLegSpeaks(t *testing.T) {
	f := newFleet(t, 3, keepAll, dropHealthPath)
	f.send(0, "a1", "b1")
	f.send(1, "a2", "b2")
	f.Run(sim.Wait - sim.Tick)
	f.send(2, "a3h")
	f.settle()
	assert.Equal(t, []string{"b1", "b2"}, f.names())
}

func TestLegAfterASilentKeepDoesNotSplitTheTrace(t *testing.T) {
	f := newFleet(t, 3, keepAll, dropHealthPath)
	f.send(0, "a1")
	f.Run(2 * sim.Wait)
	require.Equal(t, []string{"a1"}, f.names())
	f.send(1, "a2h")
	f.send(2, "a3")
	f.settle()
	assert.Equal(t, []string{"a1", "a2h", "a3"}, f.names())
}

// lasting makes one span, which takes 300 ms from a time.
func lasting(name string, from time.Duration) ptrace.Traces {
	td := named(name)
	span := td.ResourceSpans().At(0).ScopeSpans().At(0).Spans().At(0)
	span.SetStartTimestamp(pcommon.Timestamp(time.Hour + from))
	span.SetEndTimestamp(pcommon.Timestamp(time.Hour + from + 300*time.Millisecond))
	return td
}

// Every node sees that the trace is slow, but the first to say so is enough.
func TestOneNominationIsEnough(t *testing.T) {
	logged := func(holders int) int {
		f := newFleet(t, 1, keepSlow(200), dropHealthPath)
		for range 9 { // each writes at its own time
			f.Run(sim.Tick)
			f.Join(with(keepSlow(200), dropHealthPath))
		}
		f.Run(time.Second)
		before := f.Published.Bytes
		for id := 'A'; id <= 'Z'; id++ {
			for node := range holders {
				f.give(node, lasting(fmt.Sprint(string(id), node), 0))
			}
			f.Run(3 * sim.Tick)
		}
		f.settle()
		require.Len(t, f.names(), 26*holders)
		return f.Published.Bytes - before
	}
	idle := logged(0)
	assert.Less(t, logged(5)-idle, 2*(logged(1)-idle))
}

// No node sees over 300 ms of any trace.
func TestOwnersAddUpDurations(t *testing.T) {
	for name, fault := range map[string]func(fleet){
		"no fault":                 func(fleet) {},
		"all briefs lost":          func(f fleet) { f.Loses = func() bool { return true } },
		"an owner crashes":         func(f fleet) { f.Nodes[2].Crash() },
		"an owner stops":           func(f fleet) { f.Nodes[2].Stop() },
		"an owner joins":           func(f fleet) { f.Join(withAllSummaries(keepSlow(500))) },
		"one without briefs joins": func(f fleet) { f.Join(withoutBriefs(withAllSummaries(keepSlow(500)))) },
		"the log is lost":          func(f fleet) { f.LoseLog() },
	} {
		t.Run(name, func(t *testing.T) {
			f := fleetOf(t, 3, withAllSummaries(keepSlow(500)))
			var want []string
			for id := 'A'; id <= 'Z'; id++ {
				f.give(0, lasting(string(id)+"1", 0))
			}
			f.Run(time.Second)
			fault(f)
			for id := 'A'; id <= 'Z'; id++ {
				// Every other one lasts a millisecond over the threshold, and the rest just that.
				f.give(1, lasting(string(id)+"2", 200*time.Millisecond+time.Duration(id%2)*time.Millisecond))
				if id%2 == 1 {
					want = append(want, string(id)+"1", string(id)+"2")
				}
			}
			f.Run(4 * sim.Wait)
			f.settle()
			assert.Equal(t, want, f.names())
		})
	}
}

// It makes no call until it has read the log as far as its own first message.
func TestOwnerThatIsSlowToMeetTheFleetStillCalls(t *testing.T) {
	configure := withAllSummaries(keepSlow(500))
	for name, start := range map[string]func(fleet) *sim.Node{
		"join": func(f fleet) *sim.Node { return f.Join(configure) },
		"reload": func(f fleet) *sim.Node {
			f.Nodes[2].Reload(configure)
			return f.Nodes[2]
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := fleetOf(t, 3, configure)
			n := start(f)
			n.Lag = 700 * time.Millisecond
			for id := 'A'; id <= 'Z'; id++ {
				f.give(0, lasting(string(id)+"1", 0))
				f.give(1, lasting(string(id)+"2", 400*time.Millisecond))
			}
			f.Run(n.Lag)
			n.Lag = 0
			f.Run(4 * sim.Wait)
			assert.Len(t, f.names(), 52)
		})
	}
}

func TestFleetDoesWithoutBriefsWhileTheyAreLost(t *testing.T) {
	f := fleetOf(t, 3, withAllSummaries(keepLarge(6)))
	withBriefs := f.logged(20)
	f.Loses = func() bool { return true }
	f.logged(20)
	require.True(t, f.Nodes[0].Stats().BriefsLost)
	assert.Greater(t, f.logged(20), 5*withBriefs)

	f.Loses = nil
	f.Run(10 * time.Minute)
	assert.False(t, f.Nodes[0].Stats().BriefsLost)
	assert.InEpsilon(t, withBriefs, f.logged(20), 0.2)
}

// Briefs have no counts while no policy needs them.
func TestSizeIsExactOnceAPolicyNeedsIt(t *testing.T) {
	f := fleetOf(t, 3, withAllSummaries(keepSlow(500)))
	for id := 'A'; id <= 'Z'; id++ {
		f.send(0, string(id)+"1", string(id)+"2")
	}
	f.Run(2 * time.Second)
	f.Nodes[1].Reload(withAllSummaries(keepLarge(3)))
	for id := 'A'; id <= 'Z'; id++ {
		f.send(1, string(id)+"3")
	}
	f.settle()
	assert.Len(t, f.names(), 3*26)
}
