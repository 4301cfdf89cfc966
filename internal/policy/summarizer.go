package policy

import (
	"context"

	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/zeebo/xxh3"

	"github.com/tailbatch/tailbatch/internal/evidence"
	"github.com/tailbatch/tailbatch/internal/otlp"
)

// Summarizer answers the policies' questions about each span, where that span arrives.
type Summarizer struct {
	questions questions
	// rules tell a Reader which OTTL conditions it can skip.
	rules *Rules
	// fromText is Options.TextAttributes.
	fromText bool
	// uncounted keeps spans out of the adaptive policy's counts.
	uncounted bool
}

// Summarize calls each with every span of td, in order, and the summary of that span alone.
// It does not change td. Conditions on status, flags and attributes allocate nothing for a span, except to
// cache a new value's result under a regular expression.
func (s *Summarizer) Summarize(ctx context.Context, td ptrace.Traces, each func(span ptrace.Span, sum evidence.Summary)) {
	var sizes sizer
	reader := Reader{summarizer: s}
	otlp.Walk(td, s.questions.keys, func(facts *otlp.Span, span ptrace.Span) {
		sum := reader.Read(ctx, facts, nil)
		if s.questions.needsBytes {
			rs, ss, _ := facts.Whole()
			if facts.NewResource {
				// A text file has no resources; the ones made for it follow how it was cut into batches.
				sizes.enterResource(rs, !s.fromText)
			}
			sum.Bytes = sizes.next(ss, facts.TraceID)
		}
		each(span, sum)
	})
}

// StatusConditions returns the conditions of a span with the status ERROR, and of one with UNSET.
// ok says that they depend on nothing else, and that no policy needs times or bytes.
func (s *Summarizer) StatusConditions() (ifError, ifUnset evidence.ConditionSet, ok bool) {
	q := &s.questions
	if q.needsTimes || q.needsBytes || q.adaptive != nil || len(q.attributes)+len(q.spans)+len(q.randomness)+len(q.ottl) > 0 {
		return evidence.ConditionSet{}, evidence.ConditionSet{}, false
	}
	return q.byStatus[ptrace.StatusCodeError], q.byStatus[ptrace.StatusCodeUnset], true
}

// AttributeKeys are those of the attributes that a Reader needs.
func (s *Summarizer) AttributeKeys() []string { return s.questions.keys }

// NeedsBytes reports whether a policy counts bytes. Those are a span's as pdata encodes it, so only Summarize can give them.
func (s *Summarizer) NeedsBytes() bool { return s.questions.needsBytes }

// Reader summarizes the spans of one request, in order.
type Reader struct {
	summarizer *Summarizer
	// inherited are the conditions of the resource.
	inherited evidence.ConditionSet
}

// NewReader returns one that can be used for one request after another.
func (s *Summarizer) NewReader() Reader { return Reader{summarizer: s} }

// Read returns the summary of a span alone. With soFar, which covers other spans of its trace, it
// leaves out the OTTL conditions that could change nothing, since for those the span must be decoded.
func (r *Reader) Read(ctx context.Context, span *otlp.Span, soFar *evidence.Summary) evidence.Summary {
	s, q := r.summarizer, &r.summarizer.questions
	if span.NewResource {
		r.inherited = evidence.ConditionSet{}
		for i := range q.attributes {
			if a := &q.attributes[i]; span.Resource[a.index].Found && a.onResource(&span.Resource[a.index]) {
				r.inherited.Add(a.condition)
			}
		}
	}
	sum := evidence.Summary{Conditions: r.inherited, Spans: 1}
	q.answer(&sum.Conditions, span)
	if a := q.adaptive; a != nil {
		a.answer(&sum, span, !s.uncounted)
	}
	// Neither time of a span that ends before it starts can be trusted.
	if span.End == 0 || span.Start <= span.End {
		sum.Start, sum.End = span.Start, span.End
	}
	for i := range q.ottl {
		if c := &q.ottl[i]; (soFar == nil || s.isOpen(c.condition, span, *soFar, sum)) && c.matches(ctx, span) {
			sum.Conditions.Add(c.condition)
		}
	}
	return sum
}

// isOpen reports whether a condition could still change a trace's verdict.
func (s *Summarizer) isOpen(condition evidence.Condition, span *otlp.Span, soFar, own evidence.Summary) bool {
	soFar.Merge(own)
	if soFar.Conditions.Has(condition) || s.rules.DecideEarly(span.TraceID, soFar).Kind == evidence.Veto {
		return false
	}
	v := traceView{id: span.TraceID, sum: soFar}
	for _, r := range s.rules.all {
		// With thresholds, a drop's other legs count even where its draw spares the trace.
		if (r.some.Has(condition) || r.none.Has(condition)) && (r.test(&v) != no || s.rules.records.tracksThresholds() && r.testFilters(&v) != no) {
			return true
		}
	}
	return false
}

// answer asks all but OTTL.
func (q *questions) answer(l *evidence.ConditionSet, span *otlp.Span) {
	if code := span.Status; code >= 0 && int(code) < len(q.byStatus) {
		*l = l.Or(q.byStatus[code])
	}
	for i := range q.attributes {
		if a := &q.attributes[i]; span.Attributes[a.index].Found && !l.Has(a.condition) && a.onSpan(&span.Attributes[a.index]) {
			l.Add(a.condition)
		}
	}
	for _, sq := range q.spans {
		if sq.matches(span) {
			l.Add(sq.condition)
		}
	}
	if len(q.randomness) > 0 {
		rv, ok := explicitRandomness(span.TraceState)
		for _, rq := range q.randomness {
			if ok && rv >= rq.atLeast {
				l.Add(rq.condition)
			}
		}
	}
}

// QuestionHashes has a hash of each condition's question, which is the same in every Set that asks it.
func (s *Summarizer) QuestionHashes() []uint64 {
	hashes := make([]uint64, len(s.questions.texts))
	for i, text := range s.questions.texts {
		hashes[i] = xxh3.HashString(text)
	}
	return hashes
}
