package core

import (
	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/tailbatch/tailbatch/internal/live/buffer"
	"github.com/tailbatch/tailbatch/internal/live/decide"
	"github.com/tailbatch/tailbatch/internal/policy"
)

// verdictAttribute is "keep" or "drop" on each span of a dry run.
const verdictAttribute = "tailbatch.verdict"

// Marker says what is written on kept spans.
type Marker struct {
	// Note, if set, is shown spans of the first Notes parts that are kept in each tick, on the exporter's goroutines.
	Note  func(r pcommon.Resource, span ptrace.Span, cause uint16)
	Notes int

	policies *policy.Set
	dryRun   bool
	noted    int
}

func markDropped(_ pcommon.Resource, span ptrace.Span) {
	span.Attributes().PutStr(verdictAttribute, "drop")
}

// keep returns nil if there is nothing to do, and otherwise a mark and the memory that it holds.
func (m *Marker) keep(why decide.Outcome) (buffer.Mark, int) {
	const markCost = 128
	verdict, cause, noted := why.Verdict, why.Cause, m.noted < m.Notes
	if m.noted++; !noted && !m.dryRun && !m.policies.Stamps() {
		return nil, 0
	}
	return func(resource pcommon.Resource, span ptrace.Span) {
		if noted {
			m.Note(resource, span, cause)
		}
		if m.dryRun {
			span.Attributes().PutStr(verdictAttribute, "keep")
			// Every span goes on, so no count needs adjusting.
			defer span.TraceState().FromRaw(span.TraceState().AsRaw())
		}
		m.policies.Stamp(span, verdict)
	}, markCost + 2*len(verdict.Policies)
}
