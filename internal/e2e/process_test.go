//go:build unix

package e2e

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/tailbatch/tailbatch/internal/lab/testbed"
)

// patience turns a hang into a failure. No passing test comes near it.
const patience = 2 * time.Minute

// start runs the collector, unless spec has a Path, until the test ends.
func start(t *testing.T, spec testbed.ProcessSpec) *testbed.Process {
	t.Helper()
	spec.Name, spec.Path = cmp.Or(spec.Name, "collector"), cmp.Or(spec.Path, collector(t))
	process, err := testbed.Start(spec)
	require.NoError(t, err)
	t.Cleanup(func() {
		if exit := process.Kill(); t.Failed() {
			t.Logf("standard error of %s:\n%s", exit.Name, exit.Stderr)
		}
	})
	return process
}

// wait waits for a process to exit by itself.
func wait(t *testing.T, process *testbed.Process) testbed.Exit {
	t.Helper()
	await(t, process.Done(), "the process to exit")
	return process.Wait()
}

func await(t *testing.T, moment <-chan struct{}, what string) {
	t.Helper()
	select {
	case <-moment:
	case <-time.After(patience):
		t.Fatalf("gave up waiting for %s", what)
	}
}

// eventually polls less often as the wait goes on, since a poll may cost as much as a scrape.
func eventually(t *testing.T, holds func() bool, what string) {
	t.Helper()
	for began := time.Now(); !holds(); {
		waited := time.Since(began)
		require.Less(t, waited, patience, "gave up waiting for %s", what)
		time.Sleep(min(5*time.Millisecond+waited/10, 200*time.Millisecond))
	}
}

// awaitStderr waits for a process to write text.
func awaitStderr(t *testing.T, process *testbed.Process, text string) {
	t.Helper()
	eventually(t, func() bool {
		select {
		case <-process.Done():
			return true
		default:
			return strings.Contains(process.Stderr(), text)
		}
	}, fmt.Sprintf("%q on standard error", text))
	require.Contains(t, process.Stderr(), text)
}

// awaitSignalHandler waits for a collector whose pprof extension listens at profiles. The Collector listens for signals
// only after it has logged that it is ready, and then waits for them on its first goroutine.
func awaitSignalHandler(t *testing.T, profiles string) {
	require.NoError(t, testbed.Until(patiently(t), "the collector to wait for signals", func() (bool, error) {
		response, err := http.Get("http://" + profiles + "/debug/pprof/goroutine?debug=2")
		if err != nil {
			return false, err
		}
		defer response.Body.Close()
		stacks, err := io.ReadAll(response.Body)
		return bytes.Contains(stacks, []byte("goroutine 1 [select]:\ngo.opentelemetry.io/collector/otelcol.(*Collector).Run")), err
	}))
}

// requireFailure checks for status 1, nothing on standard output, and every part on standard error.
func requireFailure(t *testing.T, exit testbed.Exit, parts ...string) {
	t.Helper()
	require.Equal(t, 1, exit.Code, "exit status of %s: %v\n%s", exit.Name, exit.Err, exit.Stderr)
	require.Empty(t, exit.Stdout)
	for _, part := range parts {
		require.Contains(t, exit.Stderr, part, exit.Name)
	}
}

// config returns the arguments that merge YAML into the config so far. A key may be a path: a::b::c.
func config(entries ...string) []string {
	var args []string
	for _, entry := range entries {
		args = append(args, "--config", "yaml:"+entry)
	}
	return args
}

func freePort(t *testing.T) int {
	t.Helper()
	port, err := testbed.FreePort()
	require.NoError(t, err)
	return port
}

func loopback(port int) string { return fmt.Sprintf("127.0.0.1:%d", port) }

// serve serves handler on port, or on any if that is zero, until the test ends.
func serve(t *testing.T, port int, handler http.Handler) *testbed.Server {
	t.Helper()
	server, err := testbed.Serve(port, handler)
	require.NoError(t, err)
	t.Cleanup(server.Close)
	return server
}

// pipe returns the two ends of a standard input.
func pipe(t *testing.T) (read, write *os.File) {
	t.Helper()
	read, write, err := os.Pipe()
	require.NoError(t, err)
	t.Cleanup(func() {
		read.Close()
		write.Close()
	})
	return read, write
}

func readFile(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(data)
}

// writeFile returns the path of the file that it wrote.
func writeFile(t *testing.T, dir, name, text string) string {
	t.Helper()
	path := filepath.Join(dir, name)
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
	require.NoError(t, os.WriteFile(path, []byte(text), 0o644))
	return path
}
