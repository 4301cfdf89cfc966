package tailbatch

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/component/componentstatus"
	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/ptrace"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	"go.uber.org/zap"

	"github.com/tailbatch/tailbatch/internal/job/jobtest"
	"github.com/tailbatch/tailbatch/internal/otlp"
	"github.com/tailbatch/tailbatch/internal/status"
	"github.com/tailbatch/tailbatch/internal/wire"
)

func TestLiveFinalKeepDoesNotWait(t *testing.T) {
	f := startFleet(t, 3, "decision_wait: 1h, "+onErrors)
	f.nodes[0].send("a1", "b1")
	f.nodes[1].send("a2!")
	f.await("a1", "a2!")
	f.nodes[2].send("a3")
	f.await("a1", "a2!", "a3")
}

func TestLiveTenantsStayApart(t *testing.T) {
	f := startFleet(t, 2, "decision_wait: 2s, metadata_keys: [Tenant], "+onErrors)
	for i, sent := range [][2]string{{"x", "a1!"}, {"x", "a2"}, {"y", "a3"}, {"y", "b1!"}} {
		td, _ := named(sent[1])
		require.NoError(t, f.nodes[i%2].engine.Input.ConsumeTraces(otlp.Tenant{Metadata: map[string][]string{"tenant": {sent[0]}}}.Context(t.Context()), td))
	}
	f.nodes[1].send("a4", "c1!")
	f.settle()
	assert.Equal(t, []string{"[]c1!", "[x]a1!", "[x]a2", "[y]b1!"}, f.describe(func(span ptrace.Span, tenant []string) string {
		return fmt.Sprintf("%v%s", tenant, span.Name())
	}))
}

func marks(span ptrace.Span, _ []string) string {
	return fmt.Sprintf("%s %v %s", span.Name(), span.Attributes().AsRaw(), span.TraceState().AsRaw())
}

func TestLiveNodesWriteTheSameMarks(t *testing.T) {
	f := startFleet(t, 2, `decision_wait: 2s, record_policies: true, record_threshold: true, policies: [`+keepErrors+`,
		{name: quarter, type: probabilistic, probabilistic: {sampling_percentage: 25}}]`)
	for i, names := range [][]string{{"a1!", "b1", "c1", "d1"}, {"a2", "b2", "c2", "d2!"}} {
		td, spans := named(names...)
		spans.At(0).SetTraceID(pcommon.TraceID{'a', 9: 0xff})
		spans.At(1).SetTraceID(pcommon.TraceID{'b', 9: 0xff})
		f.nodes[i].give(td)
	}
	f.settle()
	assert.Equal(t, []string{
		"a1! map[tailbatch.policies:[errors quarter]] ot=th:0", "a2 map[tailbatch.policies:[errors quarter]] ot=th:0",
		"b1 map[tailbatch.policies:[quarter]] ot=th:c", "b2 map[tailbatch.policies:[quarter]] ot=th:c",
		"d1 map[tailbatch.policies:[errors]] ot=th:0", "d2! map[tailbatch.policies:[errors]] ot=th:0",
	}, f.describe(marks))
}

func TestLiveDryRunPassesEverything(t *testing.T) {
	f, n := startAlone(t, "decision_wait: 200ms, dry_run: true, record_threshold: true, "+onErrors)
	n.send("a1!", "a2", "b1")
	f.settle()
	assert.Equal(t, []string{"a1! map[tailbatch.verdict:keep] ", "a2 map[tailbatch.verdict:keep] ", "b1 map[tailbatch.verdict:drop] "}, f.describe(marks))
}

func TestLiveKeepsALinkedTrace(t *testing.T) {
	f := startFleet(t, 2, "decision_wait: 3s, max_linked_traces: 1, "+onErrors)
	f.nodes[1].send("b1", "c1")
	td, spans := named("a1!")
	spans.At(0).Links().AppendEmpty().SetTraceID(pcommon.TraceID{'b'})
	spans.At(0).Links().AppendEmpty().SetTraceID(pcommon.TraceID{'c'})
	f.nodes[0].give(td)
	f.settle()
	assert.Equal(t, []string{"a1!", "b1"}, f.names())
}

func TestLiveWorksWithoutItsCoordinatorAndCatchesUp(t *testing.T) {
	f := newLiveFleet(t)
	for range 2 {
		f.add("coordinator: coordinator, decision_wait: 100ms, peer_timeout: 1h, " + onErrors)
	}
	f.nodes[0].send("a1!", "b1")
	f.nodes[1].send("a2")
	f.await("a1!")
	assert.Equal(t, componentstatus.StatusRecoverableError, <-f.nodes[1].statuses)
	assert.False(t, f.nodes[1].Snapshot().Coordinator.Reachable)
	f.startNATS()
	f.await("a1!", "a2")
	assert.Equal(t, componentstatus.StatusOK, <-f.nodes[1].statuses)
}

func TestLiveSkipsWhatItCannotRead(t *testing.T) {
	f := startFleet(t, 2, "decision_wait: 1h, "+onErrors)
	for _, data := range [][]byte{nil, []byte("hello"), {1, 4, 0xff}, {2, 4}, make([]byte, 1<<20)} {
		f.inject(data)
	}
	f.nodes[0].send("a1!")
	f.nodes[1].send("a2")
	f.await("a1!", "a2")
	assert.EqualValues(t, 5, f.nodes[1].metric("exchange_faults", attribute.String("fault", "unreadable")))
}

func TestNodeSaysThatAPeerIsTooOld(t *testing.T) {
	f := startFleet(t, 1, "decision_wait: 1h, "+onErrors)
	f.inject(wire.Encode(wire.Message{Member: 2, Counter: 1, Tick: &wire.Tick{Channel: wire.Hash("tailbatch"), Node: "ancient"}}))
	f.until(func(n *liveNode) bool {
		return n.logs.FilterMessageSnippet("Upgrade it to 3ed6df7 first").FilterField(zap.String("node", "ancient")).Len() == 1
	})
}

// metric returns the one point of a counter that has the attributes.
func (n *liveNode) metric(name string, attributes ...attribute.KeyValue) int64 {
	m, err := n.telemetry.GetMetric("otelcol_processor_tailbatch_" + name)
	require.NoError(n.fleet.t, err)
	want := attribute.NewSet(append(attributes, attribute.String("processor", "tailbatch"))...)
	for _, point := range m.Data.(metricdata.Sum[int64]).DataPoints {
		if point.Attributes.Equals(&want) {
			return point.Value
		}
	}
	require.Fail(n.fleet.t, "no such point", "%s %v", name, attributes)
	return 0
}

func TestLiveCountsAndExplainsByPolicy(t *testing.T) {
	f := startFleet(t, 2, "decision_wait: 2s, policies: ["+dropHealth+", "+keepErrors+"]")
	first, second := f.nodes[0], f.nodes[1]
	second.send("a1!", "b1!", "b2h", "c1")
	first.send("a2", "a3", "b3")
	f.settle()
	errors := attribute.String("policy", "errors")
	assert.EqualValues(t, 2, first.metric("policy_spans", errors))
	assert.EqualValues(t, 1, second.metric("verdicts", errors, attribute.String("verdict", "keep")))
	assert.EqualValues(t, 3, second.metric("spans", attribute.String("outcome", "dropped")))
	assert.Positive(t, second.engine.Input.Timings.Spent[1].Seconds())

	assert.EqualValues(t, 3, first.metric("service_spans", attribute.String("span_service", "unknown_service"), attribute.String("stream", "received")))
	assert.Equal(t, first.metric("policy_bytes", errors), first.metric("service_bytes", attribute.String("span_service", "unknown_service"), attribute.String("stream", "kept")))

	roll, err := first.Explain(t.Context(), pcommon.TraceID{'a'})
	require.NoError(t, err)
	kept := roll.Answers[0].Answer.Traces[0]
	assert.Equal(t, status.Trace{State: status.TraceKept, Policies: []string{"errors"}, Evidence: []string{"n1"}, Decider: "n1"}, kept.Trace)
	assert.Equal(t, status.Counts{Received: 2}, kept.Counts)
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		roll, err := first.Explain(t.Context(), pcommon.TraceID{'c'})
		require.NoError(c, err)
		require.Len(c, roll.Answers, 2)
		assert.Empty(c, roll.Answers[0].Answer.Traces)
		assert.Equal(c, status.TraceDropped, roll.Answers[1].Answer.Traces[0].State)
	}, livePatience, time.Millisecond)
	assert.Equal(t, "errors", first.Snapshot().Live.Recent[0].Policy)
}

func TestLiveLoadsARenamedBlock(t *testing.T) {
	_, n := startAlone(t, `decision_wait: 10s, num_traces: 100, expected_new_traces_per_sec: 10, block_on_overflow: true,
		decision_wait_after_root_received: 1s, decision_cache: {sampled_cache_size: 1, non_sampled_cache_size: 1}, sample_on_first_match: true,
		sampling_strategy: trace-complete, drop_pending_traces_on_shutdown: true, maximum_trace_size_bytes: 1, num_shards: 2, tail_storage: pebble,
		policies: [`+keepErrors+`, {name: slow, type: latency, latency: {threshold_ms: 100}}]`)
	assert.Equal(t, 9, n.logs.FilterMessage("This tail_sampling setting has no effect").Len(), "all but decision_wait_after_root_received")
	assert.Equal(t, 1, n.logs.FilterMessage("Policy is exact").FilterField(zap.String("policy", "errors")).Len())
	assert.Equal(t, 1, n.logs.FilterMessage("Policy is exact under a condition").FilterField(zap.String("policy", "slow")).Len())
}

func TestRootEndsTheWaitOnlyOnANodeThatIsAlone(t *testing.T) {
	const config = "decision_wait: 1h, decision_wait_after_root_received: 10ms, policies: [" + dropHealth + ", " + keepErrors + "]"
	f, n := startAlone(t, config)
	n.send("a1!", "b1", "c1!", "c2h")
	f.settle()
	assert.Equal(t, []string{"a1!"}, f.names())

	warned := startFleet(t, 1, config).nodes[0].logs.FilterField(zap.String("key", "decision_wait_after_root_received"))
	require.Equal(t, 1, warned.Len())
	assert.Contains(t, warned.All()[0].ContextMap()["instead"], "only the node that has the root")
}

func TestDecisionLogHasALineForEachVerdictUpToItsRate(t *testing.T) {
	f, n := startAlone(t, "decision_wait: 100ms, decision_log: {}, policies: ["+dropHealth+", "+keepErrors+"]")
	n.send("a1!", "a2", "b1", "c1!", "c2h")
	f.until(func(n *liveNode) bool { return n.logs.FilterMessage("Verdict").Len() == 3 })
	var lines []string
	for _, line := range n.logs.FilterMessage("Verdict").All() {
		fields := line.ContextMap()
		lines = append(lines, fmt.Sprintf("%.2s %s %d %v", fields["trace_id"], fields["state"], fields["spans"], fields["policies"]))
	}
	assert.ElementsMatch(t, []string{"61 kept 2 [errors]", "62 dropped 1 <nil>", "63 vetoed 2 [health]"}, lines)

	f, n = startAlone(t, "decision_log: {max_per_second: 1}, "+onErrors)
	var storm []string
	for id := range byte(100) {
		storm = append(storm, string([]byte{id + 1, '!'}))
	}
	began := time.Now()
	n.send(storm...)
	f.settle()
	f.until(func(n *liveNode) bool {
		n.send(string([]byte{byte(n.engine.Stats().Received%100 + 101), '!'}))
		f.settle()
		return n.logs.FilterFieldKey("skipped_before").Len() > 0
	})
	assert.LessOrEqual(t, float64(n.logs.FilterMessage("Verdict").Len()), 2+time.Since(began).Seconds())
}

func TestBadConfigNamesItsKey(t *testing.T) {
	for yaml, key := range map[string]string{
		"decision_wait: 0s": "decision_wait", "max_memory_mib: 0": "max_memory_mib", "peer_timeout: 1s": "peer_timeout",
		"verdict_ttl: 1s": "verdict_ttl", "summaries: some": "summaries", "on_full: drop": "on_full", "max_disk_mib: 0": "max_disk_mib",
		"metadata_keys: [a, A]": "metadata_keys", "max_linked_traces: -1": "max_linked_traces", "window: {lines: 5}": "window",
		"max_services: 1001":                    "max_services",
		"max_kept_spans_per_second: -1":         "max_kept_spans_per_second",
		"policies: [{name: p, type: adaptive}]": `policy "p": adaptive::keys`,
	} {
		assert.ErrorContains(t, jobtest.Config(t, NewFactory(), yaml).(*Config).Validate(), key)
	}
}
