package replay

import (
	"context"
	"time"

	"go.opentelemetry.io/collector/pdata/ptrace"
	"golang.org/x/sync/errgroup"
)

const floodSenders = 8

// Batched puts requests together until each has that many spans, as an agent's batcher does.
func Batched(requests []ptrace.Traces, spans int) (batches []ptrace.Traces) {
	for _, td := range requests {
		if len(batches) == 0 || batches[len(batches)-1].SpanCount() >= spans {
			batches = append(batches, ptrace.NewTraces())
		}
		for _, rs := range td.ResourceSpans().All() {
			rs.CopyTo(batches[len(batches)-1].ResourceSpans().AppendEmpty())
		}
	}
	return batches
}

// Single gives each span a request of its own, as an SDK without a batcher does.
func Single(requests []ptrace.Traces) (singles []ptrace.Traces) {
	for _, td := range requests {
		for _, rs := range td.ResourceSpans().All() {
			for _, ss := range rs.ScopeSpans().All() {
				for _, span := range ss.Spans().All() {
					one := ptrace.NewTraces()
					resource := one.ResourceSpans().AppendEmpty()
					rs.Resource().CopyTo(resource.Resource())
					scope := resource.ScopeSpans().AppendEmpty()
					ss.Scope().CopyTo(scope.Scope())
					span.CopyTo(scope.Spans().AppendEmpty())
					singles = append(singles, one)
				}
			}
		}
	}
	return singles
}

// Flood is rounds that are encoded in advance, so that sending them costs little beside receiving them.
type Flood struct {
	Replay *Replay
	// Spans counts the spans of all rounds.
	Spans  int
	bodies [][]byte
}

// Flood takes the place of Play. It encodes rounds until they have that many spans.
func (r *Replay) Flood(spans int) *Flood {
	f := &Flood{Replay: r}
	for f.Spans < spans {
		round := r.newRound()
		for i := range r.sample.requests {
			body, n := r.encode(round, i)
			f.bodies = append(f.bodies, body)
			f.Spans += n
		}
	}
	return f
}

// Send forgets what has arrived so far. It then sends every round to the first target, as fast as that takes them. A refusal is an error.
func (f *Flood) Send(ctx context.Context) error {
	var target string
	f.Replay.Change(func(t *Traffic) {
		target = t.Targets[0]
		for _, round := range f.Replay.rounds {
			clear(round.arrivals)
			for i := range round.deliveries {
				round.deliveries[i] = Delivery{Target: target, At: time.Now()}
			}
		}
	})
	defer f.Replay.client.CloseIdleConnections()
	sending, ctx := errgroup.WithContext(ctx)
	sending.SetLimit(floodSenders)
	for i := 0; i < len(f.bodies) && ctx.Err() == nil; i++ {
		sending.Go(func() error { return f.Replay.client.post(ctx, target, f.bodies[i]) })
	}
	return sending.Wait()
}
