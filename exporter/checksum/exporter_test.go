package checksum

import (
	"context"
	"crypto/md5"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/component/componenttest"
	"go.opentelemetry.io/collector/confmap"
	"go.opentelemetry.io/collector/consumer/consumererror"
	"go.opentelemetry.io/collector/exporter"
	"go.opentelemetry.io/collector/exporter/exportertest"
	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/tailbatch/tailbatch/internal/job/jobtest"
	"github.com/tailbatch/tailbatch/internal/job/line"
	"github.com/tailbatch/tailbatch/internal/job/window"
	"github.com/tailbatch/tailbatch/internal/wire"
)

const (
	streamID = 7
	root     = "a1|10|1|0|5|s|n|h|error=1"
	child    = "a1|11|2|1|5|s|n|h|name=caf\xe9" // not UTF-8
)

var wantReport = fmt.Sprintf(`{"a1":"%X"}`, md5.Sum([]byte(root+"\n"+child+"\n")))

// newJobHost is for the generated lifecycle test, which cannot start the job
// after the exporter. A job that has ended keeps that test's spans from waiting for it.
func newJobHost(t *testing.T) component.Host {
	host := jobtest.NewExchange(1).Join(t, "backend")
	host.Interrupt()
	return host
}

// backend is a member with the exporter, beside one for which the test plays a filter.
type backend struct {
	jobtest.Member
	t        *testing.T
	exporter exporter.Traces
	filter   jobtest.Member
}

func newExporter(t *testing.T, yaml string) exporter.Traces {
	e, err := NewFactory().CreateTraces(t.Context(), exportertest.NewNopSettings(typ), jobtest.Config(t, NewFactory(), yaml))
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, e.Shutdown(context.Background())) })
	return e
}

func startBackend(t *testing.T, yaml string) *backend {
	log := jobtest.NewExchange(1)
	b := &backend{Member: log.Join(t, "backend"), t: t, exporter: newExporter(t, yaml), filter: log.Join(t, "filter")}
	require.NoError(t, b.exporter.Start(t.Context(), b))
	b.Start()
	b.filter.Components.AddReceiver()
	b.filter.Start()
	return b
}

func (b *backend) claim(processors ...string) *backend {
	claim := &wire.Claim{Streams: []wire.Stream{{ID: streamID, Name: "a.data"}}}
	for _, name := range processors {
		claim.Channels = append(claim.Channels, wire.Channel{Name: name, Clock: wire.Clock{Window: 5, Trust: true}, MaxBytes: 512 << 20})
	}
	b.filter.Notify(wire.Notice{Claim: claim})
	b.filter.Notify(wire.Notice{Checked: new(wire.Checked)})
	return b
}

func (b *backend) announce(processor string, kept int64) {
	b.filter.Publish(wire.Message{Released: &wire.Released{Channel: wire.Hash(processor), Stream: streamID, Line: 9, Through: window.End, Kept: kept}})
}

func keptSpan(number int64, text string) ptrace.Traces {
	request := line.NewSpanBuilder(line.SpanOptions{RawLine: true})
	attrs := request.Add([]byte(text), false).Attributes()
	attrs.PutInt(line.StreamKey, streamID)
	attrs.PutInt(line.LineKey, number)
	return request.Traces()
}

// complete ends the stream first, and only then sends its spans, out of order and with a repeat.
func (b *backend) complete(childAt int64) error {
	b.announce("tailbatch", 2)
	b.filter.Finish()
	jobtest.Await(b.t, b.AllRead(), "the filter")
	for _, td := range []ptrace.Traces{keptSpan(childAt, child), keptSpan(childAt, child), keptSpan(1, root)} {
		if b.exporter.ConsumeTraces(b.t.Context(), td) != nil {
			break // the outcome has the cause
		}
	}
	return b.Outcome(b.t)
}

// reportFile returns a setting for a report, and a function that reads all that is in its folder.
func reportFile(t *testing.T) (string, func() map[string]string) {
	dir := t.TempDir()
	return fmt.Sprintf("path: %q", filepath.Join(dir, "report")), func() map[string]string {
		entries, err := os.ReadDir(dir)
		require.NoError(t, err)
		files := map[string]string{}
		for _, entry := range entries {
			text, err := os.ReadFile(filepath.Join(dir, entry.Name()))
			require.NoError(t, err)
			files[entry.Name()] = string(text)
		}
		return files
	}
}

func TestReportWaitsForSpansThatTheEndOvertook(t *testing.T) {
	path, files := reportFile(t)
	b := startBackend(t, path).claim("tailbatch")
	require.NoError(t, b.complete(6))
	require.Equal(t, map[string]string{"report": wantReport + "\n"}, files())
	require.NoError(t, b.filter.Outcome(t))
}

func TestSpansWaitForTheLogThatTheyOvertook(t *testing.T) {
	path, files := reportFile(t)
	b := startBackend(t, path)
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	err := b.exporter.ConsumeTraces(ended, keptSpan(1, root))
	require.Error(t, err)
	require.False(t, consumererror.IsPermanent(err), "the sender must try again")
	require.NoError(t, b.claim("tailbatch").complete(2))
	require.Equal(t, wantReport+"\n", files()["report"])
}

func TestEmptyReportOnStandardOutput(t *testing.T) {
	out, err := os.Create(filepath.Join(t.TempDir(), "out"))
	require.NoError(t, err)
	defer out.Close()
	defer func(original *os.File) { os.Stdout = original }(os.Stdout)
	os.Stdout = out

	b := startBackend(t, "").claim("tailbatch")
	b.announce("tailbatch", 0)
	b.filter.Finish()
	require.NoError(t, b.Outcome(t))
	text, err := os.ReadFile(out.Name())
	require.NoError(t, err)
	require.Equal(t, "{}\n", string(text))
}

func TestBreach(t *testing.T) {
	path, files := reportFile(t)
	b := startBackend(t, path).claim("tailbatch")
	require.ErrorContains(t, b.complete(7), "trace a1")
	require.ErrorContains(t, b.filter.Outcome(t), "window::lines (5)")
	require.Empty(t, files())

	require.NoError(t, startBackend(t, path+", on_breach: mark").claim("tailbatch").complete(7))
	require.JSONEq(t, `{"a1":"incomplete"}`, files()["report"])
}

func TestMissingSpansFailTheJobWithNoReport(t *testing.T) {
	path, files := reportFile(t)
	b := startBackend(t, path+", arrival_timeout: 1ms").claim("tailbatch")
	b.announce("tailbatch", 2)
	b.filter.Finish()
	err := b.Outcome(t)
	require.ErrorContains(t, err, "arrival_timeout")
	require.ErrorContains(t, err, "a.data: some of the 2 spans")
	require.Empty(t, files())
}

func TestFailedMemberMeansNoReport(t *testing.T) {
	path, files := reportFile(t)
	b := startBackend(t, path).claim("tailbatch")
	b.announce("tailbatch", 0)
	b.filter.Fail(errors.New("disk gone"))
	require.ErrorContains(t, b.Outcome(t), `member "filter" failed: disk gone`)
	require.Empty(t, files())
}

func TestSpansWithoutTheirAttributesFailTheJob(t *testing.T) {
	for key, want := range map[string]string{
		line.StreamKey:  "no tailbatch processor of a job kept",
		line.LineKey:    "no tailbatch processor of a job kept",
		line.RawLineKey: "needs raw lines",
	} {
		b, td := startBackend(t, "").claim("tailbatch"), keptSpan(1, root)
		td.ResourceSpans().At(0).ScopeSpans().At(0).Spans().At(0).Attributes().Remove(key)
		require.True(t, consumererror.IsPermanent(b.exporter.ConsumeTraces(t.Context(), td)))
		require.ErrorContains(t, b.Outcome(t), want)
	}
}

func TestProcessorChoosesWhoseCountsApply(t *testing.T) {
	require.ErrorContains(t, startBackend(t, "").claim("tailbatch", "tailbatch/slow").Outcome(t), `must name one of`)

	path, files := reportFile(t)
	b := startBackend(t, path+", processor: tailbatch").claim("tailbatch", "tailbatch/slow")
	b.announce("tailbatch/slow", 0)
	require.NoError(t, b.complete(2))
	require.Equal(t, wantReport+"\n", files()["report"])
}

func TestPost(t *testing.T) {
	for name, c := range map[string]struct {
		yaml    string
		answers []int
		wantErr string
	}{
		"retried":    {"initial_interval: 1ms, max_elapsed_time: 0s", []int{503, 429, 408, 200}, ""},
		"refused":    {"", []int{400}, "answered 400 Bad Request"},
		"no retries": {"enabled: false", []int{503}, "answered 503"},
		"redirected": {"", []int{302}, "redirected the POST to a GET"},
	} {
		t.Run(name, func(t *testing.T) {
			var calls atomic.Int32
			results := make(chan string, len(c.answers))
			mux := http.NewServeMux()
			mux.HandleFunc("GET /moved", func(http.ResponseWriter, *http.Request) {})
			mux.HandleFunc("POST /api/finished", func(w http.ResponseWriter, r *http.Request) {
				if n := int(calls.Add(1)); n <= len(c.answers) {
					results <- r.PostFormValue("result")
					w.Header().Set("Location", "/moved")
					w.WriteHeader(c.answers[n-1])
				}
			})
			scorer := httptest.NewServer(mux)
			defer scorer.Close()

			b := startBackend(t, `endpoint: "http://127.0.0.1:{port}/api/finished", retry_on_failure: {`+c.yaml+`}`).claim("tailbatch")
			b.Port.Expect()
			require.NoError(t, b.Port.Set(scorer.Listener.Addr().(*net.TCPAddr).Port))
			if err := b.complete(2); c.wantErr == "" {
				require.NoError(t, err)
			} else {
				require.ErrorContains(t, err, c.wantErr)
			}
			require.EqualValues(t, len(c.answers), calls.Load())
			for range c.answers {
				require.Equal(t, wantReport, <-results)
			}
		})
	}
}

func TestStartErrors(t *testing.T) {
	require.ErrorContains(t, newExporter(t, "").Start(t.Context(), componenttest.NewNopHost()), "needs a coordinator")
	missing := fmt.Sprintf("path: %q", filepath.Join(t.TempDir(), "missing", "report"))
	require.ErrorIs(t, newExporter(t, missing).Start(t.Context(), newJobHost(t)), os.ErrNotExist)
	require.ErrorContains(t, newExporter(t, "").Start(t.Context(), startBackend(t, "")), "only one checksum exporter")
}

func TestConfig(t *testing.T) {
	for _, yaml := range []string{"", "path: a, on_breach: mark", `endpoint: "http://localhost:{port}/a"`} {
		require.NoError(t, confmap.Validate(jobtest.Config(t, NewFactory(), yaml)))
	}
	for yaml, want := range map[string]string{
		`endpoint: "http://a", path: b`: "not both",
		`endpoint: "localhost:80"`:      "endpoint must be an http or https URL",
		`endpoint: "http://"`:           "endpoint must be an http or https URL",
		`on_breach: ignore`:             "on_breach must be fail or mark",
		`max_memory_mib: -1`:            "max_memory_mib must be",
		`arrival_timeout: 0s`:           "arrival_timeout must be positive",
	} {
		require.ErrorContains(t, confmap.Validate(jobtest.Config(t, NewFactory(), yaml)), want)
	}
}
