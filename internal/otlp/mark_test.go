package otlp_test

import (
	"bytes"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/ptrace"
	"pgregory.net/rapid"

	"github.com/tailbatch/tailbatch/internal/lab/replay"
	"github.com/tailbatch/tailbatch/internal/otlp"
	"github.com/tailbatch/tailbatch/internal/policy/policytest"
)

// Each mark is set beside the same change in pdata.
func TestMarksChangeOnlyWhatTheyName(t *testing.T) {
	changes := []struct {
		mark *otlp.Mark
		same func(ptrace.Span)
	}{
		{nil, func(ptrace.Span) {}},
		{&otlp.Mark{TraceState: func(old []byte) string { return "new=1," + string(old) }}, func(s ptrace.Span) { s.TraceState().FromRaw("new=1," + s.TraceState().AsRaw()) }},
		{&otlp.Mark{TraceState: func([]byte) string { return "" }}, func(s ptrace.Span) { s.TraceState().FromRaw("") }},
		{
			&otlp.Mark{Attributes: []otlp.Attribute{otlp.StringAttribute("marked", "again"), otlp.TrueAttribute("yes"), otlp.ListAttribute("list", []string{"a", ""})}},
			func(s ptrace.Span) {
				s.Attributes().PutStr("marked", "again")
				s.Attributes().PutBool("yes", true)
				require.NoError(t, s.Attributes().PutEmptySlice("list").FromRaw([]any{"a", ""}))
			},
		},
	}
	rapid.Check(t, func(t *rapid.T) {
		td := policytest.Traces(policytest.Small()).Draw(t, "traces")
		for span := range replay.Spans(td) {
			if rapid.Bool().Draw(t, "has the key") {
				span.Attributes().PutInt("marked", 1)
			}
		}
		data := encode(t, td)
		var marks []*otlp.Mark
		for span := range replay.Spans(td) {
			change := changes[rapid.IntRange(0, len(changes)-1).Draw(t, "change")]
			change.same(span)
			marks = append(marks, change.mark)
		}
		require.Equal(t, encode(t, td), encode(t, decode(t, otlp.AppendMarked(nil, data, marks))))
	})
}

func TestMarkKeepsFieldsThatPdataDoesNotKnow(t *testing.T) {
	unknown := []byte{0xfa, 0x01, 3, 'n', 'e', 'w'} // field 31
	span := slices.Concat([]byte{0x1a, 3, 'a', '=', '1'}, unknown, []byte{0x1a, 3, 'b', '=', '2', 0x2a, 4, 'n', 'a', 'm', 'e'})
	data := span
	for _, tag := range []byte{0x12, 0x12, 0x0a} {
		data = append([]byte{tag, byte(len(data))}, data...)
	}
	var described []string
	marked := otlp.AppendMarked(nil, data, []*otlp.Mark{{
		TraceState: func(old []byte) string { return "ot=th:0," + string(old) },
		Describe:   func(service, name string) { described = []string{service, name} },
	}})
	require.True(t, bytes.Contains(marked, unknown))
	require.False(t, bytes.Contains(marked, []byte("a=1")))
	require.Equal(t, "ot=th:0,b=2", decode(t, marked).ResourceSpans().At(0).ScopeSpans().At(0).Spans().At(0).TraceState().AsRaw())
	require.Equal(t, []string{"unknown_service", "name"}, described)
}
