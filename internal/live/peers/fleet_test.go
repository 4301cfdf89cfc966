package peers_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tailbatch/tailbatch/internal/live/peers"
	"github.com/tailbatch/tailbatch/internal/wire"
)

const timeout = 10 * time.Second

// network is members around one log, which each reads as soon as it is written.
type network struct {
	now      time.Duration
	sequence uint64
	fleets   []*peers.Fleet
}

func newNetwork(names ...string) *network {
	n := new(network)
	for i, name := range names {
		n.fleets = append(n.fleets, peers.NewFleet(peers.FleetConfig{ID: uint64(i + 1), Node: name, Heartbeat: time.Second, Timeout: timeout, Features: wire.AllFeatures}, 0))
	}
	return n
}

func (n *network) write(from int, tick *wire.Tick) {
	m := n.fleets[from].Write(n.now, tick, true)
	n.sequence++
	for _, f := range n.fleets {
		f.Read(n.now, wire.Place{Epoch: 1, Sequence: n.sequence})
		f.Hear(&m, 0)
	}
}

// run has some members write once a second.
func (n *network) run(d time.Duration, writers ...int) {
	for end := n.now + d; n.now < end; {
		n.now += time.Second
		for _, i := range writers {
			n.write(i, new(wire.Tick))
		}
		for _, f := range n.fleets {
			f.Tick(n.now)
		}
	}
}

func TestWatermarkIsTheLastOfOurMessagesThatEveryPeerHasAnswered(t *testing.T) {
	n := newNetwork("a", "b")
	assert.False(t, n.fleets[0].Met())
	n.run(5*time.Second, 0, 1)
	assert.True(t, n.fleets[0].Met())
	assert.Equal(t, 5*time.Second, n.fleets[0].Watermark())
	assert.Equal(t, 4*time.Second, n.fleets[1].Watermark(), "a wrote before b's last message")
}

func TestSilentPeerHoldsTheWatermarkUntilItIsGivenUp(t *testing.T) {
	n := newNetwork("a", "b")
	a := n.fleets[0]
	n.run(2*time.Second, 0, 1)
	n.run(timeout-time.Second, 0)
	assert.Equal(t, 2*time.Second, a.Watermark())
	assert.True(t, a.Silent())
	assert.False(t, a.InDoubt(0, false))

	n.run(time.Second, 0)
	assert.Equal(t, n.now, a.Watermark())
	assert.True(t, a.InDoubt(n.now, false))
	assert.False(t, a.InDoubt(n.now+1, false))

	n.run(2*timeout, 0)
	assert.Len(t, a.List(), 1)
	require.Len(t, a.Lost(), 1)
	assert.Equal(t, "b", a.Lost()[0].Node)
	n.run(time.Second, 0, 1)
	assert.Empty(t, a.Lost())
}

func TestPeerThatSaysGoodbyeLeavesNoDoubt(t *testing.T) {
	n := newNetwork("a", "b")
	a := n.fleets[0]
	n.run(2*time.Second, 0, 1)
	n.write(1, &wire.Tick{Leaving: true})
	n.run(time.Second, 0)
	assert.Equal(t, n.now, a.Watermark())
	n.run(3*timeout, 0)
	assert.False(t, a.InDoubt(0, false))
	assert.Empty(t, a.Lost())
	assert.Equal(t, 2*time.Second, a.Departures.Last)
}

func TestGapsAndRepeatsInTheLogAreNoticed(t *testing.T) {
	n := newNetwork("a", "b")
	a := n.fleets[0]
	n.run(time.Second, 0, 1)
	n.sequence += 3
	n.run(time.Second, 0, 1)
	assert.EqualValues(t, 3, a.Log.Missed)
	assert.True(t, a.InDoubt(n.now, false))
	assert.False(t, a.Hear(&wire.Message{Member: 2, Counter: 2, Tick: new(wire.Tick)}, 0), "it has had that message")
	assert.True(t, a.Read(n.now, wire.Place{Epoch: 2, Sequence: 1}), "the log is new")
}

func TestRunsOfOneNodeAreListedOnce(t *testing.T) {
	nodes := peers.Nodes([]peers.Member{
		{ID: 1, Node: "a", Waited: true, Known: time.Minute, Silence: 5 * time.Second},
		{ID: 2, Node: "a", Waited: true, Known: 3 * time.Second},
		{ID: 3, Node: "twin", Waited: true, Known: time.Minute},
		{ID: 4, Node: "twin", Waited: true, Known: time.Second},
	})
	require.Len(t, nodes, 3)
	assert.EqualValues(t, 2, nodes[0].ID)
	assert.True(t, nodes[0].Restarted)
	assert.False(t, nodes[1].Restarted || nodes[2].Restarted, "both were heard at the same time")
}
