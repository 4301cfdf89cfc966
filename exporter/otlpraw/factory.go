//go:generate go tool -modfile=../../internal/tools/go.mod mdatagen metadata.yaml

// Package otlpraw exports traces over OTLP. It sends a sampler's kept spans as the bytes that came, and returns what the backend said.
package otlpraw

import (
	"context"
	"errors"

	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/config/configretry"
	"go.opentelemetry.io/collector/exporter"
	"go.opentelemetry.io/collector/exporter/exporterhelper"
	"go.opentelemetry.io/collector/exporter/exporterhelper/xexporterhelper"
	"go.opentelemetry.io/collector/pdata/ptrace"
	"go.uber.org/zap"

	"github.com/tailbatch/tailbatch/exporter/otlpraw/internal/metadata"
	"github.com/tailbatch/tailbatch/internal/live/export"
	"github.com/tailbatch/tailbatch/internal/secret"
)

// NewFactory returns the factory of the otlp_raw exporter.
func NewFactory() exporter.Factory {
	return exporter.NewFactory(metadata.Type, createDefaultConfig, exporter.WithTraces(create, metadata.TracesStability))
}

func createDefaultConfig() component.Config { return &Config{http: defaultHTTP()} }

// otlpRaw retries by itself, unless the caller is a sampler that will, and that can do more: halve a request, and tell an outage from a bad span.
type otlpRaw struct {
	// Traces is the one that retries, and starts the client.
	exporter.Traces
	once exporter.Traces
}

func (e otlpRaw) ConsumeTraces(ctx context.Context, td ptrace.Traces) error {
	if d := export.DeliveryOf(ctx); d != nil && d.Route != export.Shared && !d.SentOnce {
		return e.once.ConsumeTraces(ctx, td)
	}
	return e.Traces.ConsumeTraces(ctx, td)
}

func (e otlpRaw) Shutdown(ctx context.Context) error {
	return errors.Join(e.once.Shutdown(ctx), e.Traces.Shutdown(ctx))
}

func create(ctx context.Context, set exporter.Settings, cfg component.Config) (exporter.Traces, error) {
	set.Logger = secret.Logger(set.Logger)
	s, userAgent := sender{logger: set.Logger}, set.BuildInfo.Command+"/"+set.BuildInfo.Version
	var retry configretry.BackOffConfig
	var timeout exporterhelper.TimeoutConfig
	if c := cfg.(*Config); c.grpc != nil {
		s.client = &grpcClient{config: c.grpc.Client, telemetry: set.TelemetrySettings, userAgent: userAgent}
		retry = c.grpc.Retry
		timeout.Timeout = c.grpc.Timeout
	} else {
		s.client = &httpClient{config: *c.http, telemetry: set.TelemetrySettings, userAgent: userAgent}
		retry = c.http.Retry
	}
	retrying, err := xexporterhelper.NewTracesRequest(ctx, set, newRequest, s.send, exporterhelper.WithTimeout(timeout),
		exporterhelper.WithRetry(retry), exporterhelper.WithStart(s.client.start), exporterhelper.WithShutdown(s.client.shutdown))
	if err != nil {
		return nil, err
	}
	set.Logger = zap.NewNop() // the helper would log each refusal as data that is lost, although the sampler still has it
	once, err := xexporterhelper.NewTracesRequest(ctx, set, newRequest, s.send, exporterhelper.WithTimeout(timeout))
	if err != nil {
		return nil, err
	}
	return otlpRaw{retrying, once}, nil
}
