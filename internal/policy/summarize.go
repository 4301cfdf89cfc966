package policy

import (
	"context"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/tailbatch/tailbatch/internal/evidence"
)

// Summarize calls each with every span of td, in order, and the summary of that span alone.
// It does not change td. Leaves on status, flags and attributes allocate nothing, except to
// cache a new value's result under a regular expression.
func (s *Set) Summarize(ctx context.Context, td ptrace.Traces, each func(span ptrace.Span, sum evidence.Summary)) {
	var sizes sizer
	for _, rs := range td.ResourceSpans().All() {
		inherited := s.questions.answerResource(rs.Resource())
		if s.needsBytes {
			// A text file has no resources; the ones made for it follow how it was cut into batches.
			sizes.enterResource(rs, !s.opts.TextAttributes)
		}
		for scope, ss := range rs.ScopeSpans().All() {
			spans := ss.Spans()
			for i := range spans.Len() {
				span := spans.At(i)
				sum := evidence.Summary{Leaves: inherited, Spans: 1}
				s.questions.answerSpan(ctx, &sum.Leaves, rs, ss, span)
				if a := s.questions.adaptive; a != nil {
					a.answer(&sum, rs.Resource(), span, !s.rehearsing)
				}
				// Neither time of a span that ends before it starts can be trusted.
				if start, end := span.StartTimestamp(), span.EndTimestamp(); end == 0 || start <= end {
					sum.Start, sum.End = uint64(start), uint64(end)
				}
				if s.needsBytes {
					sum.Bytes = sizes.next(scope, span.TraceID())
				}
				each(span, sum)
			}
		}
	}
}

// StatusLeaves returns the leaves of a span with the status ERROR, and of one with UNSET.
// ok says that they depend on nothing else, and that no policy needs times or bytes.
func (s *Set) StatusLeaves() (ifError, ifUnset evidence.Leaves, ok bool) {
	q := &s.questions
	if s.needsTimes || s.needsBytes || q.adaptive != nil || len(q.attributes)+len(q.spans)+len(q.randomness)+len(q.conditions) > 0 {
		return evidence.Leaves{}, evidence.Leaves{}, false
	}
	return q.byStatus[ptrace.StatusCodeError], q.byStatus[ptrace.StatusCodeUnset], true
}

func (q *questions) answerResource(resource pcommon.Resource) (l evidence.Leaves) {
	for i := range q.attributes {
		a := &q.attributes[i]
		if v, ok := resource.Attributes().Get(a.key); ok && a.onResource(v) {
			l.Add(a.leaf)
		}
	}
	return l
}

func (q *questions) answerSpan(ctx context.Context, l *evidence.Leaves, rs ptrace.ResourceSpans, ss ptrace.ScopeSpans, span ptrace.Span) {
	if code := span.Status().Code(); code >= 0 && int(code) < len(q.byStatus) {
		*l = l.Or(q.byStatus[code])
	}
	for i := range q.attributes {
		if a := &q.attributes[i]; !l.Has(a.leaf) {
			if v, ok := span.Attributes().Get(a.key); ok && a.onSpan(v) {
				l.Add(a.leaf)
			}
		}
	}
	for _, sq := range q.spans {
		if sq.matches(span) {
			l.Add(sq.leaf)
		}
	}
	if len(q.randomness) > 0 {
		rv, ok := explicitRandomness(span)
		for _, rq := range q.randomness {
			if ok && rv >= rq.atLeast {
				l.Add(rq.leaf)
			}
		}
	}
	for i := range q.conditions {
		if c := &q.conditions[i]; c.matches(ctx, rs, ss, span) {
			l.Add(c.leaf)
		}
	}
}
