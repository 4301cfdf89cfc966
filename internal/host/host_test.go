package host_test

import (
	"context"
	"errors"
	"runtime"
	"testing"
	"time"

	"github.com/open-telemetry/opentelemetry-collector-contrib/extension/storage/filestorage"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/confmap"
	"go.opentelemetry.io/collector/consumer"
	"go.opentelemetry.io/collector/exporter/nopexporter"
	"go.opentelemetry.io/collector/extension"
	"go.opentelemetry.io/collector/otelcol"
	"go.opentelemetry.io/collector/processor"
	"go.opentelemetry.io/collector/receiver"
	"go.opentelemetry.io/collector/service/telemetry/otelconftelemetry"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/tailbatch/tailbatch/converter/pipelinecheck"
	"github.com/tailbatch/tailbatch/internal/host"
	"github.com/tailbatch/tailbatch/internal/live/core"
	"github.com/tailbatch/tailbatch/internal/live/engine"
	"github.com/tailbatch/tailbatch/provider/preset"
)

const onePipeline = `
receivers: {probe: }
processors: {probe: }
exporters: {nop: }
extensions: {probe: }
service:
  telemetry: {metrics: {level: none}, logs: {level: fatal}}
  extensions: [probe]
  pipelines: {traces: {receivers: [probe], processors: [probe], exporters: [nop]}}`

var probeID = component.MustNewID("probe")

// probe is a receiver, a processor or an extension that only calls its functions.
type probe struct {
	component.StartFunc
	component.ShutdownFunc
	consumer.Traces
	host.Readiness
}

// collector is a real one, whose config comes from a provider that can announce a change.
type collector struct {
	*otelcol.Collector
	overlay string
	// receiverStarts is the result of each Start of the receiver. started and stopped are called by the processor.
	receiverStarts   func() error
	started, stopped func(component.Host)

	changed confmap.WatcherFunc
	ended   chan error
}

type provider struct{ *collector }

func (provider) Scheme() string                 { return "test" }
func (provider) Shutdown(context.Context) error { return nil }

func (p provider) Retrieve(_ context.Context, uri string, watcher confmap.WatcherFunc) (*confmap.Retrieved, error) {
	p.changed = watcher
	if uri == "test:overlay" {
		return confmap.NewRetrievedFromYAML([]byte(p.overlay))
	}
	return confmap.NewRetrievedFromYAML([]byte(onePipeline))
}

func (c *collector) factories() (f otelcol.Factories, _ error) {
	empty := func() component.Config { return &struct{}{} }
	const stability = component.StabilityLevelStable
	// These factories cannot collide with each other.
	f.Receivers, _ = otelcol.MakeFactoryMap(receiver.NewFactory(probeID.Type(), empty, receiver.WithTraces(
		func(context.Context, receiver.Settings, component.Config, consumer.Traces) (receiver.Traces, error) {
			if c.receiverStarts == nil {
				return new(probe), nil
			}
			return &probe{StartFunc: func(context.Context, component.Host) error { return c.receiverStarts() }}, nil
		}, stability)))
	f.Processors, _ = otelcol.MakeFactoryMap(processor.NewFactory(probeID.Type(), empty, processor.WithTraces(c.newProcessor, stability)))
	f.Extensions, _ = otelcol.MakeFactoryMap(filestorage.NewFactory(), extension.NewFactory(probeID.Type(), empty,
		func(context.Context, extension.Settings, component.Config) (extension.Extension, error) {
			return new(probe), nil
		}, stability))
	f.Exporters, _ = otelcol.MakeFactoryMap(nopexporter.NewFactory())
	f.Telemetry = otelconftelemetry.NewFactory()
	return f, nil
}

func (c *collector) newProcessor(_ context.Context, _ processor.Settings, _ component.Config, next consumer.Traces) (processor.Traces, error) {
	p := &probe{Traces: next}
	p.StartFunc = func(_ context.Context, h component.Host) error {
		if c.started != nil {
			c.started(h)
		}
		p.ShutdownFunc = func(context.Context) error {
			if c.stopped != nil {
				c.stopped(h)
			}
			return nil
		}
		return nil
	}
	return p, nil
}

func (c *collector) run(t *testing.T) {
	var err error
	c.Collector, err = otelcol.NewCollector(otelcol.CollectorSettings{
		Factories: c.factories, SkipSettingGRPCLogger: true,
		ConfigProviderSettings: otelcol.ConfigProviderSettings{ResolverSettings: confmap.ResolverSettings{
			URIs:               []string{"test:base", "test:overlay"},
			ProviderFactories:  []confmap.ProviderFactory{preset.NewFactory(), confmap.NewProviderFactory(func(confmap.ProviderSettings) confmap.Provider { return provider{c} })},
			ConverterFactories: []confmap.ConverterFactory{pipelinecheck.NewFactory()},
		}},
	})
	require.NoError(t, err)
	c.ended = make(chan error, 1)
	go func() { c.ended <- c.Run(context.Background()) }()
	t.Cleanup(c.Shutdown)
	require.Eventually(t, func() bool { return c.GetState() != otelcol.StateStarting }, time.Minute, time.Millisecond)
}

func TestOnlyAReloadIsTakenForOne(t *testing.T) {
	for name, secondStart := range map[string]error{"then a stop": nil, "then a start that fails": errors.New("the port is in use")} {
		t.Run(name, func(t *testing.T) {
			starts, reloads := []error{nil, secondStart}, make(chan bool, 2)
			c := &collector{stopped: func(h component.Host) { reloads <- host.Reloading() && host.WasReady(h, true) }}
			c.receiverStarts = func() error {
				defer func() { starts = starts[1:] }()
				return starts[0]
			}
			c.run(t)
			c.changed(new(confmap.ChangeEvent))
			assert.True(t, <-reloads)
			c.Shutdown()
			require.ErrorIs(t, <-c.ended, secondStart)
			assert.False(t, <-reloads)
		})
	}
}

func TestEachProcessorOfOneIDKnowsItsPipeline(t *testing.T) {
	var names []string
	c := &collector{
		overlay: "service::pipelines::traces/b: {receivers: [probe], processors: [probe], exporters: [nop]}",
		started: func(h component.Host) { names = append(names, host.PipelineOf(probeID, h).Name) },
	}
	c.run(t)
	assert.ElementsMatch(t, []string{"traces", "traces/b"}, names)
	assert.Len(t, host.PipelinesFedBy(probeID, "traces"), 2)
	assert.Empty(t, host.PipelinesFedBy(probeID, "logs"))
}

func TestFileStorageHasTheConfigsSettingsOverItsDefaults(t *testing.T) {
	dir, stock := t.TempDir(), filestorage.NewFactory()
	var h component.Host
	c := &collector{
		overlay: "extensions: {file_storage: {directory: '" + dir + "', recreate: true}, file_storage/plain: {create_directory: true}}",
		started: func(given component.Host) { h = given },
	}
	c.run(t)
	directory, recreate := host.FileStorage(component.NewID(stock.Type()), h)
	assert.Equal(t, dir, directory)
	assert.True(t, recreate)
	directory, recreate = host.FileStorage(component.NewIDWithName(stock.Type(), "plain"), h)
	assert.Equal(t, stock.CreateDefaultConfig().(*filestorage.Config).Directory, directory)
	assert.False(t, recreate)
	directory, _ = host.FileStorage(probeID, h)
	assert.Empty(t, directory)
}

func TestJobThatEndsBeforeTheCollectorListensStopsItWithoutAnError(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("there is no SIGTERM")
	}
	job, end := context.WithCancel(t.Context())
	end()
	var cancel func()
	c := &collector{started: func(h component.Host) { cancel = host.StopAfter(job, h) }, stopped: func(component.Host) { cancel() }}
	c.run(t)
	require.NoError(t, <-c.ended)
}

func TestWindowGoesToItsOwnPipelineOrToTheOnlyOne(t *testing.T) {
	for _, c := range []struct {
		was, is []string
		// want has, for each pipeline that gets a window, the pipeline that it was in.
		want map[string]string
	}{
		{[]string{"traces"}, []string{"traces/renamed"}, map[string]string{"traces/renamed": "traces"}},
		{[]string{"traces"}, []string{"traces", "traces/b"}, map[string]string{"traces": "traces"}},
		{[]string{"traces", "traces/b"}, []string{"traces/b"}, map[string]string{"traces/b": "traces/b"}},
		{[]string{"traces", "traces/b"}, []string{"traces/c"}, nil},
		{[]string{"traces"}, nil, nil},
	} {
		logger, losses := observer.New(zap.ErrorLevel)
		windows, conf := map[string]*engine.Parked{}, map[string]any{}
		for _, name := range c.was {
			windows[name] = &engine.Parked{ParkedWindow: &core.ParkedWindow{Spans: 1}}
			host.ParkWindow(probeID, name, windows[name], zap.New(logger))
		}
		for _, name := range c.is {
			conf["service::pipelines::"+name+"::processors"] = []any{"probe"}
		}
		host.SetConfig(confmap.NewFromStringMap(conf))
		for _, name := range c.is {
			assert.Same(t, windows[c.want[name]], host.TakeWindow(probeID, name), "%v to %v", c.was, c.is)
		}
		assert.Equal(t, len(c.was)-len(c.want), losses.Len())
	}
}
