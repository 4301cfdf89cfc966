package whatif_test

import (
	"archive/tar"
	"bytes"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/tailbatch/tailbatch/internal/lab/whatif"
)

const (
	keepErrors = "{name: errors, type: status_code, status_code: {status_codes: [ERROR]}}"
	keepSlow   = "{name: slow, type: latency, latency: {threshold_ms: 500}}"
	dropHealth = "{name: health, type: drop, drop: {drop_sub_policy: [{type: string_attribute, string_attribute: {key: path, values: [/health]}}]}}"
	onErrors   = "processors: {tailbatch: {decision_wait: 5s, policies: [" + keepErrors + "]}}"
)

// line is a request of one span, which ends at a time. Its kind is "!" for an error, "s" for a slow one, or "h" for a health check.
func line(service string, trace int, ends time.Duration, kind string) string {
	td := ptrace.NewTraces()
	rs := td.ResourceSpans().AppendEmpty()
	rs.Resource().Attributes().PutStr("service.name", service)
	span := rs.ScopeSpans().AppendEmpty().Spans().AppendEmpty()
	span.SetTraceID(pcommon.TraceID{1, 14: byte(trace >> 8), 15: byte(trace)})
	span.SetEndTimestamp(pcommon.Timestamp(1_800_000_000*time.Second + ends))
	span.SetStartTimestamp(span.EndTimestamp() - 1)
	switch kind {
	case "!":
		span.Status().SetCode(ptrace.StatusCodeError)
	case "s":
		span.SetStartTimestamp(span.EndTimestamp() - pcommon.Timestamp(time.Second))
	case "h":
		span.Attributes().PutStr("path", "/health")
	}
	text, _ := new(ptrace.JSONMarshaler).MarshalTraces(td) // it has no way to fail
	return string(text) + "\n"
}

func file(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func run(t *testing.T, config, against string, files ...string) *whatif.Result {
	cfg, err := whatif.Config{Nodes: 3}, error(nil)
	cfg.Sampler, err = whatif.Load(t.Context(), []string{file(t, config)}, "")
	require.NoError(t, err)
	if against != "" {
		cfg.Against, err = whatif.Load(t.Context(), []string{file(t, against)}, "")
		require.NoError(t, err)
	}
	for _, text := range files {
		cfg.Files = append(cfg.Files, file(t, text))
	}
	result, err := whatif.Run(t.Context(), cfg)
	require.NoError(t, err)
	return result
}

// Two services each have a file, which covers five minutes. Of each ten traces one fails, one is slow, one is both, and one is a failed health check.
func TestAChangeAddsAndRemovesTraces(t *testing.T) {
	var front, back strings.Builder
	for i := range 300 {
		at := time.Duration(i) * time.Second
		front.WriteString(line("front", i, at, map[int]string{1: "s", 2: "s", 3: "h"}[i%10]))
		back.WriteString(line("back\x1b[2J", i, at+100*time.Millisecond, map[int]string{0: "!", 2: "!", 3: "!"}[i%10]))
	}
	t.Setenv("WAIT", "5s")
	r := run(t, `
exporters: {otlp: {headers: {key: "${file:/only/on/its/own/machine}"}}}
processors: {batch: , filter/noise: {}, tailbatch: {decision_wait: "${env:WAIT}", dry_run: true, record_policies: true, policies: [`+dropHealth+", "+keepErrors+", "+keepSlow+`]}}
service: {pipelines: {traces: {processors: [batch, filter/noise, tailbatch]}}}`,
		"processors: {tail_sampling/old: {decision_wait: 5s, num_traces: 9, policies: ["+keepErrors+"]}}", front.String(), back.String())

	assert.Equal(t, []int64{300, 600}, []int64{r.Received.Traces, r.Received.Spans})
	assert.Equal(t, []int64{90, 180, 90}, []int64{r.Config.Kept.Traces, r.Config.Kept.Spans, r.Against.Kept.Traces})
	var rows []string
	for _, p := range r.Config.Policies {
		rows = append(rows, fmt.Sprint(p.Name, " ", p.Kept.Traces, p.Kept.Spans, p.Only.Spans))
	}
	assert.Equal(t, []string{"health 0 0 0", "errors 60 120 60", "slow 30 60 60"}, rows)
	assert.EqualValues(t, 30, *r.Config.Policies[0].Vetoes)
	for _, s := range r.Config.Services {
		assert.Equal(t, []int64{300, 90, 90}, []int64{s.Received.Spans, s.Kept.Traces, s.Kept.Spans}, s.Name)
	}
	assert.Equal(t, r.Received.Bytes, r.Config.Services[0].Received.Bytes+r.Config.Services[1].Received.Bytes)
	assert.Equal(t, map[string]int64{"slow": 30}, r.Adds.ByPolicy)
	assert.Equal(t, map[string]int64{"errors": 30}, r.Removes.ByPolicy)
	assert.Equal(t, r.Config.Kept.Bytes-r.Against.Kept.Bytes, r.Adds.Bytes-r.Removes.Bytes)
	assert.Equal(t, "01000000000000000000000000000001", r.Adds.Examples[0])
	assert.Equal(t, "01000000000000000000000000000003", r.Removes.Examples[0])
	assert.EqualValues(t, 180, r.Config.Fleet.KeptSpans)
	assert.Positive(t, r.Config.Fleet.ExchangeBytes)

	var out bytes.Buffer
	require.NoError(t, r.Print(&out))
	for _, want := range []string{"It adds 30 traces, 60 spans", "ahead of it were not run: filter/noise.", "num_traces has no effect", `"back\x1b[2J"`} {
		assert.Contains(t, out.String(), want)
	}
}

func TestTheSpansOwnTimesDecide(t *testing.T) {
	const year = 365 * 24 * time.Hour
	steady := func(from time.Duration) (text string) {
		for i := range 10 {
			text += line("other", 100+i, from, "")
		}
		return text
	}
	for name, c := range map[string]struct {
		text string
		kept int64
	}{
		"within the window":    {line("a", 1, 0, "") + steady(0) + line("a", 1, 4*time.Second, "!"), 2},
		"after it":             {line("a", 1, 0, "") + steady(0) + line("a", 1, 6*time.Second, "!"), 1},
		"a clock that is fast": {line("a", 1, 0, "") + steady(0) + line("b", 1, year, "") + steady(time.Second) + line("a", 1, 2*time.Second, "!"), 3},
		"a clock that is slow": {line("a", 1, 0, "") + steady(0) + line("b", 1, -year, "") + steady(time.Second) + line("a", 1, 2*time.Second, "!"), 3},
		"years apart":          {line("a", 1, 0, "!") + steady(0) + line("a", 1, year, "") + line("a", 2, 2*year, "") + line("a", 2, 2*year, "!"), 3},
	} {
		assert.Equal(t, c.kept, run(t, onErrors, "", c.text).Config.Kept.Spans, name)
	}
	late := line("a", 1, 0, "") + steady(0) + line("a", 1, 5*time.Minute, "!")
	assert.EqualValues(t, 2, run(t, "processors: {tailbatch: {recall: {directory: /no/such/folder}, policies: ["+keepErrors+"]}}", "", late).Config.Kept.Spans)
}

// Each trace has an error half a minute after its first span, which a short window must lose whatever some clocks say.
func TestClocksThatAreAheadDoNotJoinTraces(t *testing.T) {
	for _, ahead := range []int{0, 5, 200} {
		var text strings.Builder
		for i := range 600 {
			text.WriteString(line("a", i, time.Duration(i)*time.Second, ""))
			if i >= 30 {
				text.WriteString(line("a", i-30, time.Duration(i)*time.Second, "!"))
			}
			if i == 10 {
				text.WriteString(strings.Repeat(line("fast", 1000, time.Hour, ""), ahead))
			}
		}
		r := run(t, onErrors, "", text.String())
		assert.EqualValues(t, 570, r.Config.Kept.Spans, ahead)
		assert.Equal(t, ahead == 200, strings.Contains(fmt.Sprint(r.Notes), "goes back"), ahead)
	}
}

func TestTheFilesInATarAreMergedByTime(t *testing.T) {
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	for _, kind := range []string{"", "!"} {
		var text strings.Builder
		for i := range 200 {
			text.WriteString(line("a", i, time.Duration(i)*time.Second, kind))
		}
		require.NoError(t, w.WriteHeader(&tar.Header{Name: "node" + kind, Size: int64(text.Len())}))
		_, err := io.WriteString(w, text.String())
		require.NoError(t, err)
	}
	require.NoError(t, w.Close())
	r := run(t, onErrors+"\nservice: {pipelines: '${file:elsewhere}'}", "", archive.String())
	assert.Equal(t, []int64{200, 400}, []int64{r.Received.Traces, r.Config.Kept.Spans})
}

func TestAFullWindowBoundsTheMemoryAndIsNoted(t *testing.T) {
	var text strings.Builder
	for i := range 6000 {
		text.WriteString(line("a", i, 0, map[int]string{0: "!"}[i%100]))
	}
	r := run(t, "processors: {tailbatch: {max_memory_mib: 1, decision_wait: 5s, policies: ["+keepErrors+"]}}", "", text.String(), "")
	assert.EqualValues(t, 60, r.Config.Kept.Traces)
	assert.LessOrEqual(t, r.Config.Memory, int64(1<<20))
	assert.Contains(t, r.Config.Notes[0], "fills max_memory_mib")
	assert.Contains(t, r.Notes[0], "has no span")
}

func TestAConfigThatCannotBeTriedSaysWhy(t *testing.T) {
	for config, want := range map[string]string{
		"processors: {batch: {}}":                                       "no tailbatch or tail_sampling",
		"processors: {tailbatch/a: {}, tail_sampling: {}}":              "from tail_sampling, tailbatch/a",
		"processors: {tailbatch: {decision_wait: 0s}}":                  "processors::tailbatch: decision_wait",
		"processors: {tailbatch: {polices: []}}":                        "polices",
		"processors: {tailbatch: {recall: {keep_for: 1ms}}}":            "keep_for must be",
		"processors: {tailbatch: {coordinator: c, window: {lines: 9}}}": "for jobs",
	} {
		_, err := whatif.Load(t.Context(), []string{file(t, config)}, "")
		assert.ErrorContains(t, err, want)
	}
	_, err := whatif.Load(t.Context(), []string{"preset:live-fleet", "yaml:processors::tailbatch::decision_wait: 1s"}, "")
	assert.NoError(t, err)
}

// A bucket that is full at the start lets 600 more through, so the total works out to 30 a second.
func TestTheSteadyRateIsTheBudgets(t *testing.T) {
	var traffic strings.Builder
	for i := range 6000 {
		traffic.WriteString(line("front", i, time.Duration(i)*10*time.Millisecond, ""))
	}
	const config = "processors: {tailbatch: {decision_wait: 10s, policies: [{name: budget, type: rate_limiting, rate_limiting: {spans_per_second: 20, burst_capacity: 600}}]}}"
	o := run(t, config, "", traffic.String()).Config
	assert.Greater(t, o.Kept.Spans, int64(27*60))
	assert.InDelta(t, 20, o.Rate.Steady, 1)
	assert.InDelta(t, 100, o.Rate.Peak, 20)
	assert.Contains(t, strings.Join(run(t, config, "", line("front", 1, 0, "")).Config.Notes, ""), "too short")
}
