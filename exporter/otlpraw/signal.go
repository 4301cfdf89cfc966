package otlpraw

import (
	"context"

	"go.opentelemetry.io/collector/exporter/exporterhelper/xexporterhelper"
	"go.opentelemetry.io/collector/pdata/plog"
	"go.opentelemetry.io/collector/pdata/pmetric"
	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/tailbatch/tailbatch/internal/live/export"
)

// signal is what differs between traces, metrics and logs. items is what a partial success counts.
type signal struct{ name, method, items string }

var (
	traces  = signal{"traces", "/opentelemetry.proto.collector.trace.v1.TraceService/Export", "spans"}
	metrics = signal{"metrics", "/opentelemetry.proto.collector.metrics.v1.MetricsService/Export", "data points"}
	logs    = signal{"logs", "/opentelemetry.proto.collector.logs.v1.LogsService/Export", "log records"}

	newTracesRequest  = converter(new(ptrace.ProtoMarshaler).MarshalTraces, ptrace.Traces.SpanCount)
	newMetricsRequest = converter(new(pmetric.ProtoMarshaler).MarshalMetrics, pmetric.Metrics.DataPointCount)
	newLogsRequest    = converter(new(plog.ProtoMarshaler).MarshalLogs, plog.Logs.LogRecordCount)
)

// converter takes the bytes from the context if they are there, and otherwise encodes the data.
func converter[Data any](encode func(Data) ([]byte, error), count func(Data) int) xexporterhelper.RequestConverterFunc[Data] {
	return func(ctx context.Context, data Data) (xexporterhelper.Request, error) {
		if d := export.DeliveryOf(ctx); d != nil && d.Route == export.Direct {
			return &request{otlp: d.OTLP, spans: d.Spans}, nil
		}
		otlp, err := encode(data)
		return &request{otlp: otlp, spans: count(data)}, err
	}
}
