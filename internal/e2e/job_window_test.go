//go:build unix

package e2e

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tailbatch/tailbatch/internal/lab/gen"
	"github.com/tailbatch/tailbatch/internal/lab/testbed"
)

const (
	second      = 1_000_000
	bySpanTime  = "processors::tailbatch::window::span_time: 30s"
	markBreach  = "exporters::checksum::on_breach: mark"
	trustWindow = "processors::tailbatch::window::trust: true"
	checkWindow = "processors::tailbatch::window::trust: false"
	busyConsole = "extensions::coordinator::job::progress_interval: 10ms"
)

func TestSpanTimeAlignsFiftyHosts(t *testing.T) {
	computes(t)
	d := byHost(t)
	require.Len(t, d.files, 50)
	spec := filesSpec([]string{filepath.Join(d.dir(), "*.data")})
	spec.Env = append(spec.Env, "TRACE_SPAN_TIME=30s")
	exit := wait(t, start(t, spec))
	requireReport(t, exit, d.want)
	require.Less(t, exit.PeakRSS, memoryCap)
}

// Over an hour, host h writes a line every (h+1) steps. The files together are larger than the memory.
func TestSpanTimeHoldsOnlyTheWindow(t *testing.T) {
	computes(t)
	const hosts, steps, step = 50, 36_000, second / 10
	var files [hosts]strings.Builder
	want, size := gen.Answers{}, 0
	for i := range steps {
		id, tags := fmt.Sprintf("%x", i+1), fine+"&pad="+strings.Repeat("x", 100)
		var lines []string
		for h := range hosts {
			if i%(h+1) != 0 {
				continue
			}
			if h == hosts-1 {
				tags = failed
			}
			lines = append(lines, root(id, i*step+h, tags))
			n, _ := files[h].WriteString(lines[len(lines)-1])
			size += n
		}
		if tags == failed {
			want[id] = checksum(lines...)
		}
	}
	var texts []string
	for h := range files {
		texts = append(texts, files[h].String())
	}
	require.Greater(t, size, 24<<20)
	requireReport(t, runFiles(t, written(t, want, texts...).files, bySpanTime, "processors::tailbatch::max_memory_mib: 8"), want)
}

func TestSpanTimeOverThreeProcesses(t *testing.T) {
	computes(t)
	first, last := root("a", 1, fine), root("a", 30*second+1, failed)
	d := written(t, gen.Answers{"a": checksum(first, last)}, first, filler(3*gen.Window)+last)
	cfg := contestOn(t, d)
	cfg.FilterArgs = config(bySpanTime, "processors::tailbatch::window::lines: 0")
	win(t, cfg)
}

func TestLineBehindTheDisorderFails(t *testing.T) {
	computes(t)
	late := root("a", 10*second, failed)
	d := written(t, gen.Answers{"a": checksum(late)}, header+root("b", 50*second, fine)+late)
	requireFailure(t, runFiles(t, d.files, bySpanTime), d.files[0]+": line 3: starts 40s before an earlier line", "window::disorder")
	requireReport(t, runFiles(t, d.files, bySpanTime, "processors::tailbatch::window::disorder: 40s"), d.want)
}

func TestLateSpanOfAKeptTrace(t *testing.T) {
	computes(t)
	first, whole := root("abc", 1, failed), root("d", 2, failed)
	marked := gen.Answers{"abc": "incomplete", "d": checksum(whole)}
	for name, gap := range map[string]int{"by one line": gen.Window + 1, "by five windows": 5 * gen.Window} {
		t.Run(name, func(t *testing.T) {
			late := root("abc", 3, fine)
			d := written(t, gen.Answers{"abc": checksum(first, late), "d": checksum(whole)}, first+whole, filler(gap)+late)
			solveBothWays(t, d, checkWindow)
			requireFailure(t, runFiles(t, d.files, trustWindow), "trace abc", "window::lines (20000)", "window::trust", "on_breach")
			lose(t, contestOn(t, d), "trace abc", "window::lines (20000)")

			exit := runFiles(t, d.files, trustWindow, markBreach)
			requireReport(t, exit, marked)
			require.Contains(t, exit.Stderr, "1 incomplete")

			wider := fmt.Sprintf("processors::tailbatch::window::lines: %d", gap)
			requireReport(t, runFiles(t, d.files, trustWindow, wider), d.want)
		})
	}
	t.Run("by span time", func(t *testing.T) {
		late := root("abc", 30*second+2, fine)
		d := written(t, gen.Answers{"abc": checksum(first, late), "d": checksum(whole)}, first+whole, late)
		requireReport(t, runFiles(t, d.files, bySpanTime), d.want)
		requireFailure(t, runFiles(t, d.files, bySpanTime, trustWindow), "trace abc", "window::span_time (30s)")
		requireReport(t, runFiles(t, d.files, bySpanTime, trustWindow, markBreach), marked)
	})
}

func TestSummaryCountsBrokenTraces(t *testing.T) {
	computes(t)
	child := func(trace, tags string) string {
		return fmt.Sprintf("%s|%d|77|66|10|shop|pay|10.0.0.1|%s\n", trace, epoch+9, tags)
	}
	whole, rooted := root("a", 1, failed), root("b", 2, failed)
	d := written(t, gen.Answers{"a": checksum(whole), "b": checksum(rooted, child("b", fine)), "c": checksum(child("c", failed))},
		whole+rooted, child("b", fine)+child("c", failed)+child("d", fine))
	summary := regexp.MustCompile(`^tailbatch: done in \S+: \d+ B read at .*/s, 5 spans, 0 malformed lines skipped, ` +
		`3 traces kept \(1 with no root, 2 with a missing parent, 0 incomplete\)\n$`)
	const quiet = "extensions::coordinator::job::progress_interval: 0s"

	exit := runFiles(t, d.files, quiet)
	requireReport(t, exit, d.want)
	require.Regexp(t, summary, exit.Stderr)
	cfg := contestOn(t, d)
	cfg.Args = config(quiet)
	for _, exit := range win(t, cfg).Exits {
		require.Contains(t, exit.Stderr, "5 spans, 0 malformed lines skipped, 3 traces kept (1 with no root, 2 with a missing parent, 0 incomplete)")
		require.Contains(t, exit.Stderr, "set window::trust to false")
	}
}

func TestProgressIsShownWhileTheJobRuns(t *testing.T) {
	waits(t)
	d, slow := small(t), newGate("/trace2.data")
	server := serve(t, 0, slow.wrap(testbed.FileServer(d.dir())))
	process := start(t, filesSpec([]string{d.files[0], server.URL("trace2.data")}, busyConsole, waitForSource))
	running := regexp.MustCompile(`tailbatch: [\d.]+ KiB read, [\d.]+ (.i)?B/s, [1-9]\d+ traces kept\n`)
	eventually(t, func() bool { return running.MatchString(process.Stderr()) }, "a progress line")
	close(slow.open)
	requireReport(t, wait(t, process), d.want)
}

func TestProgressHasTimeLeftOnceSizesAreKnown(t *testing.T) {
	waits(t)
	d, slow := small(t), newGate("/report")
	server := serve(t, 0, slow.wrap(new(inbox)))
	process := start(t, filesSpec(d.files, busyConsole, "exporters::checksum::endpoint: "+server.URL("report")))
	awaitStderr(t, process, fmt.Sprintf("/s, 0s left, %d traces kept\n", len(d.want)))
	require.Regexp(t, `tailbatch: 1\.\d MiB of 1\.\d MiB read, `, process.Stderr())
	close(slow.open)
	require.NoError(t, wait(t, process).Failure())
}

func TestJobsPageShowsASlowSourceAndThenAStalledOne(t *testing.T) {
	waits(t)
	text, finish := root("a", 1, failed)+filler(99), make(chan struct{})
	server := serve(t, 0, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Length", fmt.Sprint(len(text)))
		_, _ = io.WriteString(w, text[:1000]) // the job reports a broken answer
		_ = http.NewResponseController(w).Flush()
		select {
		case <-finish:
			_, _ = io.WriteString(w, text[1000:])
		case <-r.Context().Done():
		}
	}))
	spec, page := filesSpec([]string{server.URL("slow.data")}, waitForSource), loopback(freePort(t))
	spec.Env = append(spec.Env, "STATUS_ENDPOINT="+page)
	process := start(t, spec)
	var html []byte
	eventually(t, func() bool {
		html, _ = testbed.Call(t.Context(), http.MethodGet, "http://"+page, "") // it is not there at first
		return bytes.Contains(html, []byte("slow.data has given nothing for"))
	}, "the page to name the source")
	require.Regexp(t, `read 1000 B of [\d.]+ KiB(?s:.*)B a second, which leaves about \d`, string(html))
	require.NotContains(t, string(html), "All is well")
	awaitStderr(t, process, "slow.data has given nothing for")
	close(finish)
	requireReport(t, wait(t, process), gen.Answers{"a": checksum(root("a", 1, failed))})
}

func TestWideTraceReachesAFarChecksumAndNoOtherExporterTwice(t *testing.T) {
	computes(t)
	first, last := root("abc", 1, failed), root("abc", 2, fine)
	cfg, file := contestOn(t, written(t, gen.Answers{"abc": checksum(first, last)}, first, filler(3*gen.Window)+last)), filepath.Join(t.TempDir(), "spans.json")
	cfg.FilterArgs = config(checkWindow, "receivers::tracefile::attributes: both")
	cfg.Customize = backendArgs("exporters::file::path: "+file, "service::pipelines::traces::exporters: [checksum, file]")
	win(t, cfg)
	assert.Equal(t, 2, strings.Count(readFile(t, file), `"startTimeUnixNano"`))
	assert.NotContains(t, readFile(t, file), "tailbatch.bundle")
}

func TestChecksumBehindAProcessorTakesAWideTraceBack(t *testing.T) {
	computes(t)
	other := root("d", 2, failed)
	d := written(t, gen.Answers{"d": checksum(other)}, root("abc", 1, failed)+other+filler(3*gen.Window)+root("abc", 3, "bad=1"))
	requireReport(t, runFiles(t, d.files,
		"processors::tailbatch::policies: [{name: errors, type: status_code, status_code: {status_codes: [ERROR]}}, "+
			"{name: bad, type: drop, drop: {drop_sub_policy: [{type: string_attribute, string_attribute: {key: bad, values: ['1']}}]}}]",
		"processors::resource::attributes: [{key: k, value: v, action: upsert}]", "service::pipelines::traces::processors: [tailbatch, resource]"), d.want)
}
