//go:build unix

// Package e2e tests the built collector, as processes on loopback sockets.
package e2e

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"strings"
	"testing"
)

const moduleRoot = "../.."

var (
	// scratch is a folder that lasts for all tests.
	scratch string
	// bin is the checkout's folder of programs, which last from one run to the next.
	bin string
	// built is the collector.
	built string
)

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
	if bin, err = filepath.Abs(filepath.Join(moduleRoot, "bin")); err != nil {
		return 1, err
	}
	// Another build, such as an earlier release, shows that a test fails without its fix.
	built = os.Getenv("TAILBATCH_COLLECTOR")
	if built == "" {
		// Go does not link the program again if the one in bin is current.
		built = filepath.Join(bin, "otelcol-tailbatch")
		if err := run(moduleRoot, "go", "build", "-o", built, "./cmd/otelcol-tailbatch"); err != nil {
			return 1, err
		}
	}
	// The collectors would inherit these, which change their presets or their use of memory.
	for _, name := range []string{"TRACE_FILE", "TRACE_FILES", "TRACE_SPAN_TIME", "SERVER_PORT", "NATS_PORT", "OTLP_PORT", "GOGC", "GOMEMLIMIT"} {
		os.Unsetenv(name)
	}
	// This is for the collectors that a shell starts. testbed gives each of its own a folder.
	if err := os.Setenv("XDG_STATE_HOME", filepath.Join(scratch, "state")); err != nil {
		return 1, err
	}
	// The tests make gigabytes of short-lived spans.
	debug.SetGCPercent(400)
	debug.SetMemoryLimit(2 << 30)
	// The limits are in schedule_test.go. The command line is parsed later, so it can still set one.
	if err := flag.Set("test.parallel", "1000"); err != nil {
		return 1, err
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
