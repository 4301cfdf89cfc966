package otlp_test

import (
	"math"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/tailbatch/tailbatch/internal/lab/replay"
	"github.com/tailbatch/tailbatch/internal/otlp"
)

func TestScanAllocatesNothingAndGivesUpOnWeight(t *testing.T) {
	data, scanner, spans := encode(t, replay.Batched(replay.Generate(1), 1000)[0]), otlp.NewScanner([]string{"service.name", "url.path"}), 0
	count := func(*otlp.Span) error { //nolint:unparam // Scan sets the signature
		spans++
		return nil
	}
	assert.Zero(t, testing.AllocsPerRun(1, func() { _, _, _ = scanner.Scan(data, math.MaxInt, count) }))
	assert.Equal(t, 2000, spans)

	spans = 0
	_, _, err := scanner.Scan(data, otlp.Weight(data)/2, count)
	require.ErrorIs(t, err, otlp.ErrTooHeavy)
	assert.InDelta(t, 500, spans, 100)
}

func TestWeightCoversWhatDecodingTakes(t *testing.T) {
	many := func(add func(ptrace.SpanSlice)) ptrace.Traces {
		td := ptrace.NewTraces()
		spans := td.ResourceSpans().AppendEmpty().ScopeSpans().AppendEmpty().Spans()
		spans.AppendEmpty().Attributes().PutEmptySlice("list")
		for range 50_000 {
			add(spans)
		}
		return td
	}
	usual := ptrace.NewTraces()
	for seed := range uint64(10) {
		for _, td := range replay.Generate(seed) {
			td.ResourceSpans().MoveAndAppendTo(usual.ResourceSpans())
		}
	}
	heap := func() int {
		var stats runtime.MemStats
		runtime.GC()
		runtime.GC() // which empties the pools
		runtime.ReadMemStats(&stats)
		return int(stats.HeapAlloc)
	}
	for name, td := range map[string]ptrace.Traces{
		"usual":  usual,
		"spans":  many(func(s ptrace.SpanSlice) { s.AppendEmpty() }),
		"events": many(func(s ptrace.SpanSlice) { s.At(0).Events().AppendEmpty() }),
		"links":  many(func(s ptrace.SpanSlice) { s.At(0).Links().AppendEmpty() }),
		"values": many(func(s ptrace.SpanSlice) {
			list, _ := s.At(0).Attributes().Get("list")
			list.Slice().AppendEmpty().SetEmptyMap()
		}),
	} {
		data := encode(t, td)
		before := heap()
		decoded := decode(t, data)
		used := heap() - before
		assert.LessOrEqual(t, used, otlp.Weight(data), name)
		assert.Greater(t, 2*used, otlp.Weight(data), name)
		runtime.KeepAlive(decoded)
		runtime.KeepAlive(td)
	}
}

func BenchmarkScan(b *testing.B) {
	const spans = 1000
	data, scanner := encode(b, replay.Batched(replay.Generate(1), spans)[0]), otlp.NewScanner([]string{"service.name", "url.path"})
	var err error
	for b.Loop() {
		_, _, err = scanner.Scan(data, math.MaxInt, func(*otlp.Span) error { return nil })
	}
	require.NoError(b, err)
	b.ReportMetric(float64(b.Elapsed())/float64(b.N*spans), "ns/span")
}
