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
	"go.opentelemetry.io/collector/pdata/ptrace"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/tailbatch/tailbatch/internal/lab/replay"
	"github.com/tailbatch/tailbatch/internal/live/core"
	"github.com/tailbatch/tailbatch/internal/live/sim"
	"github.com/tailbatch/tailbatch/internal/policy"
	"github.com/tailbatch/tailbatch/internal/policy/policytest"
)

var errRejected = consumererror.NewPermanent(status.Error(codes.InvalidArgument, "400"))

// rejecting makes the backend reject each request that is bad, and counts its attempts. It fails the test if a rejected one comes again.
func (f fleet) rejecting(bad func(ptrace.Traces) bool) (attempts *int) {
	attempts = new(int)
	rejected := map[string]bool{}
	f.Backend = func(_ *sim.Node, e sim.Export) error {
		*attempts++
		spans := fmt.Sprint(policytest.SpanIDs(e.Traces))
		require.False(f.t, rejected[spans], "OTLP forbids sending a rejected request again")
		if rejected[spans] = bad(e.Traces); rejected[spans] {
			return errRejected
		}
		return nil
	}
	return attempts
}

func hasTrace(is func(number int) bool) func(ptrace.Traces) bool {
	return func(td ptrace.Traces) bool {
		return slices.ContainsFunc(slices.Collect(replay.Spans(td)), func(s ptrace.Span) bool {
			id := s.TraceID()
			return is(int(binary.BigEndian.Uint64(id[8:])) - 1)
		})
	}
}

func TestRejectionCostsOnlyTheSpansThatCauseIt(t *testing.T) {
	for name, c := range map[string]struct {
		bad            func(ptrace.Traces) bool
		lost, attempts int
	}{
		"one span":       {hasTrace(func(i int) bool { return i == 700 }), 1, 25},
		"every tenth":    {hasTrace(func(i int) bool { return i%10 == 0 }), 200, 2000},
		"the first half": {hasTrace(func(i int) bool { return i < 1000 }), 1000, 2100},
		"a size":         {func(td ptrace.Traces) bool { return td.SpanCount() > 10 }, 0, 520},
		"everything":     {func(ptrace.Traces) bool { return true }, 2000, 250},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFleet(t, 1, keepErrors)
			attempts := f.rejecting(c.bad)
			f.give(0, numbered(0, 2000, "e!"))
			f.settle()
			assert.Len(t, f.spans(), 2000-c.lost)
			assert.EqualValues(t, c.lost, f.Nodes[0].Stats().Export.Rejected)
			assert.LessOrEqual(t, *attempts, c.attempts)
		})
	}
}

func TestBackendThatRejectsEverythingIsProbedAndForgiven(t *testing.T) {
	f := newFleet(t, 1, keepErrors)
	attempts := f.rejecting(hasTrace(func(i int) bool { return i <= 4000 }))
	for i, most := range []int{250, 25, 25} {
		*attempts = 0
		f.give(0, numbered(2000*i, 2000*i+2000, "e!"))
		f.settle()
		assert.LessOrEqual(t, *attempts, most)
	}
	assert.Len(t, f.spans(), 1999)
}

func TestErrorsThatNoSpanCausesAreNotHalved(t *testing.T) {
	for _, cause := range []error{status.Error(codes.Unauthenticated, "401"), errors.New("error parsing json response: EOF")} {
		f, attempts := newFleet(t, 1, keepErrors), 0
		f.Backend = func(*sim.Node, sim.Export) error {
			attempts++
			return consumererror.NewPermanent(cause)
		}
		f.give(0, numbered(0, 100, "e!"))
		f.settle()
		assert.Equal(t, []int64{1, 100}, []int64{int64(attempts), f.Nodes[0].Stats().Export.Rejected})
	}
}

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

func TestFailingBackendIsProbedAboutOnceASecond(t *testing.T) {
	f, attempts := newFleet(t, 1, keepErrors), 0
	f.Backend = func(_ *sim.Node, e sim.Export) error {
		attempts++
		return map[bool]error{true: errors.New("503")}[hasTrace(func(i int) bool { return i < 3 })(e.Traces)]
	}
	for i := range 3 {
		f.give(0, numbered(i, i+1, "e!"))
		f.Run(10 * time.Second)
	}
	assert.Less(t, attempts, 40)
	f.give(0, numbered(3, 4, "e!"))
	f.Run(2 * time.Second)
	assert.Len(t, f.spans(), 1, "requests that always fail hold up no other")
}
