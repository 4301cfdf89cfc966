//go:generate go tool -modfile=../../internal/tools/go.mod mdatagen metadata.yaml

// Package tailbatch samples whole traces whose spans are scattered over
// collectors, by exchanging evidence instead of spans.
package tailbatch

import (
	"context"
	"sync"

	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/consumer"
	"go.opentelemetry.io/collector/processor"

	"github.com/tailbatch/tailbatch/internal/live/siblings"
	"github.com/tailbatch/tailbatch/internal/secret"
	"github.com/tailbatch/tailbatch/internal/settings"
	"github.com/tailbatch/tailbatch/processor/tailbatch/internal/metadata"
)

// NewFactory returns the factory of the tailbatch processor.
func NewFactory() processor.Factory {
	siblings.Loading() // the Collector makes its factories anew for each config
	f := &factory{groups: map[*Config]*siblings.Group{}}
	return processor.NewFactory(metadata.Type, createDefaultConfig, processor.WithTraces(f.create, metadata.TracesStability))
}

// factory is given the same *Config for each pipeline that lists one id.
type factory struct {
	mu     sync.Mutex
	groups map[*Config]*siblings.Group
}

func createDefaultConfig() component.Config { return new(Config(settings.Default())) }

func (f *factory) create(_ context.Context, set processor.Settings, cfg component.Config, next consumer.Traces) (processor.Traces, error) {
	c := cfg.(*Config)
	set.Logger = secret.Logger(set.Logger)
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.groups[c] == nil {
		f.groups[c] = new(siblings.Group)
	}
	f.groups[c].Size.Add(1)
	return &tailbatch{config: (*settings.Config)(c), settings: set, next: next, siblings: f.groups[c]}, nil
}
