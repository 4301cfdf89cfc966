//go:generate go tool -modfile=../../internal/tools/go.mod mdatagen metadata.yaml

// Package otlpraw is the otlp receiver, but hands protobuf traces to a tailbatch processor without decoding them.
package otlpraw

import (
	"context"
	"sync"

	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/consumer"
	"go.opentelemetry.io/collector/receiver"
	"go.opentelemetry.io/collector/receiver/otlpreceiver"

	"github.com/tailbatch/tailbatch/receiver/otlpraw/internal/metadata"
)

// NewFactory returns the factory of the otlp_raw receiver. Its config is an *otlpreceiver.Config.
func NewFactory() receiver.Factory {
	f := &factory{servers: map[*otlpreceiver.Config]*servers{}}
	return receiver.NewFactory(metadata.Type, otlpreceiver.NewFactory().CreateDefaultConfig,
		receiver.WithTraces(func(_ context.Context, set receiver.Settings, cfg component.Config, next consumer.Traces) (receiver.Traces, error) {
			return f.create(set, cfg, tracesTo(next)), nil
		}, metadata.TracesStability),
		receiver.WithMetrics(func(_ context.Context, set receiver.Settings, cfg component.Config, next consumer.Metrics) (receiver.Metrics, error) {
			return f.create(set, cfg, metricsTo(next)), nil
		}, metadata.MetricsStability),
		receiver.WithLogs(func(_ context.Context, set receiver.Settings, cfg component.Config, next consumer.Logs) (receiver.Logs, error) {
			return f.create(set, cfg, logsTo(next)), nil
		}, metadata.LogsStability),
	)
}

// factory is given the same config for each signal of one receiver, and those share their ports.
type factory struct {
	mu      sync.Mutex
	servers map[*otlpreceiver.Config]*servers
}

func (f *factory) create(set receiver.Settings, cfg component.Config, s *signal) component.Component {
	config := cfg.(*otlpreceiver.Config)
	f.mu.Lock()
	defer f.mu.Unlock()
	shared := f.servers[config]
	if shared == nil {
		shared = &servers{config: config, settings: set, forget: func() {
			f.mu.Lock()
			defer f.mu.Unlock()
			delete(f.servers, config)
		}}
		shared.cutOff, shared.cutOffNow = context.WithCancel(context.Background())
		f.servers[config] = shared
	}
	s.logger = set.Logger
	shared.signals = append(shared.signals, s)
	return &otlpRaw{shared}
}
