package chaos

import (
	"context"
	"math"
	"net/http"
	"slices"
	"time"

	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/tailbatch/tailbatch/internal/lab/replay"
	"github.com/tailbatch/tailbatch/internal/lab/testbed"
)

// These scenarios change the fleet's mind.

// ask returns the spans that the fleet has found.
func (r *rig) ask(i int, ids []pcommon.TraceID) (spans int) {
	r.on(i, func(n *testbed.Node, ctx context.Context) error {
		answer, err := n.Recall(ctx, ids...)
		spans = answer.Spans()
		r.check(err != nil || len(answer.Answered) == len(r.live), "not every node answered")
		return err
	})
	return spans
}

// The node that is killed has had no traffic for a window, so that only recall can repeat or lose a span.
func recallAfterKill(r *rig) {
	r.begin(3, slices.Concat(testbed.RecallConfig, testbed.StorageConfig, []string{"service::extensions: [coordinator, tailbatch_status, file_storage]"})...)
	r.sendTo(r.live[1:]...)
	early := time.Now()
	old := func(t replay.Trace) bool { return t.Last.Before(early) }
	r.pause(window + time.Second)
	first, spans := r.replay.Owe(200, old)
	r.check(r.ask(1, first) == spans, "the first recall did not find every span")
	r.pause(2 * time.Second)
	r.crash(0)
	r.sendTo(r.live...)
	r.pause(time.Second)

	second, more := r.replay.Owe(200, old)
	r.check(r.ask(0, slices.Concat(first, second)) == more, "the second recall did not find just the further spans")
	late, _ := r.replay.Owe(200, old)
	r.do(func(ctx context.Context) error { return r.replay.Fail(ctx, slices.Concat(first, late)) })
	r.endWhole()
	r.expect(len(late) == 200 && r.sum(r.live, "partial_traces") == 0, "%d traces were asked for, and %d had a late error", len(first)+len(second), len(late))
}

func ruleThroughFaults(r *rig) {
	const (
		spreads = 2 * time.Second
		rule    = `{"name": "checkout", "for": "1h", "policy": {"type": "string_attribute", "string_attribute": {"key": "http.route", "values": ["/checkout"]}}}`
	)
	call := func(i int, method, path, body string) time.Time {
		r.on(i, func(n *testbed.Node, ctx context.Context) error {
			_, err := n.Call(ctx, method, path, body)
			return err
		})
		return time.Now()
	}
	holds := func(nodes int, otherwise string) {
		r.pause(spreads)
		r.check(r.sum(r.live, "rules") == float64(nodes), otherwise)
	}
	r.begin(3, testbed.RecallConfig...)
	added := call(0, http.MethodPost, "/rules", rule)
	holds(3, "the rule did not reach every node")
	r.on(0, (*testbed.Node).Stop)
	r.on(0, (*testbed.Node).Start)
	r.add(r.spec(testbed.RecallConfig...))
	r.sendTo(r.live...)
	holds(4, "a node that restarted or joined lacks the rule")
	ended := call(3, http.MethodDelete, "/rules/checkout", "")
	holds(0, "the rule did not end on every node")
	r.pause(window)

	matches := func(t replay.Trace) bool {
		route, _ := t.Attributes.Get("http.route")
		return route.Str() == "/checkout"
	}
	owed, _ := r.replay.Owe(math.MaxInt, func(t replay.Trace) bool {
		return matches(t) && t.First.After(added.Add(spreads)) && t.Last.Before(ended)
	})
	// One that came while the rule, or its end, was spreading may go either way, but not in part.
	r.replay.Owe(math.MaxInt, func(t replay.Trace) bool { return matches(t) && t.Arrived > 0 && t.First.Before(ended.Add(spreads)) })
	r.endWhole()
	r.expect(len(owed) > 0, "the rule was sure to keep %d", len(owed))
}
