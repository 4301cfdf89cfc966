package core

import (
	"cmp"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/tailbatch/tailbatch/internal/evidence"
	"github.com/tailbatch/tailbatch/internal/live/buffer"
	"github.com/tailbatch/tailbatch/internal/live/decide"
	"github.com/tailbatch/tailbatch/internal/otlp"
	"github.com/tailbatch/tailbatch/internal/policy"
)

const (
	// verdictAttribute is "keep" or "drop" on each span of a dry run.
	verdictAttribute = "tailbatch.verdict"
	// recalledAttribute is true on a span that had been dropped, or that was asked for.
	recalledAttribute = "tailbatch.recalled"
)

// marker says what is written on kept spans.
type marker struct {
	policies *policy.Set
	observer *observer
	dryRun   bool
}

func markDropped(_ pcommon.Resource, span ptrace.Span) {
	span.Attributes().PutStr(verdictAttribute, "drop")
}

// keep returns nil if there is nothing to do, and otherwise a mark and the memory that it holds.
func (m *marker) keep(why decide.Outcome, recalled bool) (buffer.Mark, int) {
	const markCost = 160
	o, verdict, by := m.observer, why.Verdict, m.observer.keptBy(why.Rule)
	sampled := !why.ID.IsEmpty() && o.recent.Offer(why.ID, cmp.Or(by, o.name(why.Cause)), o.now)
	recalled = recalled || why.Rule == evidence.ByRequest
	if !sampled && !recalled && !m.dryRun && !m.policies.Stamps() {
		return nil, 0
	}
	return func(resource pcommon.Resource, span ptrace.Span) {
		if sampled {
			service := otlp.NoService
			if name, ok := resource.Attributes().Get("service.name"); ok {
				service = name.AsString()
			}
			o.recent.Describe(span.TraceID(), service, span.Name())
		}
		if m.dryRun {
			span.Attributes().PutStr(verdictAttribute, "keep")
			// Every span goes on, so no count needs adjusting.
			defer span.TraceState().FromRaw(span.TraceState().AsRaw())
		}
		if m.policies.Stamp(span, verdict); by != "" {
			m.policies.StampName(span, by)
		}
		if recalled {
			span.Attributes().PutBool(recalledAttribute, true)
			policy.EraseThreshold(span)
		}
	}, markCost + 2*len(verdict.Policies)
}
