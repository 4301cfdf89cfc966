package sim_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/tailbatch/tailbatch/internal/live/core"
	"github.com/tailbatch/tailbatch/internal/live/sim"
	"github.com/tailbatch/tailbatch/internal/policy"
)

const (
	// twoTiers is what load_balancing sends for a span of the demo corpus.
	twoTiers = 108
	// NATS's protocol adds these bytes: to a write and its acknowledgement, to each delivery from the log, and to a message to one member.
	perWrite, perDelivery, perLetter = 190, 120, 120
)

// workload is policies, and traces of ten spans, of which some have an error, 1% are slow and 5% are health checks.
type workload struct {
	name      string
	options   policy.Options
	policies  []string
	failOneIn int
}

var workloads = []workload{
	{name: "errors", policies: []string{keepErrors}, failOneIn: 100},
	{name: "many-errors", policies: []string{keepErrors}, failOneIn: 10},
	{name: "drop", policies: []string{keepErrors, keepSlow(500), keepShare(5), dropHealthPath}, failOneIn: 100},
	{name: "limiter", policies: []string{keepErrors, keepSlow(500), keepRate(500)}, failOneIn: 100},
	{name: "summaries", options: policy.Options{AllSummaries: true}, policies: []string{keepErrors, keepSlow(500)}, failOneIn: 100},
}

// bytesPerSpan runs a fleet with the default heartbeat and 1,000 spans a second on each node, and checks that
// it kept what it should, whole. It returns all the bytes to and from NATS, for each span received.
func (w workload) bytesPerSpan(t testing.TB, nodes int) float64 {
	const spansPerNode, spansPerTrace, warmUp, measured = 1000, 10, 8 * time.Second, 3 * time.Second
	set, random := compile(w.options, w.policies...), rand.New(rand.NewPCG(1, 1))
	f := fleetOf(t, nodes, func(c *core.Config) {
		c.Policies, c.AllSummaries = set, w.options.AllSummaries
		c.Wait, c.Member.Heartbeat, c.TTL = time.Second, time.Second, time.Second
	})
	f.Run(time.Second)
	wanted := map[pcommon.TraceID]bool{}
	fill := func(span ptrace.Span, place int) {
		switch {
		case place > 0:
		case random.IntN(w.failOneIn) == 0:
			span.Status().SetCode(ptrace.StatusCodeError)
			wanted[span.TraceID()] = true
		case random.IntN(100) == 0 && len(w.policies) > 1:
			span.SetEndTimestamp(span.StartTimestamp() + pcommon.Timestamp(time.Second))
			wanted[span.TraceID()] = true
		case random.IntN(20) == 0:
			span.Attributes().PutStr("url.path", "/health")
		}
	}
	total := func() int {
		return f.Published.Bytes*(nodes+1) + f.Published.Messages*(perWrite+nodes*perDelivery) + 2*f.Sent.Bytes + f.Sent.Messages*perLetter
	}
	tracesPerTick := nodes * spansPerNode / spansPerTrace / int(time.Second/sim.Tick)
	f.traffic(warmUp, tracesPerTick, spansPerTrace, random, fill)
	before := total()
	f.traffic(measured, tracesPerTick, spansPerTrace, random, fill)
	bytes := total() - before
	f.Run(6 * time.Second)
	f.requireWhole(spansPerTrace)
	require.NotEmpty(t, wanted)
	for _, span := range f.spans() {
		delete(wanted, span.TraceID())
	}
	require.Empty(t, wanted)
	f.Close()
	return float64(bytes) / measured.Seconds() / float64(nodes*spansPerNode)
}

func TestLargeFleetsSendLessThanTwoTiers(t *testing.T) {
	for name, nodes := range map[string]int{"drop": 200, "limiter": 50, "summaries": 50} {
		t.Run(name, func(t *testing.T) {
			if testing.Short() {
				nodes /= 10
			}
			t.Parallel()
			w := workloads[slices.IndexFunc(workloads, func(w workload) bool { return w.name == name })]
			assert.Less(t, w.bytesPerSpan(t, nodes), float64(twoTiers))
		})
	}
}

func BenchmarkExchange(b *testing.B) {
	for _, w := range workloads {
		for _, nodes := range []int{3, 12, 50, 100, 200, 500, 1000} {
			if nodes/w.failOneIn > 20 || nodes > 500 && len(w.policies) > 1 {
				continue // that many windows of it would need over 20 GB
			}
			b.Run(fmt.Sprintf("%s/nodes=%d", w.name, nodes), func(b *testing.B) {
				for b.Loop() {
					b.ReportMetric(w.bytesPerSpan(b, nodes), "B/span")
				}
			})
		}
	}
}
