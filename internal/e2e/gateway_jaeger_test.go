//go:build unix

package e2e

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/ptrace"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/tailbatch/tailbatch/internal/lab/testbed"
)

const jaegerConfig = `
extensions:
  jaeger_storage: {backends: {main: {memory: {max_traces: 10000}}}}
  jaeger_query: {storage: {traces: main}, http: {endpoint: %q}, grpc: {endpoint: %q}}
receivers: {otlp: {protocols: {%s: {endpoint: %q}}}}
exporters: {jaeger_storage_exporter: {trace_storage: main}}
service:
  extensions: [jaeger_storage, jaeger_query]
  pipelines: {traces: {receivers: [otlp], exporters: [jaeger_storage_exporter]}}
  telemetry: {metrics: {level: none}}
`

// jaegerTraces asks for the traces of every service. It gives each span as its service, that of its parent, and whether it was recalled.
func jaegerTraces(t assert.TestingT, address string) map[pcommon.TraceID][]string {
	found := map[pcommon.TraceID][]string{}
	for _, service := range sdkServices {
		var answer struct{ Result json.RawMessage }
		if !getJSON("http://"+address+"/api/v3/traces?"+url.Values{
			"query.service_name": {service}, "query.num_traces": {"1000"},
			"query.start_time_min": {time.Now().Add(-time.Hour).Format(time.RFC3339)}, "query.start_time_max": {time.Now().Add(time.Hour).Format(time.RFC3339)},
		}.Encode(), &answer) {
			continue // it answers 404 if there are none
		}
		td, err := new(ptrace.JSONUnmarshaler).UnmarshalTraces(answer.Result)
		if !assert.NoError(t, err) {
			continue
		}
		var spans []ptrace.Span
		var services []string
		for _, rs := range td.ResourceSpans().All() {
			name, _ := rs.Resource().Attributes().Get("service.name")
			for _, ss := range rs.ScopeSpans().All() {
				for _, span := range ss.Spans().All() {
					spans, services = append(spans, span), append(services, name.Str())
					delete(found, span.TraceID())
				}
			}
		}
		for i, span := range spans {
			text := services[i]
			if parent := slices.IndexFunc(spans, func(s ptrace.Span) bool { return s.SpanID() == span.ParentSpanID() }); parent >= 0 {
				text += " under " + services[parent]
			}
			if state := span.TraceState().AsRaw(); state != "" {
				text += ", " + state
			}
			if _, recalled := span.Attributes().Get("tailbatch.recalled"); recalled {
				text += ", recalled"
			}
			found[span.TraceID()] = slices.Sorted(slices.Values(append(found[span.TraceID()], text)))
		}
	}
	return found
}

func TestJaegerHasWholeErrorTracesAndARecalledOne(t *testing.T) {
	t.Parallel()
	program := os.Getenv("TAILBATCH_JAEGER")
	if program == "" {
		t.Skip("Jaeger takes long to build; run make test-jaeger")
	}
	for _, protocol := range []string{"http", "grpc"} {
		t.Run(protocol, func(t *testing.T) { testJaeger(t, program, protocol) })
	}
}

func testJaeger(t *testing.T, program, protocol string) {
	waits(t)
	query, intake := loopback(freePort(t)), loopback(freePort(t))
	jaeger := start(t, testbed.ProcessSpec{Name: "jaeger", Path: program, Env: []string{"OTEL_TRACES_SAMPLER=always_off"}, Args: []string{
		"--config", writeFile(t, t.TempDir(), "jaeger.yaml", fmt.Sprintf(jaegerConfig, query, loopback(freePort(t)), protocol, intake)),
	}})
	awaitStderr(t, jaeger, "Everything is ready")
	r := newRig(t)
	r.gateways(3, "", "BACKEND_URL=http://"+intake, "BACKEND_PROTOCOL="+protocol, "DECISION_WAIT=5s", "SLOW_MS=3600000")
	call, flush := startServices(t, r.Nodes)

	want := map[pcommon.TraceID][]string{}
	var check, plain pcommon.TraceID
	for i := range 30 {
		want[call("/"+sdkServices[i%3]+"?order")] = []string{"checkout under frontend", "database under checkout", "frontend"}
		check, plain = call("/healthz?check"), call("/?browse")
	}
	flush()
	require.NoError(t, testbed.AwaitMetric(patiently(t), r.Nodes, 3*60, "recall_spans"))
	requireWant := func() {
		require.NoError(t, testbed.AwaitEmpty(patiently(t), r.Nodes))
		require.EventuallyWithT(t, func(t *assert.CollectT) { assert.Equal(t, want, jaegerTraces(t, query)) }, patience, 100*time.Millisecond)
	}
	requireWant()

	_, err := r.Nodes[0].Recall(patiently(t), plain)
	require.NoError(t, err)
	want[plain] = []string{"checkout under frontend, recalled", "database under checkout, recalled", "frontend, recalled"}
	requireWant()
	assert.Equal(t, http.StatusOK, statusOfGet(t, "http://"+query+"/api/v3/traces/"+plain.String()))
	assert.Equal(t, http.StatusNotFound, statusOfGet(t, "http://"+query+"/api/v3/traces/"+check.String()))

	// A span whose tracestate was replaced in its bytes.
	baseline := r.add(asGateway(r.spec, "", "BACKEND_URL=http://"+intake, "BACKEND_PROTOCOL="+protocol, "BASELINE_PERCENT=50"))
	td := edited(traces(0, 100, "plain", 0), func(span ptrace.Span) {
		span.TraceState().FromRaw("vendor=a,ot=th:0")
		span.SetStartTimestamp(pcommon.NewTimestampFromTime(time.Now()))
		span.SetEndTimestamp(span.StartTimestamp())
	})
	td.ResourceSpans().At(0).Resource().Attributes().PutStr("service.name", "frontend")
	r.send(baseline, td)
	require.NoError(t, testbed.AwaitEmpty(patiently(t), r.Nodes))
	found := jaegerTraces(t, query)
	maps.DeleteFunc(found, func(id pcommon.TraceID, _ []string) bool { return want[id] != nil })
	require.Len(t, found, r.sum(baseline, "spans", "outcome=exported"))
	assert.InDelta(t, 50, len(found), 20)
	for _, spans := range found {
		assert.Regexp(t, `^frontend, ot=rv:\w{14};th:8,vendor=a$`, spans[0])
	}
}

func TestJaegerOpensAndFindsDroppedTraces(t *testing.T) {
	program := os.Getenv("TAILBATCH_JAEGER")
	if program == "" {
		t.Skip("Jaeger takes long to build; run make test-jaeger")
	}
	waits(t)
	r, storage := newRig(t), loopback(freePort(t))
	spec := asGateway(r.broker(0), "", "SLOW_MS=3600000")
	r.add(spec.WithEnv("QUERY_ENDPOINT=" + storage))
	r.add(spec)
	r.add(spec)
	r.meet()
	call, flush := startServices(t, r.Nodes)
	want := map[pcommon.TraceID][]string{}
	var plain pcommon.TraceID
	for range 10 {
		plain = call("/?browse")
		want[plain] = []string{"checkout under frontend", "database under checkout", "frontend"}
	}
	flush()
	require.NoError(t, testbed.AwaitMetric(patiently(t), r.Nodes, 30, "recall_spans"))
	startJaeger := func(role string) string {
		query := loopback(freePort(t))
		awaitStderr(t, start(t, testbed.ProcessSpec{Name: "jaeger", Path: program, Env: []string{"OTEL_TRACES_SAMPLER=always_off"}, Args: append([]string{
			"--config", writeFile(t, t.TempDir(), "jaeger.yaml", fmt.Sprintf(jaegerConfig, query, loopback(freePort(t)), "grpc", loopback(freePort(t)))),
		}, config(fmt.Sprintf("extensions::jaeger_storage::backends::tailbatch::grpc: {endpoint: %q, tls: {insecure: true}}", storage),
			"extensions::jaeger_query::storage::"+role+": tailbatch")...)}), "Everything is ready")
		return query
	}
	archive, primary := startJaeger("traces_archive"), startJaeger("traces")
	asItIs := func(*http.Request) {}
	for _, query := range []string{archive, primary} {
		assert.Equal(t, "200 true", get(t, "http://"+query+"/api/traces/"+plain.String(), `"serviceName":"database"`, asItIs))
		assert.Equal(t, http.StatusNotFound, statusOfGet(t, "http://"+query+"/api/traces/"+idsOf(1, 2)[0].String()))
	}
	assert.Empty(t, jaegerTraces(t, archive))
	assert.Equal(t, want, jaegerTraces(t, primary))
	assert.Equal(t, "200 true", get(t, "http://"+primary+"/api/services", `["checkout","database","frontend"]`, asItIs))
	assert.Equal(t, "200 true", get(t, "http://"+primary+"/api/operations?service=frontend", `"spanKind"`, asItIs))
	assert.Equal(t, "200 true", get(t, "http://"+primary+`/api/traces?service=frontend&tags={"error":"false"}`, plain.String(), asItIs))
	assert.Equal(t, "200 false", get(t, "http://"+primary+`/api/traces?service=frontend&tags={"error":"true"}`, plain.String(), asItIs))
	assert.Empty(t, r.counts())

	// Jaeger's API has no field for what an answer lacks, so that is a warning on a span.
	require.NoError(t, r.Nodes[2].Stop(patiently(t)))
	assert.Equal(t, "200 true", get(t, "http://"+archive+"/api/traces/"+plain.String(), "is silent or gone", asItIs))
}

func TestQueryEndpointIsGuarded(t *testing.T) {
	waits(t)
	r := newRig(t)
	local, locked := loopback(freePort(t)), loopback(freePort(t))
	r.add(asGateway(r.spec, "", "QUERY_ENDPOINT="+local))
	r.add(asGateway(r.spec, "", "QUERY_ENDPOINT="+locked, "STATUS_PASSWORD=secret"))
	ask := func(address, authority string, header ...string) codes.Code {
		connection, err := grpc.NewClient(address, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithAuthority(authority))
		require.NoError(t, err)
		defer connection.Close()
		return status.Code(connection.Invoke(metadata.AppendToOutgoingContext(patiently(t), header...), "/jaeger.storage.v2.TraceReader/GetServices", new(emptypb.Empty), new(emptypb.Empty)))
	}
	assert.Equal(t, codes.OK, ask(local, local))
	assert.Equal(t, codes.PermissionDenied, ask(local, "shop.example"))
	assert.Equal(t, codes.Unauthenticated, ask(locked, locked))
	assert.Equal(t, codes.OK, ask(locked, "shop.example", "authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte("admin:secret"))))
}
