// Package direct lets a receiver reserve its requests' memory from a live sampler, and hand them over still encoded if that is first in its pipeline.
// The Collector's consumers take only pdata, so the two meet here.
package direct

import (
	"context"
	"fmt"
	"sync"

	"go.opentelemetry.io/collector/component"

	"github.com/tailbatch/tailbatch/internal/host"
	"github.com/tailbatch/tailbatch/internal/live/engine"
)

// Sampler is safe for concurrent use.
type Sampler interface {
	// Door reserves a request's memory.
	Door() *engine.Door
	// Take has all of a protobuf request's spans, or none, once it returns, and keeps no part of data.
	// Once it knows that there are some, it calls begin.
	// If pdata would not decode the request, the error is otlp.ErrMalformed.
	Take(ctx context.Context, t *engine.Ticket, data []byte, begin func(spans int)) error
	// ReserveDecoded is for a request that the caller is about to decode, and which has that weight.
	ReserveDecoded(t *engine.Ticket, weight int) error
}

var offered sync.Map // from a place to its offer

type place struct {
	collector uintptr
	pipeline  string
}

type offer struct {
	Sampler
	first, dryRun bool
}

// Offer is for a live processor as it starts, which is before its receivers do.
func Offer(h component.Host, processor component.Component, s Sampler, dryRun bool) (withdraw func()) {
	at := place{host.Collector(h), host.Pipeline(h)}
	if at.collector == 0 {
		return func() {}
	}
	if host.IsFirstProcessor(h, processor) {
		offered.Store(at, offer{s, true, dryRun})
	} else {
		offered.LoadOrStore(at, offer{s, false, dryRun})
	}
	return func() { offered.Delete(at) }
}

// Find is for a receiver of traces as it starts. If requests must be decoded, it says why. Then s only reserves their memory, or is nil.
func Find(h component.Host) (s Sampler, whyDecoded string) {
	var offers []offer
	pipelines := host.Pipelines(h)
	for _, pipeline := range pipelines {
		if value, ok := offered.Load(place{host.Collector(h), pipeline}); ok {
			offers = append(offers, value.(offer))
		}
	}
	switch {
	case len(pipelines) > 1:
		return roomiest(offers), fmt.Sprintf("it feeds %d pipelines", len(pipelines))
	case len(offers) == 0:
		return nil, "the pipeline has no live tailbatch processor"
	case !offers[0].first:
		return roomiest(offers), "another processor comes before tailbatch"
	default:
		return offers[0].Sampler, ""
	}
}

// roomiest leaves out dry runs, since a trial must set no limit for the pipelines beside it.
func roomiest(offers []offer) (s Sampler) {
	for _, o := range offers {
		if !o.dryRun && (s == nil || o.Door().Limit() > s.Door().Limit()) {
			s = o.Sampler
		}
	}
	return s
}

type reservedKey struct{}

// WithReserved notes how many bytes a decoded request has reserved, for the sampler further down its pipeline.
func WithReserved(ctx context.Context, by Sampler, bytes int) context.Context {
	return context.WithValue(ctx, reservedKey{}, reservation{by, bytes})
}

type reservation struct {
	by    Sampler
	bytes int
}

// Reserved is what WithReserved noted for s, or 0.
func Reserved(ctx context.Context, s Sampler) int {
	if r, _ := ctx.Value(reservedKey{}).(reservation); r.by == s {
		return r.bytes
	}
	return 0
}
