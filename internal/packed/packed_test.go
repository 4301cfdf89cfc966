package packed_test

import (
	"bytes"
	"math/rand/v2"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/ptrace"
	"pgregory.net/rapid"

	"github.com/tailbatch/tailbatch/internal/packed"
	"github.com/tailbatch/tailbatch/internal/policy/policytest"
)

func odd(id pcommon.TraceID) bool { return id[15]%2 == 1 }

func encode(t require.TestingT, td ptrace.Traces) []byte {
	otlp, err := new(ptrace.ProtoMarshaler).MarshalTraces(td)
	require.NoError(t, err)
	return otlp
}

// requireSelects compares Select with the same done on pdata.
func requireSelects(t require.TestingT, limit int, requests ...ptrace.Traces) {
	var otlp []byte
	for _, td := range requests {
		otlp = append(otlp, encode(t, td)...)
	}
	otlp, err := packed.Unpack(nil, packed.Pack(otlp))
	require.NoError(t, err)
	pieces, err := packed.Select(otlp, odd, limit)
	require.NoError(t, err)
	var got []ptrace.Traces
	for _, piece := range pieces {
		td, err := new(ptrace.ProtoUnmarshaler).UnmarshalTraces(piece.OTLP)
		require.NoError(t, err)
		require.Equal(t, piece.Spans, td.SpanCount())
		require.True(t, piece.Spans == 1 || limit > 1, "a piece passes the limit only for one span")
		got = append(got, td)
	}
	require.Equal(t, policytest.Flatten(odd, requests...), policytest.Flatten(nil, got...))
}

func TestSelectTakesSpansWithAllAroundThem(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		requests := rapid.SliceOfN(policytest.Traces(policytest.Small()), 0, 3).Draw(t, "requests")
		for _, td := range requests {
			rs := td.ResourceSpans().At(0)
			rs.SetSchemaUrl("https://example.com/resource")
			rs.ScopeSpans().At(0).SetSchemaUrl("https://example.com/scope")
			rs.ScopeSpans().At(0).Spans().At(0).Links().AppendEmpty().SetTraceID(pcommon.TraceID{15: 1})
		}
		requireSelects(t, rapid.SampledFrom([]int{1, 300, 1 << 20}).Draw(t, "limit"), requests...)
	})
}

func TestSelectOnTheCorpus(t *testing.T) { requireSelects(t, 1<<20, policytest.DemoCorpus(t)) }

// Select must survive any bytes, and be right about whatever pdata can read and has written again.
func FuzzSelect(f *testing.F) {
	f.Add(encode(f, policytest.Traces(policytest.Small()).Example(1)))
	f.Add([]byte{0x0a, 0x04, 0x12, 0x02, 0x12, 0x7f})
	f.Fuzz(func(t *testing.T, data []byte) {
		if pieces, err := packed.Select(data, odd, 100); err != nil {
			require.Empty(t, pieces)
		}
		td, err := new(ptrace.ProtoUnmarshaler).UnmarshalTraces(data)
		if err == nil {
			requireSelects(t, 100, td)
		}
	})
}

func TestHeldOutlastsCollections(t *testing.T) {
	for _, size := range []int{0, 100, 1 << 20} {
		noise := make([]byte, size)
		_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
		for range 5 {
			held := packed.Hold(packed.Pack(noise))
			runtime.GC() // which gives back the one before
			got, err := held.Unpack(nil)
			require.NoError(t, err)
			require.True(t, bytes.Equal(noise, got))
			require.Equal(t, packed.Pack(noise), held.Copy())
			require.Greater(t, held.Size(), size)
		}
	}
}
