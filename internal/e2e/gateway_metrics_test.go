//go:build unix

package e2e

import (
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/pmetric"
	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/tailbatch/tailbatch/internal/lab/corpus"
	"github.com/tailbatch/tailbatch/internal/lab/replay"
	"github.com/tailbatch/tailbatch/internal/lab/testbed"
	"github.com/tailbatch/tailbatch/internal/otlp"
)

const quickMetrics = "SPAN_METRICS_INTERVAL=200ms"

func spanMetricsOf(t *testing.T, n *testbed.Node) string {
	body, err := testbed.Call(t.Context(), http.MethodGet, "http://"+n.SpanMetrics+"/metrics", "")
	require.NoError(t, err)
	return string(body)
}

// awaitCalls waits until a node's scrape adds up to so many spans.
func awaitCalls(t *testing.T, n *testbed.Node, want int) {
	eventually(t, func() bool {
		sum := 0
		for line := range strings.Lines(spanMetricsOf(t, n)) {
			if strings.HasPrefix(line, "traces_span_metrics_calls_total{") {
				value, err := strconv.Atoi(strings.TrimSpace(line[strings.LastIndex(line, " "):]))
				require.NoError(t, err)
				sum += value
			}
		}
		return sum == want
	}, fmt.Sprint(want, " calls"))
}

func TestPrometheusHasTheTrueRatesAndEdges(t *testing.T) {
	for name, sample := range map[string]func(testing.TB) []ptrace.Traces{"generated": func(testing.TB) []ptrace.Traces { return corpus.Calls(1, 300) }, "demo": corpus.DemoRequests} {
		t.Run(name, func(t *testing.T) {
			waits(t)
			requests, r := sample(t), newRig(t)
			r.gateways(3, "preset:span-metrics", quickMetrics, "DECISION_WAIT=5s")
			p := startPrometheus(t, "", map[string][]string{"spans": {r.Nodes[0].SpanMetrics, r.Nodes[1].SpanMetrics, r.Nodes[2].SpanMetrics}})
			spans, edges := trueCounts(requests)
			scattered := []ptrace.Traces{ptrace.NewTraces(), ptrace.NewTraces(), ptrace.NewTraces()}
			for i, td := range requests {
				td.ResourceSpans().MoveAndAppendTo(scattered[i%3].ResourceSpans())
			}
			for i, td := range scattered {
				r.send(r.Nodes[i], td)
				if i == 1 {
					require.NoError(t, r.Nodes[0].Reload(patiently(t), "{}"))
				}
			}
			for service, count := range spans {
				p.await(fmt.Sprintf(`sum(traces_span_metrics_calls_total{service_name=%q}) == %d`, service, count))
			}
			require.Greater(t, len(edges), 10)
			for edge, count := range edges {
				for _, metric := range []string{"total", "client_seconds_count", "server_seconds_count"} {
					p.await(fmt.Sprintf(`sum(traces_service_graph_request_%s{client=%q,server=%q,connection_type=""}) == %d`, metric, edge[0], edge[1], count))
				}
			}
			p.await("sum(traces_service_graph_request_failed_total) == sum(traces_service_graph_request_total{failed='true'})")
			queries := regexp.MustCompile("(?s)```promql\n(.*?)```").FindStringSubmatch(readFile(t, filepath.Join(moduleRoot, "docs/metrics.md")))
			for query := range strings.Lines(queries[1]) {
				p.await(query)
			}
		})
	}
}

// trueCounts has the spans of each service, and the plain calls between each two.
func trueCounts(requests []ptrace.Traces) (spans map[string]int, edges map[[2]string]int) {
	spans, edges = map[string]int{}, map[[2]string]int{}
	clients, servers := map[string]string{}, map[string]string{}
	for _, td := range requests {
		otlp.Walk(td, []string{"service.name", "db.name", "db.namespace"}, func(s *otlp.Span, _ ptrace.Span) {
			service := s.Resource[0].Str
			spans[service]++
			if s.TraceState == "ot=th:c" {
				spans[service] += 3
			}
			if s.Kind == ptrace.SpanKindClient && !s.Attributes[1].Found && !s.Attributes[2].Found {
				clients[s.TraceID.String()+s.SpanID.String()] = service
			} else if s.Kind == ptrace.SpanKindServer {
				servers[s.TraceID.String()+s.Parent.String()] = service
			}
		})
	}
	for call, client := range clients {
		if server, found := servers[call]; found {
			edges[[2]string{client, server}]++
		}
	}
	return spans, edges
}

func TestCallIsPairedAcrossANodeThatStops(t *testing.T) {
	waits(t)
	r := newRig(t)
	r.gateways(3, "preset:span-metrics", quickMetrics, "DECISION_WAIT=1s")
	for _, n := range r.Nodes {
		require.NoError(t, n.Reload(patiently(t), "processors::tailbatch::service_graph::store::ttl: 5m"))
	}
	half := func(kind ptrace.SpanKind) ptrace.Traces {
		return edited(traces(0, 300, "call", 0), func(span ptrace.Span) {
			span.SetKind(kind)
			span.SetSpanID(pcommon.SpanID{byte(kind)})
			span.SetParentSpanID(pcommon.SpanID{byte(ptrace.SpanKindClient)})
		})
	}
	r.send(r.Nodes[0], half(ptrace.SpanKindClient))
	require.NoError(t, r.Nodes[0].Stop(patiently(t)))
	r.send(r.Nodes[1], half(ptrace.SpanKindServer))
	startPrometheus(t, "", map[string][]string{"spans": {r.Nodes[1].SpanMetrics, r.Nodes[2].SpanMetrics}}).await(`sum(traces_service_graph_request_total{connection_type=""}) == 300`)
}

func TestRefusedSpansCountOnlyOnceTheyAreTaken(t *testing.T) {
	waits(t)
	r := newRig(t)
	n := r.add(asGateway(r.spec, "preset:span-metrics", quickMetrics, "DECISION_WAIT=2s").With("processors::tailbatch::max_memory_mib: 2"))
	taken := 0
	for refusals := 0; refusals < 5; taken += 200 {
		eventually(t, func() bool {
			isTaken := r.offer(n, traces(taken, taken+200, "work", 0)) == http.StatusOK
			if !isTaken {
				refusals++
			}
			return isTaken
		}, "room")
	}
	awaitCalls(t, n, taken)
}

// metricsBackend keeps what is pushed to it, and returns the config that pushes there.
func metricsBackend(t *testing.T) (config string, last func() pmetric.Metrics) {
	var newest atomic.Pointer[pmetric.Metrics]
	newest.Store(new(pmetric.NewMetrics()))
	server := serve(t, 0, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(r.Body)
		if metrics, bad := new(pmetric.ProtoUnmarshaler).UnmarshalMetrics(body); err == nil && assert.NoError(t, bad) {
			newest.Store(&metrics)
		}
	}))
	return fmt.Sprintf("{exporters::otlp_http/metrics: {endpoint: 'http://%s', compression: none, sending_queue: {num_consumers: 1}}, "+
		"service::pipelines::metrics/span_metrics::exporters: [prometheus, otlp_http/metrics]}", loopback(server.Port)), func() pmetric.Metrics { return *newest.Load() }
}

func TestLastPushHasEverySpan(t *testing.T) {
	waits(t)
	r := newRig(t)
	push, last := metricsBackend(t)
	n := r.add(asGateway(r.spec, "preset:span-metrics", "SPAN_METRICS_INTERVAL=1h").With(push))
	r.send(n, traces(0, 30, "work", 0))
	require.NoError(t, n.Reload(patiently(t), "{}"))
	r.send(n, traces(30, 42, "other", 0))
	require.NoError(t, n.Stop(patiently(t)))
	points := corpus.Points{}
	points.Add(last())
	assert.InDelta(t, 42, points.Sum("traces.span.metrics.calls"), 0)
}

func TestExemplarsNameOnlyTracesThatTheBackendHas(t *testing.T) {
	waits(t)
	r := newRig(t)
	var isUp atomic.Bool
	var taken sync.Map
	r.answer = func(_ *http.Request, td ptrace.Traces) int {
		if !isUp.Load() {
			return http.StatusServiceUnavailable
		}
		for span := range replay.Spans(td) {
			taken.Store(span.TraceID().String(), true)
		}
		return http.StatusOK
	}
	n := r.add(asGateway(r.spec, "preset:span-metrics", quickMetrics, "DECISION_WAIT=1s", "BASELINE_PERCENT=0"))
	exemplars := func() (ids []string) {
		request, err := http.NewRequest(http.MethodGet, "http://"+n.SpanMetrics+"/metrics", http.NoBody)
		require.NoError(t, err)
		request.Header.Set("Accept", "application/openmetrics-text")
		response, err := http.DefaultClient.Do(request)
		require.NoError(t, err)
		defer response.Body.Close()
		body, err := io.ReadAll(response.Body)
		require.NoError(t, err)
		for _, found := range regexp.MustCompile(`span_name="healthy".*trace_id="(\w+)"`).FindAllSubmatch(body, -1) {
			ids = append(ids, string(found[1]))
		}
		return ids
	}
	r.send(n, traces(0, 100, "healthy", 0))
	r.send(n, traces(7, 8, "e!", 0))
	awaitCalls(t, n, 101)
	r.awaitProblem(n, "the exporter fails")
	assert.Empty(t, exemplars())
	isUp.Store(true)
	eventually(t, func() bool { return len(exemplars()) == 2 }, "exemplars of the count and the histogram")
	r.send(n, traces(100, 200, "healthy", 0))
	awaitCalls(t, n, 201)
	require.Len(t, exemplars(), 2)
	for _, id := range exemplars() {
		_, has := taken.Load(id)
		assert.True(t, has, id)
	}
}

func TestMemoryLimitHoldsWithFiftyThousandSpanNames(t *testing.T) {
	computes(t)
	r := newRig(t)
	n := r.add(asGateway(r.spec, "preset:span-metrics", quickMetrics, "MEMORY_LIMIT_MIB=256"))
	for service := range 25 {
		name := 0
		td := edited(traces(0, 2000, "GET", 0), func(span ptrace.Span) {
			name++
			span.SetName(fmt.Sprint("GET /user/", name))
		})
		td.ResourceSpans().At(0).Resource().Attributes().PutStr("service.name", fmt.Sprint("service-", service))
		r.send(n, td)
	}
	awaitCalls(t, n, 50_000)
	r.awaitProblem(n, `no room for the series.*service "service-0" has`)
	require.NoError(t, n.Reload(patiently(t), "{}"))
	awaitCalls(t, n, 50_000)
	series, peak := r.sum(n, "metric_series"), n.Kill().PeakRSS>>20
	t.Logf("%d series, and at most %d MiB", series, peak)
	assert.Less(t, peak, int64(256))
}

func TestSettingsForThePresetsFormerConnectorAreRefused(t *testing.T) {
	computes(t)
	args := append([]string{"--config", "preset:gateway", "--config", "preset:span-metrics"}, config("connectors::span_metrics::namespace: red")...)
	spec := testbed.ProcessSpec{Name: "gateway", Path: collector(t), Args: append([]string{"validate"}, args...), Env: []string{"BACKEND_URL=http://127.0.0.1:1"}}
	requireFailure(t, wait(t, start(t, spec)), "processors::tailbatch::span_metrics")
	spec.Args = append([]string{"validate", "--config", "preset:gateway"}, config("{receivers::tailbatch_metrics: {}, exporters::nop: {}, service::pipelines::metrics: {receivers: [tailbatch_metrics], exporters: [nop]}}")...)
	requireFailure(t, wait(t, start(t, spec)), "nothing to report")
}

// The Collector stops the two pipelines in any order, so this tries several times.
func TestLastReportCostsNoSpanThatABatchProcessorHolds(t *testing.T) {
	waits(t)
	r := newRig(t)
	for i := range 4 {
		n := r.add(asGateway(r.spec, "preset:span-metrics").With("{processors::batch::timeout: 1h, service::pipelines::traces::processors: [batch, tailbatch]}"))
		require.Equal(t, 1, r.offer(n, traces(i, i+1, "e!", 0)))
		require.NoError(t, n.Stop(patiently(t)))
	}
	r.requireExported(map[string]int{"e!": 4})
}

func TestLargeRequestIsCountedInParts(t *testing.T) {
	waits(t)
	r := newRig(t)
	n := r.add(asGateway(r.spec, "preset:span-metrics", quickMetrics))
	r.send(n, traces(0, 20_000, "work", 0))
	awaitCalls(t, n, 20_000)
	require.NoError(t, n.Reload(patiently(t), secondPipeline))
	require.Equal(t, 20_000, r.offer(n, traces(0, 20_000, "work", 0)))
	awaitCalls(t, n, 40_000)
}
