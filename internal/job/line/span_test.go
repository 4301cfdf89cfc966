package line_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/tailbatch/tailbatch/internal/job/line"
)

var both = line.SpanOptions{Tags: true, RawLine: true, DurationUnit: time.Microsecond}

func TestSpanOfALine(t *testing.T) {
	const text = "A1b|1700000000000001|c3|b2|2.5|Bank|charge|10.0.0.2|&span.kind=client&url=/pay?id=4|x&&try=1&try=2&flag&"
	tags := map[string]any{"span.kind": "client", "url": "/pay?id=4|x", "try": "2", "flag": ""}

	b, buf := line.NewSpanBuilder(line.SpanOptions{Tags: true, DurationUnit: time.Millisecond}), []byte(text)
	span := b.Add(buf, true)
	clear(buf) // blocks are reused
	require.Equal(t, "00000000000000000000000000000a1b", span.TraceID().String())
	require.Equal(t, "00000000000000c3", span.SpanID().String())
	require.Equal(t, "00000000000000b2", span.ParentSpanID().String())
	require.Equal(t, "charge", span.Name())
	require.Equal(t, ptrace.SpanKindClient, span.Kind())
	require.Equal(t, ptrace.StatusCodeError, span.Status().Code())
	require.EqualValues(t, 1700000000000001000, span.StartTimestamp())
	require.EqualValues(t, 2_500_000, span.EndTimestamp()-span.StartTimestamp())
	require.Equal(t, tags, span.Attributes().AsRaw())
	require.Equal(t, map[string]any{"service.name": "Bank", "host.name": "10.0.0.2"}, b.Traces().ResourceSpans().At(0).Resource().Attributes().AsRaw())

	b, buf = line.NewSpanBuilder(line.SpanOptions{RawLine: true}), []byte(text)
	span = b.Add(buf, false)
	clear(buf)
	require.Equal(t, ptrace.StatusCodeUnset, span.Status().Code())
	require.Equal(t, map[string]any{line.RawLineKey: text}, span.Attributes().AsRaw())
	require.Zero(t, b.Traces().ResourceSpans().At(0).Resource().Attributes().Len())
}

func TestTextThatIsNotUTF8(t *testing.T) {
	const text = "a|1|b|0|1|s|caf\xe9|h|k=\xff"
	span := line.NewSpanBuilder(both).Add([]byte(text), false)
	require.Equal(t, "caf\ufffd", span.Name())
	require.Equal(t, map[string]any{"k": "\ufffd", line.RawLineKey: []byte(text)}, span.Attributes().AsRaw())
}

func TestTagCannotPassForTheRawLine(t *testing.T) {
	const text = "a|1|b|0|1|s|n|h|" + line.RawLineKey + "=other"
	require.Equal(t, map[string]any{line.RawLineKey: text}, line.NewSpanBuilder(both).Add([]byte(text), false).Attributes().AsRaw())
}

func TestOddTimesNeverEndBeforeTheyStart(t *testing.T) {
	for _, times := range [][2]string{{"5", "-3"}, {"9223372036854775807", "1e300"}, {"0", "0"}} {
		span := line.NewSpanBuilder(both).Add(fmt.Appendf(nil, "a|%s|b|0|%s|s|n|h|", times[0], times[1]), false)
		require.GreaterOrEqual(t, uint64(span.EndTimestamp()), uint64(span.StartTimestamp()), "%v", times)
	}
}

func TestManyTagsKeepTheLastValueToo(t *testing.T) {
	text, want := []byte("a|1|b|0|1|s|n|h|span.kind=server"), map[string]any{"span.kind": "server"}
	for i := range 400 {
		text, want[fmt.Sprint("k", i%300)] = fmt.Appendf(text, "&k%d=%d", i%300, i), fmt.Sprint(i)
	}
	span := line.NewSpanBuilder(line.SpanOptions{Tags: true}).Add(text, false)
	require.Equal(t, want, span.Attributes().AsRaw())
	require.Equal(t, ptrace.SpanKindServer, span.Kind())
}

func TestOrderUndoesTheGroupingByResource(t *testing.T) {
	b := line.NewSpanBuilder(both)
	for i, origin := range []string{"a|%d|x", "b|%d|x", "a|%d|y", "a|%d|x", "b|%d|x"} {
		b.Add(fmt.Appendf(nil, "1|1|1|0|1|"+origin+"|", i), false)
	}
	var names []string
	for _, rs := range b.Traces().ResourceSpans().All() {
		for _, span := range rs.ScopeSpans().At(0).Spans().All() {
			names = append(names, span.Name())
		}
	}
	require.Equal(t, []string{"0", "3", "1", "4", "2"}, names)
	require.Equal(t, []int{0, 3, 1, 4, 2}, b.Order())
}

func TestFullRequestIsUnderTheLimitOfGRPC(t *testing.T) {
	var tiny strings.Builder
	for c := '0'; c <= 'z'; c++ {
		tiny.WriteString(string(c) + "&")
	}
	for name, tags := range map[string]string{"none": "", "tiny": tiny.String(), "not UTF-8": strings.Repeat("\xffa", 1<<19-20)} {
		b := line.NewSpanBuilder(both)
		for text := []byte("a|1|b|0|1|s|n|h|" + tags); b.Fits(text); {
			b.Add(text, true)
		}
		require.Positive(t, b.Len(), name)
		require.Less(t, new(ptrace.ProtoMarshaler).TracesSize(b.Traces()), 4<<20, name)
	}
}
