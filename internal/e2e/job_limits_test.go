//go:build unix

package e2e

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tailbatch/tailbatch/internal/lab/gen"
)

// memoryCap is what a member may take at its peak.
const memoryCap = int64(200 << 20)

func TestLongestLine(t *testing.T) {
	computes(t)
	ofLength := func(start, length int) string {
		tags := failed + "&pad="
		return root("a", start, tags+strings.Repeat("x", length+1-len(root("a", start, tags))))
	}
	// Together these are more than one request holds.
	var lines []string
	for start := range 5 {
		lines = append(lines, ofLength(start, 1<<20))
	}
	solveBothWays(t, written(t, gen.Answers{"a": checksum(lines...)}, strings.Join(lines, ""), ""))

	over := ofLength(1, 1<<20+1)
	d := written(t, gen.Answers{"a": checksum(over)}, filler(2)+over)
	requireFailure(t, runFiles(t, d.files), d.files[0]+": line 3: longer than max_line_bytes (1048576)")
	requireReport(t, runFiles(t, d.files, "receivers::tracefile::max_line_bytes: 2000000"), d.want)
}

func TestEndlessLineIsRefusedEarly(t *testing.T) {
	computes(t)
	read, write := pipe(t)
	spec := filesSpec([]string{"-"}, skipMalformed)
	spec.Stdin = read
	process := start(t, spec)
	read.Close()

	chunk, taken := strings.Repeat("x", 64<<10), 0
	for {
		n, err := write.WriteString(chunk)
		taken += n
		if err != nil {
			break
		}
		require.Less(t, taken, 16<<20, "it reads on")
	}
	exit := wait(t, process)
	requireFailure(t, exit, "line 1: longer than max_line_bytes")
	require.Less(t, exit.PeakRSS, memoryCap)
}

// Each bomb unpacks to 10 GiB of lines that are fine by themselves.
func TestCompressionBombIsRefused(t *testing.T) {
	t.Parallel()
	for name, text := range map[string]string{"blank lines": "\n", "spans": root("a", 1, fine)} {
		mib := strings.Repeat(text, 1<<20/len(text))
		for extension, member := range map[string]string{".gz": gzipped(t, mib), ".zst": zstded(t, mib)} {
			t.Run(name+extension, func(t *testing.T) {
				computes(t)
				path := writeFile(t, t.TempDir(), "bomb"+extension, strings.Repeat(member, 10<<10))
				exit := runFiles(t, []string{path})
				requireFailure(t, exit, path, "compression bomb", "max_expansion")
				require.Less(t, exit.PeakRSS, memoryCap)
			})
		}
	}
}

func TestWindowThatCannotFitIsAnError(t *testing.T) {
	computes(t)
	const tooLittle, cause = "processors::tailbatch::max_memory_mib: 2", "the window does not fit in max_memory_mib"
	d := plain(t)
	requireFailure(t, runFiles(t, d.files, tooLittle), cause)
	cfg := contestOn(t, d)
	cfg.FilterArgs = config(tooLittle)
	lose(t, cfg, cause)
}

func TestWindowThatBarelyFitsIsEnough(t *testing.T) {
	computes(t)
	d := plain(t)
	requireReport(t, runFiles(t, d.files, "processors::tailbatch::max_memory_mib: 14"), d.want)
}

func TestMemoryLimitCoversEverything(t *testing.T) {
	computes(t)
	const lines, limit, cause = 200_000, "processors::tailbatch::max_memory_mib: 8", "max_memory_mib"
	const narrow, wide = "processors::tailbatch::window::lines: 100", "processors::tailbatch::window::lines: 1000000"
	var many, long strings.Builder
	for i := range lines {
		many.WriteString(root(fmt.Sprintf("%x", i+1), i, failed))
		long.WriteString(root("a", i, failed))
	}
	traces, trace := written(t, nil, many.String(), ""), written(t, gen.Answers{"a": checksum(long.String())}, long.String(), "")
	noReport := []string{limit, "exporters::nop: {}", "service::pipelines::traces::exporters: [nop]"}

	t.Run("kept ids", func(t *testing.T) {
		requireFailure(t, runFiles(t, traces.files, append(noReport, narrow)...), cause, "for kept ids")
	})
	t.Run("summaries", func(t *testing.T) {
		none := policies("{name: long, type: span_count, span_count: {min_spans: 2}}")
		requireFailure(t, runFiles(t, traces.files, append(noReport, none, readTwice)...), cause, "for kept ids and summaries")
	})
	t.Run("the backend's lines", func(t *testing.T) {
		requireFailure(t, runFiles(t, trace.files, limit, readTwice), cause, "for the checksum exporter's lines")
		cfg := contestOn(t, trace)
		cfg.FilterArgs = config(limit, readTwice)
		lose(t, cfg, cause+" (8)", "for the checksum exporter's lines")
	})
	t.Run("the backend's own limit", func(t *testing.T) {
		cfg := contestOn(t, trace)
		cfg.FilterArgs, cfg.Customize = config(limit, readTwice), backendArgs("exporters::checksum::max_memory_mib: 64")
		win(t, cfg)
	})
	t.Run("long lines that are being read", func(t *testing.T) {
		// Every source stops short of its line's end, so all those lines are in memory at once.
		server := serve(t, 0, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			_, _ = io.WriteString(w, strings.TrimSpace(root("a", 1, "note="+strings.Repeat("x", 900_000))))
			_ = http.NewResponseController(w).Flush()
			<-r.Context().Done()
		}))
		var urls []string
		for i := range 30 {
			urls = append(urls, server.URL(fmt.Sprint(i, ".data")))
		}
		requireFailure(t, runFiles(t, urls, limit, readTwice), "the long lines that are being read or held need more than "+cause)
	})
	t.Run("within it", func(t *testing.T) {
		exit := runFiles(t, trace.files, wide, "processors::tailbatch::max_memory_mib: 80")
		requireReport(t, exit, trace.want)
		require.Less(t, exit.PeakRSS, memoryCap)
	})
}
