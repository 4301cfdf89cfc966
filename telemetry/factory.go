// Package telemetry is the Collector's own telemetry, with secrets taken out of every component's log lines.
// Tailbatch's components do that for themselves; a stock exporter logs its endpoint's query, and whatever its backend answers.
package telemetry

import (
	"context"

	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/service/telemetry"
	"go.opentelemetry.io/collector/service/telemetry/otelconftelemetry"
	"go.uber.org/zap"

	"github.com/tailbatch/tailbatch/internal/secret"
)

// NewFactory returns the factory for a builder config's telemetry key.
func NewFactory() telemetry.Factory { return factory{otelconftelemetry.NewFactory()} }

type factory struct{ telemetry.Factory }

func (f factory) CreateLogger(ctx context.Context, set telemetry.LoggerSettings, cfg component.Config) (*zap.Logger, component.ShutdownFunc, error) {
	logger, shutdown, err := f.Factory.CreateLogger(ctx, set, cfg)
	if err == nil {
		logger = secret.Logger(logger)
	}
	return logger, shutdown, err
}
