package sim_test

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tailbatch/tailbatch/internal/live/core"
	"github.com/tailbatch/tailbatch/internal/live/sim"
)

// stop returns how long a node takes to go down.
func (f fleet) stop(i int) time.Duration {
	began := f.Now
	f.Nodes[i].Stop()
	for f.Nodes[i].Up && f.Now-began < time.Hour {
		f.Run(sim.Tick)
	}
	return f.Now - began
}

// gracePeriod is the documented one, less 2 s for the receivers and 1 s to exit.
const gracePeriod = sim.Wait + 12*time.Second

func TestStopEndsInTimeWithTheLogAndTheBackendAway(t *testing.T) {
	f := newFleet(t, 2, keepErrors)
	f.Backend = func(*sim.Node, sim.Export) error { return errors.New("503") }
	f.Nodes[0].Cut = true
	f.send(0, "a1!", "a2", "b1")
	assert.LessOrEqual(t, f.stop(0), gracePeriod)
	assert.Equal(t, core.LostError{Spans: 2}, f.Nodes[0].Err)
}

func TestStopOutlastsAShortOutageOfTheBackend(t *testing.T) {
	f := newFleet(t, 1, keepErrors)
	back := f.Now + 6*time.Second
	f.Backend = func(*sim.Node, sim.Export) error {
		if f.Now < back {
			return errors.New("503")
		}
		return nil
	}
	f.send(0, "a1!")
	f.stop(0)
	require.NoError(t, f.Nodes[0].Err)
	assert.Equal(t, []string{"a1!"}, f.names())
}

func TestStopLeavesInStorageWhatItHasNoTimeToReadBack(t *testing.T) {
	// A node reads 32 records at each step, so these take it twice as long as it may linger.
	const records = 2 * 32 * int((sim.Wait+3*time.Second)/sim.Tick)
	f := fleetOf(t, 1, stored(keepErrors))
	for i := range records - 1 {
		f.send(0, fmt.Sprint("a", i))
	}
	f.send(0, "a!")
	f.Nodes[0].Crash()
	f.Nodes[0].Start()
	assert.LessOrEqual(t, f.stop(0), gracePeriod)
	require.Less(t, f.Nodes[0].Stats().Inherited, int64(records))
	f.Nodes[0].Start()
	f.Run(time.Minute)
	assert.Len(t, f.spans(), records)
}

func TestReloadWaitsForTheAnswersThatAreOnTheirWay(t *testing.T) {
	for latency, attempts := range map[time.Duration]int{3 * time.Second: 1, 8 * time.Second: 2} {
		f := newFleet(t, 1, keepErrors)
		n, first := f.Nodes[0], f.Nodes[0].Run
		n.Latency = latency
		f.send(0, "a1!")
		f.Run(sim.Tick)
		n.Reload(with(keepErrors))
		require.ErrorIs(t, n.Give("", named("b1")), sim.ErrDown)
		f.Run(5*time.Second + sim.Tick)
		require.NotSame(t, first, n.Run)
		f.settle()
		assert.Equal(t, []string{"a1!"}, f.names())
		assert.EqualValues(t, attempts-1, n.Stats().Inherited)
	}
}

// It has not read the log yet, so it knows of no peer.
func TestNodeThatStopsAsItStartsStillHearsItsPeers(t *testing.T) {
	f := newFleet(t, 1, keepErrors)
	n := f.Join(with(keepErrors))
	n.Lag = time.Second
	f.send(0, "a1!")
	f.send(1, "a2")
	f.stop(1)
	assert.Equal(t, []string{"a1!", "a2"}, f.names())
}

// The simulator found this: nobody had asked for the veto by the time that its node left, and then other policies wanted the trace.
func TestVetoOutlastsItsNode(t *testing.T) {
	f := newFleet(t, 2, keepErrors, dropHealthPath)
	f.send(0, "a1h")
	f.Nodes[0].Stop()
	f.Run(sim.Wait - time.Second)
	f.send(1, "a2", "b1")
	f.Run(3 * time.Second)
	require.False(t, f.Nodes[0].Up)
	f.Nodes[1].Reload(with("{name: all, type: always_sample}", dropHealthPath))
	f.settle()
	assert.Equal(t, []string{"b1"}, f.names())
}
