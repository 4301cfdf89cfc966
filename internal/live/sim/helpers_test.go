package sim_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/tailbatch/tailbatch/internal/status"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/confmap"
	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/tailbatch/tailbatch/internal/lab/replay"
	"github.com/tailbatch/tailbatch/internal/live/core"
	"github.com/tailbatch/tailbatch/internal/live/peers"
	"github.com/tailbatch/tailbatch/internal/live/sim"
	"github.com/tailbatch/tailbatch/internal/policy"
	"github.com/tailbatch/tailbatch/internal/policy/example"
	"github.com/tailbatch/tailbatch/internal/policy/policytest"
)

const (
	keepErrors     = "{name: errors, type: status_code, status_code: {status_codes: [ERROR]}}"
	dropHealthPath = "{name: health, type: drop, drop: {drop_sub_policy: [{type: string_attribute, string_attribute: {key: url.path, values: [/health]}}]}}"
)

func keepSlow(ms int) string {
	return fmt.Sprintf("{name: slow, type: latency, latency: {threshold_ms: %d}}", ms)
}

func keepLarge(spans int) string {
	return fmt.Sprintf("{name: large, type: span_count, span_count: {min_spans: %d}}", spans)
}

func keepShare(percent int) string {
	return fmt.Sprintf("{name: share, type: probabilistic, probabilistic: {sampling_percentage: %d}}", percent)
}

func keepRate(spans int) string {
	return fmt.Sprintf("{name: rate, type: rate_limiting, rate_limiting: {spans_per_second: %d}}", spans)
}

var background = context.Background()

type member = peers.Member

// parse takes policies as YAML mappings.
func parse(policies ...string) (raw []map[string]any) {
	for _, text := range policies {
		raw = append(raw, must(must(confmap.NewRetrievedFromYAML([]byte(text))).AsConf()).ToStringMap())
	}
	return raw
}

// named makes a request. The first byte of a span's name is its trace, a last "!" makes it an error, and "h" a health check.
func named(names ...string) ptrace.Traces {
	td, spans := emptyRequest()
	for _, name := range names {
		span := spans.AppendEmpty()
		span.SetName(name)
		span.SetTraceID(pcommon.TraceID{name[0]})
		switch name[len(name)-1] {
		case '!':
			span.Status().SetCode(ptrace.StatusCodeError)
		case 'h':
			span.Attributes().PutStr("url.path", "/health")
		}
	}
	return td
}

func emptyRequest() (ptrace.Traces, ptrace.SpanSlice) {
	td := ptrace.NewTraces()
	return td, td.ResourceSpans().AppendEmpty().ScopeSpans().AppendEmpty().Spans()
}

func compile(o policy.Options, policies ...string) *policy.Set {
	return must(policy.Compile(must(policytest.Load(parse(policies...))), o))
}

// with gives each run a Set of its own.
func with(policies ...string) func(*core.Config) {
	return func(c *core.Config) { c.Policies = compile(policy.Options{}, policies...) }
}

// fleet is one that a test scripts.
type fleet struct {
	*sim.Fleet
	t testing.TB
	// skewed gives the first node nine tenths of the traffic.
	skewed bool
}

func fleetOf(t testing.TB, n int, configure func(*core.Config)) fleet {
	f := fleet{Fleet: sim.New(n, configure), t: t}
	t.Cleanup(f.Close)
	return f
}

func newFleet(t testing.TB, n int, policies ...string) fleet { return fleetOf(t, n, with(policies...)) }

func (f fleet) give(i int, td ptrace.Traces) {
	f.t.Helper()
	require.NoError(f.t, f.Nodes[i].Give("", td))
}

func (f fleet) send(i int, names ...string) {
	f.t.Helper()
	f.give(i, named(names...))
}

// settle runs until every window must be empty.
func (f fleet) settle() {
	f.t.Helper()
	f.Run(3 * sim.Wait)
	for _, n := range f.Nodes {
		require.True(f.t, !n.Up || n.Held() == 0, "%s holds %d spans", n.Name, n.Held())
	}
}

func (f fleet) spans() (all []ptrace.Span) {
	for _, e := range f.Exports {
		all = slices.AppendSeq(all, replay.Spans(e.Traces))
	}
	return all
}

func (f fleet) names() (names []string) {
	for _, span := range f.spans() {
		names = append(names, span.Name())
	}
	slices.Sort(names)
	return names
}

func (f fleet) stats(i int) status.Spans { return f.Nodes[i].Decider.Counts() }

// traffic runs for a while, and scatters new traces over the nodes at each tick. fill gets each span, and its place in its trace.
func (f fleet) traffic(d time.Duration, tracesPerTick, spansPerTrace int, random *rand.Rand, fill func(ptrace.Span, int)) {
	for range d / sim.Tick {
		requests := map[int]ptrace.Traces{}
		for range tracesPerTick {
			id := example.RandomID(random)
			for place := range spansPerTrace {
				i := random.IntN(len(f.Nodes))
				if f.skewed && random.IntN(10) > 0 {
					i = 0
				}
				if _, ok := requests[i]; !ok {
					requests[i], _ = emptyRequest()
				}
				span := requests[i].ResourceSpans().At(0).ScopeSpans().At(0).Spans().AppendEmpty()
				span.SetTraceID(id)
				span.SetStartTimestamp(pcommon.Timestamp(1_800_000_000*time.Second + f.Now))
				span.SetEndTimestamp(span.StartTimestamp() + pcommon.Timestamp(20*time.Millisecond))
				fill(span, place)
			}
		}
		for i, td := range requests {
			f.give(i, td)
		}
		f.Run(sim.Tick)
	}
}

func sentAt(span ptrace.Span) time.Duration {
	return time.Duration(span.StartTimestamp()) - 1_800_000_000*time.Second
}

func failOneIn(n int, random *rand.Rand) func(ptrace.Span, int) {
	return func(span ptrace.Span, place int) {
		if place == 0 && random.IntN(n) == 0 {
			span.Status().SetCode(ptrace.StatusCodeError)
		}
	}
}

// requireWhole checks that every kept trace has all its spans.
func (f fleet) requireWhole(spansPerTrace int) {
	counts := map[pcommon.TraceID]int{}
	for _, span := range f.spans() {
		counts[span.TraceID()]++
	}
	for id, n := range counts {
		require.Equal(f.t, spansPerTrace, n, "trace %s", id)
	}
}

// keptRate is the spans a second that were kept of those sent in the d before end.
func (f fleet) keptRate(end, d time.Duration) float64 {
	return f.keptRateOf(end, d, func(ptrace.Span) bool { return true })
}

func (f fleet) keptRateOf(end, d time.Duration, counts func(ptrace.Span) bool) float64 {
	return float64(len(slices.DeleteFunc(f.spans(), func(s ptrace.Span) bool { return sentAt(s) < end-d || sentAt(s) >= end || !counts(s) }))) / d.Seconds()
}
