// Package upstream holds Tailbatch to contrib's tail_sampling processor.
package upstream

import (
	"context"
	"errors"

	"github.com/open-telemetry/opentelemetry-collector-contrib/processor/tailsamplingprocessor"
	"go.opentelemetry.io/collector/component/componenttest"
	"go.opentelemetry.io/collector/confmap"
	"go.opentelemetry.io/collector/consumer/consumertest"
	"go.opentelemetry.io/collector/pdata/ptrace"
	"go.opentelemetry.io/collector/processor/processortest"
)

// sampled gives a copy of td to the real tail_sampling processor, and returns the spans it kept.
// It does not wait: the processor decides every pending trace when it shuts down.
func sampled(policies []map[string]any, td ptrace.Traces) (ptrace.Traces, error) {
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
