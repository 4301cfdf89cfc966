// Package policytest generates policies and traces, and runs contrib's tail_sampling processor
// on them as an oracle. Only tests may import it: the product must not link that processor.
package policytest

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/open-telemetry/opentelemetry-collector-contrib/processor/tailsamplingprocessor"
	"go.opentelemetry.io/collector/component/componenttest"
	"go.opentelemetry.io/collector/confmap"
	"go.opentelemetry.io/collector/consumer/consumertest"
	"go.opentelemetry.io/collector/pdata/ptrace"
	"go.opentelemetry.io/collector/processor/processortest"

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

// Upstream gives a copy of td to the real tail_sampling processor, and returns the spans it kept.
// It does not wait: the processor decides every pending trace when it shuts down.
func Upstream(policies []map[string]any, td ptrace.Traces) (ptrace.Traces, error) {
	ctx, kept := context.Background(), ptrace.NewTraces()
	factory := tailsamplingprocessor.NewFactory()
	cfg := factory.CreateDefaultConfig()
	raw := map[string]any{"policies": policies, "decision_wait": "2m", "num_traces": td.SpanCount() + 1}
	if err := confmap.NewFromStringMap(raw).Unmarshal(cfg); err != nil {
		return kept, err
	}
	var sink consumertest.TracesSink
	p, err := factory.CreateTraces(ctx, processortest.NewNopSettings(factory.Type()), cfg, &sink)
	if err != nil {
		return kept, err
	}
	if err := p.Start(ctx, componenttest.NewNopHost()); err != nil {
		return kept, err
	}
	input := ptrace.NewTraces()
	td.CopyTo(input)
	err = errors.Join(p.ConsumeTraces(ctx, input), p.Shutdown(ctx))
	for _, out := range sink.AllTraces() {
		out.ResourceSpans().MoveAndAppendTo(kept.ResourceSpans())
	}
	return kept, err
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
