//go:build unix

package e2e

import (
	"context"
	"encoding/json"
	"net/http"
	"os"
	"os/exec"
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

func liveSpec(t *testing.T, backend http.Handler, config ...string) testbed.NodeSpec {
	overlay := ""
	if strings.Contains(t.Name(), "BehindOTLPRaw") {
		overlay = "preset:raw"
	}
	return testbed.NodeSpec{
		Overlay: overlay,
		Command: []string{collector(t)},
		Env:     []string{"BACKEND_URL=http://" + loopback(serve(t, 0, backend).Port)},
		Config:  append([]string{"exporters::otlp_http::compression: none"}, config...),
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
