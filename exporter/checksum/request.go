package checksum

import (
	"context"
	"errors"
	"unsafe"

	"go.opentelemetry.io/collector/exporter/exporterhelper"
	"go.opentelemetry.io/collector/exporter/exporterhelper/xexporterhelper"
	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/tailbatch/tailbatch/internal/job/line"
)

// request is an xexporterhelper.Request. It has kept lines as spans, or as bundles that came with no pdata.
type request struct {
	spans   ptrace.Traces
	bundles []line.Bundle
	// count is how many spans the metrics are to show.
	count int
}

// bundlesKey carries a request of bundles through the exporter helper, which counts them, but takes only pdata.
type bundlesKey struct{}

func newRequest(ctx context.Context, td ptrace.Traces) (xexporterhelper.Request, error) {
	r, _ := ctx.Value(bundlesKey{}).(request)
	r.spans = td
	r.count += td.SpanCount()
	return r, nil
}

func (r request) ItemsCount() int { return r.count }

func (r request) BytesSize() int {
	size := new(ptrace.ProtoMarshaler).TracesSize(r.spans)
	for _, b := range r.bundles {
		size += len(b.Lines)
	}
	return size
}

// MergeSplit is only for a queue, which this exporter does not have.
func (request) MergeSplit(context.Context, int, exporterhelper.RequestSizerType, xexporterhelper.Request) ([]xexporterhelper.Request, error) {
	return nil, errors.ErrUnsupported
}

// lineFunc is given a kept line, which it must not change or hold on to.
type lineFunc func(stream uint64, reread bool, number int64, text []byte) error

func (r request) each(visit lineFunc) error {
	for _, b := range r.bundles {
		if err := eachOfBundle(b, visit); err != nil {
			return err
		}
	}
	for _, rs := range r.spans.ResourceSpans().All() {
		for _, ss := range rs.ScopeSpans().All() {
			for _, span := range ss.Spans().All() {
				if err := eachOfSpan(span.Attributes(), visit); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

func eachOfBundle(b line.Bundle, visit lineFunc) error {
	return b.Each(func(number int64, text []byte) error { return visit(b.Stream, b.Reread, number, text) })
}

func eachOfSpan(attrs pcommon.Map, visit lineFunc) error {
	stream, hasStream := attrs.Get(line.StreamKey)
	number, hasNumber := attrs.Get(line.LineKey)
	raw, hasRaw := attrs.Get(line.RawLineKey)
	bundle, bundled := attrs.Get(line.BundleKey)
	_, reread := attrs.Get(line.RereadKey)
	switch {
	case hasStream && bundled && bundle.Type() == pcommon.ValueTypeBytes:
		return eachOfBundle(line.Bundle{Stream: uint64(stream.Int()), Reread: reread, Lines: bundle.Bytes().AsRaw()}, visit)
	case !hasStream || !hasNumber:
		return errors.New("the checksum exporter got a span that no tailbatch processor of a job kept")
	case !hasRaw:
		return errors.New("the checksum exporter needs raw lines: set the tracefile receiver's attributes to raw_line, both or bundle")
	case raw.Type() == pcommon.ValueTypeBytes:
		return visit(uint64(stream.Int()), reread, number.Int(), raw.Bytes().AsRaw())
	}
	return visit(uint64(stream.Int()), reread, number.Int(), unsafe.Slice(unsafe.StringData(raw.Str()), len(raw.Str())))
}
