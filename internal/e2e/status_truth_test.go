//go:build unix

package e2e

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/ptrace/ptraceotlp"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/tailbatch/tailbatch/internal/lab/testbed"
	"github.com/tailbatch/tailbatch/internal/status"
)

var withPage = []string{`extensions::tailbatch_status::endpoint: "${env:STATUS_ENDPOINT}"`, "service::extensions: [coordinator, tailbatch_status]"}

type statusJSON struct {
	Problems []string
	Live     status.Live
	Fleet    struct{ Costs status.Costs }
	History  []struct{ At string }
}

func (r *rig) status(n *testbed.Node) statusJSON {
	var all []statusJSON
	require.NoError(r.t, json.Unmarshal([]byte(r.call(n, http.MethodGet, "/status.json", "")), &all))
	return all[0]
}

func (r *rig) awaitProblem(n *testbed.Node, pattern string) {
	r.t.Helper()
	require.EventuallyWithT(r.t, func(t *assert.CollectT) {
		assert.Regexp(t, pattern, strings.Join(r.status(n).Problems, "\n"))
	}, patience, patience/1000)
}

func (r *rig) awaitExplanation(n *testbed.Node, trace int, pattern string) {
	r.t.Helper()
	require.EventuallyWithT(r.t, func(t *assert.CollectT) {
		assert.Regexp(t, "(?s)"+pattern, r.call(n, http.MethodGet, "/explain.json?trace="+idsOf(trace, trace+1)[0].String(), ""))
	}, patience, patience/1000)
}

func TestEveryNodeTellsOfAPeersTroubles(t *testing.T) {
	waits(t)
	r := newRig(t)
	r.answer = refusingName("bad!", http.StatusBadRequest)
	spec := asItComes(r.broker(0, append(withPage, "processors::tailbatch: {peer_timeout: 4s, max_memory_mib: 8}")...))
	a, b := r.add(spec), r.add(spec)
	r.meet()
	r.awaitProblem(a, "^$")

	r.down.Store(true)
	r.send(b, traces(0, 1, "e!", 0))
	r.awaitProblem(a, `^Node "b": the exporter fails, with 1 kept span waiting.*503`)
	r.awaitExplanation(a, 0, `"not_delivered".*503.*but not delivered yet`)
	r.down.Store(false)
	r.awaitExplanation(a, 0, `"outcome": "kept"`)
	r.awaitProblem(a, "^$")

	r.send(b, traces(1, 2, "bad!", 0))
	r.send(b, traces(2, 3, "fine", 0))
	r.awaitProblem(a, `^Node "b": the exporter fails, with 1 kept span waiting.*400 \(likely cause: the backend objects`)
	r.sendOthersUntilLost(b, 1)
	for _, n := range r.Nodes {
		r.awaitExplanation(n, 1, `"not_delivered".*"cause": ".*400`)
		r.awaitExplanation(n, 2, `"outcome": "dropped",\s*"state": "dropped".*"node": "b",\s*"received": 1`)
		r.awaitExplanation(n, 3, `"never_received"`)
		r.awaitProblem(n, `^Node "b": the backend rejected 1 kept span for good`)
	}

	response, err := http.Post(a.URL+"/v1/traces", "application/x-protobuf", strings.NewReader(string(encode(traces(9, 10, "huge", 5<<20)))))
	require.NoError(t, err)
	require.NoError(t, response.Body.Close())
	r.awaitProblem(b, `Node "a": 1 oversized request could never fit`)
	assert.NotContains(t, fmt.Sprint(r.status(b).Problems), "refused for now")

	b.Kill()
	require.NoError(t, b.Start(patiently(t)))
	r.awaitProblem(a, `Node "b": restarted without a goodbye`)
	assert.Len(t, r.status(a).Live.Members, 2)
	b.Kill()
	eventually(t, func() bool { return r.status(a).Live.Members[1].Silence > 10 }, "the node to be long dead")
	r.awaitProblem(a, `Node "b": went without a goodbye`)
	r.awaitExplanation(a, 2, `"outcome": "unknown".*"no_answer": \[\s*"b"`)
}

func TestTotalsAndPlotsGoOnAcrossAReload(t *testing.T) {
	waits(t)
	r := newRig(t)
	// This is the example in the page's README, on a preset with no coordinator.
	example := yamlBlock.FindStringSubmatch(readFile(t, filepath.Join(moduleRoot, "extension/status/README.md")))[1]
	a := r.alone(example, withPage[0], "extensions::tailbatch_status::history: 24h", "processors::tailbatch::decision_wait: 1h")
	r.send(a, traces(0, 30, "root", 0))
	r.send(a, traces(0, 10, "e!", 0))
	r.requireKept(map[string]int{"root": 10, "e!": 10})
	eventually(t, func() bool { return len(r.status(a).History) > 0 }, "a point")
	before := r.status(a)

	require.NoError(t, a.Reload(patiently(t), "processors::tailbatch::decision_wait: 1s"))
	require.NoError(t, testbed.AwaitMetric(patiently(t), r.Nodes, 20, "spans", "outcome=dropped"))
	after := r.status(a)
	assert.Equal(t, status.Spans{Received: 40, Kept: 20, Dropped: 20}, after.Live.Spans)
	assert.Equal(t, before.Fleet.Costs.Services, after.Fleet.Costs.Services)
	assert.EqualValues(t, 20, after.Live.Policies[0].KeptSpans)
	assert.Equal(t, before.History[0], after.History[0])
	r.awaitExplanation(a, 0, `"outcome": "kept".*"fleet": \{\s*"received": 2,`)
	r.awaitExplanation(a, 20, `"outcome": "dropped".*"fleet": \{\s*"received": 1,`)
}

// requireKept waits for the backend to have these spans, whatever the windows still hold.
func (r *rig) requireKept(want map[string]int) {
	require.EventuallyWithT(r.t, func(t *assert.CollectT) { assert.Equal(t, want, r.counts()) }, patience, patience/5000)
}

// rejecting is a backend that rejects two spans of each request, and quotes the key.
func rejecting(t *testing.T, status int) string {
	partial := ptraceotlp.NewExportResponse()
	partial.PartialSuccess().SetRejectedSpans(2)
	partial.PartialSuccess().SetErrorMessage("bad key " + aSecret)
	body, err := partial.MarshalProto()
	require.NoError(t, err)
	backend := serve(t, 0, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/x-protobuf")
		w.WriteHeader(status)
		_, _ = w.Write(body)
	}))
	return fmt.Sprintf("{endpoint: 'http://%s', headers: {x-key: %s}}", loopback(backend.Port), aSecret)
}

func TestPartialSuccessBehindALivePresetIsAProblem(t *testing.T) {
	waits(t)
	r := newRig(t)
	a := r.add(asItComes(r.with(withPage[0], "service::extensions: [tailbatch_status]", "exporters::otlp_raw: "+rejecting(t, http.StatusOK))))
	r.send(a, traces(0, 2, "e!", 0))
	r.awaitProblem(a, `^This node: the backend rejected 2 kept spans for good.*bad key xxxxx`)
	r.awaitExplanation(a, 0, "bad key xxxxx")
	assert.NotContains(t, a.Stderr(), aSecret)
}

func TestWhatAStockExporterHidesFromTheSamplerIsInTheLog(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		status          int
		config          []string
		atStart, atLoss string
	}{
		"a partial success": {http.StatusOK, nil, "use otlp_raw", "bad key xxxxx"},
		"behind its queue":  {http.StatusUnauthorized, []string{"exporters::otlp_http::sending_queue::wait_for_result: false"}, "loses them at a stop or a rejection", `"dropped_items": 2`},
		"behind batch":      {http.StatusUnauthorized, []string{"processors::batch: {}", "service::pipelines::traces::processors: [tailbatch, batch]"}, "a 401 or a 500 is lost", `"rejected_items": 2`},
	} {
		t.Run(name, func(t *testing.T) {
			waits(t)
			r := newRig(t)
			a := r.alone(append(c.config, "exporters::otlp_http: "+rejecting(t, c.status))...)
			assert.Contains(t, a.Stderr(), c.atStart)
			r.send(a, traces(0, 2, "e!", 0))
			awaitStderr(t, a.Process, c.atLoss)
			assert.NotContains(t, a.Stderr(), aSecret)
		})
	}
}

func TestTheCapIsAProblem(t *testing.T) {
	waits(t)
	r := newRig(t)
	a := r.alone(withPage[0], "service::extensions: [tailbatch_status]", "processors::tailbatch::max_kept_spans_per_second: 10")
	next := 0
	eventually(t, func() bool {
		r.send(a, traces(next, next+10, "e!", 0))
		next += 10
		return strings.Contains(fmt.Sprint(r.status(a).Problems), "This node: max_kept_spans_per_second let go of")
	}, "the cap to be shown")
}

const aSecret = "s3cr3t"

// Each secret has aSecret in it. The backend and the source quote whatever they were sent.
func TestNoSecretIsShownOrLogged(t *testing.T) {
	waits(t)
	var answer atomic.Int64
	echo := serve(t, 0, http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if answer.Load() == 0 {
			panic(http.ErrAbortHandler)
		}
		w.Header().Set("Content-Type", "application/x-protobuf")
		w.WriteHeader(int(answer.Load()))
		const messageOfStatus = 2
		_, _ = w.Write(protowire.AppendString(protowire.AppendTag(nil, messageOfStatus, protowire.BytesType), fmt.Sprint("refused ", request.URL, request.Header)))
	}))
	url := fmt.Sprintf("http://user-%[1]s:pass-%[1]s@%[2]s/?api_key=query-%[1]s", aSecret, loopback(echo.Port))
	requireClean := func(text string) {
		t.Helper()
		assert.NotContains(t, text, aSecret)
		assert.NotContains(t, text, base64.StdEncoding.EncodeToString(fmt.Appendf(nil, "user-%[1]s:pass-%[1]s", aSecret)))
	}

	r := newRig(t)
	spec := r.broker(0, append(withPage, "exporters::otlp_http: {headers: {x-key: header-"+aSecret+"}, retry_on_failure: {max_elapsed_time: 2s}}",
		"processors::tailbatch: {decision_log: {}, metadata_keys: [x-tenant]}", "receivers::otlp::protocols::http::include_metadata: true")...)
	spec.Env = append(spec.Env, "BACKEND_URL="+url)
	a, b := r.add(spec), r.add(spec)
	spec.Env, spec.Config = append(spec.Env, "NATS_URLS=nats://"+loopback(freePort(t))), append(spec.Config, "extensions::coordinator::auth::token: token-"+aSecret)
	c := r.add(spec)
	requireAllClean := func() {
		t.Helper()
		for _, n := range r.Nodes {
			for _, route := range []string{"/status.json", "/?trace=" + idsOf(0, 1)[0].String()} {
				requireClean(r.call(n, http.MethodGet, route, ""))
			}
			metrics, err := n.Scrape(patiently(t))
			require.NoError(t, err)
			requireClean(fmt.Sprint(metrics) + n.Stderr())
		}
	}
	r.send(b, traces(0, 1, "e!", 0), "x-tenant", "tenant-"+aSecret)
	r.awaitProblem(a, "the exporter fails.*"+loopback(echo.Port))
	r.awaitProblem(c, "cut off from the coordinator")
	awaitStderr(t, c.Process, "out of reach")
	r.awaitExplanation(c, 0, `"outcome": "unknown"`)
	requireAllClean()
	answer.Store(http.StatusBadRequest)
	r.awaitProblem(a, "the exporter fails.*400.*refused")
	awaitStderr(t, b.Process, "Verdict")
	requireAllClean()

	exit := wait(t, start(t, testbed.ProcessSpec{Args: []string{"--config", "preset:files"}, Env: []string{"TRACE_FILES=" + url}}))
	requireFailure(t, exit, loopback(echo.Port), "400")
	requireClean(exit.Stderr)
}
