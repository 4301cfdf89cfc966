package chaos

import (
	"math"
	"net/http"
	"slices"
	"time"

	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/tailbatch/tailbatch/internal/lab/replay"
	"github.com/tailbatch/tailbatch/internal/lab/testbed"
)

// In these scenarios an operator changes what the fleet keeps.

// recall asks through a node, and returns how many spans the fleet has found.
func recall(s *scenario, n *testbed.Node, ids []pcommon.TraceID) int {
	answer := testbed.Must(n.Recall(s.Ctx, ids...))
	testbed.Require(len(answer.Answered) == len(s.live), "not every node answered")
	return answer.Spans()
}

// The node that is killed has had no traffic for a window, so that only recall can repeat or lose a span.
func recallAfterKill(s *scenario) {
	s.begin(3, testbed.RecallConfig...)
	s.SendTo(s.live[1:]...)
	early := time.Now()
	old := func(t replay.Trace) bool { return t.Last.Before(early) }
	s.Sleep(window + time.Second)
	first, spans := s.Traffic().Expect(200, old)
	testbed.Require(recall(s, s.live[1], first) == spans, "the first recall did not find every span")
	s.Sleep(2 * time.Second)
	s.crash(s.live[0])
	s.SendTo(s.live...)
	s.Sleep(time.Second)

	second, more := s.Traffic().Expect(200, old)
	testbed.Require(recall(s, s.live[0], slices.Concat(first, second)) == more, "the second recall did not find just the further spans")
	late, _ := s.Traffic().Expect(200, old)
	testbed.Check(s.Traffic().SendLateErrors(s.Ctx, slices.Concat(first, late)))
	s.endWhole()
	s.expect(len(late) == 200 && s.Sum(s.live, "partial_traces") == 0, "%d traces were asked for, and %d had a late error", len(first)+len(second), len(late))
}

func ruleThroughFaults(s *scenario) {
	const (
		spreads = 2 * time.Second
		rule    = `{"name": "checkout", "for": "1h", "policy": {"type": "string_attribute", "string_attribute": {"key": "http.route", "values": ["/checkout"]}}}`
	)
	holds := func(nodes int, otherwise string) {
		s.Sleep(spreads)
		testbed.Require(s.Sum(s.live, "rules") == float64(nodes), "%s", otherwise)
	}
	s.begin(3, testbed.RecallConfig...)
	testbed.Must(s.live[0].Call(s.Ctx, http.MethodPost, "/rules", rule))
	added := time.Now()
	holds(3, "the rule did not reach every node")
	s.restart(s.live[0], 0)
	s.add(s.spec.With(testbed.RecallConfig...))
	s.SendTo(s.live...)
	// A rule spreads only to members, so its time counts from when the new node has joined.
	testbed.Check(testbed.AwaitPeers(s.Ctx, s.live))
	holds(4, "a node that restarted or joined lacks the rule")
	testbed.Must(s.live[3].Call(s.Ctx, http.MethodDelete, "/rules/checkout", ""))
	ended := time.Now()
	holds(0, "the rule did not end on every node")
	s.Sleep(window)

	matches := func(t replay.Trace) bool {
		route, _ := t.Attributes.Get("http.route")
		return route.Str() == "/checkout"
	}
	expected, _ := s.Traffic().Expect(math.MaxInt, func(t replay.Trace) bool {
		return matches(t) && t.First.After(added.Add(spreads)) && t.Last.Before(ended)
	})
	// A trace that came while the rule, or its end, was spreading may go either way, but not in part.
	s.Traffic().Expect(math.MaxInt, func(t replay.Trace) bool { return matches(t) && t.Arrived > 0 && t.First.Before(ended.Add(spreads)) })
	s.endWhole()
	s.expect(len(expected) > 0, "the rule was sure to keep %d", len(expected))
}
