package whatif

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"go.opentelemetry.io/collector/confmap"
	"go.opentelemetry.io/collector/confmap/provider/envprovider"
	"go.opentelemetry.io/collector/confmap/provider/fileprovider"
	"go.opentelemetry.io/collector/confmap/provider/yamlprovider"
	"go.uber.org/zap"

	"github.com/tailbatch/tailbatch/internal/secret"
	"github.com/tailbatch/tailbatch/processor/tailbatch"
	"github.com/tailbatch/tailbatch/provider/preset"
)

// Sampler is the one processor of a collector's config that samples.
type Sampler struct {
	// Source is the config as it was named, and ID is the processor's.
	Source, ID string
	settings   tailbatch.Config
	// before are the processors ahead of it that may change spans.
	before []string
}

func providers() map[string]confmap.ProviderFactory {
	return map[string]confmap.ProviderFactory{"file": fileprovider.NewFactory(), "env": envprovider.NewFactory(), "yaml": yamlprovider.NewFactory(), "preset": preset.NewFactory()}
}

// Load lays configs over each other, as the collector's --config does. id may be empty if they have one sampler.
func Load(ctx context.Context, sources []string, id string) (*Sampler, error) {
	s := &Sampler{settings: *tailbatch.NewFactory().CreateDefaultConfig().(*tailbatch.Config)}
	for _, source := range sources {
		if strings.HasPrefix(source, "yaml:") { // Its text may have secrets.
			source = "yaml:…"
		}
		s.Source = strings.TrimPrefix(s.Source+" + "+source, " + ")
	}
	conf, err := retrieve(ctx, sources)
	if err == nil {
		err = s.choose(conf, id)
	}
	if err == nil {
		err = s.read(ctx, conf)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", s.Source, secret.Error(err))
	}
	return s, nil
}

// retrieve expands nothing, since the rest of a config may name variables and files that only its own machine has.
func retrieve(ctx context.Context, sources []string) (*confmap.Conf, error) {
	all, known := confmap.New(), providers()
	for _, uri := range sources {
		scheme, _, hasScheme := strings.Cut(uri, ":")
		if !hasScheme || known[scheme] == nil {
			scheme = "file"
			uri = "file:" + uri
		}
		retrieved, err := known[scheme].Create(confmap.ProviderSettings{Logger: zap.NewNop()}).Retrieve(ctx, uri, nil)
		if err != nil {
			return nil, err
		}
		conf, err := retrieved.AsConf()
		if err == nil {
			err = all.Merge(conf)
		}
		if err != nil {
			return nil, err
		}
	}
	return all, nil
}

func isOfType(id string, types ...string) bool {
	name, _, _ := strings.Cut(id, "/")
	return slices.Contains(types, name)
}

func (s *Sampler) choose(conf *confmap.Conf, wanted string) error {
	processors, err := conf.Sub("processors")
	if err != nil {
		return errors.New("processors must be written out in it, and not refer to another file")
	}
	var layout struct {
		Service struct {
			Pipelines map[string]struct {
				Processors []string `mapstructure:"processors"`
			} `mapstructure:"pipelines"`
		} `mapstructure:"service"`
	}
	_ = conf.Unmarshal(&layout, confmap.WithIgnoreUnused()) // Pipelines only help to choose, and may be in another file.
	samplers := slices.DeleteFunc(slices.Sorted(maps.Keys(processors.ToStringMap())), func(id string) bool { return !isOfType(id, "tailbatch", "tail_sampling") })
	before := map[string][]string{}
	for _, name := range slices.Sorted(maps.Keys(layout.Service.Pipelines)) {
		ids := layout.Service.Pipelines[name].Processors
		for i, id := range ids {
			before[id] = append(before[id], ids[:i]...)
		}
	}
	used := slices.DeleteFunc(slices.Clone(samplers), func(id string) bool {
		_, inPipeline := before[id]
		return !inPipeline
	})
	switch {
	case slices.Contains(samplers, wanted):
		s.ID = wanted
	case len(samplers) == 0:
		return errors.New("it has no tailbatch or tail_sampling under processors")
	case len(samplers) == 1 && wanted == "":
		s.ID = samplers[0]
	case len(used) == 1 && wanted == "":
		s.ID = used[0]
	default:
		return fmt.Errorf("choose its sampler with --processor or --against-processor, from %s", strings.Join(samplers, ", "))
	}
	s.before = slices.DeleteFunc(before[s.ID], func(id string) bool { return isOfType(id, "batch", "memory_limiter", "groupbytrace") })
	return nil
}

func (s *Sampler) read(ctx context.Context, conf *confmap.Conf) error {
	key := "processors::" + s.ID
	block, err := conf.Sub(key)
	if err != nil {
		return err
	}
	text, err := json.Marshal(block.ToStringMap())
	if err != nil {
		return fmt.Errorf("%s: %w", key, err)
	}
	resolver, err := confmap.NewResolver(confmap.ResolverSettings{
		URIs: []string{"yaml:" + string(text)}, ProviderFactories: slices.Collect(maps.Values(providers())), DefaultScheme: "env",
	})
	if err == nil {
		block, err = resolver.Resolve(ctx)
	}
	if err == nil {
		err = block.Unmarshal(&s.settings)
	}
	if err == nil {
		err = confmap.Validate(&s.settings)
	}
	if err == nil && s.settings.Window != (tailbatch.Window{}) {
		err = errors.New("window is for jobs, and this tries live work")
	}
	if err != nil {
		return fmt.Errorf("%s: %w", key, err)
	}
	return nil
}
