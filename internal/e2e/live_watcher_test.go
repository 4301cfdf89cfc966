//go:build unix

package e2e

import (
	"context"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/confmap"
	"go.opentelemetry.io/collector/exporter/otlphttpexporter"
	"go.opentelemetry.io/collector/otelcol"
	"go.opentelemetry.io/collector/receiver/otlpreceiver"
	"go.opentelemetry.io/collector/service/telemetry/otelconftelemetry"

	"github.com/tailbatch/tailbatch/converter/pipelinecheck"
	"github.com/tailbatch/tailbatch/internal/lab/testbed"
	"github.com/tailbatch/tailbatch/processor/tailbatch"
	"github.com/tailbatch/tailbatch/provider/preset"
)

// watched is a provider that can announce a change, as none in the distribution does. It sends on each watcher that it is given.
type watched struct {
	yaml     string
	watchers chan confmap.WatcherFunc
}

func (watched) Scheme() string                 { return "watched" }
func (watched) Shutdown(context.Context) error { return nil }

func (p watched) Retrieve(_ context.Context, _ string, watcher confmap.WatcherFunc) (*confmap.Retrieved, error) {
	p.watchers <- watcher
	return confmap.NewRetrievedFromYAML([]byte(p.yaml))
}

func TestReloadByAProvidersWatcherHandsTheWindowOver(t *testing.T) {
	waits(t)
	r, address := newRig(t), loopback(freePort(t))
	provider := watched{watchers: make(chan confmap.WatcherFunc, 2), yaml: fmt.Sprintf(`
receivers: {otlp: {protocols: {http: {endpoint: %q}}}}
processors: {tailbatch: {decision_wait: 1h, policies: [%s]}}
exporters: {otlp_http: {endpoint: "http://%s"}}
service:
  telemetry: {metrics: {level: none}, logs: {level: error}}
  pipelines: {traces: {receivers: [otlp], processors: [tailbatch], exporters: [otlp_http]}}`, address, keepErrors, loopback(serve(t, 0, r.backend).Port))}
	c, err := otelcol.NewCollector(otelcol.CollectorSettings{
		DisableGracefulShutdown: true, SkipSettingGRPCLogger: true,
		Factories: func() (f otelcol.Factories, _ error) {
			// One factory of a kind cannot collide with another.
			f.Receivers, _ = otelcol.MakeFactoryMap(otlpreceiver.NewFactory())
			f.Processors, _ = otelcol.MakeFactoryMap(tailbatch.NewFactory())
			f.Exporters, _ = otelcol.MakeFactoryMap(otlphttpexporter.NewFactory())
			f.Telemetry = otelconftelemetry.NewFactory()
			return f, nil
		},
		ConfigProviderSettings: otelcol.ConfigProviderSettings{ResolverSettings: confmap.ResolverSettings{
			URIs:               []string{"watched:"},
			ConverterFactories: []confmap.ConverterFactory{pipelinecheck.NewFactory()},
			ProviderFactories:  []confmap.ProviderFactory{preset.NewFactory(), confmap.NewProviderFactory(func(confmap.ProviderSettings) confmap.Provider { return provider })},
		}},
	})
	require.NoError(t, err)
	ended := make(chan error, 1)
	go func() { ended <- c.Run(context.Background()) }()
	started := func() confmap.WatcherFunc {
		watcher := <-provider.watchers
		eventually(t, func() bool { return c.GetState() == otelcol.StateRunning }, "the collector")
		return watcher
	}

	n, changed := &testbed.Node{URL: "http://" + address}, started()
	r.send(n, traces(0, 20, "root", 0))
	changed(new(confmap.ChangeEvent))
	started()
	r.send(n, traces(0, 20, "e!", 0))
	c.Shutdown()
	require.NoError(t, <-ended)
	require.Equal(t, map[string]int{"root": 20, "e!": 20}, r.counts())
}
