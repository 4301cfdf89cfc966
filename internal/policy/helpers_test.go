package policy_test

import (
	"context"
	"encoding/binary"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/confmap"
	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/tailbatch/tailbatch/internal/evidence"
	"github.com/tailbatch/tailbatch/internal/lab/replay"
	"github.com/tailbatch/tailbatch/internal/policy"
	"github.com/tailbatch/tailbatch/internal/policy/policytest"
)

// Policies that several tests share. Each lacks a name and its braces.
const (
	isError   = `type: status_code, status_code: {status_codes: [ERROR]}`
	isHealth  = `type: string_attribute, string_attribute: {key: path, values: [/health]}`
	isSlow    = `type: latency, latency: {threshold_ms: 100}`
	isLarge   = `type: span_count, span_count: {min_spans: 5}`
	tenth     = `type: probabilistic, probabilistic: {sampling_percentage: 10}`
	half      = `type: probabilistic, probabilistic: {sampling_percentage: 50}`
	always    = `type: always_sample`
	tenPerSec = `type: rate_limiting, rate_limiting: {spans_per_second: 10, burst_capacity: 10}`
)

func list(legs []string) string  { return "[{" + strings.Join(legs, "}, {") + "}]" }
func and(legs ...string) string  { return "type: and, and: {and_sub_policy: " + list(legs) + "}" }
func drop(legs ...string) string { return "type: drop, drop: {drop_sub_policy: " + list(legs) + "}" }
func not(leg string) string      { return "type: not, not: {not_sub_policy: {" + leg + "}}" }

// parse reads each policy as a YAML flow mapping. Those without a name are called a, b, c and so on.
func parse(t require.TestingT, policies ...string) []map[string]any {
	raw := make([]map[string]any, len(policies))
	for i, p := range policies {
		retrieved, err := confmap.NewRetrievedFromYAML([]byte("{" + p + "}"))
		require.NoError(t, err)
		conf, err := retrieved.AsConf()
		require.NoError(t, err, p)
		raw[i] = conf.ToStringMap()
		if !conf.IsSet("name") {
			raw[i]["name"] = string(rune('a' + i))
		}
	}
	return raw
}

func compileRaw(t require.TestingT, o policy.Options, raw []map[string]any) *policy.Set {
	cfgs, err := policytest.Load(raw)
	require.NoError(t, err)
	set, err := policy.Compile(cfgs, o)
	require.NoError(t, err)
	return set
}

func compile(t require.TestingT, o policy.Options, policies ...string) *policy.Set {
	return compileRaw(t, o, parse(t, policies...))
}

func summarize(set *policy.Set, td ptrace.Traces) map[pcommon.TraceID]evidence.Summary {
	sums := map[pcommon.TraceID]evidence.Summary{}
	set.Summarize(context.Background(), td, func(span ptrace.Span, one evidence.Summary) {
		sum := sums[span.TraceID()]
		sum.Merge(one)
		sums[span.TraceID()] = sum
	})
	return sums
}

// sample returns a stamped copy of the spans that set keeps, each trace against full budgets.
func sample(set *policy.Set, td ptrace.Traces) ptrace.Traces {
	sums, kept := summarize(set, td), ptrace.NewTraces()
	out := kept.ResourceSpans().AppendEmpty().ScopeSpans().AppendEmpty().Spans()
	for span := range replay.Spans(td) {
		if v := set.Decide(span.TraceID(), sums[span.TraceID()], set.NewBudgets(), 0); v.Kind == evidence.Keep {
			stamped := out.AppendEmpty()
			span.CopyTo(stamped)
			set.Stamp(stamped, v)
		}
	}
	return kept
}

var someID = pcommon.TraceID{1}

// A spanOption sets up one span.
type spanOption func(ptrace.Span)

func plain(ptrace.Span)    {}
func failed(s ptrace.Span) { s.Status().SetCode(ptrace.StatusCodeError) }

func attr[T string | int64 | float64 | bool](key string, value T) spanOption {
	return func(s ptrace.Span) {
		if err := s.Attributes().PutEmpty(key).FromRaw(value); err != nil {
			panic(err)
		}
	}
}

func state(raw string) spanOption { return func(s ptrace.Span) { s.TraceState().FromRaw(raw) } }

// during sets the times, in milliseconds. Zero means no timestamp.
func during(startMs, endMs uint64) spanOption {
	return func(s ptrace.Span) {
		s.SetStartTimestamp(pcommon.Timestamp(startMs * uint64(time.Millisecond)))
		s.SetEndTimestamp(pcommon.Timestamp(endMs * uint64(time.Millisecond)))
	}
}

// trace returns a trace with someID and one span for each option.
func trace(spans ...spanOption) ptrace.Traces {
	td := ptrace.NewTraces()
	appendTrace(td, someID, spans...)
	return td
}

func appendTrace(td ptrace.Traces, id pcommon.TraceID, spans ...spanOption) {
	slice := td.ResourceSpans().AppendEmpty().ScopeSpans().AppendEmpty().Spans()
	for _, option := range spans {
		span := slice.AppendEmpty()
		span.SetTraceID(id)
		option(span)
	}
}

func summary(set *policy.Set, spans ...spanOption) evidence.Summary {
	return summarize(set, trace(spans...))[someID]
}

func randomID(r *rand.Rand) (id pcommon.TraceID) {
	binary.BigEndian.PutUint64(id[:], r.Uint64())
	binary.BigEndian.PutUint64(id[8:], r.Uint64())
	return id
}
