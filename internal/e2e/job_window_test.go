//go:build unix

package e2e

import (
	"fmt"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tailbatch/tailbatch/internal/lab/gen"
	"github.com/tailbatch/tailbatch/internal/lab/testbed"
)

const (
	second      = 1_000_000
	bySpanTime  = "processors::tailbatch::window::span_time: 30s"
	markBreach  = "exporters::checksum::on_breach: mark"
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
			d := written(t, marked, first+whole, filler(gap)+late)
			requireFailure(t, runFiles(t, d.files), "trace abc", "window::lines (20000)", "on_breach")
			lose(t, contestOn(t, d), "trace abc", "window::lines (20000)")

			exit := runFiles(t, d.files, markBreach)
			requireReport(t, exit, marked)
			require.Contains(t, exit.Stderr, "1 incomplete")

			wider := fmt.Sprintf("processors::tailbatch::window::lines: %d", gap)
			requireReport(t, runFiles(t, d.files, wider), gen.Answers{"abc": checksum(first, late), "d": checksum(whole)})
		})
	}
	t.Run("by span time", func(t *testing.T) {
		d := written(t, marked, first+whole, root("abc", 30*second+2, fine))
		requireFailure(t, runFiles(t, d.files, bySpanTime), "trace abc", "window::span_time (30s)")
		requireReport(t, runFiles(t, d.files, bySpanTime, markBreach), marked)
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
		`3 traces kept \(1 with no root, 2 with a missing parent, 0 incomplete\)\ntailbatch: .*window::whole.*\n$`)
	const quiet = "extensions::coordinator::job::progress_interval: 0s"

	exit := runFiles(t, d.files, quiet)
	requireReport(t, exit, d.want)
	require.Regexp(t, summary, exit.Stderr)
	cfg := contestOn(t, d)
	cfg.Args = config(quiet)
	for _, exit := range win(t, cfg).Exits {
		require.Contains(t, exit.Stderr, "5 spans, 0 malformed lines skipped, 3 traces kept (1 with no root, 2 with a missing parent, 0 incomplete)")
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
