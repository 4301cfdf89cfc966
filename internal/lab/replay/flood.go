package replay

import (
	"context"
	"time"

	"go.opentelemetry.io/collector/pdata/ptrace"
	"golang.org/x/sync/errgroup"
)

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

// Recording is rounds that are encoded in advance, so that sending them costs little beside taking them.
type Recording struct {
	*Replay
	// Spans counts those of all rounds.
	Spans int
	// grpc says that the bodies are gRPC messages under gzip, and not plain protobuf.
	grpc   bool
	bodies [][]byte
}

// Record takes the place of Play. It encodes rounds until they have that many spans.
func (r *Replay) Record(spans int, grpc bool) *Recording {
	rec := &Recording{Replay: r, grpc: grpc}
	client := newClient(grpc, 1)
	for number := 0; rec.Spans < spans; number++ {
		this := r.newRound()
		for i := range r.sample.requests {
			body, n := r.encode(number, this, i)
			rec.bodies, rec.Spans = append(rec.bodies, client.frame(body)), rec.Spans+n
		}
	}
	return rec
}

// Flood forgets what has arrived, and sends it all to an address, from that many senders, as fast as it is taken. A refusal is an error.
func (rec *Recording) Flood(ctx context.Context, address string, senders int) error {
	rec.Change(func(*Traffic) {
		for _, this := range rec.rounds {
			clear(this.arrivals)
			for i := range this.deliveries {
				this.deliveries[i] = Delivery{Target: address, At: time.Now()}
			}
		}
	})
	client := newClient(rec.grpc, senders)
	defer client.CloseIdleConnections()
	sending, ctx := errgroup.WithContext(ctx)
	sending.SetLimit(senders)
	for i := 0; i < len(rec.bodies) && ctx.Err() == nil; i++ {
		sending.Go(func() error { return client.post(ctx, "http://"+address, rec.bodies[i]) })
	}
	return sending.Wait()
}
