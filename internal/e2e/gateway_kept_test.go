//go:build unix

package e2e

import (
	"encoding/binary"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"sync"
	"testing"

	"github.com/open-telemetry/opentelemetry-collector-contrib/pkg/sampling"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/tailbatch/tailbatch/internal/lab/replay"
	"github.com/tailbatch/tailbatch/internal/lab/testbed"
	"github.com/tailbatch/tailbatch/internal/policy/example"
)

// aloneAndAsAFleet runs a test on one gateway, and on three. It is given two nodes to send to, which alone are the same.
func aloneAndAsAFleet(t *testing.T, env []string, test func(r *rig, first, second *testbed.Node)) {
	t.Parallel()
	for name, nodes := range map[string]int{"alone": 1, "as a fleet": 3} {
		t.Run(name, func(t *testing.T) {
			waits(t)
			r := newRig(t)
			if nodes == 1 {
				r.add(asGateway(r.spec, "", env...))
			} else {
				r.gateways(nodes, "", env...)
			}
			test(r, r.Nodes[0], r.Nodes[nodes-1])
		})
	}
}

// spansOf makes one span of each of some traces, whose ids count up. It lasts 20 ms, unless an option says otherwise.
func spansOf(from, to int, name string, options ...example.SpanOption) ptrace.Traces {
	td := ptrace.NewTraces()
	for i := from; i < to; i++ {
		id := pcommon.TraceID(binary.BigEndian.AppendUint64(make([]byte, 8), uint64(i)+1))
		example.AppendTrace(td, id, example.All(example.Named(name), example.During(1000, 1020), example.All(options...)))
	}
	return td
}

var (
	slowSpan   = example.During(1000, 3000)
	callsReady = example.All(example.Child, example.Attr("url.path", "/ready"))
)

func TestGatewayKeepsRequestsThatCallAProbe(t *testing.T) {
	aloneAndAsAFleet(t, nil, func(r *rig, first, second *testbed.Node) {
		r.send(second, spansOf(0, 60, "ready", callsReady))
		r.send(first, spansOf(0, 20, "failed", example.Attr("url.path", "/pay"), example.Failed))
		r.send(first, spansOf(20, 40, "slow", example.Attr("url.path", "/pay"), slowSpan))
		r.send(first, spansOf(40, 60, "fine", example.Attr("url.path", "/pay")))
		r.requireExported(map[string]int{"ready": 40, "failed": 20, "slow": 20})
	})
}

// The window outlasts the test, so nothing that waits for it can arrive.
func TestGatewaySendsEveryKindOfFailureAtOnce(t *testing.T) {
	policies := map[string]string{
		"status": "errors", "http_status": "http-5xx", "grpc_status": "grpc-errors",
		"error_attribute": "error-attribute", "error_type": "error-type", "exception_event": "exceptions",
	}
	aloneAndAsAFleet(t, []string{"DECISION_WAIT=1h"}, func(r *rig, first, second *testbed.Node) {
		r.send(first, spansOf(0, 200, "root", example.Attr("url.path", "/health")))
		for i, span := range example.NearFailures {
			r.send(second, spansOf(100+i, 101+i, "no failure", example.Child, span))
		}
		want := map[string]int{}
		for mark, spans := range example.Failures {
			for _, span := range spans {
				r.send(second, spansOf(want["root"], want["root"]+1, mark, example.Child, span))
				want["root"]++
				want[mark]++
			}
		}
		require.EventuallyWithT(r.t, func(t *assert.CollectT) {
			assert.Equal(t, want, r.counts())
			for mark, policy := range policies {
				kept, err := testbed.SumMetric(patiently(r.t), r.Nodes, "policy_spans", "policy="+policy)
				assert.NoError(t, err)
				assert.Equal(t, 2*want[mark], int(kept), policy)
			}
		}, patience, patience/1000)
	})
}

func TestGatewayLeavesProbesOutOfSlowAndTheBaseline(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		env  []string
		span example.SpanOption
	}{
		"slow":     {nil, slowSpan},
		"baseline": {[]string{"BASELINE_PERCENT=99.999"}, example.Plain},
	} {
		t.Run(name, func(t *testing.T) {
			aloneAndAsAFleet(t, c.env, func(r *rig, first, second *testbed.Node) {
				roots := slices.Concat(example.Probes, example.NearProbes)
				td, want := ptrace.NewTraces(), map[string]int{"child": len(example.NearProbes)}
				for i, root := range roots {
					one := spansOf(i, i+1, fmt.Sprint("root ", i), root)
					for span := range replay.Spans(one) {
						if i >= len(example.Probes) {
							want[span.Name()]++
						}
					}
					one.ResourceSpans().MoveAndAppendTo(td.ResourceSpans())
				}
				r.send(second, spansOf(0, len(roots), "child", example.Child, c.span))
				r.send(first, td)
				r.requireExported(want)
			})
		})
	}
}

func TestGatewayTakesHealthPaths(t *testing.T) {
	aloneAndAsAFleet(t, []string{"HEALTH_PATHS=/status, /am-i-up"}, func(r *rig, first, _ *testbed.Node) {
		for i, target := range []string{"/status?full=1", "/am-i-up", "/health"} {
			r.send(first, spansOf(i, i+1, target, example.Attr("http.target", target), slowSpan))
		}
		r.send(first, spansOf(9, 10, "grpc.health.v1.Health/Watch", example.Attr("rpc.service", "grpc.health.v1.Health"), slowSpan))
		r.requireExported(map[string]int{"/health": 1})
	})
}

func TestGatewayFindsTracesThatAreSlowOnlyAcrossNodes(t *testing.T) {
	aloneAndAsAFleet(t, []string{"DECISION_WAIT=4s"}, func(r *rig, first, second *testbed.Node) {
		r.send(first, spansOf(0, 40, "producer"))
		r.send(second, spansOf(0, 20, "consumer", example.Child, example.During(4000, 4020)))
		r.send(second, spansOf(20, 40, "prompt consumer", example.Child, example.During(1500, 1520)))
		r.requireExported(map[string]int{"producer": 20, "consumer": 20})
	})
}

// noteOdds returns a function that counts the spans at the backend by their name, and by the number of spans that each stands for.
// That is 0 where it has no ot=th.
func (r *rig) noteOdds() func() map[string]int {
	var mu sync.Mutex
	counts := map[string]int{}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.answer = func(_ *http.Request, td ptrace.Traces) int {
		mu.Lock()
		defer mu.Unlock()
		for span := range replay.Spans(td) {
			state, err := sampling.NewW3CTraceState(span.TraceState().AsRaw())
			assert.NoError(r.t, err)
			counts[fmt.Sprintf("%s x%.0f", span.Name(), state.OTelValue().AdjustedCount())]++
		}
		return http.StatusOK
	}
	return func() map[string]int {
		require.NoError(r.t, testbed.AwaitEmpty(patiently(r.t), r.Nodes))
		mu.Lock()
		defer mu.Unlock()
		return maps.Clone(counts)
	}
}

func TestGatewaysBaselineGivesItsOdds(t *testing.T) {
	all, half := example.State("ot=th:0"), example.State("ot=th:8;rv:c0000000000000")
	aloneAndAsAFleet(t, []string{"BASELINE_PERCENT=", "DECISION_WAIT=8s"}, func(r *rig, first, second *testbed.Node) {
		odds := r.noteOdds()
		r.send(first, spansOf(0, 5000, "root", all))
		r.send(second, spansOf(0, 5000, "child", all, example.Child))
		r.send(first, spansOf(5000, 10_000, "halved", half))
		r.send(first, spansOf(10_000, 11_000, "failing", all))
		r.send(second, spansOf(10_000, 11_000, "failing", all, example.Child, example.Failed))
		r.send(first, spansOf(11_000, 12_000, "slow", all))
		r.send(second, spansOf(11_000, 12_000, "slow", all, example.Child, example.During(4000, 4020)))
		got := odds()
		assert.InDelta(r.t, 50, got["root x100"], 20)
		assert.InDelta(r.t, 50, got["halved x200"], 20)
		assert.Equal(r.t, map[string]int{
			"root x100": got["root x100"], "child x100": got["root x100"], "halved x200": got["halved x200"], "failing x1": 2000, "slow x1": 2000,
		}, got)
	})
}

func TestPoliciesLaidOverTheGatewayLeaveNoStaleOdds(t *testing.T) {
	waits(t)
	r := newRig(t)
	odds, spec := r.noteOdds(), asGateway(r.spec, "")
	spec.Config = []string{withPolicies("{name: some, type: probabilistic, probabilistic: {sampling_percentage: 10}}")}
	r.send(r.add(spec), edited(traces(0, 1000, "lucky", 0), example.State("ot=th:0")))
	got := odds()
	assert.InDelta(t, 100, got["lucky x0"], 30)
	assert.Len(t, got, 1)
}

func TestGatewaysUpgradeNodeByNodeLosesNoFailedTrace(t *testing.T) {
	waits(t)
	r := newRig(t)
	_, earlier := released(t)
	spec := asGateway(r.broker(0), "", "DECISION_WAIT=4s", "BASELINE_PERCENT=")
	spec.Command = []string{earlier}
	for range 3 {
		r.add(spec)
	}
	r.meet()
	want, sent := map[string]int{}, 0
	// fail sends traces that have a span on every node, of which the last to come is the one that failed.
	fail := func(on *testbed.Node, failure, others example.SpanOption) {
		for _, n := range r.Nodes {
			r.send(n, spansOf(sent, sent+10, "before", example.Child, others))
		}
		r.send(on, spansOf(sent, sent+10, "failed", failure))
		want["before"], want["failed"], sent = want["before"]+10*len(r.Nodes), want["failed"]+10, sent+10
	}
	for _, upgraded := range r.Nodes {
		for _, n := range r.Nodes {
			fail(n, example.Failed, example.Plain)
		}
		require.NoError(t, upgraded.Stop(patiently(t))) // with those traces in the window
		upgraded.Upgrade(collector(t))
		require.NoError(t, upgraded.Start(patiently(t)))
		for _, n := range r.Nodes {
			fail(n, example.Failed, example.Plain)
		}
		r.awaitSum(upgraded, 2, "exchange_version")
		fail(upgraded, example.Attr("http.status_code", "503"), example.Plain)
		fail(upgraded, example.Failed, callsReady)
	}
	r.requireExported(want)
	for _, n := range r.Nodes {
		r.requireBalance(n, 0)
	}
}
