package sim_test

import (
	"errors"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/consumer/consumererror"
	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/tailbatch/tailbatch/internal/live/core"
	"github.com/tailbatch/tailbatch/internal/live/sim"
	"github.com/tailbatch/tailbatch/internal/policy"
)

func TestOnlyTheSpansThatFailedAreSentAgain(t *testing.T) {
	f := newFleet(t, 1, keepErrors)
	f.Backend = func(*sim.Node, sim.Export) error {
		f.Backend = nil
		return consumererror.NewTraces(errors.New("503"), named("b1!"))
	}
	f.send(0, "a1!", "b1!", "c1!")
	f.settle()
	assert.Equal(t, []string{"b1!"}, f.names())
	assert.EqualValues(t, 3, f.Nodes[0].Stats().Export.Exported)
}

func TestThrottledTenantFillsOnlyItsShare(t *testing.T) {
	f := fleetOf(t, 1, func(c *core.Config) {
		c.Policies, c.TenantKeys, c.MaxBytes = compile(policy.Options{}, keepErrors), []string{sim.TenantKey}, 4<<20
		c.Wait = time.Second
	})
	f.Backend = func(_ *sim.Node, e sim.Export) error {
		if e.Tenant == "throttled" {
			return errors.New("429")
		}
		return nil
	}
	random, refused := rand.NewChaCha8([32]byte{}), 0
	for i := range 200 {
		// The one span that is kept is nearly all of its request.
		td, noise := numbered(20*i, 20*i+20, "s"), make([]byte, 50_000)
		_, _ = random.Read(noise)
		kept := td.ResourceSpans().At(0).ScopeSpans().At(0).Spans().At(0)
		kept.Attributes().PutEmptyBytes("noise").FromRaw(noise)
		kept.Status().SetCode(ptrace.StatusCodeError)
		if f.Nodes[0].Give("throttled", td) != nil {
			refused++
		}
		require.NoError(t, f.Nodes[0].Give("other", td))
		f.Run(sim.Tick)
		require.Len(t, f.Exports, i+1)
	}
	assert.Positive(t, refused)
	f.Backend = nil
	f.settle()
	assert.Len(t, f.spans(), 400-refused)
}

func TestExporterThatRetriesByItselfShowsAsFailing(t *testing.T) {
	f := newFleet(t, 1, keepErrors)
	f.Nodes[0].Latency = 10 * time.Second
	f.send(0, "a1!")
	f.Run(time.Second)
	require.NoError(t, f.Nodes[0].Stats().Export.Failure)
	f.Run(4 * time.Second)
	require.ErrorContains(t, f.Nodes[0].Stats().Export.Failure, "for 5s")
	f.settle()
	require.NoError(t, f.Nodes[0].Stats().Export.Failure)
}
