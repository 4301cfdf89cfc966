package export

import (
	"errors"
	"slices"
	"strings"
	"time"

	"go.opentelemetry.io/collector/consumer/consumererror"
	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/ptrace"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/tailbatch/tailbatch/internal/live/buffer"
	"github.com/tailbatch/tailbatch/internal/live/tenant"
	"github.com/tailbatch/tailbatch/internal/otlp"
)

// Load is encoded spans, as Sources fill it.
type Load struct {
	OTLP []byte
	// Marks has one for each span, which may be nil.
	Marks []buffer.Mark
	// Done are called once each span is exported or lost.
	Done []func()
}

// Request is spans of one tenant, which go to the pipeline a piece at a time. While it is out, it belongs to the caller.
type Request struct {
	Tenant tenant.Tenant
	load   Load
	halves halves

	// bytes is its part of the backlog, and weight its part of what may be decoded at once.
	bytes, weight int
	// packed stands in for the load's OTLP while it waits to be tried again.
	packed []byte
	sent   time.Duration
}

// Traces decodes the piece that is to be sent now. Each attempt gets pdata of its own.
func (r *Request) Traces() (ptrace.Traces, error) {
	data, p := r.load.OTLP, r.halves.current
	if p.spans() < len(r.load.Marks) {
		data = buffer.Cut(nil, data, func(span int) bool { return p.from <= span && span < p.to })
	}
	td, err := new(ptrace.ProtoUnmarshaler).UnmarshalTraces(data)
	if err != nil {
		return td, consumererror.NewPermanent(err)
	}
	marks := r.load.Marks[p.from:p.to]
	for _, rs := range td.ResourceSpans().All() {
		for _, ss := range rs.ScopeSpans().All() {
			for _, span := range ss.Spans().All() {
				if marks[0] != nil {
					marks[0](rs.Resource(), span)
				}
				marks = marks[1:]
			}
		}
	}
	return td, nil
}

// traceIDs has that of each span in some pieces.
func (r *Request) traceIDs(pieces []piece) (ids []pcommon.TraceID) {
	if len(pieces) == 0 {
		return nil
	}
	all := otlp.TraceIDs(r.spans())
	for _, p := range pieces {
		ids = append(ids, all[p.from:p.to]...)
	}
	return ids
}

func (r *Request) spans() []byte {
	if r.packed == nil {
		return r.load.OTLP
	}
	data, _ := buffer.Decompress(r.packed) // these bytes have never left memory
	return data
}

// narrow makes the current piece those of its spans that an error says have failed, and returns how many went through.
func (r *Request) narrow(err error) (exported int) {
	partial, ok := errors.AsType[consumererror.Traces](err)
	if !ok {
		return 0
	}
	failed := partial.Data().SpanCount()
	if exported = r.halves.current.spans() - failed; exported <= 0 || failed == 0 {
		return 0
	}
	if r.halves.isLast() {
		r.load.OTLP, r.load.Marks = nil, nil
	}
	data, _ := new(ptrace.ProtoMarshaler).MarshalTraces(partial.Data()) // it has no way to fail
	r.halves.current = piece{len(r.load.Marks), len(r.load.Marks) + failed}
	r.load.OTLP, r.load.Marks = append(r.load.OTLP, data...), append(r.load.Marks, make([]buffer.Mark, failed)...)
	return exported
}

// isAboutTheSpans reports whether a permanent error could be for a request's size, or for a span in it.
func isAboutTheSpans(err error) bool {
	if s, ok := status.FromError(err); ok {
		return !slices.Contains([]codes.Code{codes.Unauthenticated, codes.PermissionDenied, codes.Unimplemented, codes.NotFound}, s.Code())
	}
	// The OTLP/HTTP exporter says this of a 200 with a strange body. Those spans have arrived.
	return !strings.Contains(err.Error(), "error parsing")
}
