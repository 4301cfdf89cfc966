package line

import (
	"context"

	"github.com/tailbatch/tailbatch/internal/wire"
)

// Delivery travels in the context of a ConsumeTraces call with empty pdata,
// which reaches the first processor of each of the receiver's pipelines.
type Delivery struct {
	Stream wire.Stream
	// Block is nil at the end of the stream. A consumer that wants it after the
	// call must Retain it.
	Block *Block
	// Run numbers, from 0, the parts of the stream that can be read again by themselves. Once says that none can.
	Run  int
	Once bool
	// Reread is set on a second reading, which may be of only some runs.
	Reread bool
	// ReaderBytes is the memory that reading the stream takes until its end, beside its blocks.
	ReaderBytes int
	// Spans is how the receiver wants lines turned into spans.
	Spans SpanOptions
}

type deliveryKey struct{}

// ContextWithDelivery returns a context that carries d.
func ContextWithDelivery(ctx context.Context, d Delivery) context.Context {
	return context.WithValue(ctx, deliveryKey{}, d)
}

// DeliveryFrom returns the Delivery in ctx, if there is one.
func DeliveryFrom(ctx context.Context) (Delivery, bool) {
	d, ok := ctx.Value(deliveryKey{}).(Delivery)
	return d, ok
}
