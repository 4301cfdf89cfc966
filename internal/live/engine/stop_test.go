package engine

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/consumer"
	"go.opentelemetry.io/collector/consumer/consumertest"
	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/ptrace"
	"go.uber.org/zap"

	"github.com/tailbatch/tailbatch/internal/live/core"
	"github.com/tailbatch/tailbatch/internal/live/decide"
	"github.com/tailbatch/tailbatch/internal/live/peers"
	"github.com/tailbatch/tailbatch/internal/policy"
	"github.com/tailbatch/tailbatch/internal/policy/example"
)

func start(t *testing.T, next consumer.Traces) *Engine {
	policies, err := policy.Compile([]policy.Config{{Name: "all", Type: "always_sample"}}, policy.Options{})
	require.NoError(t, err)
	return Start(Config{Next: next, Config: core.Config{
		Config: decide.Config{Policies: policies, Wait: time.Second, TTL: time.Minute}, Member: peers.FleetConfig{Heartbeat: Tick, Timeout: time.Minute},
		MaxBytes: 64 << 20, MaxServices: 1, Logger: zap.NewNop(),
	}})
}

func failedTrace() ptrace.Traces {
	td := ptrace.NewTraces()
	example.AppendTrace(td, pcommon.TraceID{1}, example.Failed)
	return td
}

func TestNothingReachesTheCoreAfterAStop(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := start(t, consumertest.NewNop())
		r := e.Input.Memory.Reserve(t.Context(), nil)
		defer r.Close()
		require.NoError(t, r.Grow(mib))
		require.NoError(t, e.Stop(t.Context()))
		require.ErrorIs(t, r.Grow(mib), ErrTooLate)
		require.ErrorIs(t, e.Input.ConsumeTraces(t.Context(), failedTrace()), ErrTooLate)
		assert.Zero(t, e.Stats().Received)
		assert.EqualValues(t, 2, e.Refusals.byReason[Stopping].requests.Load())
		assert.Zero(t, e.Refusals.uncounted.Load())
	})
}

// A batch processor whose backend is down holds a request like this, whatever its context says.
func TestStopDoesNotWaitForAPipelineThatKeepsItsRequests(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		release := make(chan struct{})
		defer close(release)
		next, err := consumer.NewTraces(func(context.Context, ptrace.Traces) error {
			<-release
			return nil
		})
		require.NoError(t, err)
		e := start(t, next)
		require.NoError(t, e.Input.ConsumeTraces(t.Context(), failedTrace()))

		began := time.Now()
		require.Equal(t, core.LostError{Spans: 1}, e.Stop(t.Context()))
		assert.InDelta(t, 11, time.Since(began).Seconds(), 0.1, "10 s for the answer, and 1 s for the aborted request")
	})
}
