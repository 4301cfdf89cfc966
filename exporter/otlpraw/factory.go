//go:generate go tool -modfile=../../internal/tools/go.mod mdatagen metadata.yaml

// Package otlpraw exports OTLP. It sends what a sampler keeps, and what the otlp_raw receiver passes on, as the bytes that came, and returns what the backend said.
package otlpraw

import (
	"context"
	"errors"

	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/config/configretry"
	"go.opentelemetry.io/collector/consumer"
	"go.opentelemetry.io/collector/exporter"
	"go.opentelemetry.io/collector/exporter/exporterhelper"
	"go.opentelemetry.io/collector/exporter/exporterhelper/xexporterhelper"
	"go.opentelemetry.io/collector/pdata/plog"
	"go.opentelemetry.io/collector/pdata/pmetric"
	"go.opentelemetry.io/collector/pdata/ptrace"
	"go.uber.org/zap"

	"github.com/tailbatch/tailbatch/exporter/otlpraw/internal/metadata"
	"github.com/tailbatch/tailbatch/internal/live/export"
	"github.com/tailbatch/tailbatch/internal/secret"
)

// NewFactory returns the factory of the otlp_raw exporter.
func NewFactory() exporter.Factory {
	return exporter.NewFactory(metadata.Type, createDefaultConfig, exporter.WithTraces(createTraces, metadata.TracesStability),
		exporter.WithMetrics(createMetrics, metadata.MetricsStability), exporter.WithLogs(createLogs, metadata.LogsStability))
}

func createDefaultConfig() component.Config { return &Config{http: defaultHTTP()} }

// pair retries by itself, unless the caller will: a sampler, which can also halve a request and tell an outage from a bad span, or a sender.
type pair[Exporter component.Component] struct {
	// retrying starts the client.
	retrying, once Exporter
}

func (p pair[Exporter]) choose(ctx context.Context) Exporter {
	if d := export.DeliveryOf(ctx); d != nil && d.Route != export.Shared && !d.SentOnce {
		return p.once
	}
	return p.retrying
}

func (p pair[Exporter]) Start(ctx context.Context, h component.Host) error {
	return p.retrying.Start(ctx, h)
}

func (p pair[Exporter]) Shutdown(ctx context.Context) error {
	return errors.Join(p.once.Shutdown(ctx), p.retrying.Shutdown(ctx))
}

func (pair[Exporter]) Capabilities() consumer.Capabilities { return consumer.Capabilities{} }

type (
	tracesExporter  struct{ pair[exporter.Traces] }
	metricsExporter struct{ pair[exporter.Metrics] }
	logsExporter    struct{ pair[exporter.Logs] }
)

func (e tracesExporter) ConsumeTraces(ctx context.Context, td ptrace.Traces) error {
	return e.choose(ctx).ConsumeTraces(ctx, td)
}

func (e metricsExporter) ConsumeMetrics(ctx context.Context, md pmetric.Metrics) error {
	return e.choose(ctx).ConsumeMetrics(ctx, md)
}

func (e logsExporter) ConsumeLogs(ctx context.Context, ld plog.Logs) error {
	return e.choose(ctx).ConsumeLogs(ctx, ld)
}

func createTraces(ctx context.Context, set exporter.Settings, cfg component.Config) (exporter.Traces, error) {
	p, err := newPair(ctx, set, cfg.(*Config), traces, xexporterhelper.NewTracesRequest, newTracesRequest)
	return tracesExporter{p}, err
}

func createMetrics(ctx context.Context, set exporter.Settings, cfg component.Config) (exporter.Metrics, error) {
	p, err := newPair(ctx, set, cfg.(*Config), metrics, xexporterhelper.NewMetricsRequest, newMetricsRequest)
	return metricsExporter{p}, err
}

func createLogs(ctx context.Context, set exporter.Settings, cfg component.Config) (exporter.Logs, error) {
	p, err := newPair(ctx, set, cfg.(*Config), logs, xexporterhelper.NewLogsRequest, newLogsRequest)
	return logsExporter{p}, err
}

// helper is one of xexporterhelper's constructors.
type helper[Data, Exporter any] func(
	context.Context, exporter.Settings, xexporterhelper.RequestConverterFunc[Data], xexporterhelper.RequestConsumeFunc, ...exporterhelper.Option,
) (Exporter, error)

func newPair[Data any, Exporter component.Component](
	ctx context.Context, set exporter.Settings, c *Config, of signal, newExporter helper[Data, Exporter], convert xexporterhelper.RequestConverterFunc[Data],
) (p pair[Exporter], err error) {
	set.Logger = secret.Logger(set.Logger)
	s, userAgent := sender{signal: of, logger: set.Logger}, set.BuildInfo.Command+"/"+set.BuildInfo.Version
	var retry configretry.BackOffConfig
	var timeout exporterhelper.TimeoutConfig
	if c.grpc != nil {
		s.client = &grpcClient{config: c.grpc.Client, method: of.method, telemetry: set.TelemetrySettings, userAgent: userAgent}
		retry = c.grpc.Retry
		timeout.Timeout = c.grpc.Timeout
	} else {
		s.client = &httpClient{config: *c.http, signal: of, telemetry: set.TelemetrySettings, userAgent: userAgent}
		retry = c.http.Retry
	}
	p.retrying, err = newExporter(ctx, set, convert, s.send, exporterhelper.WithTimeout(timeout),
		exporterhelper.WithRetry(retry), exporterhelper.WithStart(s.client.start), exporterhelper.WithShutdown(s.client.shutdown))
	if err != nil {
		return p, err
	}
	set.Logger = zap.NewNop() // the helper would log each refusal as data that is lost, although the caller still has it
	p.once, err = newExporter(ctx, set, convert, s.send, exporterhelper.WithTimeout(timeout))
	return p, err
}
