package upstream

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/component/componenttest"
	"go.opentelemetry.io/collector/consumer/consumertest"
	"go.opentelemetry.io/collector/extension/extensiontest"
	"go.opentelemetry.io/collector/pdata/ptrace"
	"go.opentelemetry.io/collector/processor"
	"go.opentelemetry.io/collector/processor/processortest"

	"github.com/tailbatch/tailbatch/extension/coordinator"
	"github.com/tailbatch/tailbatch/internal/job/jobtest"
	"github.com/tailbatch/tailbatch/internal/lab/corpus"
	"github.com/tailbatch/tailbatch/internal/lab/testbed"
	"github.com/tailbatch/tailbatch/internal/policy/policytest"
	"github.com/tailbatch/tailbatch/internal/status"
	"github.com/tailbatch/tailbatch/processor/tailbatch"
)

// node is a processor, its host, and the status page that it reports to.
type node struct {
	processor.Traces
	coordinator component.Component
	source      status.Source
}

func (n *node) GetExtensions() map[component.ID]component.Component {
	return map[component.ID]component.Component{component.MustNewID("coordinator"): n.coordinator, component.MustNewID("page"): n}
}

func (n *node) Show(_ string, source status.Source) func() {
	n.source = source
	return func() {}
}

// startNodes returns once they have met. The first embeds NATS.
func startNodes(t *testing.T, count int, yaml string, sink *consumertest.TracesSink) (nodes []*node) {
	port, err := testbed.FreePort()
	require.NoError(t, err)
	for i := range count {
		where := fmt.Sprintf(`urls: ["nats://127.0.0.1:%d"]`, port)
		if i == 0 {
			where = fmt.Sprintf(`server: {endpoint: "127.0.0.1:%d"}`, port)
		}
		n, extensions, processors := new(node), coordinator.NewFactory(), tailbatch.NewFactory()
		n.coordinator, err = extensions.Create(t.Context(), extensiontest.NewNopSettings(extensions.Type()), jobtest.Config(t, extensions, where))
		require.NoError(t, err)
		require.NoError(t, n.coordinator.Start(t.Context(), componenttest.NewNopHost()))
		set := processortest.NewNopSettings(processors.Type())
		set.ID = component.NewID(processors.Type())
		n.Traces, err = processors.CreateTraces(t.Context(), set, jobtest.Config(t, processors, "coordinator: coordinator, "+yaml), sink)
		require.NoError(t, err)
		require.NoError(t, n.Start(t.Context(), n))
		t.Cleanup(func() {
			assert.NoError(t, n.Shutdown(context.Background()))
			assert.NoError(t, n.coordinator.Shutdown(context.Background()))
		})
		nodes = append(nodes, n)
	}
	await(t, nodes, func(l *status.Live) bool { return len(l.Members) == count })
	return nodes
}

func await(t *testing.T, nodes []*node, holds func(*status.Live) bool) {
	for _, n := range nodes {
		require.Eventually(t, func() bool { return holds(n.source.Snapshot().Live) }, time.Minute, 10*time.Millisecond)
	}
}

// The simulated fleets do this for random policies. Here the real processors run, and the evidence crosses NATS.
func TestLiveFleetHandsOnWhatUpstreamDoes(t *testing.T) {
	const policies = `policies: [{name: errors, type: status_code, status_code: {status_codes: [ERROR]}},
		{name: some, type: probabilistic, probabilistic: {sampling_percentage: 5}},
		{name: slow, type: and, and: {and_sub_policy: [
			{name: a, type: latency, latency: {threshold_ms: 20}}, {name: b, type: span_count, span_count: {min_spans: 4}}]}},
		{name: cart, type: drop, drop: {drop_sub_policy: [
			{name: a, type: string_attribute, string_attribute: {key: service.name, values: [^cart], enabled_regex_matching: true}}]}}]`
	var raw struct {
		Policies []map[string]any `mapstructure:"policies"`
	}
	require.NoError(t, jobtest.Conf(t, policies).Unmarshal(&raw))
	generated := func(testing.TB) ptrace.Traces { return policytest.Traces(policytest.Small()).Example(1) }
	for name, load := range map[string]func(testing.TB) ptrace.Traces{"generated": generated, "corpus": corpus.Demo} {
		for _, nodes := range []int{1, 3, 10} {
			t.Run(fmt.Sprint(name, "/", nodes), func(t *testing.T) {
				td := load(t)
				want, err := sampled(raw.Policies, td)
				require.NoError(t, err)
				require.True(t, want.SpanCount() > 0 && want.SpanCount() < td.SpanCount())
				parts := policytest.Scatter(td, nodes, 1)
				sink := new(consumertest.TracesSink)
				fleet := startNodes(t, nodes, "decision_wait: 4s, summaries: all, "+policies, sink)
				for i, part := range parts {
					require.NoError(t, fleet[i].ConsumeTraces(t.Context(), part))
				}
				await(t, fleet, func(l *status.Live) bool {
					return l.Spans.Received == l.Spans.Kept+l.Spans.Dropped && l.Export.Bytes == 0
				})
				assert.Equal(t, policytest.Flatten(nil, want), policytest.Flatten(nil, sink.AllTraces()...))
			})
		}
	}
}
