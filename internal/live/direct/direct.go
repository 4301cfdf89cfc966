// Package direct lets a receiver hand encoded requests straight to a live sampler that is first in its pipeline.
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
	first bool
}

// Offer is for a live processor as it starts, which is before its receivers do.
func Offer(h component.Host, processor component.Component, s Sampler) (withdraw func()) {
	at := place{host.Collector(h), host.Pipeline(h)}
	if at.collector == 0 {
		return func() {}
	}
	if host.IsFirstProcessor(h, processor) {
		offered.Store(at, offer{s, true})
	} else {
		offered.LoadOrStore(at, offer{s, false})
	}
	return func() { offered.Delete(at) }
}

// Find is for a receiver of traces as it starts. If there is no sampler to go to, it says why.
func Find(h component.Host) (s Sampler, whyNot string) {
	pipelines := host.Pipelines(h)
	if len(pipelines) > 1 {
		return nil, fmt.Sprintf("it feeds %d pipelines", len(pipelines))
	}
	value, _ := offered.Load(place{host.Collector(h), host.Pipeline(h)})
	switch o, ok := value.(offer); {
	case !ok:
		return nil, "the pipeline has no live tailbatch processor"
	case !o.first:
		return nil, "another processor comes before tailbatch"
	default:
		return o.Sampler, ""
	}
}
