package testbed

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const ballastBytes = 96 << 20

func TestMain(m *testing.M) {
	switch os.Getenv("PROC_TEST_CHILD") {
	case "":
		os.Exit(m.Run())
	case "fail":
		fmt.Print("partial")
		fmt.Fprintln(os.Stderr, "the cause")
		os.Exit(3)
	case "grow":
		runtime.KeepAlive(bytes.Repeat([]byte{1}, 2*ballastBytes))
	case "idle":
		fmt.Fprint(os.Stderr, "idle")
		_, _ = io.Copy(io.Discard, os.Stdin)
	}
}

func startChild(t *testing.T, behaviour string, stdin *os.File) *Process {
	t.Helper()
	p, err := Start(ProcessSpec{
		Name: "child", Path: os.Args[0], Stdin: stdin,
		Env: []string{"PROC_TEST_CHILD=" + behaviour, "GORACE=atexit_sleep_ms=0"},
	})
	require.NoError(t, err)
	t.Cleanup(func() { p.Kill() })
	return p
}

func TestFailureQuotesStandardError(t *testing.T) {
	exit := startChild(t, "fail", nil).Wait()
	assert.Equal(t, 3, exit.Code)
	assert.Equal(t, "partial", exit.Stdout)
	assert.EqualError(t, exit.Failure(), "child: exit status 3\n    the cause")
}

func TestPeakRSSCatchesGrowthJustBeforeExit(t *testing.T) {
	exit := startChild(t, "grow", nil).Wait()
	require.NoError(t, exit.Failure())
	assert.Greater(t, exit.PeakRSS, int64(2*ballastBytes-8<<20))
	assert.Positive(t, exit.CPU)
}

func TestPeakRSSIsNotTheParents(t *testing.T) {
	ballast := bytes.Repeat([]byte{1}, ballastBytes)
	stdin, held, err := os.Pipe()
	require.NoError(t, err)
	defer stdin.Close()
	defer held.Close()

	p := startChild(t, "idle", stdin)
	require.Eventually(t, func() bool { return p.Stderr() == "idle" }, time.Minute, time.Millisecond)
	exit := p.Kill()
	runtime.KeepAlive(ballast)
	assert.Equal(t, -1, exit.Code)
	assert.Positive(t, exit.PeakRSS)
	assert.Less(t, exit.PeakRSS, int64(ballastBytes/2))
}
