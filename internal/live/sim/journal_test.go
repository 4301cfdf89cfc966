package sim_test

import (
	"errors"
	"maps"
	"math/rand/v2"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/consumer/consumererror"
	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/tailbatch/tailbatch/internal/live/core"
	"github.com/tailbatch/tailbatch/internal/live/journal"
	"github.com/tailbatch/tailbatch/internal/live/sim"
)

func isDown(*sim.Node, sim.Export) error { return errors.New("503") }

func failing(fill func(ptrace.Span, int)) func(ptrace.Span, int) {
	return func(span ptrace.Span, place int) {
		fill(span, place)
		span.Status().SetCode(ptrace.StatusCodeError)
	}
}

func (f fleet) crashAndStartFirst() {
	f.Nodes[0].Crash()
	f.Nodes[0].Start()
}

func TestOutageCostsDiskAndOutlastsAnyEnd(t *testing.T) {
	configure := withRecall(with(keepErrors), func(c *core.Config) { c.MaxBytes = 8 << 20 })
	f, random := fleetOf(t, 1, configure), rand.New(rand.NewPCG(1, 1))
	f.Backend = isDown
	for _, end := range []func(){
		func() { f.Nodes[0].Reload(configure) },
		func() {
			f.stop(0)
			require.NoError(t, f.Nodes[0].Err)
			f.Nodes[0].Start()
		},
		func() { f.crashAndStartFirst() },
	} {
		f.traffic(20*time.Second, 5, 10, random, failing(noisy(random))) // it fails on a refusal
		f.Run(2 * time.Minute)
		require.Less(t, f.Nodes[0].Account.Used(), 2<<20)
		end()
		f.Run(time.Second)
	}
	require.Greater(t, f.disk().OwedBytes, int64(30_000*1000))
	f.Backend = nil
	f.forget()
	assert.Len(t, f.spans(), 30_000)
	f.requireWhole(10)
	assert.Zero(t, f.disk().OwedBytes)
}

func TestCrashRepeatsOnlyWhatWasSentLast(t *testing.T) {
	f := fleetOf(t, 1, stored(keepErrors))
	f.send(0, "a1!", "b1", "c1")
	f.Run(time.Second)
	f.send(0, "b2!")
	f.Run(sim.Tick)
	f.crashAndStartFirst()
	f.send(0, "c2!")
	f.settle()
	assert.Equal(t, []string{"a1!", "b1", "b1", "b2!", "b2!", "c1", "c2!"}, f.names())
}

func TestDroppedSpansGiveWayToKeptOnesBeforeARefusal(t *testing.T) {
	const quota = 16 << 20
	f, random := fleetOf(t, 1, withRecall(with(keepErrors), func(c *core.Config) { c.DiskBytes = quota })), rand.New(rand.NewPCG(1, 1))
	f.traffic(time.Minute, 3, 10, random, noisy(random))
	require.Greater(t, f.disk().Bytes, int64(quota*7/8))
	f.Backend = isDown
	td, err := numbered(0, 20, "e!"), error(nil)
	for err == nil {
		for _, span := range td.ResourceSpans().At(0).ScopeSpans().At(0).Spans().All() {
			noisy(random)(span, 0)
		}
		err = f.Nodes[0].Give("", td)
		f.Run(sim.Tick)
		require.LessOrEqual(t, f.Nodes[0].Disk.Size(), quota)
	}
	require.ErrorIs(t, err, journal.ErrFull)
	assert.False(t, consumererror.IsPermanent(err))
	f.forget()
	assert.Greater(t, f.disk().OwedBytes, int64(quota*3/4))
	f.Backend = nil
	f.forget()
	assert.Len(t, f.spans(), int(f.stats(0).Kept))
	f.give(0, td)
}

func TestTenantInAnOutageFillsOnlyItsShareOfTheJournal(t *testing.T) {
	f, random := fleetOf(t, 1, withRecall(with(keepErrors), func(c *core.Config) { c.DiskBytes, c.TenantKeys = 8<<20, []string{sim.TenantKey} })), rand.New(rand.NewPCG(1, 1))
	f.Backend = func(_ *sim.Node, e sim.Export) error { return map[string]error{"x": assert.AnError}[e.Tenant] }
	refused := 0
	for i := range 1000 {
		td := numbered(10*i, 10*i+10, "e!")
		for _, span := range td.ResourceSpans().At(0).ScopeSpans().At(0).Spans().All() {
			noisy(random)(span, 0)
		}
		if f.Nodes[0].Give("x", td) != nil {
			refused++
		}
		require.NoError(t, f.Nodes[0].Give("y", td))
		f.Run(sim.Tick)
	}
	assert.Positive(t, refused)
	assert.Len(t, f.spans(), 10_000)
}

func TestNoDroppedSpanStaysWithoutRecall(t *testing.T) {
	f := fleetOf(t, 1, stored(keepErrors))
	f.Backend = isDown
	f.send(0, "a1", "b1!")
	f.Run(3 * sim.Wait)
	assert.False(t, slices.ContainsFunc(slices.Collect(maps.Keys(f.Nodes[0].Disk.Files)), journal.HasSpans))
	f.crashAndStartFirst()
	f.Run(time.Second)
	explained := f.Nodes[0].Explain(pcommon.TraceID{'b'})
	f.Run(time.Second)
	assert.EqualValues(t, 1, explained().Answers[0].Answer.Traces[0].Counts.Exporting)
	f.Backend = nil
	f.send(0, "a2!")
	f.settle()
	assert.Equal(t, []string{"a2!", "b1!"}, f.names())
}

func TestStopSendsWhatLooksKeptAndLeavesTheRest(t *testing.T) {
	f := fleetOf(t, 1, stored(keepErrors, dropHealthPath))
	f.send(0, "a1!", "b1", "c1!", "c2h")
	f.Run(time.Second)
	f.stop(0)
	require.Equal(t, []string{"a1!"}, f.names())
	f.Nodes[0].Start()
	f.send(0, "a2", "b2!")
	f.settle()
	assert.Equal(t, []string{"a1!", "a2", "b1", "b2!"}, f.names())
}

func TestTraceThatStraddlesARestartOfTheFleetIsWhole(t *testing.T) {
	for name, configure := range map[string]func(*core.Config){"with recall": withRecall(with(keepErrors)), "without": stored(keepErrors)} {
		t.Run(name, func(t *testing.T) {
			f := fleetOf(t, 3, configure)
			for i, n := range f.Nodes {
				f.send(i, "a"+n.Name, "b"+n.Name)
			}
			f.send(0, "b!")
			for _, n := range f.Nodes {
				n.Stop()
			}
			f.Run(4 * sim.Wait)
			f.LoseLog()
			for _, n := range f.Nodes {
				require.False(t, n.Up)
				n.Start()
			}
			f.Run(time.Second)
			f.send(1, "a!", "blate")
			f.settle()
			assert.Equal(t, []string{"a!", "an0", "an1", "an2", "b!", "blate", "bn0", "bn1", "bn2"}, f.names())
		})
	}
}

func TestSpanThatComesAfterARecallFollowsIt(t *testing.T) {
	configure := withRecall(with(keepErrors, dropHealthPath), func(c *core.Config) { c.Member.Alone = true })
	for name, between := range map[string]func(fleet){
		"at once": func(fleet) {},
		"reload":  func(f fleet) { f.Nodes[0].Reload(configure) },
		"crash":   func(f fleet) { f.crashAndStartFirst() },
	} {
		t.Run(name, func(t *testing.T) {
			f := fleetOf(t, 1, configure)
			f.send(0, "a1", "b1h", "b2!")
			f.Run(2 * sim.Wait)
			f.ask(0, "ab")
			between(f)
			f.Run(time.Second)
			f.send(0, "a2", "b3", "c1")
			f.settle()
			assert.Equal(t, []string{"a1", "a2", "b1h", "b2!", "b3"}, f.recalled())
		})
	}
}

func TestRecalledSpanIsOwedUntilTheBackendHasIt(t *testing.T) {
	for _, wait := range []time.Duration{time.Second, time.Minute} {
		f := fleetOf(t, 1, withRecall(with(keepErrors), func(c *core.Config) { c.Member.Alone = true }))
		f.send(0, "a1", "a2")
		f.forget()
		f.Backend = isDown
		f.ask(0, "a")
		f.Run(wait)
		f.crashAndStartFirst()
		f.Run(time.Second)
		explained := f.Nodes[0].Explain(pcommon.TraceID{'a'})
		f.Run(time.Second)
		assert.EqualValues(t, 2, explained().Answers[0].Answer.Traces[0].Counts.Exporting)
		f.Backend = nil
		f.forget()
		assert.Equal(t, []string{"a1", "a2"}, f.recalled())
	}
}

func TestOneSpanARequestTakesLittleMoreMemory(t *testing.T) {
	used := func(perRequest int) int {
		f := fleetOf(t, 1, stored(keepErrors))
		for i := 0; i < 2000; i += perRequest {
			f.give(0, numbered(i, i+perRequest, "s"))
			if (i+perRequest)%200 == 0 {
				f.Run(sim.Tick)
			}
		}
		return f.Nodes[0].Account.Used()
	}
	assert.Less(t, used(1), used(200)*6/5)
}

func TestSpansInMemoryPassThoseOnADiskThatFails(t *testing.T) {
	for name, harm := range map[string]func(*sim.Node, bool){
		"hangs": func(n *sim.Node, is bool) { n.Disk.Hangs = is },
		"errs":  func(n *sim.Node, is bool) { n.Disk.Err = map[bool]error{true: syscall.EIO}[is] },
	} {
		t.Run(name, func(t *testing.T) {
			f := fleetOf(t, 1, stored(keepErrors))
			f.send(0, "a1")
			f.Run(time.Second)
			harm(f.Nodes[0], true)
			f.send(0, "a2!", "b1!")
			f.Run(2 * time.Minute)
			require.Equal(t, []string{"a2!", "b1!"}, f.names())
			require.Error(t, f.disk().Failure)

			f.Backend = isDown
			f.send(0, "c1!")
			f.Run(time.Second)
			f.send(0, "d1!")
			harm(f.Nodes[0], false)
			f.Run(2 * time.Minute)
			f.crashAndStartFirst()
			f.Backend = nil
			f.settle()
			assert.Equal(t, []string{"a1", "a2!", "b1!", "c1!", "d1!"}, f.names(), "what waited in memory has gone to the disk")
		})
	}
}

func TestDryRunOnAJournalStillSaysWhatItWouldDrop(t *testing.T) {
	f := fleetOf(t, 1, withRecall(with(keepErrors), func(c *core.Config) { c.DryRun = true }))
	f.send(0, "a1")
	f.settle()
	explained := f.Nodes[0].Explain(pcommon.TraceID{'a'})
	f.Run(time.Second)
	assert.Equal(t, []string{"a1"}, f.names())
	assert.False(t, explained().Answers[0].Answer.Traces[0].State.IsKept())
}
