//go:build unix

package e2e

import (
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tailbatch/tailbatch/internal/lab/testbed"
)

// lastRelease is the commit from which a fleet upgrades to this one. The Makefile builds it as bin/released.
const lastRelease = "3ed6df7"

var buildReleased = sync.OnceValues(func() (string, error) {
	dir, archive := filepath.Join(scratch, lastRelease), filepath.Join(scratch, lastRelease+".tar")
	if err := errors.Join(os.Mkdir(dir, 0o755), run(moduleRoot, "git", "archive", "--output", archive, lastRelease)); err != nil {
		return "", err
	}
	return dir, errors.Join(run(dir, "tar", "xf", archive), run(moduleRoot, "make", "bin/released"))
})

// released returns that release's source and its collector.
func released(t *testing.T) (source, program string) {
	dir, err := buildReleased()
	if dir == "" && os.Getenv("CI") == "" {
		t.Skipf("this checkout has no history: %v", err)
	}
	require.NoError(t, err)
	return dir, filepath.Join(bin, "released")
}

// Each file is the file_storage of a released collector, after a stop or a crash. With its backend down, it had taken
// traces(0, 300, "waiting", 10) and traces(0, 100, "kept!", 0) from the tenant x. Never write them again.
func TestReleasedWindowOpensWhole(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"b7185a9-stop", "b7185a9-crash", "3ed6df7-stop", "3ed6df7-crash"} {
		t.Run(name, func(t *testing.T) {
			waits(t)
			r := newRig(t)
			packed, err := gzip.NewReader(strings.NewReader(readFile(t, "testdata/window-"+name+".db.gz")))
			require.NoError(t, err)
			window, err := io.ReadAll(packed)
			require.NoError(t, err)
			writeFile(t, r.Dir, "a/processor_tailbatch_", string(window))
			n := r.alone(slices.Concat(storedAlone, []string{"receivers::otlp::protocols::http::include_metadata: true", "processors::tailbatch::metadata_keys: [tenant]"})...)
			r.send(n, traces(0, 100, "late", 0), "tenant", "x")
			r.send(n, traces(100, 300, "e!", 0), "tenant", "x")
			r.requireExported(map[string]int{"waiting": 300, "kept!": 100, "late": 100, "e!": 200})
			r.requireBalance(n, 0)
		})
	}
}

func TestWhatTheLastReleasesGatewayLeftOnDiskOpensWhole(t *testing.T) {
	t.Parallel()
	for name, end := range map[string]func(*testing.T, *testbed.Node){
		"stop":  func(t *testing.T, n *testbed.Node) { require.NoError(t, n.Stop(patiently(t))) },
		"crash": func(_ *testing.T, n *testbed.Node) { n.Kill() },
	} {
		t.Run(name, func(t *testing.T) {
			waits(t)
			r := newRig(t)
			_, old := released(t)
			storage, recall := filepath.Join(r.Dir, "storage"), filepath.Join(r.Dir, "recall")
			spec := asGateway(r.spec, "", "STORAGE_DIR="+storage, "RECALL_DIR="+recall)
			spec.Command = []string{old}
			n := r.add(spec)
			r.send(n, traces(0, 30, "dropped", 10))
			r.awaitSum(n, 30, "recall_spans")
			require.Equal(t, 10, r.recall(n, 0, 10).Spans())
			r.requireExported(map[string]int{"dropped": 10})
			r.down.Store(true)
			r.send(n, traces(100, 200, "kept!", 10))
			eventually(t, func() bool { return r.refused.Load() > 0 }, "an attempt")
			require.NoError(t, n.Reload(patiently(t), "processors::tailbatch::decision_wait: 1h"))
			r.send(n, traces(200, 300, "undecided", 10))
			end(t, n)

			r.down.Store(false)
			n.Upgrade(collector(t))
			r.start(n)
			r.send(n, traces(100, 200, "child", 0))
			r.send(n, traces(200, 300, "late!", 0))
			assert.Equal(t, 10, r.recall(n, 0, 20).Spans(), "the first ten have been sent")
			r.send(n, traces(20, 30, "late!", 0))
			r.requireExported(map[string]int{"dropped": 30, "kept!": 100, "child": 100, "undecided": 100, "late!": 110})
			assert.Zero(t, r.sum(n, "damaged_records")+r.sum(n, "recall_faults")+r.sum(n, "partial_traces"))
			assert.NoFileExists(t, filepath.Join(storage, "processor_tailbatch_"))
			left, err := filepath.Glob(filepath.Join(recall, "*.*"))
			require.NoError(t, err)
			assert.Empty(t, left)
		})
	}
}

func TestReleasedConfigsStillLoad(t *testing.T) {
	computes(t)
	source, _ := released(t)
	requireValidDocs(t, source)
	env := []string{"BACKEND_URL=http://127.0.0.1:1"}
	for _, name := range []string{"live-single", "live-fleet"} {
		requireValid(t, env, "--config", filepath.Join(source, "provider/preset/presets", name+".yaml"))
		// What the released manual advises for an exporter's own queue is refused, and loads after the changelog's step.
		queue := config("extensions::file_storage::directory: "+t.TempDir(), "exporters::otlp_http::sending_queue: {enabled: true, storage: file_storage}")
		args := slices.Concat([]string{"--config", "preset:" + name}, queue)
		requireFailure(t, wait(t, start(t, testbed.ProcessSpec{Args: append([]string{"validate"}, args...), Env: env})), "the presets export with otlp_raw")
		requireValid(t, env, slices.Concat(args, config(withStockExporter, "exporters::otlp_http::sending_queue::wait_for_result: false"))...)
	}
}

// keysOf lists the paths in a JSON value.
func keysOf(value any, path string, into map[string]bool) {
	into[path] = true
	switch value := value.(type) {
	case map[string]any:
		for key, inner := range value {
			keysOf(inner, path+"."+key, into)
		}
	case []any:
		for _, inner := range value {
			keysOf(inner, path+"[]", into)
		}
	}
}

// surface lists a node's series, the routes that answer, and the keys in their JSON.
func surface(t *testing.T, n *testbed.Node, page, trace string) []string {
	metrics, err := n.Scrape(patiently(t))
	require.NoError(t, err)
	found := map[string]bool{}
	for name, family := range metrics {
		for _, series := range family.GetMetric() {
			if strings.HasPrefix(name, "otelcol_processor_tailbatch_") {
				found[fmt.Sprint(name, family.GetType(), series.GetLabel())] = true
			}
		}
	}
	for _, route := range []string{"/", "/?trace=" + trace, "/assets/page.js", "/status.json", "/explain.json?trace=" + trace} {
		response, err := http.Get("http://" + page + route)
		require.NoError(t, err)
		_, _ = io.Copy(io.Discard, response.Body)
		require.NoError(t, response.Body.Close())
		require.Equal(t, http.StatusOK, response.StatusCode, route)
		if value := new(any); getJSON("http://"+page+route, value) {
			keysOf(*value, route, found)
		}
	}
	return slices.DeleteFunc(slices.Sorted(maps.Keys(found)), func(key string) bool { return strings.Contains(key, ".history[]") })
}

func TestFleetOfBothReleasesKeepsWholeTracesAndShowsTheSame(t *testing.T) {
	waits(t)
	r, broker := newRig(t), loopback(freePort(t))
	_, old := released(t)
	var pages []string
	for i, program := range []string{collector(t), old} {
		pages = append(pages, loopback(freePort(t)))
		spec := r.with(withPolicies(keepErrors, keepSlow(500), dropHealth, "{name: both, type: and, and: {and_sub_policy: ["+isNamed("left")+", "+isNamed("right")+"]}}"),
			"processors::tailbatch::decision_wait: 4s", "extensions::tailbatch_status::endpoint: "+pages[i], "service::extensions: [coordinator, tailbatch_status]",
			[]string{"extensions::coordinator: {urls: [], server: {endpoint: '" + broker + "'}}", "extensions::coordinator::urls: ['nats://" + broker + "']"}[i])
		spec.Base, spec.Command = "preset:live-fleet", []string{program}
		r.add(spec)
	}
	require.NoError(t, testbed.AwaitMetric(patiently(t), r.Nodes, 2, "peers", "policies=same"))
	for i, n := range r.Nodes {
		other, from := r.Nodes[1-i], 100*i
		r.send(n, traces(from, from+20, "e!", 0))
		r.send(n, traces(from+20, from+40, "left", 0))
		r.send(other, traces(from, from+30, "right", 0))
		vetoed := traces(from+10, from+20, "check", 0)
		for _, span := range vetoed.ResourceSpans().At(0).ScopeSpans().At(0).Spans().All() {
			span.Attributes().PutStr("url.path", "/health")
		}
		r.send(other, vetoed)
	}
	r.requireExported(map[string]int{"e!": 20, "left": 20, "right": 40})
	r.requireBalance(r.Nodes[0], 0)

	kept := traces(0, 1, "e!", 0).ResourceSpans().At(0).ScopeSpans().At(0).Spans().At(0).TraceID().String()
	before := surface(t, r.Nodes[1], pages[1], kept)
	require.Greater(t, len(before), 100)
	assert.Subset(t, surface(t, r.Nodes[0], pages[0], kept), before)
}
