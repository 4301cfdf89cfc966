//go:generate go tool -modfile=../../internal/tools/go.mod mdatagen metadata.yaml

// Package tailbatchmetrics brings a tailbatch processor's span metrics and service graph into a metrics pipeline.
package tailbatchmetrics

import (
	"context"
	"errors"
	"time"

	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/consumer"
	"go.opentelemetry.io/collector/receiver"
	"go.opentelemetry.io/collector/receiver/receiverhelper"

	"github.com/tailbatch/tailbatch/internal/secret"
	"github.com/tailbatch/tailbatch/receiver/tailbatchmetrics/internal/metadata"
)

// Config says whose counts are reported, and how often.
type Config struct {
	// Processor is the id of a tailbatch processor that has span_metrics or service_graph.
	Processor            component.ID  `mapstructure:"processor"`
	MetricsFlushInterval time.Duration `mapstructure:"metrics_flush_interval"`

	_ struct{} // prevents unkeyed literals
}

// Validate checks the range.
func (c *Config) Validate() error {
	if c.MetricsFlushInterval < 10*time.Millisecond {
		return errors.New("metrics_flush_interval must be at least 10ms; give it a unit, as in 15s")
	}
	return nil
}

// NewFactory returns the factory of the tailbatch_metrics receiver.
func NewFactory() receiver.Factory {
	return receiver.NewFactory(metadata.Type, createDefaultConfig, receiver.WithMetrics(create, metadata.MetricsStability))
}

func createDefaultConfig() component.Config {
	return &Config{Processor: component.MustNewID("tailbatch"), MetricsFlushInterval: 15 * time.Second}
}

func create(_ context.Context, set receiver.Settings, cfg component.Config, next consumer.Metrics) (receiver.Metrics, error) {
	report, err := receiverhelper.NewObsReport(receiverhelper.ObsReportSettings{ReceiverID: set.ID, ReceiverCreateSettings: set})
	return &reporter{config: cfg.(*Config), logger: secret.Logger(set.Logger), report: report, next: next}, err
}
