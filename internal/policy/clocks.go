package policy

import (
	"context"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/tailbatch/tailbatch/internal/status"
)

// timeOneIn is how seldom a request is judged again, one policy at a time, under a clock.
// The real pass cannot be timed by policy: it answers all their questions span by span.
const timeOneIn = 256

// Clocks estimate the time that each policy takes. They are safe for concurrent use.
type Clocks struct {
	// Spent has one for each top-level policy.
	Spent      []status.Stopwatch
	requests   atomic.Int64
	rehearsals []func(context.Context, ptrace.Traces)
}

// NewClocks returns some that stand at 0.
func (s *Set) NewClocks() *Clocks {
	c := &Clocks{Spent: make([]status.Stopwatch, len(s.names))}
	for i := range s.names {
		c.rehearsals = append(c.rehearsals, s.Rehearsal(uint16(i)))
	}
	return c
}

// Sample is shown every request, and decodes a few.
func (c *Clocks) Sample(ctx context.Context, decode func() ptrace.Traces) {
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
