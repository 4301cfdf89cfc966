//go:build unix

package e2e

import (
	"fmt"
	"io"
	"net/http"
	"regexp"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/tailbatch/tailbatch/internal/lab/testbed"
)

// bothOff leaves the retries to the sampler.
const bothOff = "exporters::otlp_http: {sending_queue: {enabled: false}, retry_on_failure: {enabled: false}}"

func TestOutageLosesNothing(t *testing.T) {
	t.Parallel()
	for name, config := range map[string][]string{
		"behind batch":            {"processors::batch: {}", "service::pipelines::traces::processors: [tailbatch, batch]"},
		"with a drop and batch":   {withDrop, "processors::batch: {}", "service::pipelines::traces::processors: [tailbatch, batch]"},
		"with no queue, no retry": {bothOff},
	} {
		t.Run(name, func(t *testing.T) {
			waits(t)
			r := newRig(t)
			r.down.Store(true)
			n := r.alone(config...)
			r.send(n, traces(0, 100, "e!", 0))
			eventually(t, func() bool { return r.refused.Load() > 0 }, "an attempt")
			r.down.Store(false)
			r.requireExported(map[string]int{"e!": 100})
			r.requireBalance(n, 0)
			assert.NotContains(t, n.Stderr(), `"fix"`)
		})
	}
}

func TestSecondExporterThatIsDownCausesNoRepeats(t *testing.T) {
	waits(t)
	r, second := newRig(t), &backend{names: map[string]int{}}
	second.down.Store(true)
	n := r.alone("exporters::otlp_http/second: {"+waitsAndRetries+"}", fmt.Sprintf("exporters::otlp_http/second::endpoint: http://%s", loopback(serve(t, 0, second).Port)),
		"service::pipelines::traces::exporters: [otlp_http, otlp_http/second]")
	r.send(n, traces(0, 100, "e!", 0))
	eventually(t, func() bool { return second.refused.Load() > 3 }, "some attempts")
	second.down.Store(false)
	r.requireExported(map[string]int{"e!": 100})
	assert.Equal(t, r.counts(), second.counts())
}

// sendOthersUntilLost gives the backend other spans to take, without which none can be blamed. It returns how many.
func (r *rig) sendOthersUntilLost(n *testbed.Node, lost int) (others int) {
	require.NoError(r.t, testbed.Until(patiently(r.t), "the spans to be given up", func() (bool, error) {
		r.send(n, traces(1_000_000+others, 1_000_001+others, "other!", 0))
		others++
		return r.sum(n, "lost_spans") >= lost, nil
	}))
	return others
}

func TestRejectionCostsOnlyWhatTheBackendWillNotTake(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		status int
		bad    func(ptrace.Traces) bool
		lost   int
	}{
		"400 for one span": {http.StatusBadRequest, hasName("odd!"), 1},
		"413 above 50 KB":  {http.StatusRequestEntityTooLarge, isOver(50_000), 0},
	} {
		for exporter, start := range behindEachExporter {
			t.Run(name+"/"+exporter, func(t *testing.T) {
				waits(t)
				r := newRig(t)
				r.answer = func(_ *http.Request, td ptrace.Traces) int {
					return map[bool]int{false: http.StatusOK, true: c.status}[c.bad(td)]
				}
				n, td := start(r), traces(0, 1000, "e!", 300)
				td.ResourceSpans().At(0).ScopeSpans().At(0).Spans().At(333).SetName("odd!")
				r.send(n, td)
				want := map[string]int{"e!": 999, "other!": r.sendOthersUntilLost(n, c.lost)}
				if c.lost == 0 {
					want["odd!"] = 1
				}
				r.requireExported(want)
				r.requireBalance(n, c.lost)
				assert.Less(t, r.refused.Load(), int64(50))
			})
		}
	}
}

func isOver(bytes int) func(ptrace.Traces) bool {
	return func(td ptrace.Traces) bool { return new(ptrace.ProtoMarshaler).TracesSize(td) > bytes }
}

var behindEachExporter = map[string]func(*rig) *testbed.Node{
	"otlp_raw":            func(r *rig) *testbed.Node { return r.add(asGateway(r.spec, "")) },
	"otlp_http":           func(r *rig) *testbed.Node { return r.alone() },
	"otlp_http, both off": func(r *rig) *testbed.Node { return r.alone(bothOff) },
}

func TestStatusThatIsNotRetryableIsAnOutageBehindEachExporter(t *testing.T) {
	t.Parallel()
	for exporter, start := range behindEachExporter {
		t.Run(exporter, func(t *testing.T) {
			waits(t)
			r := newRig(t)
			var status atomic.Int64
			r.answer = func(*http.Request, ptrace.Traces) int { return int(status.Load()) }
			n := start(r)
			for i, code := range []int64{400, 401, 404, 408, 500, 520} {
				status.Store(code)
				r.send(n, traces(10*i, 10*i+10, "e!", 0))
				eventually(t, func() bool { return r.outage(n) == fmt.Sprint(code) }, "the metric to name the status")
			}
			status.Store(http.StatusOK)
			r.requireExported(map[string]int{"e!": 60})
			r.requireBalance(n, 0)
			assert.Empty(t, r.outage(n))
		})
	}
}

func TestRetryAfterIsWaitedOut(t *testing.T) {
	t.Parallel()
	for exporter, start := range map[string]func(*rig, string) *testbed.Node{
		"a live preset": func(r *rig, url string) *testbed.Node {
			return r.add(asItComes(r.with("exporters::otlp_raw::endpoint: " + url)))
		},
		"otlp_http, both off": func(r *rig, url string) *testbed.Node {
			return r.alone(bothOff, "exporters::otlp_http::endpoint: "+url)
		},
	} {
		t.Run(exporter, func(t *testing.T) {
			waits(t)
			r, attempts := newRig(t), make(chan time.Time, 100)
			backend := serve(t, 0, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				attempts <- time.Now()
				w.Header().Set("Retry-After", "4")
				w.WriteHeader(http.StatusTooManyRequests)
			}))
			r.send(start(r, "http://"+loopback(backend.Port)), traces(0, 1, "e!", 0))
			eventually(t, func() bool { return len(attempts) >= 2 }, "two attempts")
			first, second := <-attempts, <-attempts
			assert.GreaterOrEqual(t, second.Sub(first), 4*time.Second)
		})
	}
}

// outage is the status in the metric of that name.
func (r *rig) outage(n *testbed.Node) string {
	response, err := http.Get(n.MetricsURL())
	require.NoError(r.t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	require.NoError(r.t, err)
	if found := regexp.MustCompile(`backend_outage\{.*status="([^"]+)"`).FindSubmatch(text); found != nil {
		return string(found[1])
	}
	return ""
}

// A backend that takes 300 ms needs three requests at once for 20,000 spans a second. This one answers none until it has six.
func TestSeveralRequestsAreInFlight(t *testing.T) {
	computes(t)
	r, enough := newRig(t), make(chan struct{})
	var arrived atomic.Int64
	r.answer = func(*http.Request, ptrace.Traces) int {
		if arrived.Add(1) == 6 {
			close(enough)
		}
		select {
		case <-enough:
		case <-t.Context().Done():
		}
		return http.StatusOK
	}
	n := r.alone("exporters::otlp_http::timeout: 1h")
	for i := range 40 {
		r.send(n, traces(500*i, 500*i+500, "e!", 400))
	}
	r.requireExported(map[string]int{"e!": 20_000})
}

func TestTenantWhoseBackendHangsHoldsUpNoOther(t *testing.T) {
	computes(t)
	r, freed := newRig(t), make(chan struct{})
	free := sync.OnceFunc(func() { close(freed) })
	defer free()
	r.answer = func(_ *http.Request, td ptrace.Traces) int {
		if td.ResourceSpans().At(0).ScopeSpans().At(0).Spans().At(0).Name() == "slow!" {
			<-freed
		}
		return http.StatusOK
	}
	n := r.alone("receivers::otlp::protocols::http::include_metadata: true", "receivers::otlp_raw::protocols::http::include_metadata: true",
		"processors::tailbatch::metadata_keys: [tenant]", "exporters::otlp_http::timeout: 1h",
		"processors::tailbatch::max_memory_mib: 128")
	for i := range 120 {
		r.send(n, traces(500*i, 500*i+500, "slow!", 400), "tenant", fmt.Sprint("slow", i%10))
	}
	r.awaitSum(n, 60_000, "spans", "outcome=kept")
	r.send(n, traces(0, 100, "quick!", 0), "tenant", "quick")
	eventually(t, func() bool { return r.counts()["quick!"] == 100 }, "the other tenant's spans")
	free()
	r.requireExported(map[string]int{"slow!": 60_000, "quick!": 100})
}

func TestStartUpWarnsOfAPipelineThatLosesSpans(t *testing.T) {
	waits(t)
	n := newRig(t).alone("processors::batch: {}", "exporters::otlp_http/plain::endpoint: http://127.0.0.1:1",
		"service::pipelines::traces: {processors: [batch, tailbatch], exporters: [otlp_http/plain]}",
		"service::pipelines::traces/second: {receivers: [otlp], processors: [tailbatch], exporters: [otlp_http]}")
	for _, part := range []string{"batch comes before tailbatch", "block_on_overflow: true", "max_elapsed_time: 0", "is in several pipelines"} {
		require.Contains(t, n.Stderr(), part)
	}
}
