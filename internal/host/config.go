package host

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/component/componentstatus"
	"go.opentelemetry.io/collector/confmap"
	"go.opentelemetry.io/collector/service/hostcapabilities"
)

// A component is shown only its own config. An extension is shown all of it, but a sampler must work without
// one. Nor can a component probe for its neighbours: the others pass an empty request on, or send it, and say nothing.

// config is the part of a collector's config that components ask about.
type config struct {
	whole   *confmap.Conf
	Service struct {
		Pipelines map[string]Pipeline `mapstructure:"pipelines"`
	} `mapstructure:"service"`
}

// Pipeline is one of service::pipelines.
type Pipeline struct {
	Name       string         `mapstructure:"-"`
	Receivers  []component.ID `mapstructure:"receivers"`
	Processors []component.ID `mapstructure:"processors"`
	Exporters  []component.ID `mapstructure:"exporters"`
}

// SetConfig is for the converter, which is shown each config before its components are made.
func SetConfig(conf *confmap.Conf) {
	c := &config{whole: conf}
	if conf.Unmarshal(c, confmap.WithIgnoreUnused()) != nil {
		return // the Collector refuses such a config too, and says why
	}
	process.Lock()
	defer process.Unlock()
	process.config = c
	placeWindows(c)
}

func currentConfig() *config {
	process.Lock()
	defer process.Unlock()
	if process.config == nil {
		return &config{whole: confmap.New()}
	}
	return process.config
}

// pipelines returns the chosen ones, in the order of their names.
func (c *config) pipelines(choose func(Pipeline) bool) (chosen []Pipeline) {
	for _, name := range slices.Sorted(maps.Keys(c.Service.Pipelines)) {
		p := c.Service.Pipelines[name]
		p.Name = name
		if choose(p) {
			chosen = append(chosen, p)
		}
	}
	return chosen
}

// pipelinesWith returns a sampler's pipelines of traces, or if it has none, those of logs.
func (c *config) pipelinesWith(processor component.ID) []Pipeline {
	if traces := c.pipelinesOf(processor, "traces"); traces != nil {
		return traces
	}
	return c.pipelinesOf(processor, "logs")
}

func (c *config) pipelinesOf(processor component.ID, signal string) []Pipeline {
	return c.pipelines(func(p Pipeline) bool { return p.carries(signal) && slices.Contains(p.Processors, processor) })
}

func (p Pipeline) carries(signal string) bool {
	kind, _, _ := strings.Cut(p.Name, "/")
	return kind == signal
}

// LogsPipelineOf returns a processor's pipeline of logs, or the zero Pipeline.
func LogsPipelineOf(processor component.ID) Pipeline {
	return append(currentConfig().pipelinesOf(processor, "logs"), Pipeline{})[0]
}

// PipelinesFedBy returns a receiver's pipelines of one signal.
func PipelinesFedBy(receiver component.ID, signal string) []Pipeline {
	return currentConfig().pipelines(func(p Pipeline) bool { return p.carries(signal) && slices.Contains(p.Receivers, receiver) })
}

// PipelineOf returns the pipeline of the processor that was started with h, or the zero Pipeline.
func PipelineOf(processor component.ID, h component.Host) Pipeline {
	candidates := currentConfig().pipelinesWith(processor)
	for _, p := range candidates {
		if len(candidates) == 1 || p.Name == startedIn(h) {
			return p
		}
	}
	return Pipeline{}
}

// startedIn is for an id that several pipelines list. Each gets a processor of its own, with the same settings, and
// a reload must not give one's window to another's exporters. Only a field of the host's private type tells them apart.
func startedIn(h component.Host) string {
	if v := reflect.Indirect(reflect.ValueOf(h)); v.Kind() == reflect.Struct && v.FieldByName("InstanceID").IsValid() {
		if id, ok := reflect.TypeAssert[*componentstatus.InstanceID](v.FieldByName("InstanceID")); ok {
			for pipeline := range id.AllPipelineIDs {
				return pipeline.String()
			}
		}
	}
	return ""
}

// Addresses lists, in order, each host and port that a pipeline's receivers have as an endpoint.
func Addresses(p Pipeline) (addresses []string) {
	whole := currentConfig().whole
	for _, key := range whole.AllKeys() {
		isOwn := slices.ContainsFunc(p.Receivers, func(id component.ID) bool { return strings.HasPrefix(key, "receivers::"+id.String()+"::") })
		if address, _ := whole.Get(key).(string); isOwn && strings.HasSuffix(key, "::endpoint") && !strings.ContainsAny(address, "/@") && address != "" {
			addresses = append(addresses, address)
		}
	}
	slices.Sort(addresses)
	return slices.Compact(addresses)
}

// DestinationsHash changes with any setting of the exporters and the extensions, but for the addresses that extensions
// listen on. Those hold every backend, key and fleet. The hash is too short to give a secret away.
func DestinationsHash() string {
	whole, sum := currentConfig().whole, sha256.New()
	for _, key := range slices.Sorted(slices.Values(whole.AllKeys())) {
		if strings.HasPrefix(key, "exporters::") || strings.HasPrefix(key, "extensions::") && !strings.HasSuffix(key, "::endpoint") {
			fmt.Fprintln(sum, key, whole.Get(key))
		}
	}
	return hex.EncodeToString(sum.Sum(nil)[:4])
}

// FileStorage returns the directory and the recreate setting of a file_storage extension. For any other, the directory is empty.
func FileStorage(id component.ID, h component.Host) (directory string, recreate bool) {
	factories, ok := h.(hostcapabilities.ComponentFactory)
	key, whole := "extensions::"+id.String(), currentConfig().whole
	if !ok || id.Type().String() != "file_storage" || !whole.IsSet(key) {
		return "", false
	}
	var file struct {
		Directory string `mapstructure:"directory"`
		Recreate  bool   `mapstructure:"recreate"`
	}
	defaults := confmap.New()
	settings, err := whole.Sub(key)
	if err != nil || defaults.Marshal(factories.GetFactory(component.KindExtension, id.Type()).CreateDefaultConfig()) != nil ||
		defaults.Unmarshal(&file, confmap.WithIgnoreUnused()) != nil || settings.Unmarshal(&file, confmap.WithIgnoreUnused()) != nil {
		return "", false
	}
	return file.Directory, file.Recreate
}
