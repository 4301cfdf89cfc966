//go:build unix

// Package e2e tests the built collector, as processes on loopback sockets.
package e2e

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
)

const moduleRoot = "../.."

// scratch is a folder that lasts for all tests, and built is the collector in it.
var scratch, built string

func TestMain(m *testing.M) {
	code, err := buildAndRun(m)
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
	}
	os.Exit(code)
}

func buildAndRun(m *testing.M) (code int, err error) {
	if scratch, err = os.MkdirTemp("", "tailbatch-e2e-"); err != nil {
		return 1, err
	}
	defer os.RemoveAll(scratch)
	built = filepath.Join(scratch, "otelcol-tailbatch")
	// Another build, such as an earlier release, shows that a test fails without its fix.
	if other := os.Getenv("TAILBATCH_COLLECTOR"); other != "" {
		built = other
	} else if err := run(moduleRoot, "go", "build", "-o", built, "./cmd/otelcol-tailbatch"); err != nil {
		return 1, err
	}
	// The presets read these, and children inherit them.
	for _, name := range []string{"TRACE_FILE", "TRACE_FILES", "TRACE_SPAN_TIME", "SERVER_PORT", "NATS_PORT", "OTLP_PORT"} {
		os.Unsetenv(name)
	}
	return m.Run(), nil
}

func run(dir string, command ...string) error {
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Dir = dir
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", strings.Join(command, " "), err, output)
	}
	return nil
}

// collector returns the path of the collector.
func collector(t *testing.T) string {
	t.Helper()
	// go test caches a pass until a file that the tests looked at changes, and it does not see go build look.
	_, err := sourceFiles()
	require.NoError(t, err)
	return built
}

// sourceFiles lists what the collector is built from, relative to moduleRoot.
var sourceFiles = sync.OnceValues(func() ([]string, error) {
	var files []string
	err := fs.WalkDir(os.DirFS(moduleRoot), ".", func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && path != "." && (path == "bin" || strings.HasPrefix(entry.Name(), ".")):
			return fs.SkipDir
		case strings.HasSuffix(path, "_test.go"), !slices.Contains([]string{".go", ".s", ".h", ".yaml", ".html", ".css", ".js", ".svg", ".mod", ".sum"}, filepath.Ext(path)):
			return nil
		}
		files = append(files, path)
		_, err = os.Stat(filepath.Join(moduleRoot, path))
		return err
	})
	return files, err
})
