package engine

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/pdata/ptrace"
	"go.uber.org/zap"

	"github.com/tailbatch/tailbatch/internal/live/core"
	"github.com/tailbatch/tailbatch/internal/live/intake"
	"github.com/tailbatch/tailbatch/internal/live/traffic"
	"github.com/tailbatch/tailbatch/internal/otlp"
	"github.com/tailbatch/tailbatch/internal/policy"
	"github.com/tailbatch/tailbatch/internal/status"
)

// InputFinder is the processor's factory. The Collector's consumers take only pdata,
// so a receiver that has bytes to give asks its host for that factory, and the factory for an Input.
type InputFinder interface {
	// Input returns nil unless that processor does live work in that pipeline.
	Input(processor component.ID, pipeline string) *Input
}

// TrafficFinder is the same factory, for the receiver that reports span metrics.
type TrafficFinder interface {
	// CountsTraffic reports whether a pipeline has that processor, with span_metrics or service_graph.
	CountsTraffic(processor component.ID) bool
	// Inputs has one for each such pipeline. It is nil until they have all started.
	Inputs(processor component.ID) []*Input
}

// Input takes requests into a node: all of a request or none of it, and without waiting for the exchange.
// Each is scanned, reserved, compressed and written to the journal on its own goroutine. It is safe for concurrent use.
type Input struct {
	// Memory is for requests that are yet to be read.
	Memory *RequestMemory
	// Timings is how long each policy takes.
	Timings *policy.Timings
	// Traffic has the counts of the requests that were taken.
	Traffic *traffic.Counter
	DryRun  bool
	// Passing is for the signals that pass by the node.
	Passing Passing

	scanner  *intake.Scanner
	admitter *intake.Admitter
	lanes    []*lane
	// makeRoom takes the core's lock, and calls try until that succeeds or the window can release no more.
	makeRoom func(try func() error) error
	refusals *Refusals
	stages   *status.Stages
	logger   *zap.Logger

	answersSenders, hasTenants bool
	warnNoTenant               sync.Once
	used                       atomic.Bool
	// open is held for reading by each request that is at work on the core, and for good by close.
	open    sync.RWMutex
	closing sync.Once
}

type lane struct {
	sync.Mutex
	*intake.Lane
}

func newInput(c *Config, n *core.Core, admitter *intake.Admitter, makeRoom func(try func() error) error, refusals *Refusals, stages *status.Stages) *Input {
	in := &Input{
		Timings: c.Policies.NewTimings(), Traffic: n.Traffic, DryRun: c.DryRun, scanner: n.Scanner, admitter: admitter,
		makeRoom: makeRoom, refusals: refusals, stages: stages, logger: c.Logger, answersSenders: c.AnswersSenders, hasTenants: len(c.TenantKeys) > 0,
	}
	in.scanner.Counted = c.Counted
	in.Memory = &RequestMemory{account: admitter.Account, tooLarge: admitter.TooLarge, refusals: refusals, makeRoom: func(try func() error) error {
		return in.whileOpen(func() error { return in.admit(try) })
	}}
	for range 2 * runtime.GOMAXPROCS(0) {
		in.lanes = append(in.lanes, &lane{Lane: admitter.NewLane()})
	}
	return in
}

// ConsumeTraces takes a decoded request.
func (in *Input) ConsumeTraces(ctx context.Context, td ptrace.Traces) error {
	if td.SpanCount() == 0 {
		return nil
	}
	defer in.stages.Ingest.Since(time.Now())
	in.Timings.Sample(ctx, func() ptrace.Traces { return td })
	reserved, _ := ctx.Value(reservedKey{in}).(int)
	return in.consume(in.scanner.Scan(ctx, td), reserved)
}

// ConsumeEncoded takes a request in protobuf, and keeps no part of data. Once it knows that there are spans, it calls begin.
// If pdata would not decode the request, the error is otlp.ErrMalformed.
func (in *Input) ConsumeEncoded(ctx context.Context, reserved *Reservation, data []byte, begin func(spans int)) error {
	defer in.stages.Ingest.Since(time.Now())
	scan := in.scanner.ScanEncoded
	if in.admitter.IsForLogs {
		scan = in.scanner.ScanEncodedLogs
	}
	r, err := scan(ctx, data, reserved.Grow)
	switch {
	case errors.Is(err, otlp.ErrTooHeavy):
		return reserved.Refuse(in.tooHeavy())
	case err != nil || len(r.PartOfSpan) == 0:
		return err
	}
	begin(len(r.PartOfSpan))
	if len(data) <= otlp.MaxPartBytes && !in.admitter.IsForLogs {
		in.Timings.Sample(ctx, func() ptrace.Traces {
			td, _ := new(ptrace.ProtoUnmarshaler).UnmarshalTraces(r.OTLP) // it has been scanned
			return td
		})
	}
	return in.consume(r, reserved.bytes)
}

// reservedKey is the context's key for the bytes that a decoded request has reserved from an Input.
type reservedKey struct{ from *Input }

// ReserveDecoded is for a request that the caller is about to decode, and which will then take weight bytes.
// The context that it returns tells ConsumeTraces, further down the pipeline, what the request has reserved.
//
// It reserves only enough to keep a second request as heavy out. So one at a time takes
// more than it has reserved, and the window still has room for its spans.
func (in *Input) ReserveDecoded(ctx context.Context, reserved *Reservation, weight int) (context.Context, error) {
	if weight > in.scanner.MaxWeight {
		return ctx, reserved.Refuse(in.tooHeavy())
	}
	err := reserved.Grow(min(weight, max(in.Memory.Limit()*3/16-reserved.bytes, 0)))
	return context.WithValue(ctx, reservedKey{in}, reserved.bytes), err
}

func (in *Input) tooHeavy() error {
	return in.admitter.TooLarge(fmt.Sprintf("decoded, it would take over %d MiB", in.scanner.MaxWeight>>20))
}

// WasUsed reports whether any spans have been offered.
func (in *Input) WasUsed() bool { return in.used.Load() }

func (in *Input) consume(r *intake.Request, reserved int) error {
	defer in.scanner.Reuse(r)
	if !in.used.Load() {
		in.used.Store(true)
	}
	if in.hasTenants && len(r.Tenant.Plain().Metadata) == 0 {
		in.warnNoTenant.Do(func() {
			in.logger.Warn("A request has none of metadata_keys, and all such are one tenant; does the receiver have include_metadata: true?")
		})
	}
	err := in.whileOpen(func() error { return in.add(r, reserved) })
	if err != nil {
		in.refusals.note(err, len(r.PartOfSpan))
	}
	return err
}

func (in *Input) add(r *intake.Request, reserved int) error {
	if err := in.admit(func() error { return in.admitter.Admit(r, reserved) }); err != nil {
		return err
	}
	prepared, err := in.admitter.Prepare(r)
	if err != nil {
		return err
	}
	in.scanner.Count(r, in.Traffic)
	l := in.freeLane()
	defer l.Unlock()
	l.Add(r, prepared)
	return nil
}

// admit takes the core's lock only if the window is full.
func (in *Input) admit(try func() error) error {
	err := try()
	if errors.Is(err, intake.ErrFull) {
		err = in.makeRoom(try)
	}
	if in.admitter.IsForLogs {
		return forLogs(err)
	}
	return err
}

// freeLane returns one that is locked. It prefers the first, since fuller batches compress better.
func (in *Input) freeLane() *lane {
	for _, l := range in.lanes {
		if l.TryLock() {
			return l
		}
	}
	l := in.lanes[in.admitter.Spans.Load()%int64(len(in.lanes))]
	l.Lock()
	return l
}

// emptyLanes hands over every span that has been acknowledged so far.
func (in *Input) emptyLanes(to func(batches []*intake.Batch, bytes int64)) {
	for _, l := range in.lanes {
		l.Lock()
		batches, bytes := l.Take()
		l.Unlock()
		to(batches, bytes)
	}
}

// whileOpen does a request's work on the core, or returns ErrTooLate.
func (in *Input) whileOpen(work func() error) error {
	if !in.open.TryRLock() {
		return ErrTooLate
	}
	defer in.open.RUnlock()
	return work()
}

// close waits for the requests that are at work on the core, and refuses all later ones.
// There can be such requests, since a receiver that stops gives up on a handler that is held up.
func (in *Input) close() { in.closing.Do(in.open.Lock) }

// Leave is for a collector that stops. Afterwards the node takes no half. If senders would hear of a refusal, it acknowledges no more spans either.
func (in *Input) Leave() {
	if in.answersSenders {
		in.close()
	}
	in.Traffic.Leave()
}
