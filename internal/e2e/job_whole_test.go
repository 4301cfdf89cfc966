//go:build unix

package e2e

import (
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tailbatch/tailbatch/internal/lab/gen"
	"github.com/tailbatch/tailbatch/internal/lab/testbed"
)

const readTwice = "processors::tailbatch::window::whole: true"

// shuffled deals the lines of d at random over two files of different lengths.
func shuffled(t *testing.T, d data) data {
	t.Helper()
	var lines []string
	for _, path := range d.files {
		lines = slices.AppendSeq(lines, strings.Lines(readFile(t, path)))
	}
	rand.New(rand.NewPCG(1, 2)).Shuffle(len(lines), func(i, j int) { lines[i], lines[j] = lines[j], lines[i] })
	return written(t, d.want, strings.Join(lines[:len(lines)/5], ""), strings.Join(lines[len(lines)/5:], ""))
}

func TestALineLongBeforeItsErrorIsFound(t *testing.T) {
	computes(t)
	first := root("a", 1, fine)
	last := fmt.Sprintf("a|%d|77|2|10|shop|pay|10.0.0.1|%s\n", epoch+2, failed)
	d := written(t, gen.Answers{"a": checksum(first, last)}, first, filler(10*gen.Window)+last)

	windowed := runFiles(t, d.files)
	requireReport(t, windowed, d.want)
	require.Contains(t, windowed.Stderr, "were looked for again: 1;")

	exit := runFiles(t, d.files, readTwice)
	requireReport(t, exit, d.want)
	require.Contains(t, exit.Stderr, "200,002 spans")
	require.NotContains(t, exit.Stderr, "looked for again")
}

func TestWholeNeedsNoOrder(t *testing.T) {
	computes(t)
	d := shuffled(t, nasty(t))
	solveBothWays(t, d, checkWindow)
	// The files are twice the memory.
	solveBothWays(t, d, readTwice, "processors::tailbatch::max_memory_mib: 16")

	packed := writeFile(t, t.TempDir(), "one.tar.gz", gzipped(t, tarred(t, readFile(t, d.files[0]))))
	url := serve(t, 0, testbed.FileServer(d.dir())).URL("trace2.data")
	requireReport(t, runFiles(t, []string{packed, url}, readTwice), d.want)
}

func TestWholeTakesPoliciesThatNeedSummaries(t *testing.T) {
	computes(t)
	d := shop(t, func(i int) bool { return (broken(i) || slow(i)) && !gold(i) })
	for _, window := range []string{readTwice, "processors::tailbatch::window: {lines: 5, trust: false}"} {
		solveBothWays(t, shuffled(t, d), window, policies(isError, "{name: slow, type: latency, latency: {threshold_ms: 1000}}",
			"{name: veto, type: drop, drop: {drop_sub_policy: ["+isGold+"]}}"))
	}

	limit := policies("{name: rate, type: rate_limiting, rate_limiting: {spans_per_second: 100}}")
	inOrder := reportOf(t, runFiles(t, d.files, limit))
	require.NotEmpty(t, inOrder)
	requireReport(t, runFiles(t, shuffled(t, d).files, limit, readTwice), inOrder)
}

func TestWholeBesideAWindowedProcessor(t *testing.T) {
	computes(t)
	d, out := small(t), new(sink)
	exit := runFiles(t, d.files, readTwice, otlpHTTP(serve(t, 0, out).Port), "exporters::checksum::processor: tailbatch",
		"processors::tailbatch/all: {coordinator: coordinator, policies: [{name: all, type: always_sample}]}",
		"service::pipelines::traces/all: {receivers: [tracefile], processors: [tailbatch/all], exporters: [otlp_http]}")
	requireReport(t, exit, d.want)
	require.Len(t, out.spans(), 6000)
}

func TestWholeRefusesAPipeBeforeAnyWork(t *testing.T) {
	computes(t)
	var requests atomic.Int64
	url := serve(t, 0, http.HandlerFunc(func(http.ResponseWriter, *http.Request) { requests.Add(1) })).URL("a")
	fifo := filepath.Join(t.TempDir(), "fifo")
	require.NoError(t, syscall.Mkfifo(fifo, 0o600))
	for _, name := range []string{"-", fifo} {
		requireFailure(t, runFiles(t, []string{url, name}, readTwice), name+": window::whole reads each source twice")
	}
	require.Zero(t, requests.Load())
}

// In both cases the size, and what stands for the version, stay the same.
func TestWholeFailsIfASourceChangesBetweenThePasses(t *testing.T) {
	computes(t)
	texts := []string{root("a", 1, failed) + root("b", 2, "error=0"), root("a", 1, failed) + root("b", 2, failed)}
	t.Run("URL", func(t *testing.T) {
		var requests atomic.Int64
		url := serve(t, 0, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("ETag", `"same"`)
			_, _ = io.WriteString(w, texts[min(requests.Add(1)-1, 1)])
		})).URL("a")
		requireFailure(t, runFiles(t, []string{url}, readTwice), url, "has changed since the first")
	})
	t.Run("file", func(t *testing.T) {
		d, slow := written(t, nil, texts[0], ""), newGate("/trace2.data")
		url := serve(t, 0, slow.wrap(testbed.FileServer(d.dir()))).URL("trace2.data")
		process := start(t, filesSpec([]string{d.files[0], url}, readTwice, waitForSource, busyConsole))
		awaitStderr(t, process, "1 traces kept")
		before, err := os.Stat(d.files[0])
		require.NoError(t, err)
		writeFile(t, d.dir(), "trace1.data", texts[1])
		require.NoError(t, os.Chtimes(d.files[0], before.ModTime(), before.ModTime()))
		close(slow.open)
		requireFailure(t, wait(t, process), d.files[0], "has changed since the first")
	})
}
