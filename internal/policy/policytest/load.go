// Package policytest generates policies and traces. Only tests may import it.
package policytest

import (
	"fmt"
	"slices"

	"go.opentelemetry.io/collector/confmap"
	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/tailbatch/tailbatch/internal/lab/replay"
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

// SpanIDs returns "trace id/span id" for every span, sorted and with repeats, for comparing outputs.
func SpanIDs(tds ...ptrace.Traces) []string {
	var ids []string
	for _, td := range tds {
		for span := range replay.Spans(td) {
			ids = append(ids, fmt.Sprintf("%s/%s", span.TraceID(), span.SpanID()))
		}
	}
	slices.Sort(ids)
	return ids
}
