package policy

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/tailbatch/tailbatch/internal/evidence"
	"github.com/tailbatch/tailbatch/internal/status"
)

// timeOneIn is how seldom a request is judged again, one policy at a time, under a clock.
// The real pass cannot be timed by policy: it answers all their questions span by span.
const timeOneIn = 256

// Timings estimate the time that each policy takes. They are safe for concurrent use.
type Timings struct {
	// Spent has a stopwatch for each top-level policy.
	Spent      []status.Stopwatch
	requests   atomic.Int64
	rehearsals []func(context.Context, ptrace.Traces)
}

// NewTimings returns timings that start at zero.
func (s *Set) NewTimings() *Timings {
	t := &Timings{Spent: make([]status.Stopwatch, len(s.names))}
	for i := range s.names {
		t.rehearsals = append(t.rehearsals, s.rehearsal(uint16(i)))
	}
	return t
}

// Sample is shown every request, and decodes a few.
func (t *Timings) Sample(ctx context.Context, decode func() ptrace.Traces) {
	n := t.requests.Add(1)
	if n%timeOneIn != 1 {
		return
	}
	td := decode()
	for i, rehearse := range t.rehearsals {
		began := time.Now()
		rehearse(ctx, td)
		t.Spent[i].Add(time.Since(began) * time.Duration(min(n, timeOneIn)))
	}
}

// rehearsal returns a function that does one policy's part of the work on a request, to be timed.
// Policies that ask the same question share its answer, so their parts add up to more than the whole.
func (s *Set) rehearsal(policy uint16) func(context.Context, ptrace.Traces) {
	var asked evidence.ConditionSet
	var rules []*rule
	for index, r := range s.Rules.all {
		if index != policy {
			continue
		}
		rules = append(rules, r)
		asked = asked.Or(r.some).Or(r.none)
		for _, d := range r.draws {
			if d.w3c {
				asked.Add(d.rvPasses)
			}
		}
	}
	alone := Summarizer{questions: s.Summarizer.questions.only(asked), uncounted: true}
	return func(ctx context.Context, td ptrace.Traces) {
		alone.Summarize(ctx, td, func(span ptrace.Span, sum evidence.Summary) {
			for _, r := range rules {
				r.test(&traceView{id: span.TraceID(), sum: sum})
			}
		})
	}
}

func (q questions) only(asked evidence.ConditionSet) questions {
	q.attributes = slices.DeleteFunc(slices.Clone(q.attributes), func(a attributeQuestion) bool { return !asked.Has(a.condition) })
	q.spans = slices.DeleteFunc(slices.Clone(q.spans), func(a spanQuestion) bool { return !asked.Has(a.condition) })
	q.randomness = slices.DeleteFunc(slices.Clone(q.randomness), func(a randomnessQuestion) bool { return !asked.Has(a.condition) })
	q.ottl = slices.DeleteFunc(slices.Clone(q.ottl), func(a ottlQuestion) bool { return !asked.Has(a.condition) })
	if q.adaptive != nil && !asked.Has(q.adaptive.condition) {
		q.adaptive = nil
	}
	q.needsBytes = false
	return q
}
