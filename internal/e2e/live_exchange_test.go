//go:build unix

package e2e

import (
	"fmt"
	"math"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/tailbatch/tailbatch/internal/lab/replay"
	"github.com/tailbatch/tailbatch/internal/lab/testbed"
	"github.com/tailbatch/tailbatch/internal/policy"
	"github.com/tailbatch/tailbatch/internal/policy/example"
)

// broker starts NATS, and returns the spec of a node that uses it. A maxPayload of 0 is the server's default.
func (r *rig) broker(maxPayload int32, config ...string) testbed.NodeSpec {
	return r.brokerWith(&server.Options{MaxPayload: maxPayload}, config...)
}

func (r *rig) brokerWith(o *server.Options, config ...string) testbed.NodeSpec {
	o.Host, o.Port, o.JetStream, o.StoreDir, o.NoSigs = "127.0.0.1", freePort(r.t), true, r.t.TempDir(), true
	s, err := server.NewServer(o)
	require.NoError(r.t, err)
	s.Start()
	r.t.Cleanup(func() {
		s.Shutdown()
		s.WaitForShutdown()
	})
	require.True(r.t, s.ReadyForConnections(patience))
	spec := r.with(config...)
	spec.Base, spec.Env = "preset:live-fleet", append(spec.Env, "NATS_URLS="+s.ClientURL())
	return spec
}

func (r *rig) meet() {
	require.NoError(r.t, testbed.AwaitPeers(patiently(r.t), r.Nodes))
}

func TestEvidenceFitsASmallMaxPayload(t *testing.T) {
	waits(t)
	r := newRig(t)
	spec := r.broker(16384, withDrop)
	a, b := r.add(spec), r.add(spec)
	r.meet()
	r.send(a, traces(0, 3000, "root", 0))
	r.send(b, traces(0, 3000, "e!", 0))
	r.requireExported(map[string]int{"root": 3000, "e!": 3000})
	r.requireBalance(a, 0)
	r.requireBalance(b, 0)
}

func TestOwnPipelinesAreNoPeers(t *testing.T) {
	waits(t)
	r := newRig(t)
	spec := r.broker(0, "processors::tailbatch::min_peers: 1", "service::pipelines::traces/b: {receivers: [otlp], processors: [tailbatch], exporters: [otlp_http]}")
	a := r.add(spec)
	awaitStderr(t, a.Process, "fewer peers than min_peers")
	r.add(spec)
	awaitStderr(t, a.Process, "This node has min_peers")
}

func TestTypoInTheFleetsNameIsNoticed(t *testing.T) {
	waits(t)
	r := newRig(t)
	spec := r.broker(0, "extensions::coordinator::fleet: production", "processors::tailbatch::min_peers: 2")
	a, _ := r.add(spec), r.add(spec)
	spec.Config = append(spec.Config, "extensions::coordinator::fleet: prodution")
	stray := r.add(spec)
	awaitStderr(t, stray.Process, "production")
	awaitStderr(t, stray.Process, "has a coordinator, but no peer")
	awaitStderr(t, a.Process, "fewer peers than min_peers")
	r.awaitSum(a, 1, "missing_peers")
	r.awaitSum(stray, 2, "missing_peers")

	require.NoError(t, stray.Reload(patiently(t), "extensions::coordinator::fleet: production"))
	awaitStderr(t, a.Process, "This node has min_peers")
	require.NoError(t, testbed.AwaitMetric(patiently(t), r.Nodes, 0, "missing_peers"))
}

func TestCompositeLendsAnUnspentShare(t *testing.T) {
	waits(t)
	r := newRig(t)
	r.embedded(2, withPolicies("{name: p, type: composite, composite: {max_total_spans_per_second: 1000, policy_order: [errors, rest], composite_sub_policy: ["+
		keepErrors+", {name: rest, type: always_sample}], rate_allocation: [{policy: errors, percent: 5}, {policy: rest, percent: 95}]}}"))
	r.send(r.Nodes[0], traces(0, 300, "e!", 0))
	r.requireExported(map[string]int{"e!": 300})
}

// startingAt has each span take 300 ms, from a time.
func startingAt(from time.Duration, td ptrace.Traces) ptrace.Traces {
	for span := range replay.Spans(td) {
		span.SetStartTimestamp(pcommon.Timestamp(time.Hour + from))
		span.SetEndTimestamp(pcommon.Timestamp(time.Hour + from + 300*time.Millisecond))
	}
	return td
}

func TestOwnersFindSlowTracesThatNoNodeSees(t *testing.T) {
	waits(t)
	r := newRig(t)
	r.embedded(3, "processors::tailbatch::summaries: all", withPolicies(keepErrors, keepSlow(500)))
	r.meet()
	r.send(r.Nodes[0], startingAt(0, traces(0, 2000, "first", 0)))
	r.send(r.Nodes[1], startingAt(201*time.Millisecond, traces(0, 100, "slow", 0)))
	r.send(r.Nodes[1], startingAt(100*time.Millisecond, traces(100, 2000, "fast", 0)))
	r.requireExported(map[string]int{"first": 100, "slow": 100})
	for _, n := range r.Nodes {
		r.requireBalance(n, 0)
		assert.NotContains(t, n.Stderr(), "Briefs do not reach")
	}
	passes, err := testbed.SumMetric(patiently(t), r.Nodes, "verdicts", "verdict=pass")
	require.NoError(t, err)
	assert.Zero(t, passes, "the log hears nothing of the others")
}

// Each node is replaced in turn, under load, from the last release to this one, and then back.
func TestUpgradeAndRollbackLoseNothing(t *testing.T) {
	t.Parallel()
	some := example.Compile(t, policy.Options{}, "type: probabilistic, probabilistic: {sampling_percentage: 20}")
	for name, c := range map[string]struct {
		config string
		// owed says which traces without an error must come out.
		owed func(replay.Trace) bool
	}{
		"a drop": {
			withPolicies(keepErrors, keepSlow(500), "{name: some, type: probabilistic, probabilistic: {sampling_percentage: 20}}", dropHealth),
			func(trace replay.Trace) bool { return some.Rules.KeepsByID(trace.ID) },
		},
		"a limiter": {
			withPolicies(keepErrors, "{name: rate, type: rate_limiting, rate_limiting: {spans_per_second: 200}}"),
			func(trace replay.Trace) bool { return trace.Arrived > 0 },
		},
		"summaries: all": {
			fmt.Sprintf("processors::tailbatch: {summaries: all, policies: [%s, {name: large, type: span_count, span_count: {min_spans: 5}}]}", keepErrors),
			func(replay.Trace) bool { return true },
		},
	} {
		t.Run(name, func(t *testing.T) {
			waits(t)
			_, old := released(t)
			r, player := newRig(t), newReplay(t)
			r.spec = liveSpec(t, player, "processors::tailbatch::decision_wait: 3s")
			spec := r.broker(0, c.config)
			spec.Command = []string{old}
			for range 3 {
				r.add(spec)
			}
			require.NoError(t, testbed.AwaitPeers(patiently(t), r.Nodes))
			player.Change(func(traffic *replay.Traffic) { traffic.Targets = testbed.URLs(r.Nodes) })
			stop, played := make(chan struct{}), make(chan error, 1)
			go func() { played <- player.Play(t.Context(), stop) }()
			keepMore := func() {
				before := player.Tally(nil).Whole
				eventually(t, func() bool { return player.Tally(nil).Whole > before+10 }, "more traces")
			}
			replace := func(n *testbed.Node, program string) {
				require.NoError(t, n.Stop(patiently(t)))
				n.Upgrade(program)
				require.NoError(t, n.Start(patiently(t)))
				require.NoError(t, testbed.AwaitPeers(patiently(t), r.Nodes))
			}
			keepMore()
			for _, n := range r.Nodes {
				replace(n, collector(t))
			}
			keepMore()
			replace(r.Nodes[0], old)
			keepMore()

			close(stop)
			require.NoError(t, <-played)
			require.NoError(t, testbed.AwaitEmpty(patiently(t), r.Nodes))
			others, _ := player.Expect(math.MaxInt, c.owed)
			eventually(t, func() bool { return player.Tally(nil).Complete() }, "the last spans")
			tally := player.Tally(nil)
			t.Logf("%v; %d of them with no error", tally, len(others))
			assert.Zero(t, tally.Duplicated+tally.Foreign)
			assert.NotEmpty(t, others)
		})
	}
}
