//go:build unix

package e2e

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/tailbatch/tailbatch/internal/lab/gen"
	"github.com/tailbatch/tailbatch/internal/lab/scorer"
	"github.com/tailbatch/tailbatch/internal/lab/testbed"
)

const toOTLP = "service::pipelines::traces::exporters: [otlp_http]"

// readerAlone is a collector with no job: tracefile, and a stock exporter.
func readerAlone(path string, port int) testbed.ProcessSpec {
	return testbed.ProcessSpec{Args: config(
		fmt.Sprintf("receivers::tracefile::sources: [%q]", path),
		otlpHTTP(port),
		"service: {pipelines: {traces: {receivers: [tracefile], exporters: [otlp_http]}}, telemetry: {metrics: {level: none}}}",
	)}
}

func TestTracefileFeedsAStockExporter(t *testing.T) {
	computes(t)
	const line = "abc|1590000000000001|d|e|250|shop|pay|10.0.0.1|&http.url=http://shop/?id=4&http.status_code=503&span.kind=server\n"
	d := written(t, nil, header+line+filler(9999))
	check := func(t *testing.T, out *sink, count int) {
		spans := out.spans()
		require.Len(t, spans, count)
		span := spans[0]
		require.Equal(t, strings.Repeat("0", 29)+"abc", span.TraceID().String())
		require.Equal(t, "000000000000000d", span.SpanID().String())
		require.Equal(t, "000000000000000e", span.ParentSpanID().String())
		require.Equal(t, "pay", span.Name())
		require.EqualValues(t, 1590000000000001000, span.StartTimestamp())
		require.EqualValues(t, 1590000000000251000, span.EndTimestamp())
		require.Equal(t, ptrace.StatusCodeError, span.Status().Code())
		require.Equal(t, ptrace.SpanKindServer, span.Kind())
		require.Subset(t, span.Attributes().AsRaw(), map[string]any{"http.url": "http://shop/?id=4", "http.status_code": "503"})
		require.Equal(t, map[string]any{"service.name": "shop", "host.name": "10.0.0.1"}, span.resource.Attributes().AsRaw())
	}
	t.Run("with no job", func(t *testing.T) {
		out, profiles := new(sink), loopback(freePort(t))
		spec := readerAlone(d.files[0], serve(t, 0, out).Port)
		spec.Args = append(spec.Args, config("extensions::pprof::endpoint: "+profiles, "service::extensions: [pprof]")...)
		process := start(t, spec)
		awaitStderr(t, process, "Read every source")
		awaitSignalHandler(t, profiles)
		require.NoError(t, process.Signal(syscall.SIGTERM))
		require.NoError(t, wait(t, process).Failure())
		check(t, out, 10_000)
	})
	for name, c := range map[string]struct {
		processors string
		spans      int
	}{"in a job": {"[]", 10_000}, "in a job, through batch": {"[batch]", 10_000}, "in a job, sampled": {"[tailbatch]", 1}} {
		t.Run(name, func(t *testing.T) {
			out := new(sink)
			exit := runFiles(t, d.files, otlpHTTP(serve(t, 0, out).Port), toOTLP, "processors::batch: {}",
				"receivers::tracefile: {emit: spans, attributes: tags}", "service::pipelines::traces::processors: "+c.processors)
			require.NoError(t, exit.Failure())
			check(t, out, c.spans)
		})
	}
}

func TestDownstreamHoldsTheReaderBack(t *testing.T) {
	t.Parallel()
	const lines = 10_000
	tags := failed + "&pad=" + strings.Repeat("x", 3000)
	for _, state := range []string{"refusing", "absent"} {
		for _, processors := range []string{"[tailbatch]", "[]"} {
			t.Run(state+processors, func(t *testing.T) {
				computes(t)
				out, port := new(sink), freePort(t)
				out.refusal.Store(http.StatusServiceUnavailable)
				if state == "refusing" {
					serve(t, port, out)
				}
				read, write := pipe(t)
				spec := filesSpec([]string{"-"}, otlpHTTP(port), toOTLP, "receivers::tracefile::emit: spans",
					"processors::tailbatch: {max_memory_mib: 4, window: {lines: 100}}", "service::telemetry::logs: {level: info, sampling: {enabled: false}}",
					"service::pipelines::traces::processors: "+processors)
				spec.Stdin = read
				process := start(t, spec)
				var taken atomic.Int64
				go func() {
					defer write.Close()
					for i := range lines {
						if _, err := write.WriteString(root(fmt.Sprintf("%x", i+1), i, tags)); err == nil {
							taken.Add(1)
						}
					}
				}()

				eventually(t, func() bool { return strings.Count(process.Stderr(), "Will retry") >= 30 }, "many retries")
				require.Less(t, taken.Load(), int64(lines/2))
				out.refusal.Store(0)
				if state == "absent" {
					serve(t, port, out)
				}
				require.NoError(t, wait(t, process).Failure())
				ids := map[string]bool{}
				for _, span := range out.spans() {
					ids[span.TraceID().String()] = true
				}
				require.Equal(t, []int{lines, lines}, []int{len(out.spans()), len(ids)})
			})
		}
	}
}

func TestDownstreamThatRefusesForGoodFailsTheJob(t *testing.T) {
	computes(t)
	out := new(sink)
	out.refusal.Store(http.StatusBadRequest)
	requireFailure(t, runFiles(t, small(t).files, otlpHTTP(serve(t, 0, out).Port), toOTLP), "export kept spans", "400")
}

func TestSignalStopsAJobThatWaitsForItsDownstream(t *testing.T) {
	waits(t)
	out := new(sink)
	out.refusal.Store(http.StatusServiceUnavailable)
	process := start(t, filesSpec(allKept(t).files, otlpHTTP(serve(t, 0, out).Port), toOTLP))
	eventually(t, func() bool { return out.refused.Load() > 2 }, "retries")
	require.NoError(t, process.Signal(syscall.SIGINT))
	requireFailure(t, wait(t, process), "interrupted before the end")
}

// relayed sends the filters' spans to relay, whose forward passes a request on to the backend.
func relayed(t *testing.T, d data, relay func(body []byte, forward func() int) int, backend ...string) scorer.Config {
	t.Helper()
	endpoint := loopback(freePort(t))
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: endpoint})
	server := serve(t, 0, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(r.Body)
		if err != nil {
			hangUp()
		}
		w.WriteHeader(relay(body, func() int {
			answer := httptest.NewRecorder()
			r.Body = io.NopCloser(bytes.NewReader(body))
			proxy.ServeHTTP(answer, r)
			return answer.Code
		}))
	}))
	cfg := contestOn(t, d)
	cfg.FilterArgs = config("exporters::otlp_raw::endpoint: " + server.URL(""))
	cfg.Customize = backendArgs(slices.Concat(backend, []string{"receivers::otlp_raw::protocols::http::endpoint: " + endpoint})...)
	return cfg
}

func TestRepeatedSpansChangeNothing(t *testing.T) {
	computes(t)
	var seen sync.Map
	var repeats atomic.Int64
	win(t, relayed(t, nasty(t), func(body []byte, forward func() int) int {
		status := forward()
		if _, again := seen.LoadOrStore(sha256.Sum256(body), true); !again {
			return http.StatusServiceUnavailable
		}
		repeats.Add(1)
		return status
	}))
	require.Positive(t, repeats.Load())
}

func TestSpansLostOnTheWayFailTheJob(t *testing.T) {
	computes(t)
	d := written(t, gen.Answers{}, root("a", 1, failed), root("a", 2, "note=lost"))
	lose(t, relayed(t, d, func(body []byte, forward func() int) int {
		if bytes.Contains(body, []byte("note=lost")) {
			return http.StatusOK
		}
		return forward()
	}, "exporters::checksum::arrival_timeout: 200ms"), "kept spans did not reach the checksum exporter", "/trace2.data")
}

func TestFilterThatCannotReachTheBackendNamesTheAddress(t *testing.T) {
	waits(t)
	cfg, closed := contestOn(t, small(t)), loopback(freePort(t))
	cfg.FilterArgs = config("exporters::otlp_raw::endpoint: http://" + closed)
	lose(t, cfg, "export kept spans", closed)
}

func TestStockOTLPComponentsCarryBundlesToo(t *testing.T) {
	computes(t)
	for _, side := range []string{"exporter", "receiver"} {
		cfg := contestOn(t, small(t))
		cfg.Ports.OTLP = freePort(t)
		if side == "exporter" {
			cfg.FilterArgs = config(otlpHTTP(cfg.Ports.OTLP), toOTLP)
		} else {
			cfg.Customize = backendArgs("receivers::otlp::protocols::http::endpoint: "+loopback(cfg.Ports.OTLP), "service::pipelines::traces::receivers: [otlp]")
		}
		win(t, cfg)
	}
}

func TestSettingsForTheContestsFormerComponentsAreRefused(t *testing.T) {
	computes(t)
	for preset, key := range map[string]string{"contest-filter": "exporters::otlp_http", "contest-backend": "receivers::otlp"} {
		spec := testbed.ProcessSpec{Args: append([]string{"--config", "preset:" + preset}, config(key+": {}")...), Env: []string{"SERVER_PORT=8000"}}
		requireFailure(t, wait(t, start(t, spec)), key+" is set", "otlp_raw")
	}
}
