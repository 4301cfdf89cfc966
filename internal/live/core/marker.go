package core

import (
	"strings"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/tailbatch/tailbatch/internal/evidence"
	"github.com/tailbatch/tailbatch/internal/live/buffer"
	"github.com/tailbatch/tailbatch/internal/live/decide"
	"github.com/tailbatch/tailbatch/internal/live/rules"
	"github.com/tailbatch/tailbatch/internal/policy"
)

const (
	// verdictAttribute is "keep" or "drop" on each span of a dry run.
	verdictAttribute = "tailbatch.verdict"
	// recalledAttribute is true on a span that had been dropped, or that was asked for.
	recalledAttribute = "tailbatch.recalled"
)

// Marker says what is written on kept spans.
type Marker struct {
	// Note, if set, is shown spans of the first Notes parts that are kept in each tick, on the exporter's goroutines. by is that of KeptBy.
	Note  func(r pcommon.Resource, span ptrace.Span, cause uint16, by string)
	Notes int

	policies *policy.Set
	rules    *rules.Book
	dryRun   bool
	noted    int
}

func markDropped(_ pcommon.Resource, span ptrace.Span) {
	span.Attributes().PutStr(verdictAttribute, "drop")
}

// keep returns nil if there is nothing to do, and otherwise a mark and the memory that it holds.
func (m *Marker) keep(why decide.Outcome, recalled bool) (buffer.Mark, int) {
	const markCost = 160
	verdict, cause, noted := why.Verdict, why.Cause, m.noted < m.Notes
	recalled = recalled || why.Rule == evidence.ByRequest
	if m.noted++; !noted && !recalled && !m.dryRun && !m.policies.Stamps() {
		return nil, 0
	}
	by := KeptBy(why.Rule, m.rules)
	return func(resource pcommon.Resource, span ptrace.Span) {
		if noted {
			m.Note(resource, span, cause, by)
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

func (m *Marker) recalled(why decide.Outcome) buffer.Mark {
	mark, _ := m.keep(why, true)
	return mark
}

// KeptBy names a verdict's rule for people. It is empty if there is none.
func KeptBy(rule uint64, book *rules.Book) string {
	switch rule {
	case 0:
		return ""
	case evidence.ByRequest:
		return "recall"
	}
	return strings.TrimSpace("rule " + book.Name(rule))
}
