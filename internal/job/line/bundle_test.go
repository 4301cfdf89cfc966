package line_test

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tailbatch/tailbatch/internal/job/line"
)

type keptLine struct {
	stream uint64
	number int64
	text   string
}

func TestBundlesGiveBackEachStreamsLines(t *testing.T) {
	want := []keptLine{{1, 1, "a"}, {1, 1 << 40, "caf\xe9\r"}, {1<<63 + 5, 3, string(bytes.Repeat([]byte("x"), 300))}, {1, 1<<40 + 1, "b"}}
	bundler := line.NewBundler()
	for _, l := range want {
		bundler.Add(l.stream, l.number, []byte(l.text))
	}
	require.False(t, bundler.Fits(make([]byte, 512<<10)))
	require.True(t, line.NewBundler().Fits(make([]byte, 1<<20)), "a long line goes alone")

	var got []keptLine
	spans := bundler.Traces().ResourceSpans().At(0).ScopeSpans().At(0).Spans()
	require.Equal(t, 3, spans.Len())
	for _, span := range spans.All() {
		stream, _ := span.Attributes().Get(line.StreamKey)
		bundle, _ := span.Attributes().Get(line.BundleKey)
		raw := bundle.Bytes().AsRaw()
		require.NoError(t, line.Unbundle(raw, func(number int64, text []byte) error {
			got = append(got, keptLine{uint64(stream.Int()), number, string(text)})
			return nil
		}))
		require.ErrorContains(t, line.Unbundle(raw[:len(raw)-1], func(int64, []byte) error { return nil }), "changed on its way")
	}
	require.Equal(t, want, got)
}

func FuzzUnbundle(f *testing.F) {
	f.Add([]byte("\x01\x02ab\x80\x01\x00"))
	f.Add([]byte("\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01\x00"))
	f.Fuzz(func(t *testing.T, bundle []byte) {
		left := len(bundle)
		_ = line.Unbundle(bundle, func(number int64, text []byte) error {
			left -= 2 + len(text)
			require.Positive(t, number)
			require.GreaterOrEqual(t, left, 0)
			return nil
		})
	})
}
