//go:build unix

package e2e

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/apache/thrift/lib/go/thrift"
	"github.com/jaegertracing/jaeger-idl/thrift-gen/jaeger"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tailbatch/tailbatch/internal/lab/testbed"
)

// upstreamConfig is for contrib's collector, with the names that its components used to have.
const upstreamConfig = `
extensions:
  basicauth/in: {htpasswd: {inline: "shop:secret"}}
  bearertokenauth: {token: out}
  headers_setter:
    additional_auth: bearertokenauth
    headers: [{action: upsert, key: X-Team, value: shop}]
receivers:
  zipkin: {endpoint: "${env:ZIPKIN}", auth: {authenticator: basicauth/in}}
  jaeger: {protocols: {thrift_http: {endpoint: "${env:JAEGER}"}}}
processors:
  memory_limiter: {check_interval: 1s, limit_mib: 1024}
  filter: {traces: {span: ['name == "noise"']}}
  attributes: {actions: [{key: password, action: delete}]}
  resource: {attributes: [{key: region, value: north, action: upsert}]}
  transform: {trace_statements: [{context: span, statements: ['set(name, ConvertCase(name, "upper"))']}]}
  tail_sampling:
    decision_wait: 3s
    num_traces: 50000
    expected_new_traces_per_sec: 100
    decision_cache: {sampled_cache_size: 1000}
    policies:
      - {name: errors, type: status_code, status_code: {status_codes: [ERROR]}}
  batch: {timeout: 100ms}
connectors:
  forward:
  spanmetrics: {metrics_flush_interval: 100ms}
exporters:
  otlphttp: {endpoint: "${env:BACKEND_URL}", compression: none, auth: {authenticator: headers_setter}}
  prometheus: {endpoint: "${env:PROMETHEUS}"}
service:
  extensions: [basicauth/in, bearertokenauth, headers_setter]
  telemetry: {metrics: {level: none}}
  pipelines:
    traces: {receivers: [zipkin, jaeger], processors: [memory_limiter, filter, attributes, resource, transform], exporters: [forward, spanmetrics]}
    traces/sampled: {receivers: [forward], processors: [tail_sampling, batch], exporters: [otlphttp]}
    metrics: {receivers: [spanmetrics], exporters: [prometheus]}
`

func TestUpstreamConfigRunsOnceTheSamplerIsRenamed(t *testing.T) {
	waits(t)
	backend := new(sink)
	port := serve(t, 0, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		assert.Equal(t, []string{"Bearer out", "shop"}, []string{r.Header.Get("Authorization"), r.Header.Get("X-Team")})
		backend.ServeHTTP(w, r)
	})).Port
	zipkinAt, jaegerAt, prometheusAt := loopback(freePort(t)), loopback(freePort(t)), loopback(freePort(t))
	process := start(t, testbed.ProcessSpec{
		Args: []string{"--config", writeFile(t, t.TempDir(), "config.yaml", strings.ReplaceAll(upstreamConfig, "tail_sampling", "tailbatch"))},
		Env:  []string{"ZIPKIN=" + zipkinAt, "JAEGER=" + jaegerAt, "PROMETHEUS=" + prometheusAt, "BACKEND_URL=http://" + loopback(port)},
	})
	awaitStderr(t, process, "Everything is ready")
	for _, key := range []string{"num_traces", "expected_new_traces_per_sec", "decision_cache"} {
		assert.Regexp(t, key+`.*"instead"`, process.Stderr())
	}

	post := func(url, media string, body []byte) int {
		response, err := http.Post(url, media, bytes.NewReader(body))
		require.NoError(t, err)
		require.NoError(t, response.Body.Close())
		return response.StatusCode
	}
	const span = `{"traceId": "%016x", "id": "%016x", "name": %q, "timestamp": 1, "localEndpoint": {"serviceName": "web"}, "tags": {"password": "p"}}`
	fromZipkin := fmt.Appendf(nil, "["+span+","+span+","+span+"]", 1, 1, "pay", 1, 2, "noise", 2, 3, "browse")
	require.Equal(t, http.StatusUnauthorized, post("http://"+zipkinAt+"/api/v2/spans", "application/json", fromZipkin))
	require.Equal(t, http.StatusAccepted, post("http://shop:secret@"+zipkinAt+"/api/v2/spans", "application/json", fromZipkin))
	fromJaeger, err := thrift.NewTSerializer().Write(t.Context(), &jaeger.Batch{Process: &jaeger.Process{ServiceName: "bank"}, Spans: []*jaeger.Span{
		{TraceIdLow: 1, SpanId: 4, OperationName: "charge", Tags: []*jaeger.Tag{{Key: "error", VType: jaeger.TagType_BOOL, VBool: new(true)}}},
	}})
	require.NoError(t, err)
	require.Equal(t, http.StatusAccepted, post("http://"+jaegerAt+"/api/traces", "application/x-thrift", fromJaeger))

	eventually(t, func() bool { return len(backend.spans()) >= 2 }, "the trace")
	var got []string
	for _, span := range backend.spans() {
		got = append(got, fmt.Sprint(span.Name(), span.Attributes().AsRaw(), span.resource.Attributes().AsRaw()))
	}
	assert.Equal(t, []string{"CHARGEmap[] map[region:north service.name:bank]", "PAYmap[] map[region:north service.name:web]"}, slices.Sorted(slices.Values(got)))
	eventually(t, func() bool {
		response, err := http.Get("http://" + prometheusAt + "/metrics")
		if err != nil {
			return false
		}
		defer response.Body.Close()
		page, _ := io.ReadAll(response.Body)
		return bytes.Contains(page, []byte(`span_name="BROWSE"`))
	}, "the metrics of a dropped span")
}
