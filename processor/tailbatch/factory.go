//go:generate go tool -modfile=../../internal/tools/go.mod mdatagen metadata.yaml

// Package tailbatch samples whole traces whose spans are scattered over
// collectors, by exchanging evidence instead of spans.
package tailbatch

import (
	"context"
	"sync"
	"time"

	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/config/configoptional"
	"go.opentelemetry.io/collector/consumer"
	"go.opentelemetry.io/collector/processor"

	"github.com/tailbatch/tailbatch/internal/live/engine"
	"github.com/tailbatch/tailbatch/internal/live/traffic"
	"github.com/tailbatch/tailbatch/internal/secret"
	"github.com/tailbatch/tailbatch/processor/tailbatch/internal/metadata"
)

// NewFactory returns the factory of the tailbatch processor.
func NewFactory() processor.Factory {
	f := &factory{instances: map[component.ID]*instances{}}
	f.Factory = processor.NewFactory(metadata.Type, createDefaultConfig, processor.WithTraces(f.create, metadata.TracesStability), processor.WithLogs(f.createLogs, metadata.LogsStability))
	return f
}

var (
	_ engine.InputFinder   = (*factory)(nil)
	_ engine.TrafficFinder = (*factory)(nil)
)

// factory knows the processors that it has made for the present config.
type factory struct {
	processor.Factory

	mu        sync.Mutex
	instances map[component.ID]*instances
}

func createDefaultConfig() component.Config {
	return &Config{
		MaxMemoryMiB: 512, MaxDiskMiB: 4096, DecisionWait: 30 * time.Second, Summaries: summariesNominated, OnFull: onFullRefuse, MaxServices: 100,
		Logs:         Logs{SendFrom: "WARN"},
		Recall:       configoptional.Default(Recall{KeepFor: 15 * time.Minute, MaxDiskMiB: 8192}),
		DecisionLog:  configoptional.Default(DecisionLog{MaxPerSecond: 100}),
		SpanMetrics:  configoptional.Default(traffic.DefaultSpanMetrics()),
		ServiceGraph: configoptional.Default(traffic.DefaultServiceGraph()),
	}
}

func (f *factory) create(_ context.Context, set processor.Settings, cfg component.Config, next consumer.Traces) (processor.Traces, error) {
	set.Logger = secret.Logger(set.Logger)
	f.mu.Lock()
	defer f.mu.Unlock()
	same := f.instancesOf(set.ID, cfg)
	p := &tailbatch{config: same.config, settings: set, next: next, instances: same}
	same.all = append(same.all, p)
	return p, nil
}

func (f *factory) createLogs(_ context.Context, set processor.Settings, cfg component.Config, next consumer.Logs) (processor.Logs, error) {
	set.Logger = secret.Logger(set.Logger)
	f.mu.Lock()
	defer f.mu.Unlock()
	same := f.instancesOf(set.ID, cfg)
	p := &logsProcessor{settings: set, next: next, instances: same}
	same.logs = append(same.logs, p)
	return p, nil
}

// instancesOf relies on the Collector to pass the same *Config for each pipeline that lists the id, and another one after a reload.
func (f *factory) instancesOf(id component.ID, cfg component.Config) *instances {
	if same := f.instances[id]; same == nil || same.config != cfg || same.isStopped.Load() {
		f.instances[id] = &instances{config: cfg.(*Config)}
	}
	return f.instances[id]
}

// Input implements engine.InputFinder. Receivers ask only after the processors have started.
func (f *factory) Input(id component.ID, pipeline string) *engine.Input {
	f.mu.Lock()
	defer f.mu.Unlock()
	if same := f.instances[id]; same != nil {
		for _, p := range same.all {
			switch l := p.live.Load(); {
			case l == nil:
			case l.logsPipeline == pipeline && pipeline != "":
				return l.engine.Logs
			case l.pipeline == pipeline:
				return l.engine.Input
			}
		}
	}
	return nil
}

// CountsTraffic implements engine.TrafficFinder.
func (f *factory) CountsTraffic(id component.ID) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.instances[id] != nil && f.instances[id].config.countsTraffic()
}

// Inputs implements engine.TrafficFinder.
func (f *factory) Inputs(id component.ID) (inputs []*engine.Input) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, p := range f.instances[id].all {
		l := p.live.Load()
		if l == nil {
			return nil
		}
		inputs = append(inputs, l.engine.Input)
	}
	return inputs
}
