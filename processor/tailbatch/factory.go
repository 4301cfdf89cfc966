//go:generate go tool -modfile=../../internal/tools/go.mod mdatagen metadata.yaml

// Package tailbatch samples whole traces whose spans are scattered over
// collectors, by exchanging evidence instead of spans.
package tailbatch

import (
	"context"
	"time"

	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/consumer"
	"go.opentelemetry.io/collector/processor"

	"github.com/tailbatch/tailbatch/processor/tailbatch/internal/metadata"
)

// NewFactory returns the factory of the tailbatch processor.
func NewFactory() processor.Factory {
	return processor.NewFactory(metadata.Type, createDefaultConfig, processor.WithTraces(create, metadata.TracesStability))
}

func createDefaultConfig() component.Config {
	return &Config{MaxMemoryMiB: 512, MaxDiskMiB: 4096, DecisionWait: 30 * time.Second, Summaries: summariesNominated, OnFull: onFullRefuse}
}

func create(_ context.Context, set processor.Settings, cfg component.Config, next consumer.Traces) (processor.Traces, error) {
	return &tailbatch{config: cfg.(*Config), settings: set, next: next}, nil
}
