//go:build unix

package e2e

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"

	"github.com/tailbatch/tailbatch/internal/lab/fleet"
	"github.com/tailbatch/tailbatch/internal/lab/proc"
)

// Each service calls the next over HTTP, and fails if the path names it. Each sends its spans to a node of its own.
func TestThreeServicesOfTheGoSDKYieldWholeErrorTraces(t *testing.T) {
	t.Parallel()
	ctx, backend, f := patiently(t), new(sink), newFleet(t)
	require.NoError(t, f.Embedded(ctx, 3, liveSpec(t, backend, "processors::tailbatch::decision_wait: 5s")))
	clients := []otlptrace.Client{
		otlptracehttp.NewClient(otlptracehttp.WithEndpointURL(f.Nodes[0].URL + "/v1/traces")),
		otlptracegrpc.NewClient(otlptracegrpc.WithEndpoint(f.Nodes[1].GRPC), otlptracegrpc.WithInsecure()),
		otlptracegrpc.NewClient(otlptracegrpc.WithEndpoint(f.Nodes[2].GRPC), otlptracegrpc.WithInsecure()),
	}
	services := []string{"database", "checkout", "frontend"}
	var providers []*sdktrace.TracerProvider
	call := func(context.Context, string) {}
	for i, name := range services {
		exporter, err := otlptrace.New(ctx, clients[i])
		require.NoError(t, err)
		provider := sdktrace.NewTracerProvider(sdktrace.WithBatcher(exporter), sdktrace.WithResource(resource.NewSchemaless(attribute.String("service.name", name))))
		providers = append(providers, provider)
		next := call
		port := serve(t, 0, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			ctx, span := provider.Tracer("shop").Start(propagation.TraceContext{}.Extract(r.Context(), propagation.HeaderCarrier(r.Header)), r.URL.RawQuery)
			defer span.End()
			if next(ctx, r.URL.RequestURI()); r.URL.Path == "/"+name {
				span.SetStatus(codes.Error, "it broke")
			}
		})).Port
		call = func(ctx context.Context, path string) {
			request, _ := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+loopback(port)+path, nil)
			propagation.TraceContext{}.Inject(ctx, propagation.HeaderCarrier(request.Header))
			if response, err := http.DefaultClient.Do(request); assert.NoError(t, err) {
				response.Body.Close()
			}
		}
	}

	var want []string
	for i := range 60 {
		failing := slices.Concat(services, []string{"none", "none"})[i%5]
		call(ctx, fmt.Sprintf("/%s?%d", failing, i))
		for _, name := range services {
			if failing != "none" {
				want = append(want, fmt.Sprint(i, " ", name))
			}
		}
	}
	for _, provider := range providers {
		require.NoError(t, provider.Shutdown(ctx))
	}
	require.NoError(t, fleet.Await(ctx, f.Nodes, float64(3*60-len(want)), "spans", "outcome=dropped"))
	require.NoError(t, fleet.Drain(ctx, f.Nodes))
	var got []string
	for _, span := range backend.spans() {
		service, _ := span.resource.Attributes().Get("service.name")
		got = append(got, span.Name()+" "+service.Str())
	}
	assert.Equal(t, slices.Sorted(slices.Values(want)), slices.Sorted(slices.Values(got)))
}

func TestValidateNamesThePolicyAndTheKey(t *testing.T) {
	t.Parallel()
	args := append([]string{"validate", "--config", "preset:live-single"},
		config("processors::tailbatch::policies: [{name: slow, type: latency, latency: {threshold_ms: 9, upper_threshold_ms: 5}}]")...)
	exit := wait(t, start(t, proc.Spec{Args: args, Env: []string{"BACKEND_URL=http://127.0.0.1:1"}}))
	requireFailure(t, exit, `policy "slow": latency::upper_threshold_ms`)
}
