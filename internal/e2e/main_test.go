//go:build unix

// Package e2e tests the built collector, as processes on loopback sockets.
package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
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

// collector returns the path of the collector. go test does not see its source change, so run these tests with -count 1.
func collector(*testing.T) string { return built }
