package otlpraw

import (
	"context"
	"errors"

	"go.opentelemetry.io/collector/consumer"
	"go.opentelemetry.io/collector/consumer/consumererror"
	"go.opentelemetry.io/collector/pdata/plog/plogotlp"
	"go.opentelemetry.io/collector/pdata/pmetric/pmetricotlp"
	"go.opentelemetry.io/collector/pdata/ptrace/ptraceotlp"
	"go.opentelemetry.io/collector/receiver/otlpreceiver"
	"go.opentelemetry.io/collector/receiver/receiverhelper"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/tailbatch/tailbatch/internal/live/direct"
	"github.com/tailbatch/tailbatch/internal/live/engine"
	"github.com/tailbatch/tailbatch/internal/live/intake"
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
	sampler direct.Sampler
	asBytes bool

	path     func(*otlpreceiver.HTTPConfig) otlpreceiver.SanitizedURLPath
	response response
	// decode returns the rest of the work on a request.
	decode   func(body []byte, json bool) (export func(context.Context, obsReport) error, err error)
	register func(*grpc.Server, obsReport)
}

type response interface {
	MarshalProto() ([]byte, error)
	MarshalJSON() ([]byte, error)
}

type request interface {
	UnmarshalProto([]byte) error
	UnmarshalJSON([]byte) error
}

func decoder[R request](empty func() R, export func(context.Context, obsReport, R) error) func([]byte, bool) (func(context.Context, obsReport) error, error) {
	return func(body []byte, json bool) (func(context.Context, obsReport) error, error) {
		r := empty()
		unmarshal := r.UnmarshalProto
		if json {
			unmarshal = r.UnmarshalJSON
		}
		return func(ctx context.Context, report obsReport) error { return export(ctx, report, r) }, unmarshal(body)
	}
}

// consume reports a request that has items, and returns the status for its sender.
func consume(ctx context.Context, items int, start func(context.Context) context.Context, end func(context.Context, string, int, error), next func(context.Context) error) error {
	if items == 0 {
		return nil
	}
	ctx = start(ctx)
	err := next(ctx)
	end(ctx, format, items, err)
	return statusOf(err)
}

// statusOf gives a pipeline's error the code that the otlp receiver would. One that is too large is the sender's fault.
func statusOf(err error) error {
	if s, ok := status.FromError(err); ok {
		return s.Err()
	}
	code := codes.Unavailable
	switch {
	case errors.Is(err, intake.ErrTooLarge):
		code = codes.InvalidArgument
	case consumererror.IsPermanent(err):
		code = codes.Internal
	}
	return status.Error(code, err.Error())
}

// export decodes a request, and gives it to the pipelines. If it is malformed, it returns why, and no status.
func (s *signal) export(ctx context.Context, report obsReport, data []byte, json bool) (malformed, refusal error) {
	export, err := s.decode(data, json)
	if err != nil {
		return err, nil
	}
	return nil, export(ctx, report)
}

// reserveAndExport first reserves what the request weighs once it is decoded.
func (s *signal) reserveAndExport(ctx context.Context, report obsReport, t *engine.Ticket, data []byte, json bool) (malformed, refusal error) {
	weigh := otlp.Weight
	if json {
		weigh = jsonWeight
	}
	if err := s.sampler.ReserveDecoded(t, weigh(data)); err != nil {
		return nil, statusOf(err)
	}
	return s.export(direct.WithReserved(ctx, s.sampler, t.Bytes()), report, data, json)
}

// take hands on protobuf traces, as bytes if it can. If they are malformed, it returns why, as pdata says it, and no status.
func (s *signal) take(ctx context.Context, report obsReport, t *engine.Ticket, data []byte) (malformed, refusal error) {
	if !s.asBytes {
		return s.reserveAndExport(ctx, report, t, data, false)
	}
	spans, op := 0, ctx
	err := s.sampler.Take(ctx, t, data, func(n int) { spans, op = n, report.StartTracesOp(ctx) })
	if spans > 0 {
		report.EndTracesOp(op, format, spans, err)
	}
	if !errors.Is(err, otlp.ErrMalformed) {
		return nil, statusOf(err)
	}
	// pdata decodes as far as the damage, so that takes memory too.
	if s.sampler.ReserveDecoded(t, otlp.Weight(data)) == nil {
		if _, why := s.decode(data, false); why != nil {
			err = why
		}
	}
	return err, nil
}

// service is a gRPC service with one method.
type service[Request, Response any] struct {
	export func(context.Context, obsReport, Request) error
	answer func() Response
	report obsReport
}

func (s service[Request, Response]) Export(ctx context.Context, r Request) (Response, error) {
	return s.answer(), s.export(ctx, s.report, r)
}

// A service must embed its signal's unimplemented server, which lies a level deeper here, so that Export is not ambiguous.
type (
	noTraces struct {
		ptraceotlp.UnimplementedGRPCServer
	}
	noMetrics struct {
		pmetricotlp.UnimplementedGRPCServer
	}
	noLogs struct {
		plogotlp.UnimplementedGRPCServer
	}

	tracesService  = service[ptraceotlp.ExportRequest, ptraceotlp.ExportResponse]
	metricsService = service[pmetricotlp.ExportRequest, pmetricotlp.ExportResponse]
	logsService    = service[plogotlp.ExportRequest, plogotlp.ExportResponse]
)

func tracesTo(next consumer.Traces) *signal {
	export := func(ctx context.Context, report obsReport, r ptraceotlp.ExportRequest) error {
		return consume(ctx, r.Traces().SpanCount(), report.StartTracesOp, report.EndTracesOp, func(ctx context.Context) error { return next.ConsumeTraces(ctx, r.Traces()) })
	}
	return &signal{
		name: tracesName, response: ptraceotlp.NewExportResponse(), decode: decoder(ptraceotlp.NewExportRequest, export),
		path: func(c *otlpreceiver.HTTPConfig) otlpreceiver.SanitizedURLPath { return c.TracesURLPath },
		register: func(server *grpc.Server, report obsReport) {
			ptraceotlp.RegisterGRPCServer(server, &struct {
				tracesService
				noTraces
			}{tracesService: tracesService{export, ptraceotlp.NewExportResponse, report}})
		},
	}
}

func metricsTo(next consumer.Metrics) *signal {
	export := func(ctx context.Context, report obsReport, r pmetricotlp.ExportRequest) error {
		return consume(ctx, r.Metrics().DataPointCount(), report.StartMetricsOp, report.EndMetricsOp, func(ctx context.Context) error { return next.ConsumeMetrics(ctx, r.Metrics()) })
	}
	return &signal{
		name: "metrics", response: pmetricotlp.NewExportResponse(), decode: decoder(pmetricotlp.NewExportRequest, export),
		path: func(c *otlpreceiver.HTTPConfig) otlpreceiver.SanitizedURLPath { return c.MetricsURLPath },
		register: func(server *grpc.Server, report obsReport) {
			pmetricotlp.RegisterGRPCServer(server, &struct {
				metricsService
				noMetrics
			}{metricsService: metricsService{export, pmetricotlp.NewExportResponse, report}})
		},
	}
}

func logsTo(next consumer.Logs) *signal {
	export := func(ctx context.Context, report obsReport, r plogotlp.ExportRequest) error {
		return consume(ctx, r.Logs().LogRecordCount(), report.StartLogsOp, report.EndLogsOp, func(ctx context.Context) error { return next.ConsumeLogs(ctx, r.Logs()) })
	}
	return &signal{
		name: "logs", response: plogotlp.NewExportResponse(), decode: decoder(plogotlp.NewExportRequest, export),
		path: func(c *otlpreceiver.HTTPConfig) otlpreceiver.SanitizedURLPath { return c.LogsURLPath },
		register: func(server *grpc.Server, report obsReport) {
			plogotlp.RegisterGRPCServer(server, &struct {
				logsService
				noLogs
			}{logsService: logsService{export, plogotlp.NewExportResponse, report}})
		},
	}
}
