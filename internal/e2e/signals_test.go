//go:build unix

package e2e

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/plog"
	"go.opentelemetry.io/collector/pdata/plog/plogotlp"
	"go.opentelemetry.io/collector/pdata/pmetric"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	"github.com/tailbatch/tailbatch/internal/lab/testbed"
	"github.com/tailbatch/tailbatch/internal/otlp"
)

// signalBackend takes metrics and logs. answer, if set, may answer in its place.
type signalBackend struct {
	url    string
	answer atomic.Pointer[http.HandlerFunc]

	mu sync.Mutex
	// requests has each one's path and headers, and bodies its bytes.
	requests []string
	bodies   [][]byte
}

// newSignalBackend leaves traces to the rig's backend.
func newSignalBackend(r *rig) *signalBackend {
	b := new(signalBackend)
	b.url = "http://" + loopback(serve(r.t, 0, http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if strings.HasSuffix(request.URL.Path, "traces") {
			r.backend.ServeHTTP(w, request)
			return
		}
		if answer := b.answer.Load(); answer != nil {
			(*answer)(w, request)
			return
		}
		unzipped, err := gzip.NewReader(request.Body)
		if !assert.NoError(r.t, err) {
			return
		}
		body, err := io.ReadAll(unzipped)
		assert.NoError(r.t, err)
		b.mu.Lock()
		defer b.mu.Unlock()
		b.requests, b.bodies = append(b.requests, request.URL.Path+" "+request.Header.Get("Key")+request.Header.Get("X-Scope-OrgID")), append(b.bodies, body)
	})).Port)
	return b
}

func (b *signalBackend) seen() []string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Clone(b.requests)
}

// contents counts log records by their text, and adds up sums by their name.
func (b *signalBackend) contents() map[string]int {
	b.mu.Lock()
	defer b.mu.Unlock()
	found := map[string]int{}
	for i, body := range b.bodies {
		if strings.Contains(b.requests[i], "metrics") {
			md, _ := new(pmetric.ProtoUnmarshaler).UnmarshalMetrics(body)
			m := md.ResourceMetrics().At(0).ScopeMetrics().At(0).Metrics().At(0)
			found[m.Name()] += int(m.Sum().DataPoints().At(0).IntValue())
			continue
		}
		ld, _ := new(plog.ProtoUnmarshaler).UnmarshalLogs(body)
		for record := range otlp.LogRecords(ld) {
			if _, isRecalled := record.Attributes().Get("tailbatch.recalled"); isRecalled {
				found["recalled: "+record.Body().Str()]++
			} else {
				found[record.Body().Str()]++
			}
		}
	}
	return found
}

func (b *signalBackend) await(t *testing.T, want map[string]int) {
	require.EventuallyWithT(t, func(t *assert.CollectT) { assert.Equal(t, want, b.contents()) }, patience, 20*time.Millisecond)
}

func logsOf(id pcommon.TraceID, severity string, bodies ...string) plog.Logs {
	ld := plog.NewLogs()
	records := ld.ResourceLogs().AppendEmpty().ScopeLogs().AppendEmpty().LogRecords()
	for _, body := range bodies {
		record := records.AppendEmpty()
		record.SetTraceID(id)
		record.SetSeverityText(severity)
		record.Body().SetStr(body)
	}
	return ld
}

func encodeLogs(ld plog.Logs) []byte {
	data, _ := new(plog.ProtoMarshaler).MarshalLogs(ld)
	return data
}

// postSignal returns the answer's status, its Retry-After and its body. A body that begins with a brace is JSON.
func postSignal(t *testing.T, n *testbed.Node, signal string, body []byte) string {
	request, err := http.NewRequestWithContext(patiently(t), http.MethodPost, n.URL+"/v1/"+signal, bytes.NewReader(body))
	if !assert.NoError(t, err) {
		return ""
	}
	request.Close, request.Header = true, http.Header{"Content-Type": {"application/x-protobuf"}, "X-Scope-Orgid": {"red"}}
	if body[0] == '{' {
		request.Header.Set("Content-Type", "application/json")
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err.Error()
	}
	defer response.Body.Close()
	answer, _ := io.ReadAll(response.Body)
	return fmt.Sprintf("%d %s %s", response.StatusCode, response.Header.Get("Retry-After"), answer)
}

func (r *rig) sendLogs(n *testbed.Node, ld plog.Logs) {
	require.Regexp(r.t, "^200", postSignal(r.t, n, "logs", encodeLogs(ld)))
}

// unknownField would not outlast decoding.
var unknownField = []byte{0x0a, 0x03, 0xf8, 0x07, 0x01}

func TestGatewayPassesEachSignalToItsOwnBackend(t *testing.T) {
	waits(t)
	for name, c := range map[string]struct {
		overlay    string
		env        []string
		main, own  []string
		logsAnswer string
	}{
		"as it comes":     {main: []string{"/v1/metrics main", "/v1/logs main"}},
		"own URLs":        {env: []string{"METRICS_URL=OWN", "LOGS_URL=OWN/otlp/logs", "LOGS_HEADERS=Key=own"}, own: []string{"/v1/metrics ", "/otlp/logs own"}},
		"own headers":     {env: []string{"LOGS_HEADERS=Key=own"}, main: []string{"/v1/metrics main", "/v1/logs own"}},
		"off":             {env: []string{"LOGS_URL=off"}, main: []string{"/v1/metrics main"}, logsAnswer: "404"},
		"only TRACES_URL": {env: []string{"BACKEND_URL=", "TRACES_URL=OWN/traces", "METRICS_URL=OWN"}, own: []string{"/v1/metrics "}, logsAnswer: "404"},
		"tenants":         {overlay: "preset:tenants", env: []string{"LOGS_URL=OWN"}, main: []string{"/v1/metrics mainred"}, own: []string{"/v1/logs red"}},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			main, own := newSignalBackend(r), newSignalBackend(r)
			env := append([]string{"BACKEND_URL=" + main.url + "/v1/traces", "BACKEND_HEADERS=Key=main"}, c.env...)
			n := r.add(asGateway(r.spec, c.overlay, strings.Split(strings.ReplaceAll(strings.Join(env, "\n"), "OWN", own.url), "\n")...))
			assert.Regexp(t, "^200", postSignal(t, n, "metrics", unknownField))
			assert.Regexp(t, "^"+cmp.Or(c.logsAnswer, "200"), postSignal(t, n, "logs", unknownField))
			assert.Equal(t, c.main, main.seen())
			assert.Equal(t, c.own, own.seen())
			for _, body := range slices.Concat(main.bodies, own.bodies) {
				assert.Equal(t, unknownField, body)
			}
		})
	}
}

func TestAConfigsOwnPipelinesTakeThePlaceOfTheGateways(t *testing.T) {
	waits(t)
	r := newRig(t)
	backend := newSignalBackend(r)
	spec := asGateway(r.spec, "", "BACKEND_URL="+backend.url)
	n := r.add(spec.With("exporters::nop: {}", "service::pipelines::metrics: {receivers: [otlp_raw], exporters: [nop]}"))
	assert.Regexp(t, "^200", postSignal(t, n, "metrics", unknownField))
	assert.Empty(t, backend.seen())
	n = r.add(spec.WithEnv("SAMPLE_LOGS=true").With("service::pipelines::logs: {receivers: [otlp_raw], processors: [tailbatch], exporters: [otlp_raw]}"))
	r.sendLogs(n, logsOf(pcommon.TraceID{}, "", "once"))
	require.NoError(t, n.Stop(patiently(t)))
	assert.Equal(t, map[string]int{"once": 1}, backend.contents())
	n = r.add(spec.With("exporters::otlp_raw: {headers: {Key: for-traces}, traces_endpoint: " + newSignalBackend(r).url + "/traces}"))
	assert.Regexp(t, "^404", postSignal(t, n, "metrics", unknownField))
	n = r.add(spec.With("receivers::otlp::protocols::http::endpoint: ${env:OTLP_HTTP_ENDPOINT}", "service::pipelines::traces::receivers: [otlp]"))
	r.send(n, traces(0, 1, "e!", 0))
	r.requireExported(map[string]int{"e!": 1})
}

func TestSenderGetsTheBackendsAnswer(t *testing.T) {
	waits(t)
	r := newRig(t)
	backend := newSignalBackend(r)
	n := r.add(asGateway(r.spec, "", "BACKEND_URL="+backend.url))
	connection, err := grpc.NewClient(n.GRPC, grpc.WithTransportCredentials(insecure.NewCredentials()))
	require.NoError(t, err)
	defer connection.Close()
	ld, client := logsOf(pcommon.TraceID{}, "INFO", "hello"), plogotlp.NewGRPCClient(connection)
	text, _ := new(plog.JSONMarshaler).MarshalLogs(ld)
	assert.Regexp(t, "^200", postSignal(t, n, "logs", text))
	assert.Equal(t, map[string]int{"hello": 1}, backend.contents())
	for code, want := range map[int]codes.Code{
		400: codes.InvalidArgument, 401: codes.Unauthenticated, 404: codes.Unimplemented, 429: codes.ResourceExhausted, 500: codes.Internal, 503: codes.Unavailable,
	} {
		backend.answer.Store(answering(code, "Retry-After", "7"))
		for _, body := range [][]byte{encodeLogs(ld), text} {
			answer := postSignal(t, n, "logs", body)
			assert.Regexp(t, fmt.Sprintf("^%d %s ", code, map[int]string{429: "7", 503: "7"}[code]), answer)
			assert.NotContains(t, answer, "127.0.0.1")
		}
		_, err := client.Export(patiently(t), plogotlp.NewExportRequestFromLogs(ld))
		assert.Equal(t, want, status.Code(err), code)
	}
	r.awaitProblem(n, "does not take metrics, or logs.*The cause: logs: .*404")
	backend.answer.Store(new(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_, _ = io.WriteString(w, `{"partialSuccess": {"rejectedLogRecords": "1", "errorMessage": "too old"}}`)
	})))
	response, err := client.Export(patiently(t), plogotlp.NewExportRequestFromLogs(ld))
	require.NoError(t, err)
	assert.Equal(t, "1 too old", fmt.Sprint(response.PartialSuccess().RejectedLogRecords(), " ", response.PartialSuccess().ErrorMessage()))
	assert.Contains(t, postSignal(t, n, "logs", text), `"rejectedLogRecords":"1"`)
	assert.Zero(t, r.sum(n, "refused_requests"))
}

func TestABackendOfMetricsThatHangsHoldsUpNoTrace(t *testing.T) {
	computes(t)
	r, release := newRig(t), make(chan struct{})
	backend := newSignalBackend(r)
	backend.answer.Store(new(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { <-release })))
	n := r.add(asGateway(r.spec, "", "BACKEND_URL="+backend.url, "MEMORY_LIMIT_MIB=256"))
	var senders sync.WaitGroup
	var refused atomic.Int64
	body := bytes.Repeat(unknownField, 200<<10)
	for range 300 {
		senders.Go(func() {
			if strings.HasPrefix(postSignal(t, n, "metrics", body), "503") {
				refused.Add(1)
			}
		})
	}
	eventually(t, func() bool { return refused.Load() > 250 }, "the metrics to be refused")
	r.send(n, traces(0, 1000, "e!", 1000))
	r.requireExported(map[string]int{"e!": 1000})
	r.awaitProblem(n, "of metrics or logs could not be passed on")
	close(release)
	senders.Wait()
	requireKilledWithin(t, n, 256)
}

func TestShopDeliversItsMetricsEveryWarningAndTheKeptTracesLogs(t *testing.T) {
	waits(t)
	shop := filepath.Join(t.TempDir(), "shop")
	require.NoError(t, run("../..", "go", "build", "-o", shop, "./examples/shop"))
	r := newRig(t)
	backend := newSignalBackend(r)
	r.gateways(3, "", "BACKEND_URL="+backend.url, "SAMPLE_LOGS=true", "DECISION_WAIT=5s")
	printed, err := exec.CommandContext(patiently(t), shop, testbed.URLs(r.Nodes)...).Output()
	require.NoError(t, err)
	r.requireExported(map[string]int{"GET /pay": 1, "GET /search": 1, "look up the order": 2, "SELECT": 2})
	require.NoError(t, testbed.AwaitMetric(patiently(t), r.Nodes, 6, "log_records", "outcome=dropped"))
	want := map[string]int{"shop.calls": 12, "the customer's card expires soon": 1, "connection refused": 1, "GET /pay": 1, "GET /search": 1, "look up the order": 2, "SELECT": 2}
	backend.await(t, want)

	b := newBrowser(t)
	b.run(chromedp.Navigate(r.Nodes[0].StatusURL + "/?trace=" + strings.Fields(strings.TrimPrefix(string(printed), "FINE="))[0]))
	b.sees(".explanation", "Recall still has 3 spans")
	b.sees(".waterfall", "2 log records")
	b.script(`document.querySelectorAll(".waterfall details").forEach(span => span.open = true)`)
	b.sees(".log", "Info GET /products")
	b.sees(".log", "Warn the customer's card expires soon")
	b.sees(".log-costs", "Dropping 6 has saved")
	b.script(`document.querySelector("[data-recall]").click()`)
	b.sees("#result", "Spans on their way to the backend: 3.")
	maps.Copy(want, map[string]int{"recalled: GET /products": 1, "recalled: look up the order": 1, "recalled: SELECT": 1})
	backend.await(t, want)
}

// With the stock receiver and exporter too, which take pdata.
func TestLogsOutlastAnOutageAReloadACrashAndAStop(t *testing.T) {
	waits(t)
	for name, config := range map[string][]string{"otlp_raw": nil, "stock": {
		"receivers::otlp::protocols::http::endpoint: ${env:OTLP_HTTP_ENDPOINT}", "exporters::otlp_http/logs: {endpoint: '${env:BACKEND_URL}', sending_queue: {enabled: false}, retry_on_failure: {enabled: false}}",
		"service::pipelines: {traces: {receivers: [otlp]}, logs/gateway: {receivers: [otlp], exporters: [otlp_http/logs]}}",
	}} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			backend := newSignalBackend(r)
			backend.answer.Store(answering(http.StatusServiceUnavailable))
			n := r.add(asGateway(r.spec, "", "BACKEND_URL="+backend.url, "SAMPLE_LOGS=true", "DECISION_WAIT=10m").With(config...))
			ids := idsOf(1, 4)
			r.sendLogs(n, logsOf(ids[0], "warning", "warning"))
			r.sendLogs(n, logsOf(ids[0], "info", "first", "second"))
			r.sendLogs(n, logsOf(ids[1], "info", "undecided"))
			r.awaitProblem(n, "the exporter of logs fails, with 1 kept log record waiting")
			require.NoError(t, n.Reload(patiently(t), "{}"))
			n.Kill()
			r.start(n)
			r.send(n, traces(1, 2, "e!", 0))
			r.requireExported(map[string]int{"e!": 1})
			backend.answer.Store(nil)
			want := map[string]int{"warning": 1, "first": 1, "second": 1}
			backend.await(t, want)
			r.sendLogs(n, logsOf(pcommon.TraceID{}, "", "last"))
			require.NoError(t, n.Stop(patiently(t)))
			want["last"] = 1
			assert.Equal(t, want, backend.contents())
			r.start(n)
			r.send(n, traces(2, 3, "e!", 0))
			want["undecided"] = 1
			backend.await(t, want)
		})
	}
}
