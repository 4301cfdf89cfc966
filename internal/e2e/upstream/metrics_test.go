package upstream

import (
	"context"
	"fmt"
	"math"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/open-telemetry/opentelemetry-collector-contrib/connector/servicegraphconnector"
	"github.com/open-telemetry/opentelemetry-collector-contrib/connector/spanmetricsconnector"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/component/componenttest"
	"go.opentelemetry.io/collector/confmap"
	"go.opentelemetry.io/collector/connector"
	"go.opentelemetry.io/collector/connector/connectortest"
	"go.opentelemetry.io/collector/consumer"
	"go.opentelemetry.io/collector/pdata/pmetric"
	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/tailbatch/tailbatch/internal/lab/corpus"
	"github.com/tailbatch/tailbatch/internal/live/traffic"
	"github.com/tailbatch/tailbatch/internal/memory"
	"github.com/tailbatch/tailbatch/internal/otlp"
)

// settings lays YAML over a config.
func settings[Config any](t *testing.T, config Config, text string) Config {
	retrieved, err := confmap.NewRetrievedFromYAML([]byte(text))
	require.NoError(t, err)
	conf, err := retrieved.AsConf()
	require.NoError(t, err)
	require.NoError(t, conf.Unmarshal(config))
	return config
}

// requireSameAsConnector waits until contrib's connector reports what a counter does. Both get the same settings, and the connector some more.
func requireSameAsConnector(t *testing.T, requests []ptrace.Traces, ours traffic.Config, factory connector.Factory, texts ...string) {
	now := time.Now()
	counter := traffic.NewCounter(ours, nil, memory.NewAccount(1<<30), 1, now)
	config := factory.CreateDefaultConfig()
	for _, text := range texts {
		settings(t, config, text)
	}
	var last atomic.Pointer[pmetric.Metrics]
	last.Store(new(pmetric.NewMetrics()))
	next, err := consumer.NewMetrics(func(_ context.Context, metrics pmetric.Metrics) error {
		last.Store(&metrics)
		return nil
	})
	require.NoError(t, err)
	theirs, err := factory.CreateTracesToMetrics(t.Context(), connectortest.NewNopSettings(factory.Type()), config, next)
	require.NoError(t, err)
	require.NoError(t, theirs.Start(t.Context(), componenttest.NewNopHost()))
	defer func() { assert.NoError(t, theirs.Shutdown(t.Context())) }()

	reader, reading := counter.NewReader(nil), new(traffic.Reading)
	for _, td := range requests {
		data, err := new(ptrace.ProtoMarshaler).MarshalTraces(td)
		require.NoError(t, err)
		_, _, err = otlp.NewScanner(reader.Keys).Scan(data, math.MaxInt, func(span *otlp.Span) error {
			reader.Read(reading, 0, span, false)
			return nil
		})
		require.NoError(t, err)
	}
	counter.Add(reading)
	for _, td := range requests {
		require.NoError(t, theirs.ConsumeTraces(t.Context(), td))
	}
	counter.Tick(now.Add(time.Minute), []uint64{1}, nil)
	_ = slices.Collect(counter.Report(now))
	want := corpus.Points{}
	for metrics := range counter.Report(now) {
		want.Add(metrics)
	}
	require.Greater(t, len(want), 100)
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		got := corpus.Points{}
		got.Add(*last.Load())
		differences := want.Differences(got)
		assert.Empty(t, differences[:min(len(differences), 12)])
	}, 20*time.Second, 200*time.Millisecond)
	t.Logf("%d values are the same", len(want))
}

var samples = map[string]func(testing.TB) []ptrace.Traces{
	"generated": func(testing.TB) []ptrace.Traces { return corpus.Calls(1, 1000) },
	"demo":      corpus.DemoRequests,
}

func TestSpanMetricsAreContribs(t *testing.T) {
	for name, requests := range samples {
		for i, text := range []string{
			"{}",
			"{namespace: red, dimensions: [{name: code, default: none}, {name: region}, {name: http.method}, {name: rpc.grpc.status_code}, {name: process.command_args}], " +
				"exclude_dimensions: [span.kind], histogram: {unit: s, explicit: {buckets: [100us, 3ms, 1s]}}}",
		} {
			t.Run(fmt.Sprint(name, i), func(t *testing.T) {
				ours := traffic.Config{Spans: settings(t, new(traffic.DefaultSpanMetrics()), text)}
				requireSameAsConnector(t, requests(t), ours, spanmetricsconnector.NewFactory(), text, "{metrics_flush_interval: 200ms, resource_metrics_key_attributes: [service.name]}")
			})
		}
	}
}

func TestServiceGraphIsContribs(t *testing.T) {
	for name, requests := range samples {
		for i, text := range []string{"{}", "{dimensions: [code, region, http.method], latency_histogram_buckets: [1ms, 1s], virtual_node_peer_attributes: [other, server.address]}"} {
			t.Run(fmt.Sprint(name, i), func(t *testing.T) {
				t.Parallel()
				ours := traffic.Config{Graph: settings(t, new(traffic.DefaultServiceGraph()), text), Wait: time.Second}
				requireSameAsConnector(t, requests(t), ours, servicegraphconnector.NewFactory(), text,
					"{metrics_flush_interval: 200ms, store: {ttl: 3s, max_items: 1000000}, store_expiration_loop: 100ms}")
			})
		}
	}
}
