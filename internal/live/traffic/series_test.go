package traffic_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/tailbatch/tailbatch/internal/lab/corpus"
	"github.com/tailbatch/tailbatch/internal/live/traffic"
)

func TestOddSpansAreCountedAndHarmless(t *testing.T) {
	f := newFleet(t, 1, usualConfig(), 1<<30)
	f.add(one("shop", "caf\xe9"))
	f.add(one("shop", "caf\xff"))
	f.add(one("shop", "no start", func(span ptrace.Span) { span.SetStartTimestamp(0) }))
	f.add(one("shop", "backwards", func(span ptrace.Span) { span.SetEndTimestamp(1) }))
	f.add(one("", strings.Repeat("é", 1<<20)))
	points := f.points()
	assert.InDelta(t, 5, points.Sum(calls), 0)
	assert.InDelta(t, 2, points.Sum(calls, "span.name:caf\ufffd "), 0)
	assert.InDelta(t, 1, points.Sum(calls, "unknown_service"), 0)
	assert.InDelta(t, 15, points.Sum("duration", " sum"), 0)
	assert.EqualValues(t, 4, f.nodes[0].Stats().Series)
	for name := range points {
		assert.True(t, utf8.ValidString(name) && len(name) < 2000)
	}
}

func TestSeriesBeginsAtZero(t *testing.T) {
	f := newFleet(t, 1, usualConfig(), 1<<30)
	f.add(one("shop", "pay"))
	for _, want := range []float64{0, 1} {
		assert.Equal(t, want == 0, f.nodes[0].HasNewSeries())
		points := corpus.Points{}
		for metrics := range f.nodes[0].Report(f.now) {
			points.Add(metrics)
		}
		assert.NotEmpty(t, points)
		assert.InDelta(t, want, points.Sum(calls), 0)
		assert.InDelta(t, want, points.Sum("duration", " count"), 0)
	}
}

func TestFractionalWeightIsRightOnAverage(t *testing.T) {
	f := newFleet(t, 1, usualConfig(), 1<<30)
	for range 3000 {
		f.add(one("shop", "pay", func(span ptrace.Span) { span.TraceState().FromRaw("ot=th:4") }))
	}
	assert.InDelta(t, 4000, f.points().Sum(calls), 200)
}

func TestOneServiceCannotTakeAllTheSeries(t *testing.T) {
	const limit, names = 16 << 20, 5000
	f := newFleet(t, 1, usualConfig(), limit)
	n := f.nodes[0]
	for i := range names {
		f.add(one("leaky", fmt.Sprint("GET /user/", i), func(span ptrace.Span) { span.Status().SetCode(ptrace.StatusCode(i % 2 * 2)) }))
	}
	f.add(one("quiet", "pay"))
	points := f.points()
	assert.InDelta(t, names/2, points.Sum(calls, "service.name:leaky", "STATUS_CODE_ERROR"), 0)
	assert.InDelta(t, 1, points.Sum(calls, "span.name:pay"), 0)
	assert.InDelta(t, n.Stats().Overflown, points.Sum(calls, "otel.metric.overflow:true"), 0)
	require.ErrorContains(t, n.Stats().SeriesBlame, `"leaky"`)

	for i := range names {
		f.add(one(fmt.Sprint("pod-", i), "pay"))
	}
	assert.InDelta(t, 2*names+1, f.points().Sum(calls), 0)
	assert.Less(t, n.account.Used(), limit/4+limit/64)

	f.now = f.now.Add(time.Hour)
	f.pass(tick)
	f.add(one("new", "pay"))
	gone := slices.Collect(n.Report(f.now))[0].ResourceMetrics().At(0).ScopeMetrics().At(0).Metrics().At(0).Sum().DataPoints().At(0)
	assert.True(t, gone.Flags().NoRecordedValue())
	f.add(one("new", "pay"))
	assert.InDelta(t, 1, f.points().Sum(calls, "service.name:new", "span.name:pay"), 0, "idle series did not give way")
	assert.Less(t, n.account.Used(), limit/64)
}

func TestReloadKeepsCountsUnlessTheirMeaningChanges(t *testing.T) {
	f := newFleet(t, 1, usualConfig(), 1<<30)
	f.add(one("shop", "pay", func(span ptrace.Span) { span.SetKind(ptrace.SpanKindServer) }))
	before, used := f.points(), f.nodes[0].account.Used()
	f.reload(0, usualConfig())
	assert.Empty(t, before.Differences(f.points()))
	assert.Equal(t, used, f.nodes[0].account.Used())

	other := usualConfig()
	other.Spans.Histogram.Explicit.Buckets = []time.Duration{time.Second}
	f.reload(0, other)
	assert.Zero(t, f.points().Sum(calls))
	assert.InDelta(t, 1, f.points().Sum(requests), 0)
}

func TestExemplarStaysUntilANewerOneOfItsBucket(t *testing.T) {
	f := newFleet(t, 1, usualConfig(), 1<<30)
	span := func(trace byte, start, length time.Duration) ptrace.Traces {
		return one("shop", "pay", func(span ptrace.Span) {
			span.SetTraceID(pcommon.TraceID{trace})
			span.SetStartTimestamp(pcommon.Timestamp(1e18 + start))
			span.SetEndTimestamp(pcommon.Timestamp(1e18 + start + length))
		})
	}
	export := func(td ptrace.Traces) (traces []byte) {
		f.add(td)
		f.nodes[0].NoteExported(encode(td), f.now)
		f.add(span(99, time.Hour, time.Millisecond)) // it is dropped
		for _, e := range f.report(f.nodes[0])[0].ResourceMetrics().At(0).ScopeMetrics().At(0).Metrics().At(1).Histogram().DataPoints().At(0).Exemplars().All() {
			traces = append(traces, e.TraceID()[0])
		}
		return traces
	}
	assert.Equal(t, []byte{1}, export(span(1, time.Minute, time.Millisecond)))
	assert.Equal(t, []byte{1, 2}, export(span(2, time.Minute, time.Second)))
	assert.Equal(t, []byte{1, 2}, export(span(3, 0, time.Millisecond)))
	assert.Equal(t, []byte{4, 2}, export(span(4, 2*time.Minute, time.Millisecond)))
}

func TestSettingsThatWouldBreakAScrapeAreRefused(t *testing.T) {
	for want, edit := range map[string]func(*traffic.SpanMetrics){
		`"span_name"`: func(c *traffic.SpanMetrics) { c.Dimensions = []traffic.Dimension{{Name: "span_name"}} },
		`"http_method"`: func(c *traffic.SpanMetrics) {
			c.Dimensions = []traffic.Dimension{{Name: "http.method"}, {Name: "http_method"}}
		},
		"rising order": func(c *traffic.SpanMetrics) { c.Histogram.Explicit.Buckets = []time.Duration{time.Second, time.Second} },
		"with a unit":  func(c *traffic.SpanMetrics) { c.Histogram.Explicit.Buckets = []time.Duration{2, 4} },
		"ms or s":      func(c *traffic.SpanMetrics) { c.Histogram.Unit = "us" },
	} {
		c := traffic.DefaultSpanMetrics()
		require.NoError(t, c.Validate())
		edit(&c)
		assert.ErrorContains(t, c.Validate(), want)
	}
}

func TestServiceAtItsLimitRecoversOnceItsNamesAreMended(t *testing.T) {
	config := usualConfig()
	config.Spans.AggregationCardinalityLimit = 10
	f := newFleet(t, 1, config, 1<<30)
	f.add(one("quiet", "pay"))
	for i := range 20 {
		f.add(one("leaky", fmt.Sprint("GET /user/", i)))
	}
	f.report(f.nodes[0])
	f.now = f.now.Add(time.Hour)
	f.pass(tick)
	for range 2 {
		f.add(one("leaky", "GET /user/{id}"))
		f.report(f.nodes[0])
	}
	assert.InDelta(t, 1, f.points().Sum(calls, "{id}"), 0)
	assert.InDelta(t, 1, f.points().Sum(calls, "quiet"), 0)
}
