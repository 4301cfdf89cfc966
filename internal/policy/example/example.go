// Package example spells out policies and traces for tests.
package example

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
	"github.com/tailbatch/tailbatch/internal/policy"
	"github.com/tailbatch/tailbatch/internal/policy/policytest"
)

// Policies that several tests share. Each lacks a name and its braces.
const (
	IsError   = `type: status_code, status_code: {status_codes: [ERROR]}`
	IsHealth  = `type: string_attribute, string_attribute: {key: path, values: [/health]}`
	IsSlow    = `type: latency, latency: {threshold_ms: 100}`
	IsLarge   = `type: span_count, span_count: {min_spans: 5}`
	Tenth     = `type: probabilistic, probabilistic: {sampling_percentage: 10}`
	Half      = `type: probabilistic, probabilistic: {sampling_percentage: 50}`
	Always    = `type: always_sample`
	TenPerSec = `type: rate_limiting, rate_limiting: {spans_per_second: 10, burst_capacity: 10}`
)

// List is a YAML list of policies.
func List(legs []string) string { return "[{" + strings.Join(legs, "}, {") + "}]" }

// And needs all its legs.
func And(legs ...string) string { return "type: and, and: {and_sub_policy: " + List(legs) + "}" }

// Drop vetoes a trace that meets all its legs.
func Drop(legs ...string) string { return "type: drop, drop: {drop_sub_policy: " + List(legs) + "}" }

// Not turns a policy round.
func Not(leg string) string { return "type: not, not: {not_sub_policy: {" + leg + "}}" }

// Parse reads each policy as a YAML flow mapping. Those without a name are called a, b, c and so on.
func Parse(t require.TestingT, policies ...string) []map[string]any {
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

// CompileRaw compiles a raw `policies:` list.
func CompileRaw(t require.TestingT, o policy.Options, raw []map[string]any) *policy.Set {
	cfgs, err := policytest.Load(raw)
	require.NoError(t, err)
	set, err := policy.Compile(cfgs, o)
	require.NoError(t, err)
	return set
}

// Compile compiles policies as Parse reads them.
func Compile(t require.TestingT, o policy.Options, policies ...string) *policy.Set {
	return CompileRaw(t, o, Parse(t, policies...))
}

// Summarize returns the summary of each trace.
func Summarize(set *policy.Set, td ptrace.Traces) map[pcommon.TraceID]evidence.Summary {
	sums := map[pcommon.TraceID]evidence.Summary{}
	set.Summarizer.Summarize(context.Background(), td, func(span ptrace.Span, one evidence.Summary) {
		sum := sums[span.TraceID()]
		sum.Merge(one)
		sums[span.TraceID()] = sum
	})
	return sums
}

// Sample returns a stamped copy of the spans that set keeps, each trace against full budgets.
func Sample(set *policy.Set, td ptrace.Traces) ptrace.Traces {
	sums, kept := Summarize(set, td), ptrace.NewTraces()
	out := kept.ResourceSpans().AppendEmpty().ScopeSpans().AppendEmpty().Spans()
	for span := range policytest.Spans(td) {
		if v := set.Rules.Decide(span.TraceID(), sums[span.TraceID()], set.NewBudgets(), 0); v.Kind == evidence.Keep {
			stamped := out.AppendEmpty()
			span.CopyTo(stamped)
			set.Stamper.Apply(stamped, v)
		}
	}
	return kept
}

// SomeID is that of every Trace.
var SomeID = pcommon.TraceID{1}

// A SpanOption sets up one span.
type SpanOption func(ptrace.Span)

// Plain leaves a span as it is.
func Plain(ptrace.Span) {}

// Failed makes it an error.
func Failed(s ptrace.Span) { s.Status().SetCode(ptrace.StatusCodeError) }

// Attr gives it an attribute.
func Attr[T string | int64 | float64 | bool](key string, value T) SpanOption {
	return func(s ptrace.Span) {
		if err := s.Attributes().PutEmpty(key).FromRaw(value); err != nil {
			panic(err)
		}
	}
}

// State gives it a tracestate.
func State(raw string) SpanOption { return func(s ptrace.Span) { s.TraceState().FromRaw(raw) } }

// During sets the times, in milliseconds. Zero means no timestamp.
func During(startMs, endMs uint64) SpanOption {
	return func(s ptrace.Span) {
		s.SetStartTimestamp(pcommon.Timestamp(startMs * uint64(time.Millisecond)))
		s.SetEndTimestamp(pcommon.Timestamp(endMs * uint64(time.Millisecond)))
	}
}

// Trace returns a trace with SomeID and one span for each option.
func Trace(spans ...SpanOption) ptrace.Traces {
	td := ptrace.NewTraces()
	AppendTrace(td, SomeID, spans...)
	return td
}

// AppendTrace adds a trace with one span for each option.
func AppendTrace(td ptrace.Traces, id pcommon.TraceID, spans ...SpanOption) {
	slice := td.ResourceSpans().AppendEmpty().ScopeSpans().AppendEmpty().Spans()
	for _, option := range spans {
		span := slice.AppendEmpty()
		span.SetTraceID(id)
		option(span)
	}
}

// Summary is that of a Trace.
func Summary(set *policy.Set, spans ...SpanOption) evidence.Summary {
	return Summarize(set, Trace(spans...))[SomeID]
}

// RandomID draws a trace id.
func RandomID(r *rand.Rand) (id pcommon.TraceID) {
	binary.BigEndian.PutUint64(id[:], r.Uint64())
	binary.BigEndian.PutUint64(id[8:], r.Uint64())
	return id
}
