//go:build unix

package e2e

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/ptrace"
	"go.opentelemetry.io/collector/pdata/ptrace/ptraceotlp"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	_ "google.golang.org/grpc/encoding/gzip" // for the backend
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/tailbatch/tailbatch/internal/lab/corpus"
	"github.com/tailbatch/tailbatch/internal/lab/replay"
	"github.com/tailbatch/tailbatch/internal/lab/testbed"
)

// moody answers with its fault while it has one, and otherwise as the handler behind it.
type moody struct {
	http.Handler
	fault atomic.Pointer[http.HandlerFunc]
}

func (m *moody) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if fault := m.fault.Load(); fault != nil {
		_, _ = io.Copy(io.Discard, r.Body)
		(*fault)(w, r)
	} else {
		m.Handler.ServeHTTP(w, r)
	}
}

func answering(code int, header ...string) *http.HandlerFunc {
	return new(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if header != nil {
			w.Header().Set(header[0], header[1])
		}
		w.WriteHeader(code)
	}))
}

var signInPage = new(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
	_, _ = io.WriteString(w, "<!DOCTYPE html><title>Sign in</title>")
}))

// behind gives the rig's collectors a backend that can be made to misbehave.
func (r *rig) behind(healthy http.Handler) *moody {
	m := &moody{Handler: healthy}
	r.spec.Env = []string{"BACKEND_URL=http://" + loopback(serve(r.t, 0, m).Port)}
	return m
}

func TestThreeGatewaysDeliverEveryFailedTraceThroughABadDay(t *testing.T) {
	waits(t)
	requests := replay.Generate(1)
	if os.Getenv("TAILBATCH_CORPUS") != "" {
		requests = corpus.DemoRequests(t)
	}
	traffic, err := replay.New(requests, 1, replay.Traffic{SpansPerSecond: 2000, ErrorShare: 0.05})
	require.NoError(t, err)
	r := newRig(t)
	backend := r.behind(traffic)
	r.gateways(3, "", "DECISION_WAIT=10s", "BASELINE_PERCENT=1")
	traffic.Change(func(traffic *replay.Traffic) { traffic.Targets = testbed.URLs(r.Nodes) })
	stop, played := make(chan struct{}), make(chan error, 1)
	go func() { played <- traffic.Play(t.Context(), stop) }()

	eventually(t, func() bool { return traffic.Tally(nil).Whole > 0 }, "a first trace")
	for _, step := range []struct {
		fault         *http.HandlerFunc
		status, cause string
	}{
		{answering(http.StatusInternalServerError), "500", "is failing"},
		{answering(http.StatusUnauthorized), "401", "expired"},
		{signInPage, "web page", "sign-in page"},
		{answering(http.StatusTooManyRequests, "Retry-After", "1"), "429", "rate limit"},
	} {
		backend.fault.Store(step.fault)
		for _, n := range r.Nodes {
			eventually(t, func() bool { return r.outage(n) == step.status }, "an outage of "+step.status)
		}
		r.awaitProblem(r.Nodes[0], fmt.Sprintf(`Nodes "a", "b" and "c": the exporter fails.*%s \(likely cause: [^)]*%s`, step.status, step.cause))
	}
	backend.fault.Store(nil)
	close(stop)
	require.NoError(t, <-played)
	require.NoError(t, testbed.AwaitEmpty(patiently(t), r.Nodes))
	tally := traffic.Tally(nil)
	t.Log(tally)
	assert.Greater(t, tally.Whole, 20)
	assert.Equal(t, replay.Tally{Whole: tally.Whole, Spans: tally.Spans, Others: tally.Others}, tally)
	assert.Zero(t, traffic.Refused.Load())
	for _, n := range r.Nodes {
		assert.Zero(t, r.sum(n, "lost_spans"))
		assert.Contains(t, n.Stderr(), "Kept spans reach the exporter as bytes")
	}
}

func TestGatewayFollowsNoRedirect(t *testing.T) {
	waits(t)
	r := newRig(t)
	elsewhere := serve(t, 0, http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("the redirect was followed") }))
	backend := r.behind(r.backend)
	backend.fault.Store(answering(http.StatusFound, "Location", "http://"+loopback(elsewhere.Port)+"/login?state="+aSecret))
	n := r.add(asGateway(r.spec, ""))
	r.send(n, traces(0, 50, "e!", 0))
	r.awaitProblem(n, `the exporter fails, with 50 kept spans waiting.*302 \(likely cause: a redirect.*/login$`)
	backend.fault.Store(nil)
	r.requireExported(map[string]int{"e!": 50})
	r.awaitProblem(n, "^$")
}

func TestGatewayGetsPastABurstLimit(t *testing.T) {
	t.Parallel()
	for _, code := range []int{http.StatusTooManyRequests, http.StatusServiceUnavailable} {
		t.Run(fmt.Sprint(code), func(t *testing.T) {
			computes(t)
			r := newRig(t)
			r.answer = func(_ *http.Request, td ptrace.Traces) int {
				return map[bool]int{false: http.StatusOK, true: code}[isOver(500_000)(td)]
			}
			r.down.Store(true) // so that there are spans enough for full requests
			n := r.add(asGateway(r.spec, ""))
			for i := range 50 {
				r.send(n, traces(1000*i, 1000*i+1000, "e!", 300))
			}
			r.down.Store(false)
			r.requireExported(map[string]int{"e!": 50_000})
			r.requireBalance(n, 0)
		})
	}
}

func TestGatewayCountsWhatAPartialSuccessRejects(t *testing.T) {
	waits(t)
	r, partial := newRig(t), ptraceotlp.NewExportResponse()
	partial.PartialSuccess().SetRejectedSpans(3)
	partial.PartialSuccess().SetErrorMessage("too old for " + aSecret)
	body, err := partial.MarshalProto()
	require.NoError(t, err)
	backend := r.behind(r.backend)
	backend.fault.Store(new(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/x-protobuf")
		r.refused.Add(1)
		_, _ = w.Write(body)
	})))
	n := r.add(asGateway(r.spec, "", "BACKEND_HEADERS=x-key="+aSecret))
	r.send(n, traces(0, 10, "e!", 0))
	r.awaitSum(n, 3, "lost_spans")
	backend.fault.Store(nil)
	r.send(n, traces(10, 11, "later!", 0))
	r.requireExported(map[string]int{"later!": 1})
	r.requireBalance(n, 3)
	assert.EqualValues(t, 1, r.refused.Load())
	r.awaitProblem(n, `^This node: the backend rejected 3 kept spans for good[^\n]*too old for xxxxx"$`)
	r.awaitExplanation(n, 0, "but it may not have arrived")
	assert.NotContains(t, r.call(n, http.MethodGet, "/explain.json?trace="+idsOf(10, 11)[0].String(), ""), "may not have arrived")
	assert.NotContains(t, n.Stderr(), aSecret)
}

func TestGatewayTakesAWholeURL(t *testing.T) {
	waits(t)
	r := newRig(t)
	r.answer = func(request *http.Request, _ ptrace.Traces) int {
		assert.Equal(t, "/v2/trace/otlp?team=a", request.RequestURI)
		return http.StatusOK
	}
	url := "http://" + loopback(serve(t, 0, r.backend).Port)
	r.send(r.add(asGateway(r.spec, "", "BACKEND_URL=", "TRACES_URL="+url+"/v2/trace/otlp?team=a")), traces(0, 10, "e!", 0))
	r.requireExported(map[string]int{"e!": 10})
}

// grpcBackend refuses a request until its tenant's header is there and the backend is up.
type grpcBackend struct {
	ptraceotlp.UnimplementedGRPCServer
	counted *backend
}

func (g *grpcBackend) Export(ctx context.Context, request ptraceotlp.ExportRequest) (ptraceotlp.ExportResponse, error) {
	if g.counted.down.Load() {
		return ptraceotlp.NewExportResponse(), status.Error(codes.Unauthenticated, "the key has expired")
	}
	g.counted.mu.Lock()
	defer g.counted.mu.Unlock()
	for span := range replay.Spans(request.Traces()) {
		g.counted.names[fmt.Sprint(span.Name(), metadata.ValueFromIncomingContext(ctx, "x-scope-orgid"), metadata.ValueFromIncomingContext(ctx, "x-key"))]++
	}
	return ptraceotlp.NewExportResponse(), nil
}

func TestGatewayExportsOverGRPC(t *testing.T) {
	waits(t)
	r, server := newRig(t), grpc.NewServer(grpc.MaxRecvMsgSize(100_000))
	listener, err := net.Listen("tcp", loopback(0))
	require.NoError(t, err)
	ptraceotlp.RegisterGRPCServer(server, &grpcBackend{counted: r.backend})
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	r.down.Store(true)
	n := r.add(asGateway(r.spec, "preset:tenants", "BACKEND_PROTOCOL=grpc", "BACKEND_URL=http://"+listener.Addr().String(), "BACKEND_HEADERS=X-Key=007"))
	r.send(n, traces(0, 10, "e!", 0), "X-Scope-OrgID", "acme")
	r.awaitProblem(n, `Unauthenticated \(likely cause: .*the key has expired`)
	r.down.Store(false)
	r.send(n, traces(10, 2000, "e!", 300), "X-Scope-OrgID", "acme")
	r.requireExported(map[string]int{"e![acme] [007]": 2000})
	r.requireBalance(n, 0)
}

func TestSettingsForTheStockExporterAreNotIgnored(t *testing.T) {
	waits(t)
	for overlay, want := range map[string]string{
		"exporters::otlp_http::headers::x-key: a":                  "rename it to exporters::otlp_raw",
		"exporters::otlp_http::endpoint: http://127.0.0.1:1":       "rename it to exporters::otlp_raw",
		"service::pipelines::traces::exporters: [otlp_http]":       "name otlp_raw in the pipeline",
		"exporters::otlp_raw::sending_queue::num_consumers: 2":     "sending_queue: this exporter has none",
		"{exporters::otlp_raw: {protocol: grpc, proxy_url: none}}": "proxy_url",
	} {
		exit := wait(t, start(t, testbed.ProcessSpec{Args: []string{"validate", "--config", "preset:gateway", "--config", "yaml:" + overlay}, Env: []string{"BACKEND_URL=http://127.0.0.1:1"}}))
		require.Error(t, exit.Failure(), overlay)
		assert.Contains(t, exit.Stderr, want)
	}
}

// Bytes would pass a processor by, and leave a second exporter with nothing.
func TestWhateverElseFollowsTheGatewaysSamplerGetsItsSpans(t *testing.T) {
	t.Parallel()
	const redact = "processors::attributes::actions: [{key: exception.stacktrace, action: delete}]"
	for name, config := range map[string]func(second string) []string{
		"a processor": func(string) []string {
			return []string{redact, "service::pipelines::traces::processors: [tailbatch, attributes]"}
		},
		"batch": func(string) []string {
			return []string{redact, "processors::batch: {}", "service::pipelines::traces::processors: [tailbatch, attributes, batch]"}
		},
		"a second exporter": func(second string) []string {
			return []string{"exporters::otlp_raw/second::endpoint: " + second, "service::pipelines::traces::exporters: [otlp_raw, otlp_raw/second]"}
		},
	} {
		t.Run(name, func(t *testing.T) {
			waits(t)
			r, second := newRig(t), &backend{names: map[string]int{}}
			r.answer = func(_ *http.Request, td ptrace.Traces) int {
				for span := range replay.Spans(td) {
					_, found := span.Attributes().Get("exception.stacktrace")
					assert.Equal(t, name == "a second exporter", found)
				}
				return http.StatusOK
			}
			r.down.Store(true)
			spec := asGateway(r.spec, "")
			spec.Config = config("http://" + loopback(serve(t, 0, second).Port))
			n := r.add(spec)
			r.send(n, traces(0, 10, "e!", 10))
			eventually(t, func() bool { return r.refused.Load() > 2 }, "some attempts")
			r.down.Store(false)
			r.requireExported(map[string]int{"e!": 10})
			if name == "a second exporter" {
				assert.Equal(t, r.counts(), second.counts())
			}
			assert.NotContains(t, n.Stderr(), "reach the exporter as bytes")
			assert.NotContains(t, n.Stderr(), `"fix"`)
		})
	}
}
