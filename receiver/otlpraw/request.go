package otlpraw

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"

	"go.opentelemetry.io/collector/client"

	"github.com/tailbatch/tailbatch/internal/job/line"
	"github.com/tailbatch/tailbatch/internal/live/engine"
	"github.com/tailbatch/tailbatch/internal/live/export"
	"github.com/tailbatch/tailbatch/internal/otlp"
)

// endpoint is one signal over one protocol.
type endpoint struct {
	*signal
	report obsReport
	limit  sizeLimit
	// cutOff ends when a stop waits no longer for senders.
	cutOff context.Context
	// requestMemory is the sampler's, if the signal has one. Otherwise it has no limit, and only counts refusals.
	requestMemory *engine.RequestMemory
	// counter is the sampler of traces, or nil.
	counter *engine.Input
}

// request is one export, over either protocol, from its headers to its answer.
// Only abort may be called from another goroutine.
type request struct {
	*endpoint
	body
	// cancel ends a wait for memory, and unwatch ends the watch for a stop.
	cancel  context.CancelCauseFunc
	unwatch func() bool
	// partial is the backend's word on a request that has passed by, or nil.
	partial *export.PartialSuccess

	mu sync.Mutex
	// interrupt makes a read that waits for the sender fail. It is nil once the reading is over.
	interrupt func(why error)
	// failure is the first thing that went wrong with the reading. An unpacker would pass it on in its own words.
	failure error
}

// begin takes no memory yet. The caller must close the request.
func (e *endpoint) begin(ctx context.Context, interrupt func(why error)) *request {
	r := &request{endpoint: e, interrupt: interrupt}
	ctx, r.cancel = context.WithCancelCause(ctx)
	r.memory = e.requestMemory.Reserve(ctx, func() { r.abort(engine.ErrBusy) })
	r.unwatch = context.AfterFunc(e.cutOff, func() { r.abort(engine.ErrTooLate) })
	return r
}

// abort refuses the request, unless it has been read already.
func (r *request) abort(why error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.interrupt != nil && r.failure == nil {
		r.failure = why
		r.cancel(why)
		r.interrupt(why)
	}
}

// fail notes why the bytes stopped coming, and returns that.
func (r *request) fail(err error) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.failure == nil {
		r.failure = err
	}
	return r.failure
}

// endReading takes the error of the reading, and returns the request's refusal, which it has counted, or nil.
func (r *request) endReading(ctx context.Context, err error) error {
	_ = r.memory.EndReading() // if another request has aborted this one, failure says so
	r.mu.Lock()
	defer r.mu.Unlock()
	r.interrupt = nil
	switch {
	case r.failure != nil:
		err = r.failure
	case err == nil && r.cutOff.Err() != nil:
		err = engine.ErrTooLate
	}
	return r.refuse(ctx, err)
}

// refuse counts err, if it is not nil, and returns it. Where the fault is the sender's, the status page is told which sender.
func (r *request) refuse(ctx context.Context, err error) error {
	counted := err
	if refusal, ok := errors.AsType[*engine.RefusalError](err); ok && refusal.Reason != engine.Busy && refusal.Reason != engine.Stopping {
		cause := refusal.Cause
		if r.name != tracesName {
			cause = r.name + ": " + cause
		}
		if sender := client.FromContext(ctx).Addr; sender != nil {
			cause += fmt.Sprintf(" (from %s)", sender)
		}
		counted = &engine.RefusalError{Reason: refusal.Reason, Cause: cause}
	}
	_ = r.memory.Refuse(counted)
	return err
}

// response is the answer to a request that has been taken.
func (r *request) response() response {
	return r.respond(*cmp.Or(r.partial, new(export.PartialSuccess)))
}

func (r *request) close() {
	r.unwatch()
	r.mu.Lock()
	r.interrupt = nil
	r.mu.Unlock()
	r.cancel(nil)
	r.free()
	r.memory.Close()
}

// reserveForUnpacker is for the window of a compression that needs a large one.
func (r *request) reserveForUnpacker(bytes int) error {
	return r.memory.Grow(min(bytes, r.requestMemory.Limit()/8))
}

// deliver hands a request that has been read to the pipelines, as bytes if it can.
func (r *request) deliver(ctx context.Context, json bool) error {
	if r.passesBy {
		return r.pass(ctx, json)
	}
	if r.asBytes && !json {
		return r.deliverBytes(ctx)
	}
	if r.reporter != nil && !json {
		if bundles := line.ReadBundles(r.data); bundles != nil {
			return consume(ctx, len(bundles), r.report.StartTracesOp, r.report.EndTracesOp, func(ctx context.Context) error { return r.reporter.ConsumeBundles(ctx, bundles, len(bundles)) })
		}
	}
	if r.sampler != nil {
		weigh := r.weigh
		if json {
			weigh = jsonWeight
		}
		var err error
		if ctx, err = r.sampler.ReserveDecoded(ctx, r.memory, weigh(r.data)); err != nil {
			return err
		}
	}
	send, err := r.decode(r.data, json)
	if err != nil {
		return r.refuse(ctx, malformed(json, err))
	}
	return send(ctx, r.report)
}

func (r *request) deliverBytes(ctx context.Context) error {
	spans, op := 0, ctx
	err := r.sampler.ConsumeEncoded(ctx, r.memory, r.data, func(n int) {
		spans = n
		op = r.startOp(r.report, ctx)
	})
	if spans > 0 {
		r.endOp(r.report, op, format, spans, err)
	}
	if !errors.Is(err, otlp.ErrMalformed) {
		return err
	}
	// The request is counted first, since it is malformed even if there is no memory to find out more.
	refusal := r.refuse(ctx, malformed(false, err))
	// pdata says where the damage is. It decodes as far as that, which takes memory too.
	if _, err := r.sampler.ReserveDecoded(ctx, r.memory, r.weigh(r.data)); err == nil {
		if _, why := r.decode(r.data, false); why != nil {
			return malformed(false, why)
		}
	}
	return refusal
}
