package core_test

import (
	"net/http"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/ptrace"
	"go.uber.org/zap"

	"github.com/tailbatch/tailbatch/internal/live/core"
	"github.com/tailbatch/tailbatch/internal/live/decide"
	"github.com/tailbatch/tailbatch/internal/live/export"
	"github.com/tailbatch/tailbatch/internal/live/intake"
	"github.com/tailbatch/tailbatch/internal/live/peers"
	"github.com/tailbatch/tailbatch/internal/live/spool"
	"github.com/tailbatch/tailbatch/internal/policy"
	"github.com/tailbatch/tailbatch/internal/policy/example"
)

// loneNode is the least that drives a run. The simulator drives fleets of them.
type loneNode struct {
	t    *testing.T
	run  *core.Run
	lane *intake.Lane
	now  time.Duration
	// refusal is the backend's answer. exported has the names of the spans that it has taken.
	refusal  error
	exported []string
	paused   bool
}

func startNode(t *testing.T, earlier *core.ParkedWindow, policies ...string) *loneNode {
	n := &loneNode{t: t}
	n.run = core.Start(core.Config{
		Config: decide.Config{Policies: example.Compile(t, policy.Options{}, policies...), Wait: 5 * time.Second, TTL: time.Minute},
		Member: peers.FleetConfig{ID: 1, Alone: true, Heartbeat: time.Second, Timeout: time.Minute}, MaxBytes: 1 << 20, Logger: zap.NewNop(),
	}, earlier, n)
	n.lane = n.run.Core.Admitter.NewLane()
	for n.run.State() == core.Restoring {
		n.run.ReadBack(new(sync.Mutex), n.clock)
	}
	return n
}

func (n *loneNode) clock() time.Duration { return n.now }
func (*loneNode) Publish([]byte)         {}
func (*loneNode) Send(uint64, []byte)    {}
func (*loneNode) MaxMessage() int        { return 1 << 20 }
func (*loneNode) Backlog() int           { return 0 }
func (n *loneNode) StopExports()         { n.paused = true }
func (*loneNode) Go(spool.Task)          {}
func (*loneNode) AbortExports()          {}
func (*loneNode) IsExporting() bool      { return false }

func (n *loneNode) Collect() {
	batches, bytes := n.lane.Take()
	n.run.Core.Collect(n.now, batches, bytes)
}

// give sends one span. The first byte of its name is its trace.
func (n *loneNode) give(name string, code ptrace.StatusCode) {
	td := ptrace.NewTraces()
	span := td.ResourceSpans().AppendEmpty().ScopeSpans().AppendEmpty().Spans().AppendEmpty()
	span.SetName(name)
	span.SetTraceID(pcommon.TraceID{name[0]})
	span.Status().SetCode(code)
	request := n.run.Core.Scanner.Scan(n.t.Context(), td)
	require.NoError(n.t, n.run.Core.Admitter.Admit(request, 0))
	n.lane.Add(request, nil)
}

func (n *loneNode) step() {
	n.now += 100 * time.Millisecond
	n.run.Step(n.clock)
	for exports := n.run.Core.Exports; !n.paused; {
		r := exports.Next(n.now)
		if r == nil {
			break
		}
		if n.refusal == nil {
			td, err := r.Traces()
			require.NoError(n.t, err)
			for _, rs := range td.ResourceSpans().All() {
				n.exported = append(n.exported, rs.ScopeSpans().At(0).Spans().At(0).Name())
			}
		}
		exports.Done(n.now, r, n.refusal)
	}
	n.run.Advance(n.clock)
	s := n.run.Core.Stats()
	require.Equal(n.t, s.Received, s.Intake+s.Held+s.Kept+s.Dropped)
}

func (n *loneNode) end() (*core.ParkedWindow, error) {
	for n.run.State() != core.Drained {
		require.Less(n.t, n.now, time.Minute)
		n.step()
	}
	return n.run.End(n.now)
}

func TestStopDecidesWhatIsLeftAndSendsIt(t *testing.T) {
	n := startNode(t, nil, example.IsError, example.Drop(example.IsHealth))
	n.give("a1", ptrace.StatusCodeError)
	n.give("b1", ptrace.StatusCodeOk)
	n.step()
	assert.Empty(t, n.exported, "a keep waits for a drop")
	n.run.Stop(n.now)
	parked, err := n.end()
	require.NoError(t, err)
	assert.Nil(t, parked)
	assert.Equal(t, []string{"a1"}, n.exported)
}

func TestStopSaysHowManyKeptSpansItLoses(t *testing.T) {
	n := startNode(t, nil, example.IsError)
	n.refusal = export.FromHTTP(http.StatusServiceUnavailable, 0, assert.AnError)
	n.give("a1", ptrace.StatusCodeError)
	n.give("a2", ptrace.StatusCodeOk)
	n.run.Stop(n.now)
	_, err := n.end()
	assert.Equal(t, core.LostError{Spans: 2}, err)
}

func TestReloadHandsOverSpansVerdictsAndWhatIsOwed(t *testing.T) {
	first := startNode(t, nil, example.IsError)
	first.refusal = export.FromHTTP(http.StatusServiceUnavailable, 0, assert.AnError)
	first.give("a1", ptrace.StatusCodeError)
	first.give("b1", ptrace.StatusCodeOk)
	first.step()
	first.run.Reload()
	parked, err := first.end()
	require.NoError(t, err)
	assert.EqualValues(t, 2, parked.Spans)

	second := startNode(t, parked, example.IsError)
	second.give("a2", ptrace.StatusCodeOk)
	second.give("b2", ptrace.StatusCodeError)
	second.step()
	assert.ElementsMatch(t, []string{"a1", "a2", "b1", "b2"}, second.exported)
	second.run.Core.Free()
}
