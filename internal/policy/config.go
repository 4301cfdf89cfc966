package policy

import (
	"fmt"

	"github.com/open-telemetry/opentelemetry-collector-contrib/pkg/ottl"
	"go.opentelemetry.io/collector/confmap"

	"github.com/tailbatch/tailbatch/internal/query"
)

// Config is one entry of `policies:`, or of a list of sub-policies. Its keys are tail_sampling's, and adaptive, failure, health_check and search.
// Only the block that Type names is read. Those with lists of policies are pointers, since
// componenttest.CheckConfigStruct would follow the recursion for ever.
type Config struct {
	// Name appears in errors, logs and `tailbatch.policies`. It may be empty only in a sub-policy.
	Name string `mapstructure:"name"`
	// Type is the key of one of the blocks below. Empty is an error.
	Type string `mapstructure:"type"`

	AlwaysSample     struct{}               `mapstructure:"always_sample,omitempty"`
	Probabilistic    ProbabilisticConfig    `mapstructure:"probabilistic,omitempty"`
	StatusCode       StatusCodeConfig       `mapstructure:"status_code,omitempty"`
	StringAttribute  StringAttributeConfig  `mapstructure:"string_attribute,omitempty"`
	NumericAttribute NumericAttributeConfig `mapstructure:"numeric_attribute,omitempty"`
	BooleanAttribute BooleanAttributeConfig `mapstructure:"boolean_attribute,omitempty"`
	TraceState       TraceStateConfig       `mapstructure:"trace_state,omitempty"`
	TraceFlags       struct{}               `mapstructure:"trace_flags,omitempty"`
	OTTLCondition    OTTLConditionConfig    `mapstructure:"ottl_condition,omitempty"`
	Latency          LatencyConfig          `mapstructure:"latency,omitempty"`
	SpanCount        SpanCountConfig        `mapstructure:"span_count,omitempty"`
	And              *AndConfig             `mapstructure:"and,omitempty"`
	Not              NotConfig              `mapstructure:"not,omitempty"`
	Drop             *DropConfig            `mapstructure:"drop,omitempty"`
	RateLimiting     RateLimitingConfig     `mapstructure:"rate_limiting,omitempty"`
	BytesLimiting    BytesLimitingConfig    `mapstructure:"bytes_limiting,omitempty"`
	Composite        *CompositeConfig       `mapstructure:"composite,omitempty"`
	Adaptive         AdaptiveConfig         `mapstructure:"adaptive,omitempty"`
	Failure          FailureConfig          `mapstructure:"failure,omitempty"`
	HealthCheck      HealthCheckConfig      `mapstructure:"health_check,omitempty"`
	Search           query.Conditions       `mapstructure:"search,omitempty"`
}

// Unmarshal adds the policy's name to confmap's errors, which otherwise give only its index.
func (c *Config) Unmarshal(conf *confmap.Conf) error {
	err := conf.Unmarshal(c)
	if name, ok := conf.Get("name").(string); ok && err != nil {
		return fmt.Errorf("policy %q: %w", name, err)
	}
	return err
}

// ProbabilisticConfig matches a fixed share of traces.
type ProbabilisticConfig struct {
	// HashSalt is hashed with the trace id. Empty means tail_sampling's default salt.
	HashSalt string `mapstructure:"hash_salt"`
	// SamplingPercentage of zero matches no trace; 100 or more matches all.
	SamplingPercentage float64 `mapstructure:"sampling_percentage"`
	// RecordOdds multiplies the probability in a kept span's ot=th by this share. It matches other ids than without.
	// tail_sampling has no such key.
	RecordOdds bool `mapstructure:"record_odds"`
}

// FailureConfig matches a trace in which some span is marked as failed. tail_sampling has no such policy.
type FailureConfig struct {
	// Marks holds any of status, http_status, grpc_status, error_attribute, error_type and exception_event. Empty means all.
	Marks []string `mapstructure:"marks"`
}

// HealthCheckConfig matches a trace whose root span is a probe, over HTTP or gRPC. tail_sampling has no such policy.
type HealthCheckConfig struct {
	// Paths are those of the HTTP probes. Empty means the usual paths, and the usual probers' user agents.
	Paths []string `mapstructure:"paths"`
}

// StatusCodeConfig matches a trace in which some span has one of the codes.
type StatusCodeConfig struct {
	// StatusCodes holds OK, ERROR or UNSET. Empty is an error.
	StatusCodes []string `mapstructure:"status_codes"`
}

// StringAttributeConfig matches a trace in which some span or resource has one of the values.
type StringAttributeConfig struct {
	// Key names the attribute. Empty is an error.
	Key string `mapstructure:"key"`
	// Values lists the alternatives. Empty matches no span.
	Values []string `mapstructure:"values"`
	// EnabledRegexMatching makes Values unanchored regular expressions. False compares whole strings.
	EnabledRegexMatching bool `mapstructure:"enabled_regex_matching"`
	// CacheMaxSize is how many results of regular expressions are remembered. Zero or less means 128.
	CacheMaxSize int `mapstructure:"cache_max_size"`
	// InvertMatch matches when no span or resource does. False matches when one does.
	InvertMatch bool `mapstructure:"invert_match"`
}

// NumericAttributeConfig matches a trace in which some span or resource has a number in the range.
type NumericAttributeConfig struct {
	// Key names the attribute. Empty is an error.
	Key string `mapstructure:"key"`
	// MinValue is inclusive. Nil means no lower bound; zero is a bound.
	MinValue *int64 `mapstructure:"min_value"`
	// MaxValue is inclusive. Nil means no upper bound; zero is a bound.
	MaxValue *int64 `mapstructure:"max_value"`
	// InvertMatch matches when no span or resource does. False matches when one does.
	InvertMatch bool `mapstructure:"invert_match"`
}

// BooleanAttributeConfig matches a trace in which some span or resource has the value.
type BooleanAttributeConfig struct {
	// Key names the attribute. Empty is an error.
	Key string `mapstructure:"key"`
	// Value left out looks for false, which a missing attribute is not.
	Value bool `mapstructure:"value"`
	// InvertMatch matches when no span or resource does. False matches when one does.
	InvertMatch bool `mapstructure:"invert_match"`
}

// TraceStateConfig matches a trace in which some span's W3C tracestate has one of the values.
type TraceStateConfig struct {
	// Key names the tracestate member. Empty is an error.
	Key string `mapstructure:"key"`
	// Values lists the alternatives. Empty matches no span.
	Values []string `mapstructure:"values"`
}

// OTTLConditionConfig matches a trace in which some span or span event meets one of the conditions.
type OTTLConditionConfig struct {
	// ErrorMode says what a condition's failure means. Empty means silent.
	ErrorMode ottl.ErrorMode `mapstructure:"error_mode,omitempty"`
	// Span may be empty if SpanEvent is not.
	Span []string `mapstructure:"span"`
	// SpanEvent may be empty if Span is not.
	SpanEvent []string `mapstructure:"spanevent"`
}

// LatencyConfig matches by the whole milliseconds between a trace's earliest start and latest end.
type LatencyConfig struct {
	// ThresholdMs is exclusive, so zero matches from 1 ms.
	ThresholdMs int64 `mapstructure:"threshold_ms"`
	// UpperThresholdMs is inclusive. Zero means no upper bound.
	UpperThresholdMs int64 `mapstructure:"upper_threshold_ms"`
}

// SpanCountConfig matches by the number of spans in a trace.
type SpanCountConfig struct {
	// MinSpans is inclusive. Zero means no lower bound.
	MinSpans int64 `mapstructure:"min_spans"`
	// MaxSpans is inclusive. Zero means no upper bound.
	MaxSpans int64 `mapstructure:"max_spans"`
}

// AndConfig matches a trace that every sub-policy matches.
type AndConfig struct {
	// SubPolicies must not be empty.
	SubPolicies []Config `mapstructure:"and_sub_policy"`
}

// NotConfig matches a trace that the sub-policy does not.
type NotConfig struct {
	// SubPolicy must not be nil.
	SubPolicy *Config `mapstructure:"not_sub_policy"`
}

// DropConfig vetoes a trace that every sub-policy matches.
type DropConfig struct {
	// SubPolicies must not be empty.
	SubPolicies []Config `mapstructure:"drop_sub_policy"`
}

// RateLimitingConfig matches whole traces while a bucket of spans lasts.
type RateLimitingConfig struct {
	// SpansPerSecond is for the whole fleet. Zero is an error.
	SpansPerSecond int64 `mapstructure:"spans_per_second"`
	// BurstCapacity is the bucket's size, and so the largest trace that fits. Zero means ten seconds' worth, or two in a job.
	BurstCapacity int64 `mapstructure:"burst_capacity"`
}

// BytesLimitingConfig matches whole traces while a bucket of OTLP protobuf bytes lasts.
type BytesLimitingConfig struct {
	// BytesPerSecond is for the whole fleet. Zero is an error.
	BytesPerSecond int64 `mapstructure:"bytes_per_second"`
	// BurstCapacity is the bucket's size, and so the largest trace that fits. Zero means ten seconds' worth, or two in a job.
	BurstCapacity int64 `mapstructure:"burst_capacity"`
}

// CompositeConfig gives a trace to the first sub-policy that matches, which keeps it if its share lasts.
type CompositeConfig struct {
	// MaxTotalSpansPerSecond is for the whole fleet. Zero is an error.
	MaxTotalSpansPerSecond int64 `mapstructure:"max_total_spans_per_second"`
	// PolicyOrder names the sub-policies to try first. Empty means the order of SubPolicies.
	PolicyOrder []string `mapstructure:"policy_order"`
	// SubPolicies must not be empty.
	SubPolicies []Config `mapstructure:"composite_sub_policy"`
	// RateAllocation divides the total. Empty is the same as a Percent of zero for every sub-policy.
	RateAllocation []RateAllocationConfig `mapstructure:"rate_allocation"`
}

// AdaptiveConfig keeps rare keys whole, and thins out hot ones to meet a goal. tail_sampling has no such policy.
type AdaptiveConfig struct {
	// Keys names the span or resource attributes whose values make up a key. Empty is an error.
	Keys []string `mapstructure:"keys"`
	// SpansPerSecond is the goal for the whole fleet. Zero is an error.
	SpansPerSecond int64 `mapstructure:"spans_per_second"`
	// MaxKeys bounds the keys that are told apart. Zero means 1000.
	MaxKeys int `mapstructure:"max_keys"`
}

// RateAllocationConfig is one sub-policy's share of a composite's total.
type RateAllocationConfig struct {
	// Policy names the sub-policy. Empty is an error.
	Policy string `mapstructure:"policy"`
	// Percent of zero means an equal share, or for always_sample whatever the others leave.
	Percent int64 `mapstructure:"percent"`
}
