package sim_test

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/consumer/consumererror"
	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/tailbatch/tailbatch/internal/live/core"
	"github.com/tailbatch/tailbatch/internal/live/sim"
	"github.com/tailbatch/tailbatch/internal/policy"
)

// numbered makes one span of each of some traces.
func numbered(from, to int, name string) ptrace.Traces {
	td := named(slices.Repeat([]string{name}, to-from)...)
	for i, span := range td.ResourceSpans().At(0).ScopeSpans().At(0).Spans().All() {
		span.SetTraceID(pcommon.TraceID(binary.BigEndian.AppendUint64(make([]byte, 8), uint64(from+i+1))))
	}
	return td
}

func TestLongTraceIsRememberedOnEveryNode(t *testing.T) {
	f := newFleet(t, 2, keepErrors)
	f.send(0, "a0!")
	for range 10 {
		f.Run(3 * sim.Wait)
		f.send(0, "a1")
	}
	f.Run(3 * sim.Wait)
	f.send(1, "a2")
	f.settle()
	assert.Len(t, f.names(), 12)
}

// The second node has room for a few thousand verdicts, and the first publishes many more.
func TestNodeWithNoRoomForAVerdictTakesNoSpanOfItsTrace(t *testing.T) {
	f := newFleet(t, 1, keepErrors)
	small := f.Join(func(c *core.Config) { c.Policies, c.MaxBytes = compile(policy.Options{}, keepErrors), 256<<10 })
	f.Run(time.Second)
	f.give(0, numbered(0, 10_000, "e!"))
	for range sim.Wait / sim.Tick {
		f.Run(sim.Tick)
		err := small.Give("", numbered(9_999, 10_000, "late"))
		require.True(t, err != nil && !consumererror.IsPermanent(err))
		require.LessOrEqual(t, small.Account.Used(), small.Account.Limit())
	}
	assert.Positive(t, f.stats(1).Ignored)
	f.Run(8 * sim.Wait)
	f.send(1, "a1")
}

func TestFullWindowOfAHealthyFleetOnlyRefuses(t *testing.T) {
	f := fleetOf(t, 3, func(c *core.Config) {
		c.Policies, c.MaxBytes = compile(policy.Options{}, keepErrors, dropHealthPath), 256<<10
	})
	refused := 0
	for i := range 300 {
		if f.Nodes[0].Give("", numbered(50*i, 50*i+50, "s")) == nil {
			_ = f.Nodes[1].Give("", numbered(50*i, 50*i+50, "e!")) // if it refuses, the traces are not kept
		} else {
			refused++
		}
		f.Run(sim.Tick)
	}
	f.settle()
	assert.Positive(t, refused)
	assert.EqualValues(t, 2*f.Nodes[1].Acknowledged, len(f.spans()))
	for i := range f.Nodes {
		assert.Zero(t, f.stats(i).Unconfirmed+f.stats(i).Early+f.stats(i).Partial)
	}
}

func TestFullWindowDoesNotWaitForASilentPeer(t *testing.T) {
	f := fleetOf(t, 2, func(c *core.Config) { c.Policies, c.MaxBytes = compile(policy.Options{}, keepErrors), 256<<10 })
	f.Nodes[1].Crash()
	for i := range 150 {
		f.give(0, numbered(10*i, 10*i+10, "s"))
		f.Run(sim.Tick)
	}
	assert.Positive(t, f.stats(0).Unconfirmed)
	assert.Equal(t, f.stats(0).Dropped, f.stats(0).Unconfirmed)
}

func TestKeptSpansThatWaitHoldOnToNoOthers(t *testing.T) {
	f, random := newFleet(t, 1, keepErrors), rand.New(rand.NewPCG(1, 1))
	f.Backend = func(*sim.Node, sim.Export) error { return errors.New("503") }
	f.traffic(sim.Wait, 500, 1, random, func(span ptrace.Span, place int) {
		span.SetName(fmt.Sprint(random.Uint64(), random.Uint64(), random.Uint64(), random.Uint64(), random.Uint64(), random.Uint64()))
		failOneIn(100, random)(span, place)
	})
	f.Run(2 * sim.Wait)
	assert.Less(t, f.Nodes[0].Account.Used(), 25_000*50, "the spans took 130 bytes each")
	f.Backend = nil
	f.settle()
	assert.Len(t, f.spans(), int(f.stats(0).Kept))
}

// The simulator found this: a keep that a silent peer might have vetoed was in no counter.
func TestKeepThatIsHurriedForASilentPeerIsCounted(t *testing.T) {
	f := fleetOf(t, 2, func(c *core.Config) {
		c.Policies, c.MaxBytes = compile(policy.Options{}, keepErrors, dropHealthPath), 256<<10
	})
	f.Nodes[1].Cut = true
	for i := range 150 {
		_ = f.Nodes[0].Give("", numbered(3*i, 3*i+3, "e!")) // some do not fit
		f.Run(sim.Tick)
	}
	assert.Positive(t, f.stats(0).Kept)
	assert.Equal(t, f.stats(0).Kept, f.stats(0).Unconfirmed)
}
