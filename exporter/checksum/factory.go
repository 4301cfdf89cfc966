//go:generate go tool -modfile=../../internal/tools/go.mod mdatagen metadata.yaml

// Package checksum reports the MD5 of each trace that a job kept.
package checksum

import (
	"context"
	"time"

	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/config/confighttp"
	"go.opentelemetry.io/collector/config/configretry"
	"go.opentelemetry.io/collector/exporter"
	"go.opentelemetry.io/collector/exporter/exporterhelper"
	"go.opentelemetry.io/collector/exporter/exporterhelper/xexporterhelper"
	"go.uber.org/zap"

	"github.com/tailbatch/tailbatch/exporter/checksum/internal/metadata"
)

// NewFactory returns the factory of the checksum exporter.
func NewFactory() exporter.Factory {
	return exporter.NewFactory(metadata.Type, createDefaultConfig, exporter.WithTraces(create, metadata.TracesStability))
}

func createDefaultConfig() component.Config {
	client := confighttp.NewDefaultClientConfig()
	client.Timeout = 30 * time.Second
	retry := configretry.NewDefaultBackOffConfig()
	retry.InitialInterval, retry.MaxInterval, retry.MaxElapsedTime = 100*time.Millisecond, 5*time.Second, 30*time.Second
	return &Config{ClientConfig: client, Retry: retry, OnBreach: onBreachFail, ArrivalTimeout: 30 * time.Second}
}

func create(ctx context.Context, set exporter.Settings, cfg component.Config) (exporter.Traces, error) {
	e := newChecksum(cfg.(*Config), set.TelemetrySettings)
	set.Logger = zap.NewNop() // the helper would log each refusal, which the job has as its cause already
	helper, err := xexporterhelper.NewTracesRequest(ctx, set, newRequest, e.consume,
		exporterhelper.WithStart(e.start),
		exporterhelper.WithShutdown(e.shutdown),
		exporterhelper.WithTimeout(exporterhelper.TimeoutConfig{}))
	e.helper = helper
	return helper, err
}
