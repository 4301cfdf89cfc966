package otlpraw

import (
	"context"

	"go.opentelemetry.io/collector/consumer"
	"go.opentelemetry.io/collector/pdata/plog"
	"go.opentelemetry.io/collector/pdata/plog/plogotlp"
	"go.opentelemetry.io/collector/pdata/pmetric"
	"go.opentelemetry.io/collector/pdata/pmetric/pmetricotlp"
	"go.opentelemetry.io/collector/pdata/ptrace"
	"go.opentelemetry.io/collector/pdata/ptrace/ptraceotlp"
	"go.opentelemetry.io/collector/receiver/otlpreceiver"
	"go.opentelemetry.io/collector/receiver/receiverhelper"
	"go.uber.org/zap"

	"github.com/tailbatch/tailbatch/internal/job"
	"github.com/tailbatch/tailbatch/internal/live/engine"
	"github.com/tailbatch/tailbatch/internal/live/export"
	"github.com/tailbatch/tailbatch/internal/otlp"
)

const (
	tracesName = "traces"
	// format is what the otlp receiver reports for JSON too.
	format = "protobuf"
)

type obsReport = *receiverhelper.ObsReport

// signal is what differs between traces, metrics and logs.
type signal struct {
	name   string
	logger *zap.Logger
	// sampler, if there is one, reserves the memory of requests. With asBytes it also takes them, if they are protobuf.
	sampler *engine.Input
	asBytes bool
	// reporter is a job's checksum exporter, if requests go to that alone. It takes bundles of lines as bytes.
	reporter job.Reporter
	// passesBy says that requests go straight to a backend. passing is then their memory, once a server has started.
	passesBy bool
	passing  *engine.RequestMemory

	path func(*otlpreceiver.HTTPConfig) otlpreceiver.SanitizedURLPath
	// service is its name in gRPC.
	service string
	// respond takes a partial success, which is zero if all went well.
	respond func(export.PartialSuccess) response
	startOp func(obsReport, context.Context) context.Context
	endOp   func(obsReport, context.Context, string, int, error)
	// These are for passing by: count reads protobuf, and consumeNothing calls the pipeline for the sake of its context.
	count          func([]byte) int
	consumeNothing func(context.Context) error
	// weigh says what protobuf takes once it is decoded. It is for the signals that can be sampled.
	weigh func([]byte) int
	// decode may change the body, but keeps no part of it.
	decode func(body []byte, json bool) (exportFunc, error)
}

// exportFunc gives a decoded request to the pipelines.
type exportFunc func(context.Context, obsReport) error

type response interface {
	MarshalProto() ([]byte, error)
	MarshalJSON() ([]byte, error)
}

// decoder takes JSON through pdata's unmarshaler, since a request's own leaves out what is under the deprecated keys.
func decoder[Data any](fromProto, fromJSON func([]byte) (Data, error), send func(context.Context, obsReport, Data) error) func([]byte, bool) (exportFunc, error) {
	return func(body []byte, json bool) (exportFunc, error) {
		unmarshal := fromProto
		if json {
			renameOldKeys(body)
			unmarshal = fromJSON
		}
		data, err := unmarshal(body)
		return func(ctx context.Context, report obsReport) error { return send(ctx, report, data) }, err
	}
}

// consume passes on and reports a request that has items.
func consume(ctx context.Context, items int, start func(context.Context) context.Context, end func(context.Context, string, int, error), next func(context.Context) error) error {
	if items == 0 {
		return nil
	}
	ctx = start(ctx)
	err := next(ctx)
	end(ctx, format, items, err)
	return err
}

func tracesTo(next consumer.Traces) *signal {
	fromProto := func(body []byte) (ptrace.Traces, error) {
		r := ptraceotlp.NewExportRequest()
		return r.Traces(), r.UnmarshalProto(body)
	}
	send := func(ctx context.Context, report obsReport, td ptrace.Traces) error {
		return consume(ctx, td.SpanCount(), report.StartTracesOp, report.EndTracesOp, func(ctx context.Context) error { return next.ConsumeTraces(ctx, td) })
	}
	return &signal{
		name: tracesName, service: "opentelemetry.proto.collector.trace.v1.TraceService",
		weigh: otlp.Weight, startOp: obsReport.StartTracesOp, endOp: obsReport.EndTracesOp,
		respond: func(export.PartialSuccess) response { return ptraceotlp.NewExportResponse() },
		decode:  decoder(fromProto, new(ptrace.JSONUnmarshaler).UnmarshalTraces, send),
		path:    func(c *otlpreceiver.HTTPConfig) otlpreceiver.SanitizedURLPath { return c.TracesURLPath },
	}
}

func metricsTo(next consumer.Metrics) *signal {
	fromProto := func(body []byte) (pmetric.Metrics, error) {
		r := pmetricotlp.NewExportRequest()
		return r.Metrics(), r.UnmarshalProto(body)
	}
	send := func(ctx context.Context, report obsReport, md pmetric.Metrics) error {
		return consume(ctx, md.DataPointCount(), report.StartMetricsOp, report.EndMetricsOp, func(ctx context.Context) error { return next.ConsumeMetrics(ctx, md) })
	}
	return &signal{
		name: "metrics", service: "opentelemetry.proto.collector.metrics.v1.MetricsService",
		startOp: obsReport.StartMetricsOp, endOp: obsReport.EndMetricsOp,
		count: otlp.CountDataPoints, consumeNothing: func(ctx context.Context) error { return next.ConsumeMetrics(ctx, pmetric.NewMetrics()) },
		respond: func(p export.PartialSuccess) response {
			r := pmetricotlp.NewExportResponse()
			r.PartialSuccess().SetRejectedDataPoints(p.Rejected)
			r.PartialSuccess().SetErrorMessage(p.Message)
			return r
		},
		decode: decoder(fromProto, new(pmetric.JSONUnmarshaler).UnmarshalMetrics, send),
		path:   func(c *otlpreceiver.HTTPConfig) otlpreceiver.SanitizedURLPath { return c.MetricsURLPath },
	}
}

func logsTo(next consumer.Logs) *signal {
	fromProto := func(body []byte) (plog.Logs, error) {
		r := plogotlp.NewExportRequest()
		return r.Logs(), r.UnmarshalProto(body)
	}
	send := func(ctx context.Context, report obsReport, ld plog.Logs) error {
		return consume(ctx, ld.LogRecordCount(), report.StartLogsOp, report.EndLogsOp, func(ctx context.Context) error { return next.ConsumeLogs(ctx, ld) })
	}
	return &signal{
		name: "logs", service: "opentelemetry.proto.collector.logs.v1.LogsService",
		weigh: otlp.WeightOfLogs, startOp: obsReport.StartLogsOp, endOp: obsReport.EndLogsOp,
		count: otlp.CountLogs, consumeNothing: func(ctx context.Context) error { return next.ConsumeLogs(ctx, plog.NewLogs()) },
		respond: func(p export.PartialSuccess) response {
			r := plogotlp.NewExportResponse()
			r.PartialSuccess().SetRejectedLogRecords(p.Rejected)
			r.PartialSuccess().SetErrorMessage(p.Message)
			return r
		},
		decode: decoder(fromProto, new(plog.JSONUnmarshaler).UnmarshalLogs, send),
		path:   func(c *otlpreceiver.HTTPConfig) otlpreceiver.SanitizedURLPath { return c.LogsURLPath },
	}
}
