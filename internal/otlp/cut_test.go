package otlp_test

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/ptrace"
	"pgregory.net/rapid"

	"github.com/tailbatch/tailbatch/internal/lab/corpus"
	"github.com/tailbatch/tailbatch/internal/otlp"
	"github.com/tailbatch/tailbatch/internal/policy/policytest"
)

func encode(t require.TestingT, td ptrace.Traces) []byte {
	data, err := new(ptrace.ProtoMarshaler).MarshalTraces(td)
	require.NoError(t, err)
	return data
}

func decode(t require.TestingT, data []byte) ptrace.Traces {
	td, err := new(ptrace.ProtoUnmarshaler).UnmarshalTraces(data)
	require.NoError(t, err)
	return td
}

// requireCuts sorts the traces in three by their ids, and compares what comes out with the same done on pdata.
func requireCuts(t require.TestingT, requests ...ptrace.Traces) {
	third := func(id pcommon.TraceID) uint32 { return uint32(id[15] % 3) }
	var data []byte
	for _, td := range requests {
		data = append(data, encode(t, td)...)
	}
	ids := otlp.TraceIDs(data)
	for i := range uint32(3) {
		isWanted := func(id pcommon.TraceID) bool { return third(id) == i }
		cut := otlp.CutTraces(nil, data, isWanted)
		require.Equal(t, policytest.Flatten(isWanted, requests...), policytest.Flatten(nil, decode(t, cut)))
		require.Equal(t, cut, otlp.Cut(nil, data, func(span int) bool { return isWanted(ids[span]) }))
	}
}

func TestCutGivesSpansOnceWithAllAroundThem(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		requests := rapid.SliceOfN(policytest.Traces(policytest.Small()), 0, 3).Draw(t, "requests")
		for _, td := range requests {
			rs := td.ResourceSpans().At(0)
			rs.SetSchemaUrl("https://example.com/resource")
			rs.ScopeSpans().At(0).SetSchemaUrl("https://example.com/scope")
			rs.ScopeSpans().At(0).Spans().At(0).Links().AppendEmpty().SetTraceID(pcommon.TraceID{15: 1})
		}
		requireCuts(t, requests...)
	})
}

func TestCutOnTheCorpus(t *testing.T) { requireCuts(t, corpus.Demo(t)) }

// Cut must survive any bytes, and be right about whatever pdata can read and has written again.
func FuzzCut(f *testing.F) {
	f.Add(encode(f, policytest.Traces(policytest.Small()).Example(1)))
	f.Add([]byte{0x0a, 0x04, 0x12, 0x02, 0x12, 0x7f})
	f.Fuzz(func(t *testing.T, data []byte) {
		otlp.Cut(nil, data, func(span int) bool { return span%2 == 0 })
		otlp.CutTraces(nil, data, pcommon.TraceID.IsEmpty)
		otlp.CutTracesByEnd(nil, data, pcommon.TraceID.IsEmpty)
		if td, err := new(ptrace.ProtoUnmarshaler).UnmarshalTraces(data); err == nil {
			requireCuts(t, td)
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
	sizes[77] = 2 * otlp.MaxPartBytes
	td := noisy(100, sizes...)
	var parts []ptrace.Traces
	otlp.Split(encode(t, td), len(sizes), func(data []byte, spans int) {
		parts = append(parts, decode(t, data))
		assert.Equal(t, spans, parts[len(parts)-1].SpanCount())
		assert.True(t, spans == 1 || len(data) <= otlp.MaxPartBytes, "%d spans in %d bytes", spans, len(data))
	})
	assert.Equal(t, policytest.Flatten(nil, td), policytest.Flatten(nil, parts...))

	whole, total := encode(t, noisy(500_000, sizes...)), 0
	otlp.Split(whole, len(sizes), func(data []byte, _ int) { total += len(data) })
	assert.Less(t, total, len(whole)*4/3)
}
