package line_test

import (
	"encoding/binary"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/tailbatch/tailbatch/internal/job/line"
	"github.com/tailbatch/tailbatch/internal/otlp"
)

type keptLine struct {
	stream uint64
	reread bool
	number int64
	text   string
}

func linesOf(t *testing.T, bundles []line.Bundle) (lines []keptLine) {
	for _, b := range bundles {
		require.NoError(t, b.Each(func(number int64, text []byte) error {
			lines = append(lines, keptLine{b.Stream, b.Reread, number, string(text)})
			return nil
		}))
	}
	return lines
}

// decodeBundles reads a request as a stock collector would.
func decodeBundles(t *testing.T, request []byte) (bundles []line.Bundle) {
	td, err := new(ptrace.ProtoUnmarshaler).UnmarshalTraces(request)
	require.NoError(t, err)
	otlp.Walk(td, nil, func(_ *otlp.Span, span ptrace.Span) {
		attrs := span.Attributes().AsRaw()
		bundles = append(bundles, line.Bundle{Stream: uint64(attrs[line.StreamKey].(int64)), Reread: attrs[line.RereadKey] == true, Lines: attrs[line.BundleKey].([]byte)})
	})
	return bundles
}

func bundled(lines ...keptLine) *line.Bundler {
	bundler := line.NewBundler(nil)
	for _, l := range lines {
		bundler.Add(l.stream, l.reread, l.number, []byte(l.text))
	}
	return bundler
}

func TestBundlesGiveBackEachStreamsLines(t *testing.T) {
	want := []keptLine{{1, false, 1, "a"}, {1, false, 1 << 40, "caf\xe9\r"}, {1<<63 + 5, false, 3, strings.Repeat("x", 300)}, {1, false, 1<<40 + 1, "b"}, {1, true, 2, "c"}}
	bundler := bundled(want...)
	require.False(t, bundler.Fits(make([]byte, 1<<20)))
	require.True(t, bundled().Fits(make([]byte, 2<<20)), "a long line goes alone")

	bundles := line.ReadBundles(bundler.OTLP())
	require.Len(t, bundles, 4)
	require.Equal(t, want, linesOf(t, bundles))
	require.Equal(t, bundles, decodeBundles(t, bundler.OTLP()))
	for _, b := range bundles {
		b.Lines = b.Lines[:len(b.Lines)-1]
		require.ErrorContains(t, b.Each(func(int64, []byte) error { return nil }), "changed on its way")
	}
	require.Nil(t, line.ReadBundles(bundler.OTLP()[:len(bundler.OTLP())-1]))
}

func FuzzReadBundles(f *testing.F) {
	f.Add(bundled(keptLine{1, false, 1, "ab"}, keptLine{2, true, 128, "c"}).OTLP())
	f.Fuzz(func(t *testing.T, request []byte) {
		for i, b := range line.ReadBundles(request) {
			decoded := decodeBundles(t, request)[i]
			require.Equal(t, []any{decoded.Stream, decoded.Reread, string(decoded.Lines)}, []any{b.Stream, b.Reread, string(b.Lines)})
			left := len(b.Lines)
			_ = b.Each(func(number int64, text []byte) error {
				left -= 2 + len(text)
				require.Positive(t, number)
				require.GreaterOrEqual(t, left, 0)
				return nil
			})
		}
	})
}

func FuzzHead(f *testing.F) {
	for _, head := range []string{"1|2|3|", "0123456789abcdefABCDEF0123456789|1590216545123456|fedcba9876543210|1234567a", "123456789|12345678|abcdefg12|0", "123456789abcdef|1234567:9|1|00000000000000000"} {
		f.Add(head)
	}
	f.Fuzz(func(t *testing.T, head string) {
		if strings.Count(head, "|") != 3 {
			return
		}
		text := []byte(head + "|1|s|n|h|")
		want, err := line.Parse(text)
		var got line.Head
		require.Equal(t, err == nil, got.Read(text))
		if err == nil {
			require.Equal(t, line.Head{TraceID: want.TraceID, Start: want.Start, SpanID: binary.BigEndian.Uint64(want.SpanID[:]), ParentID: binary.BigEndian.Uint64(want.ParentID[:])}, got)
		}
	})
}
