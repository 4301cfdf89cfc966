//go:build unix

package e2e

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tailbatch/tailbatch/internal/lab/testbed"
)

func withPolicies(each ...string) string {
	return "processors::tailbatch::policies: [" + strings.Join(each, ", ") + "]"
}

func keepSlow(ms int) string {
	return fmt.Sprintf("{name: slow, type: latency, latency: {threshold_ms: %d}}", ms)
}

func isNamed(name string) string {
	return fmt.Sprintf(`{type: ottl_condition, ottl_condition: {span: ['name == "%s"']}}`, name)
}

func TestReloadWithAnotherThresholdLosesNoErrorTrace(t *testing.T) {
	waits(t)
	r := newRig(t)
	r.embedded(2, "processors::tailbatch::decision_wait: 4s", withPolicies(keepErrors, keepSlow(500), dropHealth))
	a, b := r.Nodes[0], r.Nodes[1]
	r.send(a, traces(0, 20, "root", 0))
	r.send(b, traces(0, 20, "e!", 0))
	eventually(t, func() bool { return r.sum(b, "window_length") >= 2 }, "half of the window")
	require.NoError(t, b.Reload(patiently(t), withPolicies(keepErrors, keepSlow(400), dropHealth)))
	r.requireExported(map[string]int{"root": 20, "e!": 20})
	r.requireBalance(a, 0)
	r.requireBalance(b, 0)
}

func TestPassOfAnotherConfigDoesNotBind(t *testing.T) {
	waits(t)
	r, both := newRig(t), "{name: both, type: and, and: {and_sub_policy: ["+isNamed("leg")+", "+isNamed("other")+"]}}"
	r.embedded(2, "processors::tailbatch::decision_wait: 4s", withPolicies(keepErrors, keepSlow(500), dropHealth, both))
	a, b := r.Nodes[0], r.Nodes[1]
	require.NoError(t, b.Reload(patiently(t), withPolicies(keepErrors, keepSlow(400), dropHealth, both)))
	r.awaitSum(a, 1, "peers", "policies=other")
	r.send(a, traces(0, 20, "leg", 0))
	r.awaitSum(b, 20, "window_traces")
	r.send(b, traces(0, 20, "e!", 0))
	r.requireExported(map[string]int{"leg": 20, "e!": 20})
}

func TestDryRunWithADraftDropLeavesProductionAlone(t *testing.T) {
	waits(t)
	r, mirror := newRig(t), &backend{names: map[string]int{}}
	r.embedded(2, withDrop)
	production, dry := r.Nodes[0], r.Nodes[1]
	require.NoError(t, dry.Reload(patiently(t), fmt.Sprintf("{exporters::otlp_http::endpoint: 'http://%s', processors::tailbatch::dry_run: true, %s}",
		loopback(serve(t, 0, mirror).Port), withPolicies(keepErrors, "{name: draft, type: drop, drop: {drop_sub_policy: ["+isNamed("e!")+"]}}"))))
	r.send(dry, traces(0, 20, "e!", 0))
	r.send(production, traces(0, 20, "e!", 0))
	r.requireExported(map[string]int{"e!": 20})
	assert.Equal(t, r.counts(), mirror.counts())
	assert.Zero(t, r.sum(production, "peers"), "it waits neither for the dry run, nor for the member that this was before")
	r.requireBalance(production, 0)
}

func TestStopBesideAReloadIsAnOrdinaryStop(t *testing.T) {
	waits(t)
	r := newRig(t)
	const stops = 12
	for i := range stops {
		profiles := loopback(freePort(t))
		n := r.alone(withDrop, "processors::tailbatch::decision_wait: 1h", "extensions::pprof::endpoint: "+profiles, "service::extensions: [pprof]")
		awaitSignalHandler(t, profiles)
		r.send(n, traces(i, i+1, "e!", 0))
		signals := []syscall.Signal{syscall.SIGTERM, syscall.SIGHUP}
		if i%2 == 1 {
			slices.Reverse(signals)
		}
		for _, signal := range signals {
			require.NoError(t, n.Signal(signal))
		}
		require.NoError(t, wait(t, n.Process).Failure())
		require.Equal(t, map[string]int{"e!": i + 1}, r.counts())
	}
}

func TestNewConfigThatFailsToStartSendsWhatTheWindowKeeps(t *testing.T) {
	t.Parallel()
	for name, config := range map[string][]string{"with the page": {withPage[0], "service::extensions: [tailbatch_status]"}, "with no extension": nil} {
		t.Run(name, func(t *testing.T) {
			waits(t)
			r := newRig(t)
			n := r.alone(append(config, withDrop, "processors::tailbatch::decision_wait: 1h")...)
			r.send(n, traces(0, 10, "e!", 0))
			taken := loopback(serve(t, 0, http.NotFoundHandler()).Port)
			ctx, giveUp := context.WithCancel(patiently(t))
			reloaded := make(chan error)
			go func() { reloaded <- n.Reload(ctx, "receivers::otlp::protocols::http::endpoint: "+taken) }()
			requireFailure(t, wait(t, n.Process), "address already in use")
			giveUp()
			require.Error(t, <-reloaded)
			assert.Equal(t, map[string]int{"e!": 10}, r.counts())
		})
	}
}

func TestOneIDInTwoPipelinesCountsEachSpanOnce(t *testing.T) {
	waits(t)
	r, second := newRig(t), &backend{names: map[string]int{}}
	spec := r.with("extensions::coordinator: {urls: [], server: {endpoint: '"+loopback(freePort(t))+"'}}", "processors::tailbatch: {summaries: all, decision_wait: 4s}",
		withPolicies("{name: three, type: span_count, span_count: {min_spans: 3}}"), fmt.Sprintf("exporters::otlp_http/second::endpoint: http://%s", loopback(serve(t, 0, second).Port)),
		"service::pipelines::traces/second: {receivers: [otlp], processors: [tailbatch], exporters: [otlp_http/second]}")
	spec.Base = "preset:live-fleet"
	n := r.add(spec)
	r.send(n, traces(0, 20, "a", 0))
	r.send(n, traces(0, 20, "b", 0))
	// Each pipeline gets its own window back.
	require.NoError(t, n.Reload(patiently(t), "{}"))
	r.send(n, traces(0, 10, "c", 0))
	want := map[string]int{"a": 10, "b": 10, "c": 10}
	eventually(t, func() bool { return r.counts()["c"] == 10 && second.counts()["c"] == 10 }, "the traces of three spans")
	require.NoError(t, n.Stop(patiently(t)))
	assert.Equal(t, []map[string]int{want, want}, []map[string]int{r.counts(), second.counts()})
	assert.Equal(t, 2, strings.Count(n.Stderr(), "Took over the window"))
}

func TestReloadThatAddsStorageKeepsTheWindowAndOneMember(t *testing.T) {
	waits(t)
	r := newRig(t)
	r.embedded(2, "processors::tailbatch: {decision_wait: 1h}")
	a, b := r.Nodes[0], r.Nodes[1]
	r.send(b, traces(0, 20, "root", 0))
	require.NoError(t, b.Reload(patiently(t), strings.Join(testbed.StorageConfig, "\n")))
	awaitStderr(t, b.Process, "Took over the window")
	r.send(a, traces(0, 20, "e!", 0))
	r.requireExported(map[string]int{"root": 20, "e!": 20})
	r.awaitSum(a, 1, "peers")
}
