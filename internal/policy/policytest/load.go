// Package policytest generates policies and traces. Only tests may import it.
package policytest

import (
	"fmt"
	"iter"
	"slices"

	"go.opentelemetry.io/collector/confmap"
	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/tailbatch/tailbatch/internal/otlp"
	"github.com/tailbatch/tailbatch/internal/policy"
)

// Load unmarshals a raw `policies:` list as the collector would.
func Load(policies []map[string]any) ([]policy.Config, error) {
	var cfg struct {
		Policies []policy.Config `mapstructure:"policies"`
	}
	err := confmap.NewFromStringMap(map[string]any{"policies": policies}).Unmarshal(&cfg)
	return cfg.Policies, err
}

// Spans yields every span of td.
func Spans(td ptrace.Traces) iter.Seq[ptrace.Span] {
	var spans []ptrace.Span
	otlp.Walk(td, nil, func(_ *otlp.Span, span ptrace.Span) { spans = append(spans, span) })
	return slices.Values(spans)
}

// SpanIDs returns "trace id/span id" for every span, sorted and with repeats, for comparing outputs.
func SpanIDs(tds ...ptrace.Traces) []string {
	var ids []string
	for _, td := range tds {
		for span := range Spans(td) {
			ids = append(ids, fmt.Sprintf("%s/%s", span.TraceID(), span.SpanID()))
		}
	}
	slices.Sort(ids)
	return ids
}
