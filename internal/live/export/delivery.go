package export

import (
	"cmp"
	"context"
	"fmt"
)

// Delivery is one request from the sampler, or from the otlp_raw receiver, to the otlp_raw exporter. The Collector's consumers take only
// pdata and return only an error, so it travels in the context, and lasts until ConsumeTraces returns.
type Delivery struct {
	Route Route
	// OTLP is the request's Spans, or its records or data points, encoded, if the Route is Direct. The pdata is then empty.
	OTLP  []byte
	Spans int
	// SentOnce says that the sampler will not send it again, so the exporter has to retry. That is so in a job.
	SentOnce bool
	// Partial is set by the exporter, if the backend took the request but for some spans.
	Partial *PartialSuccess
}

func (d *Delivery) result(err error) error {
	if err == nil && d.Partial != nil && d.Partial.Rejected > 0 {
		return d.Partial
	}
	return err
}

// Route is what lies between a sampler and the otlp_raw exporter.
type Route uint8

const (
	// Shared is a pipeline with any other exporter. A request that the sampler sent again would reach those too.
	Shared Route = iota
	// Processed has processors between the two, which need pdata.
	Processed
	// Direct has nothing.
	Direct
)

// PartialSuccess is an answer that rejects some spans, without saying which. OTLP forbids sending any of the request again.
type PartialSuccess struct {
	Rejected int64
	Message  string
	// Items says what they are, unless they are spans.
	Items string
}

func (p *PartialSuccess) Error() string {
	return fmt.Sprintf("the backend took a request but for %d of its %s, and said %q", p.Rejected, cmp.Or(p.Items, "spans"), p.Message)
}

type deliveryKey struct{}

// WithDelivery returns the context for a call of ConsumeTraces.
func WithDelivery(ctx context.Context, d *Delivery) context.Context {
	return context.WithValue(ctx, deliveryKey{}, d)
}

// DeliveryOf returns nil unless a sampler waits for the answer.
func DeliveryOf(ctx context.Context) *Delivery {
	d, _ := ctx.Value(deliveryKey{}).(*Delivery)
	return d
}
