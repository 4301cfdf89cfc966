//go:build unix

package e2e

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"

	"github.com/tailbatch/tailbatch/internal/lab/testbed"
)

// sdkServices are named in the order of their nodes. A call goes to the last, which calls the one before it, and so on.
var sdkServices = []string{"database", "checkout", "frontend"}

// startServices runs them on the Go SDK, each with one of the nodes. Each fails if the path names it,
// and names its span after the query.
// call returns its trace's id, and flush returns once the nodes have every span so far.
func startServices(t *testing.T, nodes []*testbed.Node) (call func(path string) pcommon.TraceID, flush func()) {
	ctx := patiently(t)
	clients := []otlptrace.Client{
		otlptracehttp.NewClient(otlptracehttp.WithEndpointURL(nodes[0].URL + "/v1/traces")),
		otlptracegrpc.NewClient(otlptracegrpc.WithEndpoint(nodes[1].GRPC), otlptracegrpc.WithInsecure()),
		otlptracegrpc.NewClient(otlptracegrpc.WithEndpoint(nodes[2].GRPC), otlptracegrpc.WithInsecure()),
	}
	var providers []*sdktrace.TracerProvider
	var latest atomic.Pointer[pcommon.TraceID]
	first := func(ctx context.Context, _ string) {
		latest.Store(new(pcommon.TraceID(trace.SpanContextFromContext(ctx).TraceID())))
	}
	for i, name := range sdkServices {
		exporter, err := otlptrace.New(ctx, clients[i])
		require.NoError(t, err)
		provider := sdktrace.NewTracerProvider(sdktrace.WithBatcher(exporter), sdktrace.WithResource(resource.NewSchemaless(attribute.String("service.name", name))))
		providers = append(providers, provider)
		t.Cleanup(func() { assert.NoError(t, provider.Shutdown(context.Background())) })
		next := first
		port := serve(t, 0, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			ctx, span := provider.Tracer("shop").Start(propagation.TraceContext{}.Extract(r.Context(), propagation.HeaderCarrier(r.Header)), r.URL.RawQuery)
			defer span.End()
			if name == "frontend" {
				span.SetAttributes(attribute.String("url.path", r.URL.Path))
			}
			next(ctx, r.URL.RequestURI())
			if r.URL.Path == "/"+name {
				span.SetStatus(codes.Error, "it broke")
			}
		})).Port
		first = func(ctx context.Context, path string) {
			request, _ := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+loopback(port)+path, nil)
			propagation.TraceContext{}.Inject(ctx, propagation.HeaderCarrier(request.Header))
			if response, err := http.DefaultClient.Do(request); assert.NoError(t, err) {
				response.Body.Close()
			}
		}
	}
	call = func(path string) pcommon.TraceID {
		first(ctx, path)
		return *latest.Load()
	}
	return call, func() {
		for _, provider := range providers {
			require.NoError(t, provider.ForceFlush(ctx))
		}
	}
}

func TestThreeServicesOfTheGoSDKYieldWholeErrorTraces(t *testing.T) {
	waits(t)
	ctx, backend, f := patiently(t), new(sink), newFleet(t)
	require.NoError(t, f.Embedded(ctx, 3, liveSpec(t, backend, "processors::tailbatch::decision_wait: 5s")))
	call, flush := startServices(t, f.Nodes)

	var want []string
	for i := range 60 {
		failing := slices.Concat(sdkServices, []string{"none", "none"})[i%5]
		call(fmt.Sprintf("/%s?%d", failing, i))
		for _, name := range sdkServices {
			if failing != "none" {
				want = append(want, fmt.Sprint(i, " ", name))
			}
		}
	}
	flush()
	require.NoError(t, testbed.AwaitMetric(ctx, f.Nodes, float64(3*60-len(want)), "spans", "outcome=dropped"))
	require.NoError(t, testbed.AwaitEmpty(ctx, f.Nodes))
	var got []string
	for _, span := range backend.spans() {
		service, _ := span.resource.Attributes().Get("service.name")
		got = append(got, span.Name()+" "+service.Str())
	}
	assert.Equal(t, slices.Sorted(slices.Values(want)), slices.Sorted(slices.Values(got)))
}

func TestValidateNamesThePolicyAndTheKey(t *testing.T) {
	waits(t)
	args := append([]string{"validate", "--config", "preset:live-single"},
		config("processors::tailbatch::policies: [{name: slow, type: latency, latency: {threshold_ms: 9, upper_threshold_ms: 5}}]")...)
	exit := wait(t, start(t, testbed.ProcessSpec{Args: args, Env: []string{"BACKEND_URL=http://127.0.0.1:1"}}))
	requireFailure(t, exit, `policy "slow": latency::upper_threshold_ms`)
}
