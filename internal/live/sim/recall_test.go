package sim_test

import (
	"maps"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/tailbatch/tailbatch/internal/live/core"
	"github.com/tailbatch/tailbatch/internal/live/journal"
	"github.com/tailbatch/tailbatch/internal/live/journal/journaltest"
	"github.com/tailbatch/tailbatch/internal/live/sim"
	"github.com/tailbatch/tailbatch/internal/live/spool"
)

const keepFor = 16 * time.Minute

func withRecall(configure func(*core.Config), more ...func(*core.Config)) func(*core.Config) {
	return func(c *core.Config) {
		configure(c)
		c.KeepFor, c.DiskBytes = keepFor, 1<<30
		for _, adjust := range more {
			adjust(c)
		}
	}
}

func addJournal(c *core.Config) { c.DiskBytes = 1 << 30 }

// forget runs until every verdict, and every trace of a dropped span, has left memory.
func (f fleet) forget() { f.Run(10 * sim.Wait) }

// ask returns the spans that the fleet found of each trace, which is the first byte of its spans' names, and those that it had recalled before.
func (f fleet) ask(node int, traces string) (spans, earlier []uint64) {
	var ids []pcommon.TraceID
	for _, id := range []byte(traces) {
		ids = append(ids, pcommon.TraceID{id})
	}
	answers := f.Nodes[node].Ask(ids...)
	f.Run(time.Second)
	spans, earlier = make([]uint64, len(ids)), make([]uint64, len(ids))
	for _, a := range answers {
		for i := range ids {
			spans[i], earlier[i] = spans[i]+a.Spans[i], earlier[i]+a.Earlier[i]
		}
	}
	return spans, earlier
}

func (f fleet) recalled() (names []string) {
	for _, span := range f.spans() {
		if _, ok := span.Attributes().Get("tailbatch.recalled"); ok {
			names = append(names, span.Name())
		}
	}
	slices.Sort(names)
	return names
}

func (f fleet) disk() spool.Stats { return f.Nodes[0].Stats().Journal }

func TestLateErrorBringsItsTraceBack(t *testing.T) {
	for name, after := range map[string]time.Duration{"just dropped": 2 * sim.Wait, "long forgotten": 10 * time.Minute} {
		t.Run(name, func(t *testing.T) {
			f := fleetOf(t, 3, withRecall(with(keepErrors)))
			f.send(0, "a1", "b1", "a2")
			f.send(1, "a3", "b2", "c1!")
			f.Run(after)
			f.send(2, "a4!")
			f.Run(time.Second)
			assert.Equal(t, []string{"a1", "a2", "a3", "a4!", "c1!"}, f.names())
			assert.Equal(t, []string{"a1", "a2", "a3"}, f.recalled())
			assert.Zero(t, f.stats(0).Partial+f.stats(1).Partial, "nothing was harmed")
		})
	}
}

func TestLinkBringsAnEarlierTraceBack(t *testing.T) {
	f := fleetOf(t, 2, withRecall(with(keepErrors, dropHealthPath), func(c *core.Config) { c.MaxLinks = 2 }))
	f.send(0, "a1", "b1", "c1")
	f.send(1, "a2", "b2h", "c2")
	f.forget()
	td := named("d1!")
	for _, to := range []byte("abc") {
		td.ResourceSpans().At(0).ScopeSpans().At(0).Spans().At(0).Links().AppendEmpty().SetTraceID(pcommon.TraceID{to})
	}
	f.give(0, td)
	f.settle()
	assert.Equal(t, []string{"a1", "a2", "d1!"}, f.names(), "b is vetoed, and c is over the limit")
}

func TestVetoHoldsUntilTheTraceIsAskedFor(t *testing.T) {
	f := fleetOf(t, 3, withRecall(with(keepErrors, dropHealthPath)))
	f.send(0, "a1h")
	f.send(1, "a2")
	f.forget()
	f.send(2, "a3!")
	f.settle()
	require.Empty(t, f.names())
	spans, _ := f.ask(1, "a")
	assert.Equal(t, []uint64{3}, spans)
	assert.Equal(t, []string{"a1h", "a2", "a3!"}, f.recalled())
}

func TestSpanIsRecalledOnce(t *testing.T) {
	for name, between := range map[string]func(*sim.Node){
		"asked again": func(*sim.Node) {},
		"reload":      func(n *sim.Node) { n.Reload(withRecall(with(keepErrors, keepSlow(500)))) },
		"crash": func(n *sim.Node) {
			n.Crash()
			n.Start()
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := fleetOf(t, 2, withRecall(with(keepErrors)))
			f.send(0, "a1", "b1")
			f.send(1, "a2", "b2")
			f.forget()
			f.send(0, "a3")
			f.Nodes[1].Ask(pcommon.TraceID{'a'})
			spans, earlier := f.ask(0, "az")
			require.Equal(t, []uint64{3, 0}, []uint64{spans[0] + earlier[0], spans[1] + earlier[1]})
			between(f.Nodes[0])
			f.Run(time.Second)
			spans, earlier = f.ask(1, "ab")
			assert.Equal(t, []uint64{0, 2}, spans)
			assert.Equal(t, []uint64{2, 0}, earlier)
			f.forget()
			f.send(1, "a4!")
			f.forget()
			assert.Equal(t, []string{"a1", "a2", "a3", "a4!", "b1", "b2"}, f.names())
		})
	}
}

// Trace b keeps the record open, in which a's spans have been dropped.
func TestCrashBringsBackOnlyTheSpansThatWaited(t *testing.T) {
	for _, askedBefore := range []string{"a", "z"} {
		f := fleetOf(t, 2, withRecall(with(keepErrors, dropHealthPath)))
		f.send(0, "a1", "b1")
		f.Run(sim.Wait - time.Second)
		f.send(1, "b2!")
		f.Run(3 * time.Second)
		require.EqualValues(t, 1, f.disk().Dropped)
		f.ask(0, askedBefore)
		f.Nodes[0].Crash()
		f.Nodes[0].Start()
		f.forget()
		f.ask(1, "a")
		assert.Equal(t, []string{"a1", "b1", "b2!"}, f.names())
	}
}

func TestRecallKeepsTenantsApart(t *testing.T) {
	f := fleetOf(t, 2, withRecall(with(keepErrors), func(c *core.Config) { c.TenantKeys = []string{sim.TenantKey} }))
	require.NoError(t, f.Nodes[0].Give("x", named("ax")))
	require.NoError(t, f.Nodes[0].Give("y", named("ay")))
	f.forget()
	require.NoError(t, f.Nodes[1].Give("x", named("a!")))
	f.settle()
	require.Equal(t, []string{"a!", "ax"}, f.names())
	f.ask(1, "a")
	var tenants []string
	for _, e := range f.Exports {
		tenants = append(tenants, e.Tenant)
	}
	assert.Equal(t, []string{"x", "x", "y"}, tenants)
}

func TestRecalledSpansCarryNoThreshold(t *testing.T) {
	f, td := fleetOf(t, 1, withRecall(with(keepErrors))), named("a1")
	td.ResourceSpans().At(0).ScopeSpans().At(0).Spans().At(0).TraceState().FromRaw("ot=th:8;rv:abcdefabcdefab,vendor=x")
	f.give(0, td)
	f.forget()
	f.ask(0, "a")
	require.Len(t, f.spans(), 1)
	assert.Equal(t, "ot=rv:abcdefabcdefab,vendor=x", f.spans()[0].TraceState().AsRaw())
}

func TestNothingOutlivesKeepFor(t *testing.T) {
	f := fleetOf(t, 1, withRecall(with(keepErrors)))
	f.send(0, "a1", "b1")
	f.Run(keepFor)
	assert.InDelta(t, keepFor.Seconds(), f.disk().Reach.Seconds(), 2)
	f.ask(0, "a")
	f.Run(keepFor / 16)
	assert.False(t, slices.ContainsFunc(slices.Collect(maps.Keys(f.Nodes[0].Disk.Files)), journal.HasSpans))
	f.ask(0, "b")
	assert.Equal(t, []string{"a1"}, f.names())
	f.Run(keepFor / 4)
	assert.Equal(t, []string{"identity"}, slices.Collect(maps.Keys(f.Nodes[0].Disk.Files)))
}

func noisy(random *rand.Rand) func(ptrace.Span, int) {
	source := rand.NewChaCha8([32]byte{byte(random.Uint32())})
	return func(span ptrace.Span, _ int) {
		noise := make([]byte, 1000)
		_, _ = source.Read(noise)
		span.Attributes().PutEmptyBytes("noise").FromRaw(noise)
	}
}

func TestDiskIsBoundedAndTheReachSaysSo(t *testing.T) {
	const most = 1 << 20
	f, random := fleetOf(t, 1, withRecall(with(keepErrors), func(c *core.Config) { c.DiskBytes = most })), rand.New(rand.NewPCG(1, 1))
	for range 300 {
		f.traffic(sim.Tick, 2, 5, random, noisy(random))
		require.LessOrEqual(t, f.Nodes[0].Disk.Size(), most)
	}
	assert.InDelta(t, 10-sim.Wait.Seconds(), f.disk().Reach.Seconds(), 1.5, "at 100 kB a second, of which the window has its share")
}

func setFull(d *journaltest.Disk, is bool) {
	d.Capacity = 0
	if is {
		d.Fill()
	}
}

func TestBadDiskHoldsUpNothingAndIsCounted(t *testing.T) {
	for name, harm := range map[string]func(*journaltest.Disk, bool){
		"hangs": func(d *journaltest.Disk, is bool) { d.Hangs = is },
		"full":  func(d *journaltest.Disk, is bool) { setFull(d, is) },
	} {
		t.Run(name, func(t *testing.T) {
			f, random := fleetOf(t, 1, withRecall(with(keepErrors), func(c *core.Config) { c.MaxBytes = 4 << 20 })), rand.New(rand.NewPCG(1, 1))
			harm(&f.Nodes[0].Disk, true)
			f.send(0, "a1")
			f.traffic(3*sim.Wait, 10, 4, random, noisy(random)) // it fails on a refusal
			f.send(0, "a2!")
			f.traffic(time.Second, 10, 4, random, noisy(random))
			during := f.disk()
			assert.Equal(t, []string{"a2!"}, f.names())
			assert.Error(t, during.Failure)
			assert.Positive(t, during.SlowDisk+during.Unwritten)
			assert.Less(t, during.Reach, time.Second)

			assert.Equal(t, f.Nodes[0].Acknowledged, f.Nodes[0].Stats().Unwritten)

			harm(&f.Nodes[0].Disk, false)
			f.Run(2 * time.Second)
			f.send(0, "b1")
			f.forget()
			f.ask(0, "b")
			after := f.disk()
			assert.Contains(t, f.names(), "b1")
			assert.NoError(t, after.Failure)
			assert.Equal(t, f.stats(0).Dropped, after.Dropped+after.SlowDisk+after.Unwritten)
			assert.EqualValues(t, 1, f.stats(0).Partial)
			f.forget()
			assert.Zero(t, f.Nodes[0].Account.Used())
		})
	}
}

// Whichever byte is damaged, each trace comes out once, unless that is counted. One byte costs at most one record, of spans or of their fates.
func TestDamageCostsOnlyItsRecord(t *testing.T) {
	f := fleetOf(t, 1, withRecall(with(keepErrors)))
	f.Backend = func(*sim.Node, sim.Export) error { return assert.AnError }
	f.send(0, "a1", "a2")
	f.Run(2 * sim.Wait)
	f.Nodes[0].Reload(withRecall(with(keepErrors)))
	f.send(0, "b1")
	f.Run(time.Second)
	f.send(0, "c1!")
	f.Run(2 * sim.Wait)
	f.send(0, "d1")
	f.send(0, "e1")
	f.Nodes[0].Crash()
	f.Backend = nil
	sound, traces := f.Nodes[0].Disk.Clone(), [][]string{{"a1", "a2"}, {"b1"}, {"c1!"}, {"d1"}, {"e1"}}
	kinds, crashedAt := map[string]bool{}, f.Now
	for name, file := range sound.Files {
		kinds[filepath.Ext(name)] = true
		for at := range file.Data {
			f.Nodes[0].Disk.Restore(sound)
			f.Nodes[0].Disk.Files[name].Data[at] ^= 0x10
			f.Exports, f.Nodes[0].Skew = nil, crashedAt-f.Now
			f.LoseLog()
			f.Nodes[0].Start()
			f.Run(time.Second)
			f.ask(0, "abcde")
			got := slices.Compact(f.names())
			missing := slices.DeleteFunc(slices.Clone(traces), func(spans []string) bool {
				return !slices.ContainsFunc(spans, func(s string) bool { return !slices.Contains(got, s) })
			})
			require.LessOrEqual(t, len(missing), 1, "byte %d of %s", at, name)
			if len(missing) > 0 || len(got) < len(f.names()) {
				require.Positive(t, f.disk().Damaged, "byte %d of %s: %v", at, name, f.names())
			}
			f.Nodes[0].Crash()
		}
	}
	assert.Equal(t, map[string]bool{"": true, ".open": true, ".spans": true, ".notes": true, ".owed": true, ".summary": true}, kinds)
}

func TestRecalledSpansWaitOnDiskForTheBackend(t *testing.T) {
	f, random := fleetOf(t, 1, withRecall(with(keepErrors), func(c *core.Config) { c.MaxBytes = 16 << 20 })), rand.New(rand.NewPCG(1, 1))
	fill := noisy(random)
	f.traffic(20*time.Second, 40, 5, random, func(span ptrace.Span, place int) {
		fill(span, place)
		span.SetTraceID(pcommon.TraceID{'a' + byte(random.IntN(20))})
	})
	f.forget()
	f.Nodes[0].Latency = time.Minute
	spans, _ := f.ask(0, "abcdefghijklmnopqrst")
	f.Run(10 * time.Second)
	require.Positive(t, spans[0])
	assert.Less(t, f.Nodes[0].Account.Used(), 1<<20, "of 40 MB")
	assert.Positive(t, f.Nodes[0].Stats().Export.Weight, "requests are out")
	f.Nodes[0].Latency = 0
	f.Run(2 * time.Minute)
	assert.Len(t, f.spans(), 40000)
}
