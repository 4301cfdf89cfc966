//go:build unix

package e2e

import (
	"context"
	"encoding/json"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tailbatch/tailbatch/internal/lab/replay"
	"github.com/tailbatch/tailbatch/internal/lab/testbed"
)

// patiently is a context that turns a hang into a failure.
func patiently(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	return ctx
}

func newFleet(t *testing.T) *testbed.Fleet {
	t.TempDir() // The first call sets when the test's folders go, which must be after the nodes that write there.
	f, err := testbed.NewFleet()
	require.NoError(t, err)
	t.Cleanup(func() {
		for _, n := range f.Nodes {
			if t.Failed() && n.Process != nil {
				t.Logf("standard error of node %s:\n%s", n.Name, n.Stderr())
			}
		}
		f.Close()
	})
	return f
}

// waitsAndRetries is how a stock exporter keeps the delivery promise wherever it stands.
const waitsAndRetries = "sending_queue: {wait_for_result: true, block_on_overflow: true, num_consumers: 64}, retry_on_failure: {max_elapsed_time: 0s, initial_interval: 200ms, max_interval: 2s}"

// withStockExporter works over a live preset of this release and of the last one.
const withStockExporter = "{exporters::otlp_http: {endpoint: '${env:BACKEND_URL}', compression: none, " + waitsAndRetries + "}, service::pipelines::traces::exporters: [otlp_http]}"

// asItComes leaves a live preset its own exporter.
func asItComes(spec testbed.NodeSpec) testbed.NodeSpec {
	spec.Config = slices.DeleteFunc(slices.Clone(spec.Config), func(config string) bool { return config == withStockExporter })
	return spec
}

func liveSpec(t *testing.T, backend http.Handler, config ...string) testbed.NodeSpec {
	overlay := ""
	if strings.Contains(t.Name(), "BehindOTLPRaw") {
		overlay = "preset:raw"
	}
	return testbed.NodeSpec{
		Overlay: overlay,
		Command: []string{collector(t)},
		Env:     []string{"BACKEND_URL=http://" + loopback(serve(t, 0, backend).Port)},
		Config:  append([]string{withStockExporter}, config...),
	}
}

// play sends traffic until the test ends.
func play(t *testing.T, r *replay.Replay, nodes []*testbed.Node) {
	r.Change(func(traffic *replay.Traffic) { traffic.Targets = testbed.URLs(nodes) })
	done := make(chan struct{})
	go func() {
		defer close(done)
		_ = r.Play(t.Context(), nil) // it ends with the test's context
	}()
	t.Cleanup(func() { <-done })
}

func newReplay(t *testing.T) *replay.Replay {
	r, err := replay.New(replay.Generate(1), 1, replay.Traffic{SpansPerSecond: 2000, ErrorShare: 0.03})
	require.NoError(t, err)
	return r
}

// program skips the test if a program is missing, except in CI, which installs them all.
func program(t *testing.T, name string) string {
	path, err := exec.LookPath(name)
	if err != nil && os.Getenv("CI") == "" {
		t.Skipf("%s is not installed", name)
	}
	require.NoError(t, err)
	return path
}

// getJSON reports whether url gave a value.
func getJSON[T any](url string, into *T) bool {
	response, err := http.Get(url)
	if err != nil {
		return false
	}
	defer response.Body.Close()
	return response.StatusCode == http.StatusOK && json.NewDecoder(response.Body).Decode(into) == nil
}
