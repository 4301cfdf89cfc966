package sim_test

import (
	"testing"
	"time"

	"github.com/tailbatch/tailbatch/internal/status"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tailbatch/tailbatch/internal/live/core"
	"github.com/tailbatch/tailbatch/internal/live/sim"
	"github.com/tailbatch/tailbatch/internal/policy"
)

// peerTimeout is that of a scripted fleet.
const peerTimeout = 4 * sim.Wait

// The simulator found this: the next run knew nothing of the peer that had been given up on, and dropped the spans uncounted.
func TestSpansStayUnconfirmedInTheNextRun(t *testing.T) {
	for name, c := range map[string]struct {
		configure func(*core.Config)
		between   func(*sim.Node, func(*core.Config))
	}{
		"a reload":              {with(keepErrors), (*sim.Node).Reload},
		"a reload with storage": {stored(keepErrors), (*sim.Node).Reload},
		"a crash":               {stored(keepErrors), func(n *sim.Node, _ func(*core.Config)) { n.Crash(); n.Start() }},
	} {
		t.Run(name, func(t *testing.T) {
			f := fleetOf(t, 2, c.configure)
			f.Nodes[1].Cut = true
			f.Run(peerTimeout - 2*time.Second)
			f.send(0, "a1")
			f.send(1, "a2!")
			f.Run(3 * time.Second)
			require.Empty(t, f.Nodes[0].Peers())
			c.between(f.Nodes[0], c.configure)
			f.settle()
			assert.Equal(t, status.Spans{Dropped: 1, Unconfirmed: 1}, f.stats(0))

			c.between(f.Nodes[0], c.configure)
			f.Run(2 * sim.Wait)
			f.send(0, "b1")
			f.settle()
			assert.Equal(t, status.Spans{Dropped: 1}, f.stats(0), "the doubt has ended")
		})
	}
}

// The simulator found this: a health check came out, and no counter moved.
func TestKeepForWantOfASilentPeersVetoIsCounted(t *testing.T) {
	f := newFleet(t, 2, keepErrors, dropHealthPath)
	f.Nodes[1].Cut = true
	f.send(0, "a1!")
	f.send(1, "a2h")
	f.Run(peerTimeout + 2*sim.Wait)
	assert.Equal(t, status.Spans{Kept: 1, Unconfirmed: 1}, f.stats(0))
}

// Its peers have long since given up on it. They drop their spans of its error traces, and cannot know.
func TestKeepOfANodeThatIsCutOffForLongIsCounted(t *testing.T) {
	f := newFleet(t, 2, keepErrors)
	f.Nodes[1].Cut = true
	f.Run(2 * peerTimeout)
	f.send(0, "a1")
	f.send(1, "a2!")
	f.settle()
	assert.Equal(t, []string{"a2!"}, f.names())
	assert.Equal(t, status.Spans{Kept: 1, Unconfirmed: 1}, f.stats(1))
}

// The error came just before the nodes gave up on each other, and the other span just after.
func TestSpanWithinAWindowOfGivingUpIsCounted(t *testing.T) {
	f := newFleet(t, 2, keepErrors)
	f.Nodes[1].Cut = true
	f.Run(peerTimeout - 2*time.Second)
	f.send(1, "a1!")
	f.Run(4 * time.Second)
	f.send(0, "a2")
	f.settle()
	assert.Equal(t, status.Spans{Dropped: 1, Unconfirmed: 1}, f.stats(0))
}

// The simulator found this: hurried_spans had each span under two reasons.
func TestHurriedSpanIsCountedOnce(t *testing.T) {
	f := newFleet(t, 2, keepErrors)
	f.Nodes[1].Crash()
	f.Run(peerTimeout - 2*time.Second)
	f.send(0, "a1")
	f.Run(3 * time.Second)
	f.Nodes[0].Stop()
	f.Run(time.Second)
	assert.Equal(t, status.Spans{Dropped: 1, Early: 1}, f.stats(0))
}

// The simulator found this: the peer's lag still counted from before its goodbye, so it was given up on as soon as it was back.
func TestPeerThatComesBackHasTheWholeTimeout(t *testing.T) {
	f := fleetOf(t, 2, stored(keepErrors))
	f.stop(1)
	f.Run(peerTimeout - 2*time.Second)
	f.Nodes[1].Start()
	f.Run(sim.Tick)
	f.Nodes[1].Cut = true
	f.send(0, "a1")
	f.send(1, "a2!")
	f.Run(2 * sim.Wait)
	f.Nodes[1].Cut = false
	f.settle()
	assert.Equal(t, []string{"a1", "a2!"}, f.names())
	assert.Zero(t, f.stats(0).Unconfirmed)
}

func capped(configure func(*core.Config)) func(*core.Config) {
	return func(c *core.Config) {
		configure(c)
		c.MaxKeptRate = 10
	}
}

// The simulator found this. The cap refused the error, and its node dropped it. Then the other node had to nominate all that it held, and was told of the error.
func TestLateNominationDoesNotSplitACappedTrace(t *testing.T) {
	configure := capped(func(c *core.Config) {
		c.Policies, c.AllSummaries = compile(policy.Options{AllSummaries: true}, keepErrors, keepSlow(100)), true
	})
	f := fleetOf(t, 2, configure)
	f.give(0, numbered(0, 1000, "e!"))
	f.Run(sim.Wait - time.Second)
	f.give(1, numbered(995, 1000, "s"))
	f.Run(4 * time.Second)
	require.Positive(t, f.stats(0).Capped)
	f.Join(withoutBriefs(configure))
	f.settle()
	assert.NotContains(t, f.names(), "s")
}

// The simulator found this: the next run kept the rest of the trace before it had read that some was dropped.
func TestTraceThatTheCapCutBeforeACrashDoesNotComeOutInPart(t *testing.T) {
	f := fleetOf(t, 1, capped(stored(keepErrors)))
	f.give(0, numbered(0, 1000, "e!"))
	f.Run(2 * time.Second)
	f.give(0, numbered(999, 1000, "last!"))
	f.Run(sim.Wait - time.Second)
	require.EqualValues(t, 1, f.Nodes[0].Stats().Held)
	f.Nodes[0].Crash()
	f.Nodes[0].Start()
	f.settle()
	assert.NotContains(t, f.names(), "last!")
	assert.Zero(t, f.stats(0).Partial)
}
