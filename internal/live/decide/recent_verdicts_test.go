package decide

import (
	"math/rand/v2"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/tailbatch/tailbatch/internal/evidence"
	"github.com/tailbatch/tailbatch/internal/live/peers"
	"github.com/tailbatch/tailbatch/internal/memory"
	"github.com/tailbatch/tailbatch/internal/policy"
	"github.com/tailbatch/tailbatch/internal/policy/example"
	"github.com/tailbatch/tailbatch/internal/wire"
)

func TestRecentVerdictsAgreeWithAMapAsTheyGrowAndShrink(t *testing.T) {
	random, account := rand.New(rand.NewPCG(1, 0)), memory.NewAccount(1<<30)
	got, want := newRecentVerdicts(account), map[evidence.TraceKey]verdictRecord{}
	for round, forgotten := range []time.Duration{0, 50, 10, 99, 100} {
		for range 3000 {
			key := evidence.TraceKey{Tenant: random.Uint64N(4), ID: pcommon.TraceID{14: byte(random.IntN(3)), 15: byte(random.Uint32())}}
			require.Equal(t, want[key], got.get(key))
			p := verdictRecord{reason: reason{source: source(random.IntN(5))}, toldAt: time.Duration(random.IntN(100)) * timeUnit, state: recordStored + recordState(random.IntN(2))}
			got.put(key, &p)
			want[key] = p
		}
		got.retell(func(s source) bool { return s == own })
		for got.told < got.size {
			got.told++
			key, p := got.key(got.told-1), got.read(got.told-1)
			require.True(t, want[key].state == recordUntold || p.source == own)
			want[key] = p
		}
		got.cursor = 0
		got.sweep(1, func(_ evidence.TraceKey, told time.Duration, _ source) bool { return told < forgotten*timeUnit })
		for key, p := range want {
			require.Equal(t, recordStored, p.state, "round %d", round)
			if p.toldAt < forgotten*timeUnit {
				delete(want, key)
			}
			require.Equal(t, want[key], got.get(key))
		}
		require.Len(t, want, got.size)
	}
	assert.Zero(t, account.Used())
	assert.Empty(t, got.chunks)
}

type nobody struct{}

func (nobody) Keep(HeldPart, Outcome) {}
func (nobody) Drop(HeldPart, Outcome) {}

func memoryInUse() int {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc) + int(memory.Mapped())
}

// max_memory_mib is only as good as the costs that the tables are counted at.
func TestCountedBytesCoverTheRealOnes(t *testing.T) {
	const traces = 100_000
	for name, c := range map[string]struct {
		policies []string
		span     example.SpanOption
		answers  uint64
		// most is per trace.
		most int
	}{
		"held":       {[]string{example.IsError}, example.Plain, 0, 240},
		"nominated":  {[]string{example.IsError, example.Drop(example.IsHealth)}, example.Failed, 0, 530},
		"answered":   {[]string{example.IsError, example.Drop(example.IsHealth)}, example.Failed, 5, 930},
		"remembered": {[]string{example.IsError}, example.Failed, 0, 64},
	} {
		set := example.Compile(t, policy.Options{}, c.policies...)
		sum, account, fleet := example.Summary(set, c.span), memory.NewAccount(1<<30), peers.NewFleet(peers.FleetConfig{ID: 1, Policies: set.Hash()}, 0)
		before := memoryInUse()
		d := New(Config{Observer: unobserved{}, Policies: set, Wait: time.Hour, TTL: time.Hour}, fleet, account, 0)
		for i := range traces / 50 {
			batch, tick := Arrival{Holder: nobody{}}, &wire.Tick{Policies: set.Hash()}
			for j := range 50 {
				id := pcommon.TraceID{1, byte(i), byte(i >> 8), byte(j)}
				batch.Parts = append(batch.Parts, Part{ID: id, Summary: sum, Spans: 1})
				tick.Summaries = append(tick.Summaries, wire.TraceSummary{Key: evidence.TraceKey{ID: id}, Summary: evidence.Summary{Spans: 1}})
			}
			d.Add(0, batch)
			for peer := range c.answers {
				fleet.Expect(peer+2, tick, 0)
				d.Reader.Hear(0, peer+2, tick, 0, false)
			}
		}
		used := memoryInUse() - before
		t.Logf("%s: %d bytes a trace, counted as %d", name, used/traces, account.Used()/traces)
		assert.LessOrEqual(t, used, account.Used(), name)
		assert.LessOrEqual(t, account.Used(), c.most*traces, name)
		d.Traces.Free()
	}
}

type unobserved struct{ Observer }

func (unobserved) Logs() bool                                                     { return false }
func (unobserved) Kept(evidence.TraceKey, uint16, evidence.Summary, int64, int64) {}
