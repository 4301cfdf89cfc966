//go:build unix

package e2e

import (
	"context"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/ptrace"
	"go.opentelemetry.io/collector/pdata/ptrace/ptraceotlp"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/tailbatch/tailbatch/internal/lab/replay"
	"github.com/tailbatch/tailbatch/internal/lab/testbed"
)

// asGateway takes the backend and the broker of spec, and no config: only presets and variables.
func asGateway(spec testbed.NodeSpec, overlays string, env ...string) testbed.NodeSpec {
	spec.Base, spec.Overlay, spec.Config = "preset:gateway", overlays, nil
	spec.Env = slices.Concat(spec.Env, []string{"DECISION_WAIT=2s", "BASELINE_PERCENT=0", "MEMORY_LIMIT_MIB=1024"}, env)
	return spec
}

// gateways starts a fleet of n.
func (r *rig) gateways(n int, overlays string, env ...string) {
	spec := asGateway(r.broker(0), overlays, env...)
	for range n {
		r.add(spec)
	}
	r.meet()
}

func edited(td ptrace.Traces, edit func(ptrace.Span)) ptrace.Traces {
	for span := range replay.Spans(td) {
		edit(span)
	}
	return td
}

func statusOfGet(t *testing.T, url string) int {
	response, err := http.Get(url)
	require.NoError(t, err)
	require.NoError(t, response.Body.Close())
	return response.StatusCode
}

func TestGatewayKeepsErrorsAndSlowTraces(t *testing.T) {
	waits(t)
	r := newRig(t)
	r.answer = func(request *http.Request, _ ptrace.Traces) int {
		assert.Equal(t, "Bearer ${a} $$b", request.Header.Get("Authorization"))
		return http.StatusOK
	}
	n := r.add(asGateway(r.spec, "", "SLOW_MS=500", "BACKEND_HEADERS=Authorization=Bearer ${a} $$b"))
	assert.Equal(t, http.StatusOK, statusOfGet(t, "http://"+n.Health))
	assert.Equal(t, http.StatusOK, statusOfGet(t, n.StatusURL))
	assert.NotContains(t, n.Stderr(), "\twarn\t")

	lasting := func(d time.Duration) func(ptrace.Span) {
		return func(span ptrace.Span) {
			span.SetStartTimestamp(1)
			span.SetEndTimestamp(pcommon.Timestamp(1 + d))
		}
	}
	r.send(n, traces(0, 10, "e!", 0))
	r.send(n, edited(traces(10, 20, "slow", 0), lasting(600*time.Millisecond)))
	r.send(n, edited(traces(20, 30, "quick", 0), lasting(400*time.Millisecond)))
	r.requireExported(map[string]int{"e!": 10, "slow": 10})
	r.requireBalance(n, 0)
}

func TestGatewayKeepsABaselineOfOnePercent(t *testing.T) {
	waits(t)
	r := newRig(t)
	n := r.add(asGateway(r.spec, ""))
	spec := asGateway(r.spec, "")
	spec.Env = slices.DeleteFunc(spec.Env, func(entry string) bool { return entry == "BASELINE_PERCENT=0" })
	r.send(n, traces(0, 10_000, "without", 0))
	r.send(r.add(spec), traces(0, 10_000, "plain", 0))
	require.NoError(t, testbed.AwaitEmpty(patiently(t), r.Nodes))
	assert.InDelta(t, 100, r.counts()["plain"], 30)
	assert.Zero(t, r.counts()["without"])
}

func TestGatewayWithoutAJournalFitsItsMemoryLimit(t *testing.T) {
	computes(t)
	r := newRig(t)
	r.down.Store(true)
	n := r.add(asGateway(r.spec, "", "MEMORY_LIMIT_MIB=256", "STORAGE_DIR=off"))
	taken := 0
	for i, refusals := 0, 0; refusals < 50; i++ {
		accepted := r.offer(n, traces(200*i, 200*i+200, []string{"e!", "plain"}[i%2], 4096))
		if accepted == 0 {
			refusals++
		} else if i%2 == 0 {
			taken += accepted
		}
	}
	r.down.Store(false)
	r.requireExported(map[string]int{"e!": taken})
	requireKilledWithin(t, n, 256)
}

// A probe that failed here would have Kubernetes take every node away because NATS is.
func TestGatewayStaysHealthyWithoutNATS(t *testing.T) {
	waits(t)
	r := newRig(t)
	n := r.add(asGateway(r.spec, "", "NATS_URLS=nats://"+loopback(freePort(t))))
	awaitStderr(t, n.Process, "The coordinator is out of reach")
	assert.Equal(t, http.StatusOK, statusOfGet(t, "http://"+n.Health))
}

func TestGatewaysStatusPageTakesAPassword(t *testing.T) {
	waits(t)
	const password = "{SHA}${x}:1"
	r := newRig(t)
	n := r.add(asGateway(r.spec, "", "STATUS_PASSWORD="+password))
	for given, want := range map[string]int{"": http.StatusUnauthorized, "wrong": http.StatusUnauthorized, password: http.StatusOK} {
		request, err := http.NewRequest(http.MethodGet, n.StatusURL, nil)
		require.NoError(t, err)
		if given != "" {
			request.SetBasicAuth("admin", given)
		}
		response, err := http.DefaultClient.Do(request)
		require.NoError(t, err)
		require.NoError(t, response.Body.Close())
		assert.Equal(t, want, response.StatusCode, given)
		if want != http.StatusOK {
			assert.Contains(t, response.Header.Get("WWW-Authenticate"), "Basic", "a browser asks for the password only if it is told to")
		}
	}
}

// A balancer of connections can give a new node a share only of those that are made anew.
func TestGatewayHasGRPCClientsConnectAgain(t *testing.T) {
	waits(t)
	r := newRig(t)
	n := r.add(asGateway(r.spec, "", "GRPC_CONNECTION_AGE=300ms"))
	var dials atomic.Int64
	connection, err := grpc.NewClient(n.GRPC, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithContextDialer(func(ctx context.Context, address string) (net.Conn, error) {
		dials.Add(1)
		return new(net.Dialer).DialContext(ctx, "tcp", address)
	}))
	require.NoError(t, err)
	defer connection.Close()
	ctx, sent := patiently(t), 0
	for ; dials.Load() < 4; sent++ {
		_, err := ptraceotlp.NewGRPCClient(connection).Export(ctx, ptraceotlp.NewExportRequestFromTraces(traces(sent+1, sent+2, "e!", 0)))
		require.NoError(t, err)
	}
	r.requireExported(map[string]int{"e!": sent})
}

func TestGatewayThatHearsNoPeerIsNotWell(t *testing.T) {
	waits(t)
	r := newRig(t)
	spec := asGateway(r.broker(0), "")
	a := r.add(spec.WithEnv("FLEET=production"))
	r.add(spec.WithEnv("FLEET=prod"))
	r.awaitSum(a, 1, "exchange_up")
	eventually(t, func() bool {
		page, err := a.Call(patiently(t), http.MethodGet, "/", "")
		return err == nil && strings.Contains(string(page), "1 peer short of min_peers")
	}, "the page to say that the fleet has not formed")
}
