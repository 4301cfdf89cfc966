package buffer_test

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/ptrace"
	"pgregory.net/rapid"

	"github.com/tailbatch/tailbatch/internal/lab/corpus"
	"github.com/tailbatch/tailbatch/internal/lab/replay"
	"github.com/tailbatch/tailbatch/internal/live/buffer"
	"github.com/tailbatch/tailbatch/internal/memory"
	"github.com/tailbatch/tailbatch/internal/policy/policytest"
)

func encode(t require.TestingT, td ptrace.Traces) []byte {
	otlp, err := new(ptrace.ProtoMarshaler).MarshalTraces(td)
	require.NoError(t, err)
	return otlp
}

func decode(t require.TestingT, otlp []byte) ptrace.Traces {
	td, err := new(ptrace.ProtoUnmarshaler).UnmarshalTraces(otlp)
	require.NoError(t, err)
	return td
}

// requireTakes sorts the traces in three by their ids, and compares what comes out with the same done on pdata.
func requireTakes(t require.TestingT, requests ...ptrace.Traces) {
	third := func(id pcommon.TraceID) uint32 { return uint32(id[15] % 3) }
	var otlp []byte
	var owners []uint32
	for _, td := range requests {
		otlp = append(otlp, encode(t, td)...)
		for span := range replay.Spans(td) {
			owners = append(owners, third(span.TraceID()))
		}
	}
	b := buffer.New(otlp, owners, 3)
	defer b.Unload()
	b.Move(0, buffer.Gone, nil)
	b.Move(1, buffer.Kept, nil)
	for i, state := range []buffer.State{buffer.Kept, buffer.Waiting, buffer.Kept} {
		b.Shrink()
		cut, marks, err := b.Take(state, b.Packed(), nil, nil)
		require.NoError(t, err)
		want := policytest.Flatten(func(id pcommon.TraceID) bool { return third(id) == uint32(i+1) }, requests...)
		require.Equal(t, want, policytest.Flatten(nil, decode(t, cut)))
		require.Len(t, marks, len(want))
	}
}

func TestTakeGivesSpansOnceWithAllAroundThem(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		requests := rapid.SliceOfN(policytest.Traces(policytest.Small()), 0, 3).Draw(t, "requests")
		for _, td := range requests {
			rs := td.ResourceSpans().At(0)
			rs.SetSchemaUrl("https://example.com/resource")
			rs.ScopeSpans().At(0).SetSchemaUrl("https://example.com/scope")
			rs.ScopeSpans().At(0).Spans().At(0).Links().AppendEmpty().SetTraceID(pcommon.TraceID{15: 1})
		}
		requireTakes(t, requests...)
	})
}

func TestTakeOnTheCorpus(t *testing.T) { requireTakes(t, corpus.Demo(t)) }

// Cut must survive any bytes, and be right about whatever pdata can read and has written again.
func FuzzCut(f *testing.F) {
	f.Add(encode(f, policytest.Traces(policytest.Small()).Example(1)))
	f.Add([]byte{0x0a, 0x04, 0x12, 0x02, 0x12, 0x7f})
	f.Fuzz(func(t *testing.T, data []byte) {
		buffer.Cut(nil, data, func(span int) bool { return span%2 == 0 })
		if td, err := new(ptrace.ProtoUnmarshaler).UnmarshalTraces(data); err == nil {
			requireTakes(t, td)
		}
	})
}

// noisy has spans that do not compress, each under a scope of its own.
func noisy(resourceBytes int, spanBytes ...int) ptrace.Traces {
	random, td := rand.NewChaCha8([32]byte{}), ptrace.NewTraces()
	put := func(m pcommon.Map, n int) {
		noise := make([]byte, n)
		_, _ = random.Read(noise)
		m.PutEmptyBytes("noise").FromRaw(noise)
	}
	rs := td.ResourceSpans().AppendEmpty()
	put(rs.Resource().Attributes(), resourceBytes)
	for _, n := range spanBytes {
		put(rs.ScopeSpans().AppendEmpty().Spans().AppendEmpty().Attributes(), n)
	}
	return td
}

func TestSplitBoundsPartsWithoutRepeatingALargeResource(t *testing.T) {
	sizes := make([]int, 300)
	for i := range sizes {
		sizes[i] = 10_000
	}
	sizes[77] = 2 * buffer.MaxBytes
	td := noisy(100, sizes...)
	var parts []ptrace.Traces
	buffer.Split(encode(t, td), len(sizes), func(otlp []byte, spans int) {
		parts = append(parts, decode(t, otlp))
		assert.Equal(t, spans, parts[len(parts)-1].SpanCount())
		assert.True(t, spans == 1 || len(otlp) <= buffer.MaxBytes, "%d spans in %d bytes", spans, len(otlp))
	})
	assert.Equal(t, policytest.Flatten(nil, td), policytest.Flatten(nil, parts...))

	whole, total := encode(t, noisy(500_000, sizes...)), 0
	buffer.Split(whole, len(sizes), func(otlp []byte, _ int) { total += len(otlp) })
	assert.Less(t, total, len(whole)*4/3)
}

func TestMemoryGoesBackWithoutACollection(t *testing.T) {
	before := memory.Mapped()
	b := buffer.New(encode(t, noisy(0, 400_000, 100_000)), []uint32{0, 1}, 2)
	assert.InDelta(t, 500_000, memory.Mapped()-before, 20_000)
	assert.GreaterOrEqual(t, int64(b.Bytes()), memory.Mapped()-before)
	b.Move(0, buffer.Gone, nil)
	b.Shrink()
	assert.InDelta(t, 100_000, memory.Mapped()-before, 20_000)
	b.Unload()
	assert.Equal(t, before, memory.Mapped())
}
