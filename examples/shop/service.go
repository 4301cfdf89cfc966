package main

import (
	"context"
	"errors"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlplog/otlploghttp"
	"go.opentelemetry.io/otel/exporters/otlp/otlpmetric/otlpmetrichttp"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	otellog "go.opentelemetry.io/otel/log"
	"go.opentelemetry.io/otel/metric"
	sdklog "go.opentelemetry.io/otel/sdk/log"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"
)

// service is the SDK, as one of the shop's services sets it up.
type service struct {
	traces  *sdktrace.TracerProvider
	metrics *sdkmetric.MeterProvider
	logs    *sdklog.LoggerProvider
	calls   metric.Int64Counter
}

func newService(ctx context.Context, name, endpoint string) (*service, error) {
	spans, noSpans := otlptracehttp.New(ctx, otlptracehttp.WithEndpointURL(endpoint+"/v1/traces"))
	points, noPoints := otlpmetrichttp.New(ctx, otlpmetrichttp.WithEndpointURL(endpoint+"/v1/metrics"))
	records, noRecords := otlploghttp.New(ctx, otlploghttp.WithEndpointURL(endpoint+"/v1/logs"))
	err := errors.Join(noSpans, noPoints, noRecords)
	if err != nil {
		return nil, err
	}
	who := resource.NewSchemaless(attribute.String("service.name", name))
	s := &service{
		// The SDK's own sampler keeps every trace unless it is told otherwise, which is what tail sampling needs.
		traces:  sdktrace.NewTracerProvider(sdktrace.WithBatcher(spans), sdktrace.WithResource(who)),
		metrics: sdkmetric.NewMeterProvider(sdkmetric.WithReader(sdkmetric.NewPeriodicReader(points)), sdkmetric.WithResource(who)),
		logs:    sdklog.NewLoggerProvider(sdklog.WithProcessor(sdklog.NewBatchProcessor(records)), sdklog.WithResource(who)),
	}
	s.calls, err = s.metrics.Meter("shop").Int64Counter("shop.calls")
	return s, err
}

// begin starts a span, counts it, and logs it.
func (s *service) begin(ctx context.Context, name string, options ...trace.SpanStartOption) (context.Context, trace.Span) {
	ctx, span := s.traces.Tracer("shop").Start(ctx, name, options...)
	s.calls.Add(ctx, 1)
	s.log(ctx, otellog.SeverityInfo, name)
	return ctx, span
}

// log writes a record, which the SDK gives the ids of the context's span.
func (s *service) log(ctx context.Context, severity otellog.Severity, text string) {
	var record otellog.Record
	record.SetSeverity(severity)
	record.SetBody(attribute.StringValue(text))
	s.logs.Logger("shop").Emit(ctx, record)
}
