package line_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/tailbatch/tailbatch/internal/job/line"
)

const (
	prefix = "a1|10|b2|0|5|svc|op|host|"
	mark   = "\xef\xbb\xbf"
	header = "traceId|startTime|spanId|parentSpanId|duration|serviceName|spanName|host|tags"
)

var sample = mark + header + "\r\n" + prefix + "error=1\n\n" + prefix + "xerror=1&error=10\r\n" + "broken\n" +
	"ff|11|c3|b2|5|svc|op|host|" + strings.Repeat("k=v&", 60) + "http.status_code=500\r\n" + mark + prefix + "http.status_code=200 \t\r\n" + prefix + "a=b&error=1"

type spanLine struct {
	number  int64
	id      pcommon.TraceID
	text    string
	padded  string
	isError bool
}

// splitNaively takes the whole text, one line at a time.
func splitNaively(text string) (spans []spanLine) {
	rule := line.ContestRule()
	for i, l := range strings.Split(text, "\n") {
		l = strings.TrimRight(l, "\r")
		for strings.HasPrefix(l, mark) {
			l = l[len(mark):]
		}
		if f, err := line.Parse([]byte(l)); err == nil {
			spans = append(spans, spanLine{int64(i + 1), f.TraceID, strings.TrimRight(l, " \t\r"), l, rule.Match(f.Tags)})
		}
	}
	return spans
}

// split returns the span lines, and the number of the first line of each block.
func split(source io.Reader, blockSize, maxLine int) (spans []spanLine, cuts []int64, err error) {
	r := line.NewBlockReader(source, line.NewBlockPool(blockSize), line.ContestRule(), maxLine)
	for {
		b, err := r.Next()
		if errors.Is(err, io.EOF) {
			return spans, cuts, nil
		}
		if err != nil {
			return spans, cuts, err
		}
		for i, id := range b.IDs {
			spans = append(spans, spanLine{b.LineOf(i), id, string(b.Text(i)), string(b.Line(i, line.SpanOptions{Padded: true})), b.IsError(i)})
		}
		cuts = append(cuts, b.FirstLine)
		b.Release()
	}
}

// chunks gives at most size bytes a read, and io.EOF with the last of them.
func chunks(text string, size int) io.Reader {
	var parts []io.Reader
	for ; len(text) > size; text = text[size:] {
		parts = append(parts, strings.NewReader(text[:size]))
	}
	return iotest.DataErrReader(io.MultiReader(append(parts, strings.NewReader(text))...))
}

func TestEveryByteOnABlockBoundary(t *testing.T) {
	want := splitNaively(sample)
	require.Len(t, want, 5)
	for size := 8; size < len(sample)+4; size++ {
		got, _, err := split(strings.NewReader(sample), size, 1<<20)
		require.NoError(t, err)
		require.Equal(t, want, got, "blocks of %d", size)
	}
	// Later boundaries fall where the lines before them say, so shift those too.
	for shift := range 512 {
		text := strings.Repeat("\n", shift) + sample
		got, _, err := split(strings.NewReader(text), 512, 1<<20)
		require.NoError(t, err)
		require.Equal(t, splitNaively(text), got, "shifted by %d", shift)
	}
}

func TestCutsDoNotDependOnReadSizes(t *testing.T) {
	text := strings.Repeat(sample+"\n", 3)
	want, wantCuts, err := split(strings.NewReader(text), 100, 1<<20)
	require.NoError(t, err)
	for size := 1; size < 130; size++ {
		got, cuts, err := split(chunks(text, size), 100, 1<<20)
		require.NoError(t, err)
		require.Equal(t, want, got)
		require.Equal(t, wantCuts, cuts, "reads of %d", size)
	}
}

func TestLimitCountsTheLineAlone(t *testing.T) {
	const limit = 300
	longest := prefix + strings.Repeat("x", limit-len(prefix))
	for size := 8; size < 2*limit; size++ {
		for _, end := range []string{"", "\n", "\r\n"} {
			got, _, err := split(strings.NewReader(prefix+"\n"+mark+longest+end), size, limit)
			require.NoError(t, err, "blocks of %d", size)
			require.Equal(t, longest, got[1].text)

			_, _, err = split(strings.NewReader(prefix+"\n\n"+longest+"x"+end), size, limit)
			require.EqualError(t, err, "line 3: longer than max_line_bytes (300)", "blocks of %d", size)
		}
	}
}

// endless repeats its text for ever.
type endless struct {
	text []byte
	read int
}

func (e *endless) Read(p []byte) (int, error) {
	n := copy(p, e.text[e.read%len(e.text):])
	e.read += n
	return n, nil
}

func TestEndlessLineIsRefusedEarly(t *testing.T) {
	const limit = 64 << 10
	for text, want := range map[string]string{"x": "max_line_bytes", prefix + "\r": "bare CR", "a\x00": "UTF-16"} {
		source := &endless{text: bytes.Repeat([]byte(text), 100)}
		_, _, err := split(source, 4096, limit)
		require.ErrorContains(t, err, want)
		require.Less(t, source.read, 3*limit)
	}
}

func TestBrokenSourceIsNotTheEnd(t *testing.T) {
	got, _, err := split(io.MultiReader(strings.NewReader(prefix+"err"), iotest.ErrReader(io.ErrUnexpectedEOF)), 256, 1<<20)
	require.ErrorIs(t, err, io.ErrUnexpectedEOF)
	require.Empty(t, got, "a line that was cut off is no span")
}

func TestEmptySource(t *testing.T) {
	r := line.NewBlockReader(strings.NewReader(""), line.NewBlockPool(64), line.ContestRule(), 64)
	for range 2 {
		_, err := r.Next()
		require.ErrorIs(t, err, io.EOF)
	}
}

func TestBlockIsReusedOnlyAfterItsLastRelease(t *testing.T) {
	var text strings.Builder
	for i := range 9 {
		fmt.Fprintf(&text, "%s%d\n", prefix, i)
	}
	r := line.NewBlockReader(strings.NewReader(text.String()), line.NewBlockPool(3*(len(prefix)+2)+1), line.ContestRule(), 1<<20)
	first, err := r.Next()
	require.NoError(t, err)
	first.Retain()
	first.Release()
	second, err := r.Next()
	require.NoError(t, err)
	require.NotSame(t, first, second)
	require.Equal(t, prefix+"0", string(first.Text(0)))
	first.Release()
	third, err := r.Next()
	require.NoError(t, err)
	require.Same(t, first, third)
}

func TestReadingAllocatesNothing(t *testing.T) {
	source := &endless{text: []byte(prefix + "error=1\n" + prefix + "http.status_code=200&k=v\r\n")}
	r := line.NewBlockReader(source, line.NewBlockPool(16<<10), line.ContestRule(), 1<<20)
	lines := 0
	require.Zero(t, testing.AllocsPerRun(100, func() {
		b, err := r.Next()
		if err != nil {
			t.Fatal(err)
		}
		lines += len(b.IDs)
		b.Release()
	}))
	require.Greater(t, lines, 30_000)
}

func FuzzReader(f *testing.F) {
	f.Add(sample, uint16(64), uint8(7))
	f.Add(prefix+"error=1\r\r\n\r\n"+mark+mark+prefix, uint16(0), uint8(0))
	f.Fuzz(func(t *testing.T, text string, blockSize uint16, readSize uint8) {
		got, _, err := split(chunks(text, 1+int(readSize)), 8+int(blockSize), len(text))
		require.NoError(t, err)
		require.Equal(t, splitNaively(text), got)
	})
}
