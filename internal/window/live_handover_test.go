package window_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/tailbatch/tailbatch/internal/evidence"
	"github.com/tailbatch/tailbatch/internal/window"
	"github.com/tailbatch/tailbatch/internal/wire"
)

// restart replaces a node by its next run, which recalls all but the spans.
func (f *fleet) restart(i int) *node {
	old := f.nodes[i]
	config := old.LiveConfig
	config.Counter, config.Journal = 1<<36, true
	n := &node{clock: old.clock, Live: window.NewLive[[]ptrace.Span](config, f.now+old.clock)}
	for _, m := range append(old.Testament(), wire.Message{Tick: &wire.Tick{Policies: old.Policies.Hash(), Verdicts: old.Verdicts()}}) {
		m, err := wire.Decode(wire.Encode(m))
		require.NoError(f.t, err)
		n.Recall(f.now+n.clock, m)
	}
	f.nodes[i] = n
	return n
}

func TestNextRunWaitsForPeersThatAnEmptyLogDoesNotName(t *testing.T) {
	f := newFleet(t, 2, keepErrors)
	f.nodes[1].cut = true
	f.send(1, "a2!")
	f.loseLog()
	f.restart(0)
	f.send(0, "a1")
	f.run(2 * fleetWait)
	f.nodes[1].cut = false
	f.settle()
	assert.Equal(t, []string{"a1", "a2!"}, f.names())
}

func TestNextRunKnowsADropMatchAndItsVerdicts(t *testing.T) {
	f := newFleet(t, 2, keepErrors, dropHealth)
	f.send(0, "a1h", "b1!")
	f.settle()
	f.loseLog()
	n := f.restart(0)
	assert.Equal(t, []window.Explanation{{Kind: evidence.Veto, Policies: []uint16{1}, Spans: 1, Lost: true}}, n.Explain(pcommon.TraceID{'a'}, false))
	assert.Equal(t, []window.Explanation{{Kind: evidence.Keep, Policies: []uint16{0}}}, n.Explain(pcommon.TraceID{'b'}, false), "it cannot say who decided, or when")
	f.send(1, "a2!")
	f.run(3 * fleetWait)
	assert.Zero(t, f.nodes[1].Stats.Held)
	assert.Equal(t, []string{"b1!"}, f.names())
}

func TestStoredSpansFollowOldVerdictsOrAreCounted(t *testing.T) {
	for name, c := range map[string]struct {
		trimmed bool
		want    window.Stats
	}{
		"the log has it all":  {false, window.Stats{Kept: 1, Late: 1, Dropped: 1}},
		"the log was trimmed": {true, window.Stats{Dropped: 2, Unconfirmed: 2}},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFleet(t, 2, keepErrors)
			f.nodes[0].gone = true
			f.send(1, "a2!")
			f.run(10 * fleetWait)
			n := f.restart(0)
			if c.trimmed {
				n.read = len(f.log) - 1
			}
			for ; n.read < len(f.log); n.read++ {
				n.Hear(f.now+n.clock, wire.Place{Epoch: f.epoch, Sequence: uint64(n.read + 1)}, time.Hour, &f.log[n.read])
			}
			f.run(time.Second)
			one := evidence.Summary{Spans: 1}
			n.Add(f.now+n.clock, window.Batch[[]ptrace.Span]{Inherited: true, Traces: []window.TraceSpans{
				{ID: pcommon.TraceID{'a'}, Summary: one}, {ID: pcommon.TraceID{'b'}, Summary: one},
			}})
			f.run(2 * fleetWait)
			assert.Equal(t, c.want, n.Stats)
		})
	}
}
