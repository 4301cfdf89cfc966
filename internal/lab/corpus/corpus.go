// Package corpus reads the public traces in the folder that TAILBATCH_CORPUS names. Only tests may import it.
package corpus

import (
	"bytes"
	"compress/gzip"
	"encoding/hex"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/tailbatch/tailbatch/internal/lab/recording"
)

func corpusPath(tb testing.TB, name string) string {
	tb.Helper()
	dir := os.Getenv("TAILBATCH_CORPUS")
	if dir == "" {
		tb.Skip("TAILBATCH_CORPUS is not set")
	}
	return filepath.Join(dir, name)
}

// DemoRequests returns the OpenTelemetry demo's requests, or skips the test if TAILBATCH_CORPUS is unset.
func DemoRequests(tb testing.TB) []ptrace.Traces {
	tb.Helper()
	requests, err := recording.Load(corpusPath(tb, "oteldemo-otlp-requests.tar"))
	require.NoError(tb, err)
	return requests
}

// Demo returns their spans together.
func Demo(tb testing.TB) ptrace.Traces {
	tb.Helper()
	all := ptrace.NewTraces()
	for _, td := range DemoRequests(tb) {
		td.ResourceSpans().MoveAndAppendTo(all.ResourceSpans())
	}
	return all
}

type jaegerSpan struct {
	TraceID, SpanID, OperationName, ProcessID string
	StartTime, Duration                       uint64 // in microseconds
	Flags                                     uint32
	References                                []struct{ SpanID string }
	Tags                                      []struct {
		Key, Type string
		Value     json.RawMessage
	}
}

// Hotel returns DeathStarBench's hotel traces, which have 64-bit ids, or skips the test if
// TAILBATCH_CORPUS is unset.
func Hotel(tb testing.TB) ptrace.Traces {
	tb.Helper()
	zipped, err := os.ReadFile(corpusPath(tb, "dsb-hotel.jaeger.json.gz"))
	require.NoError(tb, err)
	unzipped, err := gzip.NewReader(bytes.NewReader(zipped))
	require.NoError(tb, err)
	var file struct {
		Data []struct {
			Spans     []jaegerSpan
			Processes map[string]struct{ ServiceName string }
		}
	}
	require.NoError(tb, json.NewDecoder(unzipped).Decode(&file))
	td := ptrace.NewTraces()
	for _, trace := range file.Data {
		for _, span := range trace.Spans {
			rs := td.ResourceSpans().AppendEmpty()
			rs.Resource().Attributes().PutStr("service.name", trace.Processes[span.ProcessID].ServiceName)
			require.NoError(tb, span.copyTo(rs.ScopeSpans().AppendEmpty().Spans().AppendEmpty()))
		}
	}
	return td
}

func (j *jaegerSpan) copyTo(span ptrace.Span) error {
	var traceID pcommon.TraceID
	var spanID, parentID pcommon.SpanID
	err := errors.Join(decodeID(traceID[:], j.TraceID), decodeID(spanID[:], j.SpanID))
	if len(j.References) > 0 {
		err = errors.Join(err, decodeID(parentID[:], j.References[0].SpanID))
	}
	span.SetTraceID(traceID)
	span.SetSpanID(spanID)
	span.SetParentSpanID(parentID)
	span.SetName(j.OperationName)
	span.SetFlags(j.Flags)
	span.SetStartTimestamp(pcommon.Timestamp(j.StartTime * 1000))
	span.SetEndTimestamp(pcommon.Timestamp((j.StartTime + j.Duration) * 1000))
	for _, tag := range j.Tags {
		switch tag.Type {
		case "string":
			err = errors.Join(err, put(span.Attributes().PutStr, tag.Key, tag.Value))
		case "int64":
			err = errors.Join(err, put(span.Attributes().PutInt, tag.Key, tag.Value))
		case "float64":
			err = errors.Join(err, put(span.Attributes().PutDouble, tag.Key, tag.Value))
		case "bool":
			err = errors.Join(err, put(span.Attributes().PutBool, tag.Key, tag.Value))
		}
	}
	return err
}

func put[T any](set func(string, T), key string, raw json.RawMessage) error {
	var value T
	err := json.Unmarshal(raw, &value)
	set(key, value)
	return err
}

func decodeID(id []byte, digits string) error {
	padded := strings.Repeat("0", 2*len(id)) + digits
	_, err := hex.Decode(id, []byte(padded[len(digits):]))
	return err
}
