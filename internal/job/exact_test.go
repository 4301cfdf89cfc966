//go:build unix

package job_test

import (
	"bytes"
	"cmp"
	"context"
	"crypto/md5"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/klauspost/compress/gzip"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/consumer"
	"go.opentelemetry.io/collector/consumer/consumertest"
	"go.opentelemetry.io/collector/exporter"
	"go.opentelemetry.io/collector/exporter/exportertest"
	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/ptrace"
	"go.opentelemetry.io/collector/processor"
	"go.opentelemetry.io/collector/processor/processortest"
	"go.opentelemetry.io/collector/receiver"
	"go.opentelemetry.io/collector/receiver/receivertest"
	"pgregory.net/rapid"

	checksum "github.com/tailbatch/tailbatch/exporter/checksum"
	"github.com/tailbatch/tailbatch/internal/evidence"
	"github.com/tailbatch/tailbatch/internal/job/jobtest"
	"github.com/tailbatch/tailbatch/internal/job/line"
	"github.com/tailbatch/tailbatch/internal/otlp"
	"github.com/tailbatch/tailbatch/processor/tailbatch"
	tracefile "github.com/tailbatch/tailbatch/receiver/tracefile"
)

// These tests run whole jobs, with the real components, on traces of any length, and compare them with a reader that holds everything.

const (
	errorPolicy = `{name: errors, type: status_code, status_code: {status_codes: [ERROR]}}`
	longPolicy  = `{name: long, type: span_count, span_count: {min_spans: 4}}`
)

// Under steadyPolicies, no further line can undo a keep.
var (
	steadyPolicies = []string{
		errorPolicy,
		errorPolicy + `, {name: share, type: probabilistic, probabilistic: {sampling_percentage: 30}}`,
		longPolicy,
		`{name: slow, type: latency, latency: {threshold_ms: 9000}}`,
		`{name: both, type: and, and: {and_sub_policy: [` + errorPolicy + `, ` + longPolicy + `]}}`,
	}
	otherPolicies = []string{
		errorPolicy + `, {name: veto, type: drop, drop: {drop_sub_policy: [` + longPolicy + `]}}`,
		`{name: clean, type: not, not: {not_sub_policy: ` + errorPolicy + `}}`,
		`{name: rate, type: rate_limiting, rate_limiting: {spans_per_second: 3}}`,
	}
)

type fileLine struct {
	trace, text string
	// position is what the window goes by.
	position, start int64
	isError         bool
}

// exactJob is a job's input and its settings.
type exactJob struct {
	files             [][]fileLine
	policies, window  string
	isSteady, isWhole bool
}

func drawJob(t *rapid.T) exactJob {
	j := exactJob{policies: rapid.SampledFrom(slices.Concat(steadyPolicies, otherPolicies)).Draw(t, "policies")}
	j.isSteady = slices.Contains(steadyPolicies, j.policies)
	width, byTime := rapid.IntRange(1, 40).Draw(t, "window"), rapid.Bool().Draw(t, "by time")
	j.window = fmt.Sprint("lines: ", width)
	if byTime {
		j.window = fmt.Sprintf("span_time: %dms", 100*width)
	}
	j.isWhole = rapid.IntRange(0, 4).Draw(t, "whole") == 0
	if j.isWhole {
		j.window, byTime = "whole: true", true // budgets then go by start times
	}
	// Long lines spread a file over several blocks and runs.
	pad := strings.Repeat("x", rapid.SampledFrom([]int{0, 30_000}).Draw(t, "padding"))
	random, reach := rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), 0)), rapid.SampledFrom([]int{2, 10, 1000}).Draw(t, "reach")
	for _, length := range rapid.SliceOfN(rapid.SampledFrom([]int{0, 3, 60, 140}), 1, 3).Draw(t, "files") {
		var file []fileLine
		for i := range length {
			trace := max(i/2-random.IntN(2), 0)
			if random.IntN(8) == 0 {
				trace = random.IntN(reach) + max(trace-reach/2, 0)
			}
			l := fileLine{trace: fmt.Sprintf("%x", uint64(trace%70+1)*0x9e3779b97f4a7c15), position: int64(i + 1), start: 1e15 + int64(i)*1e5, isError: random.IntN(12) == 0}
			if byTime {
				l.position = l.start
			}
			l.text = fmt.Sprintf("%s|%d|%x|0|1|s|n|h|pad=%s&error=%d", l.trace, l.start, 1+random.IntN(2), pad, map[bool]int{true: 1}[l.isError])
			file = append(file, l)
		}
		j.files = append(j.files, file)
	}
	return j
}

func (j exactJob) processorConfig(t *testing.T) *tailbatch.Config {
	return jobtest.Config(t, tailbatch.NewFactory(), fmt.Sprintf("coordinator: coordinator, policies: [%s], window: {%s}", j.policies, j.window)).(*tailbatch.Config)
}

// solve returns the report, and the number of kept lines. Traces draw on a budget in the order of their first positions, and then of their ids.
func (j exactJob) solve(t *testing.T) (report map[string]string, keptLines int) {
	policies, err := j.processorConfig(t).Compile()
	require.NoError(t, err)
	all := slices.Concat(j.files...)
	slices.SortFunc(all, func(a, b fileLine) int {
		return cmp.Or(cmp.Compare(a.position, b.position), cmp.Compare(len(a.trace), len(b.trace)), cmp.Compare(a.trace, b.trace))
	})
	report = map[string]string{}
	budgets, seen := policies.NewBudgets(), map[string]bool{}
	for _, first := range all {
		if seen[first.trace] {
			continue
		}
		seen[first.trace] = true
		lines := slices.DeleteFunc(slices.Clone(all), func(l fileLine) bool { return l.trace != first.trace })
		spans, texts := line.NewSpanBuilder(line.SpanOptions{DurationUnit: time.Microsecond}), []string{}
		for _, l := range lines {
			spans.Add([]byte(l.text), l.isError)
			texts = append(texts, l.text+"\n")
		}
		var id pcommon.TraceID
		var whole evidence.Summary
		policies.Summarizer.Summarize(t.Context(), spans.Traces(), func(span ptrace.Span, s evidence.Summary) {
			id = span.TraceID()
			whole.Merge(s)
		})
		if policies.Rules.Decide(id, whole, budgets, time.Duration(whole.Start)).Kind == evidence.Keep {
			slices.Sort(texts) // the start times have one length
			report[first.trace] = fmt.Sprintf("%X", md5.Sum([]byte(strings.Join(slices.Compact(texts), ""))))
			keptLines += len(lines)
		}
	}
	return report, keptLines
}

// store returns the source of a file's lines, which is of a kind.
func store(t *testing.T, kind string, file []fileLine) string {
	var text bytes.Buffer
	for _, l := range file {
		text.WriteString(l.text + "\n")
	}
	path, data := filepath.Join(t.TempDir(), "lines."+kind), text.Bytes()
	switch kind {
	case "url", "url-without-ranges":
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if kind == "url" {
				w.Header().Set("ETag", `"1"`)
			} else {
				r.Header.Del("Range")
			}
			http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(data))
		}))
		t.Cleanup(server.Close)
		return server.URL
	case "pipe":
		require.NoError(t, syscall.Mkfifo(path, 0o600))
		go func() { _ = os.WriteFile(path, data, 0) }() // a job that fails may stop reading
		return path
	case "gz":
		var packed bytes.Buffer
		w, _ := gzip.NewWriterLevel(&packed, gzip.NoCompression) // the level is valid
		_, err := w.Write(data)
		require.NoError(t, errors.Join(err, w.Close()))
		data = packed.Bytes()
	}
	require.NoError(t, os.WriteFile(path, data, 0o600))
	return path
}

func start[C component.Component](t *testing.T, m jobtest.Member) func(C, error) C {
	return func(c C, err error) C {
		require.NoError(t, err)
		require.NoError(t, c.Start(t.Context(), m))
		t.Cleanup(func() { require.NoError(t, c.Shutdown(context.Background())) })
		return c
	}
}

// layout says how a job is run.
type layout struct {
	// sources are those of each member. The first member has the checksum exporter, if there is to be a report.
	sources [][]string
	report  bool
	// sink, if set, gets real spans too.
	sink     *consumertest.TracesSink
	exporter string
}

func (j exactJob) run(t *testing.T, l layout) (report map[string]string, err error) {
	log, path := jobtest.NewExchange(len(j.files)), filepath.Join(t.TempDir(), "report")
	var members []jobtest.Member
	var checksums consumer.Traces = consumertest.NewNop()
	for i, sources := range l.sources {
		m := log.Join(t, fmt.Sprint("member", i))
		members = append(members, m)
		if f := checksum.NewFactory(); i == 0 && l.report {
			checksums = start[exporter.Traces](t, m)(f.CreateTraces(t.Context(), exportertest.NewNopSettings(f.Type()), jobtest.Config(t, f, fmt.Sprintf("path: %q, %s", path, l.exporter))))
		}
		next, attributes := checksums, "bundle"
		if l.sink != nil {
			attributes = "raw_line"
			next, err = consumer.NewTraces(func(ctx context.Context, td ptrace.Traces) error {
				return errors.Join(checksums.ConsumeTraces(ctx, td), l.sink.ConsumeTraces(ctx, td))
			})
			require.NoError(t, err)
		}
		samplers, readers := tailbatch.NewFactory(), tracefile.NewFactory()
		settings := processortest.NewNopSettings(samplers.Type())
		settings.ID = component.NewID(samplers.Type())
		sampler := start[processor.Traces](t, m)(samplers.CreateTraces(t.Context(), settings, j.processorConfig(t), next))
		config := jobtest.Config(t, readers, fmt.Sprintf(`sources: ["%s"], emit: blocks, attributes: %s`, strings.Join(sources, `", "`), attributes))
		start[receiver.Traces](t, m)(readers.CreateTraces(t.Context(), receivertest.NewNopSettings(readers.Type()), config, sampler))
		m.Start()
	}
	for _, m := range members {
		err = errors.Join(err, m.Outcome(t))
	}
	if text, readErr := os.ReadFile(path); readErr == nil {
		require.NoError(t, err, "a job that fails must leave no report")
		require.NoError(t, json.Unmarshal(text, &report))
	}
	return report, err
}

// keptLines counts the spans of single lines, of which none may come twice.
func keptLines(t *testing.T, sink *consumertest.TracesSink) (lines, bundles int) {
	seen := map[[2]int64]bool{}
	for _, td := range sink.AllTraces() {
		otlp.Walk(td, []string{line.StreamKey, line.LineKey}, func(s *otlp.Span, _ ptrace.Span) {
			key := [2]int64{s.Attributes[0].Int, s.Attributes[1].Int}
			if s.Name == line.BundleKey {
				bundles++
				return
			}
			require.False(t, seen[key], "line %v came twice", key)
			seen[key] = true
		})
	}
	return len(seen), bundles
}

func TestJobAgreesWithANaiveReaderOnTracesOfAnyLength(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		j, l := drawJob(rt), layout{report: true, sources: make([][]string, 1)}
		hasPipe := false
		for i := range j.files {
			kind := rapid.SampledFrom([]string{"data", "data", "data", "gz", "url", "url-without-ranges", "pipe"}).Draw(rt, "kind")
			if kind == "pipe" && j.isWhole {
				kind = "data"
			}
			hasPipe = hasPipe || kind == "pipe"
			if i > 0 && rapid.Bool().Draw(rt, "on another member") {
				l.sources = append(l.sources, nil)
			}
			l.sources[len(l.sources)-1] = append(l.sources[len(l.sources)-1], kind)
		}
		if rapid.Bool().Draw(rt, "real spans") {
			l.sink, l.report = new(consumertest.TracesSink), rapid.Bool().Draw(rt, "report")
		}
		ok := t.Run("", func(t *testing.T) {
			n := 0
			for _, sources := range l.sources {
				for i := range sources {
					sources[i] = store(t, sources[i], j.files[n])
					n++
				}
			}
			want, wantLines := j.solve(t)
			report, err := j.run(t, l)
			switch {
			case err != nil && hasPipe && strings.Contains(err.Error(), "pipe"):
				require.Regexp(t, `lines\.pipe: trace [0-9a-f]+ is wider than window::.*save the input to a file`, err)
				return
			case err != nil && l.sink != nil && !j.isSteady && !j.isWhole:
				require.Regexp(t, `trace [0-9a-f]+ has been exported.*window::whole`, err)
				return
			}
			require.NoError(t, err)
			if l.report {
				require.Equal(t, want, report)
			}
			if l.sink != nil {
				lines, bundles := keptLines(t, l.sink)
				require.Equal(t, wantLines, lines)
				require.True(t, bundles == 0 || l.report && len(l.sources) > 1, "bundles belong in a pipeline only on their way to another member")
			}
		})
		require.True(rt, ok)
	})
}

// wideJob is one file of several runs, whose first and last lines are of one trace, and the only errors.
func wideJob(firstIsError, lastIsError bool) exactJob {
	file := make([]fileLine, 300)
	for i := range file {
		l := fileLine{trace: fmt.Sprintf("%x", 0x1000+i), position: int64(i + 1), start: 1e15 + int64(i)}
		if i == 0 || i == len(file)-1 {
			l.trace, l.isError = "abc", i == 0 && firstIsError || i > 0 && lastIsError
		}
		l.text = fmt.Sprintf("%s|%d|1|0|1|s|n|h|pad=%s&error=%d", l.trace, l.start, strings.Repeat("x", 40_000), map[bool]int{true: 1}[l.isError])
		file[i] = l
	}
	return exactJob{files: [][]fileLine{file}, policies: errorPolicy, window: "lines: 10"}
}

func TestOnlyTheRunsOfAWideTraceAreReadAgain(t *testing.T) {
	for name, j := range map[string]exactJob{"an early line": wideJob(false, true), "a late line": wideJob(true, false)} {
		t.Run(name, func(t *testing.T) {
			data, err := os.ReadFile(store(t, "data", j.files[0]))
			require.NoError(t, err)
			var mu sync.Mutex
			var offsets []int
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				var from int
				_, _ = fmt.Sscanf(r.Header.Get("Range"), "bytes=%d-", &from) // without one it is 0
				mu.Lock()
				offsets = append(offsets, from)
				mu.Unlock()
				w.Header().Set("ETag", `"1"`)
				http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(data))
			}))
			defer server.Close()
			want, _ := j.solve(t)
			report, err := j.run(t, layout{report: true, sources: [][]string{{server.URL}}})
			require.NoError(t, err)
			require.Equal(t, want, report)
			mu.Lock()
			defer mu.Unlock()
			require.Greater(t, offsets[len(offsets)-1], len(data)-2<<20, "the second reading goes straight to the last run")
		})
	}
}

func TestAWideTraceInAPipeFailsTheJobOrIsMarked(t *testing.T) {
	for _, j := range []exactJob{wideJob(false, true), wideJob(true, false)} {
		_, err := j.run(t, layout{report: true, sources: [][]string{{store(t, "pipe", j.files[0])}}})
		require.ErrorContains(t, err, "trace abc is wider than window::lines (10), and a pipe cannot be read again")

		report, err := j.run(t, layout{report: true, exporter: "on_breach: mark", sources: [][]string{{store(t, "pipe", j.files[0])}}})
		require.NoError(t, err)
		require.Equal(t, map[string]string{"abc": "incomplete"}, report)
	}
}

func TestASourceThatChangesBeforeTheSecondReadingFailsTheJob(t *testing.T) {
	j := wideJob(false, true)
	data, err := os.ReadFile(store(t, "data", j.files[0]))
	require.NoError(t, err)
	var requests atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = w.Write(bytes.Replace(data, []byte("pad=x"), []byte("pad=y"), min(int(requests.Add(1))-1, 1))) // the job reports a broken answer
	}))
	defer server.Close()
	_, err = j.run(t, layout{report: true, sources: [][]string{{server.URL}}})
	require.ErrorContains(t, err, "on the second reading: it has changed since the first")
}
