package otlp_test

import (
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/plog"
	"go.opentelemetry.io/collector/pdata/plog/plogotlp"
	"go.opentelemetry.io/collector/pdata/pmetric"

	"github.com/tailbatch/tailbatch/internal/otlp"
)

func TestSeverityIsReadFromItsText(t *testing.T) {
	for text, want := range map[string]plog.SeverityNumber{
		"WARN": 13, "warning": 13, "[Warn]": 13, "WARN4": 16, "ERROR2": 18, "SEVERE": 17, "Critical": 18, "info": 9, "notice": 10, "FINE": 6,
		"": 0, "2": 0, "WARN5": 0, "fine4": 0, "forewarned": 0,
	} {
		assert.Equal(t, want, otlp.ParseSeverity(text), text)
	}
	assert.Equal(t, plog.SeverityNumberWarn, otlp.ParseSeverity(" [Warn] "))
}

func TestDataPointsAreCountedWithoutDecoding(t *testing.T) {
	md := pmetric.NewMetrics()
	all := md.ResourceMetrics().AppendEmpty().ScopeMetrics().AppendEmpty().Metrics()
	all.AppendEmpty().SetEmptyGauge().DataPoints().AppendEmpty()
	all.At(0).Gauge().DataPoints().AppendEmpty()
	all.AppendEmpty().SetEmptySum().DataPoints().AppendEmpty()
	all.AppendEmpty().SetEmptyHistogram().DataPoints().AppendEmpty()
	all.AppendEmpty().SetEmptyExponentialHistogram().DataPoints().AppendEmpty()
	all.AppendEmpty().SetEmptySummary().DataPoints().AppendEmpty()
	data, err := new(pmetric.ProtoMarshaler).MarshalMetrics(md)
	require.NoError(t, err)
	assert.Equal(t, 6, otlp.CountDataPoints(data))
}

func someLogs() plog.Logs {
	ld := plog.NewLogs()
	for i := range 6 {
		rl := ld.ResourceLogs().AppendEmpty()
		rl.Resource().Attributes().PutStr("service.name", "shop")
		sl := rl.ScopeLogs().AppendEmpty()
		sl.Scope().SetName("scope")
		r := sl.LogRecords().AppendEmpty()
		r.SetTraceID(pcommon.TraceID{byte(i % 3)})
		r.SetSpanID(pcommon.SpanID{1})
		r.SetSeverityNumber([]plog.SeverityNumber{0, 9, 13, 0, 17, 0}[i])
		r.SetSeverityText("warning")
		r.SetTimestamp(1)
		r.SetObservedTimestamp(2)
		r.SetEventName("event")
		r.SetFlags(1)
		r.Body().SetEmptyMap().PutEmptySlice("list").AppendEmpty().SetDouble(1)
		r.Attributes().PutStr("key", "value")
	}
	return ld
}

// The scan takes just what pdata takes, reads the same ids and severities, and loses nothing of a record.
func FuzzWrapLogs(f *testing.F) {
	encode := new(plog.ProtoMarshaler).MarshalLogs
	seed, _ := encode(someLogs())
	f.Add(seed)
	f.Add([]byte{0x0a, 0x07, 0xc2, 0x3e, 0x04, 0x12, 0x02, 0x10, 0x0d}) // under the deprecated field
	f.Fuzz(func(t *testing.T, data []byte) {
		type envelope struct {
			id       pcommon.TraceID
			handling otlp.Handling
		}
		var told, stored, want []envelope
		wrapped, _, usual, err := otlp.WrapLogs(nil, data, otlp.LogRules{SendFrom: plog.SeverityNumberWarn, ErrorKeepsTrace: true}, math.MaxInt, func(id pcommon.TraceID, h otlp.Handling) error {
			told = append(told, envelope{id, h})
			return nil
		})
		records := otlp.CountLogs(data)
		request := plogotlp.NewExportRequest()
		require.Equal(t, request.UnmarshalProto(data) == nil, err == nil)
		if err != nil || !usual {
			return
		}
		for r := range otlp.LogRecords(request.Logs()) {
			severity, e := r.SeverityNumber(), envelope{otlp.TwinID(r.TraceID()), otlp.SentAnyway}
			if severity == 0 {
				severity = otlp.ParseSeverity(r.SeverityText())
			}
			if !e.id.IsEmpty() && severity >= plog.SeverityNumberError {
				e.handling = otlp.KeepsTrace
			} else if !e.id.IsEmpty() && severity < plog.SeverityNumberWarn {
				e = envelope{r.TraceID(), otlp.FollowsTrace}
			}
			want = append(want, e)
		}
		otlp.Envelopes(wrapped, func(id pcommon.TraceID, h otlp.Handling) { stored = append(stored, envelope{id, h}) })
		require.Equal(t, want, told)
		require.Equal(t, want, stored)
		require.Len(t, want, records)

		got, err := new(plog.ProtoUnmarshaler).UnmarshalLogs(otlp.UnwrapLogs(wrapped))
		require.NoError(t, err)
		request.Logs().ResourceLogs().RemoveIf(func(rl plog.ResourceLogs) bool {
			rl.ScopeLogs().RemoveIf(func(sl plog.ScopeLogs) bool { return sl.LogRecords().Len() == 0 })
			return rl.ScopeLogs().Len() == 0
		})
		before, _ := encode(request.Logs())
		after, _ := encode(got)
		require.True(t, slices.Equal(before, after))
	})
}
