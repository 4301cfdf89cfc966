package export

import (
	"context"
	"slices"
	"time"

	"go.opentelemetry.io/collector/consumer"
	"go.opentelemetry.io/collector/consumer/consumererror"
	"go.opentelemetry.io/collector/pdata/plog"
	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/tailbatch/tailbatch/internal/otlp"
)

// Request is some spans of one tenant. While it is out, it belongs to the caller of Next.
type Request struct {
	Tenant otlp.Tenant
	// OTLP is its Spans, encoded and marked. It is nil while the request waits in the queue.
	OTLP  []byte
	Spans int

	// isOnDisk says that all its origins are.
	origins  []*payloadUse
	isOnDisk bool
	// packed is the spans, compressed, from size bytes, while the request waits. reserved says that the account had room for that.
	packed   []byte
	size     int
	reserved bool
	// bytes is its part of the backlog, and weight its part of the memory that is outside the account.
	bytes, weight int

	lane *pacedLane
	// sent is when it last went out, and round how many times in a row its lane had failed by then.
	sent  time.Duration
	round int
	refusalHistory
}

// payloadUse is a Payload, and counts the requests that may have spans of it.
type payloadUse struct {
	requests int
	done     []func()
}

// releaseOrigins lets the Sources go of which it was the last request.
func (r *Request) releaseOrigins() {
	for _, o := range r.origins {
		o.requests--
		for i := 0; o.requests == 0 && i < len(o.done); i++ {
			o.done[i]()
		}
	}
}

// Traces decodes the request. Each attempt gets pdata of its own.
func (r *Request) Traces() (ptrace.Traces, error) {
	td, err := new(ptrace.ProtoUnmarshaler).UnmarshalTraces(r.OTLP)
	if err != nil {
		return td, consumererror.NewPermanent(err)
	}
	return td, nil
}

// Send gives the request to a pipeline, and returns the answer for Done.
func (r *Request) Send(ctx context.Context, next consumer.Traces, route Route) (err error) {
	delivery, td := &Delivery{Route: route, Spans: r.Spans}, ptrace.NewTraces()
	if route == Direct {
		delivery.OTLP = r.OTLP
	} else if td, err = r.Traces(); err != nil {
		return err
	}
	return delivery.result(next.ConsumeTraces(WithDelivery(r.Tenant.Context(ctx), delivery), td))
}

// SendLogs is Send for a request of envelopes.
func (r *Request) SendLogs(ctx context.Context, next consumer.Logs, route Route) (err error) {
	delivery, ld := &Delivery{Route: route, OTLP: otlp.UnwrapLogs(r.OTLP), Spans: r.Spans}, plog.NewLogs()
	if route != Direct {
		if ld, err = new(plog.ProtoUnmarshaler).UnmarshalLogs(delivery.OTLP); err != nil {
			return consumererror.NewPermanent(err)
		}
		delivery.OTLP = nil
	}
	return delivery.result(next.ConsumeLogs(WithDelivery(r.Tenant.Plain().Context(ctx), delivery), ld))
}

func (r *Request) spans() []byte {
	if r.packed == nil {
		return r.OTLP
	}
	data, _ := otlp.Decompress(nil, r.packed) // these bytes have never left memory
	return data
}

// halve leaves the first half of the spans in r, and returns a request for the others.
func (r *Request) halve() *Request {
	whole, half := r.OTLP, r.Spans/2
	r.refusalHistory = r.forHalves()
	rest := &Request{Tenant: r.Tenant, Spans: r.Spans - half, origins: slices.Clone(r.origins), isOnDisk: r.isOnDisk, refusalHistory: r.refusalHistory}
	rest.OTLP = otlp.Cut(nil, whole, func(span int) bool { return span >= half })
	r.OTLP, r.Spans = otlp.Cut(nil, whole, func(span int) bool { return span < half }), half
	for _, o := range r.origins {
		o.requests++
	}
	return rest
}

// mayJoin is true of pardoned requests that fit in one. The other is packed.
func (r *Request) mayJoin(other *Request, most int) bool {
	return r.refusalHistory == refusalHistory{pardoned: true} && other.refusalHistory == r.refusalHistory && len(r.OTLP)+other.size <= most
}

func (r *Request) join(other *Request) {
	r.OTLP, r.Spans, r.bytes = append(r.OTLP, other.OTLP...), r.Spans+other.Spans, r.bytes+other.bytes
	r.isOnDisk = r.isOnDisk && other.isOnDisk
	for _, o := range other.origins {
		if slices.Contains(r.origins, o) {
			o.requests--
		} else {
			r.origins = append(r.origins, o)
		}
	}
}

// narrow leaves only the spans that an exporter says have failed, and returns how many went through.
func (r *Request) narrow(failed ptrace.Traces) (exported int) {
	left := failed.SpanCount()
	if left == 0 || left >= r.Spans {
		return 0
	}
	exported, r.Spans = r.Spans-left, left
	r.OTLP, _ = new(ptrace.ProtoMarshaler).MarshalTraces(failed) // it has no way to fail
	r.refusalHistory = r.forHalves()
	return exported
}
