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
	// Spent has one for each top-level policy.
	Spent      []status.Stopwatch
	requests   atomic.Int64
	rehearsals []func(context.Context, ptrace.Traces)
}

// NewTimings returns some that stand at 0.
func (s *Set) NewTimings() *Timings {
	c := &Timings{Spent: make([]status.Stopwatch, len(s.names))}
	for i := range s.names {
		c.rehearsals = append(c.rehearsals, s.Rehearsal(uint16(i)))
	}
	return c
}

// Sample is shown every request, and decodes a few.
func (c *Timings) Sample(ctx context.Context, decode func() ptrace.Traces) {
	n := c.requests.Add(1)
	if n%timeOneIn != 1 {
		return
	}
	td := decode()
	for i, rehearse := range c.rehearsals {
		began := time.Now()
		rehearse(ctx, td)
		c.Spent[i].Add(time.Since(began) * time.Duration(min(n, timeOneIn)))
	}
}

// Rehearsal returns a function that does one policy's part of the work on a request, to be timed.
// Policies that ask the same question share its answer, so their parts add up to more than the whole.
func (s *Set) Rehearsal(policy uint16) func(context.Context, ptrace.Traces) {
	var asked evidence.Conditions
	var rules []*rule
	for index, r := range s.Rules.all {
		if index != policy {
			continue
		}
		rules, asked = append(rules, r), asked.Or(r.some).Or(r.none)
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
				r.test(&view{id: span.TraceID(), sum: sum})
			}
		})
	}
}

func (q questions) only(asked evidence.Conditions) questions {
	q.attributes = slices.DeleteFunc(slices.Clone(q.attributes), func(a attributeQuestion) bool { return !asked.Has(a.leaf) })
	q.spans = slices.DeleteFunc(slices.Clone(q.spans), func(a spanQuestion) bool { return !asked.Has(a.leaf) })
	q.randomness = slices.DeleteFunc(slices.Clone(q.randomness), func(a randomnessQuestion) bool { return !asked.Has(a.leaf) })
	q.conditions = slices.DeleteFunc(slices.Clone(q.conditions), func(a conditionQuestion) bool { return !asked.Has(a.leaf) })
	if q.adaptive != nil && !asked.Has(q.adaptive.leaf) {
		q.adaptive = nil
	}
	q.needsBytes = false
	return q
}
