//go:generate go tool -modfile=../../internal/tools/go.mod mdatagen metadata.yaml

// Package tracefile streams pipe-delimited spans from files and URLs.
package tracefile

import (
	"context"
	"time"

	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/consumer"
	"go.opentelemetry.io/collector/receiver"
	"go.opentelemetry.io/collector/receiver/receiverhelper"

	"github.com/tailbatch/tailbatch/internal/job/line"
	"github.com/tailbatch/tailbatch/internal/job/source"
	"github.com/tailbatch/tailbatch/internal/secret"
	"github.com/tailbatch/tailbatch/receiver/tracefile/internal/metadata"
)

// NewFactory returns the factory of the tracefile receiver.
func NewFactory() receiver.Factory {
	return receiver.NewFactory(metadata.Type, createDefaultConfig, receiver.WithTraces(create, metadata.TracesStability))
}

func createDefaultConfig() component.Config {
	return &Config{
		Emit:         emitSpans,
		Attributes:   attributesTags,
		Padding:      paddingTrim,
		ErrorRule:    line.ContestRule(),
		DurationUnit: time.Microsecond,
		OnError:      onErrorFail,
		MaxLineBytes: 1 << 20,
		Config:       source.DefaultConfig(),
	}
}

func create(_ context.Context, set receiver.Settings, cfg component.Config, next consumer.Traces) (receiver.Traces, error) {
	set.Logger = secret.Logger(set.Logger)
	obs, err := receiverhelper.NewObsReport(receiverhelper.ObsReportSettings{ReceiverID: set.ID, ReceiverCreateSettings: set, LongLivedCtx: true})
	if err != nil {
		return nil, err
	}
	config := cfg.(*Config)
	out := output{next: next, obs: obs, emit: config.Emit, options: config.spanOptions()}
	return &tracefile{id: set.ID, config: config, telemetry: set.TelemetrySettings, output: out}, nil
}
