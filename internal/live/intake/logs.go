package intake

import (
	"context"
	"math"
	"slices"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/plog"
	"go.opentelemetry.io/collector/pdata/plog/plogotlp"

	"github.com/tailbatch/tailbatch/internal/otlp"
)

// addLog notes an envelope.
func (r *Request) addLog(id pcommon.TraceID, handling otlp.Handling) {
	parts := len(r.Parts)
	part := r.add(id)
	part.IsSentAnyway, part.HasError = part.IsSentAnyway || handling != otlp.FollowsTrace, part.HasError || handling == otlp.KeepsTrace
	if len(r.Parts) > parts {
		r.digest.Hashes = append(r.digest.Hashes, otlp.HashTraceID(id))
	}
}

// ScanLogs is Scan for logs. Its error is otlp.ErrMalformed, for values that nest deeper than protobuf may.
func (s *Scanner) ScanLogs(ctx context.Context, ld plog.Logs) (*Request, error) {
	data, _ := new(plog.ProtoMarshaler).MarshalLogs(ld) // it has no way to fail
	r, _, err := s.wrap(ctx, data, math.MaxInt, func(int) error { return nil })
	if r == nil && err == nil {
		err = otlp.ErrMalformed
	}
	return r, err
}

// ScanEncodedLogs is ScanEncoded for logs. The result has its own copy of them, in envelopes.
func (s *Scanner) ScanEncodedLogs(ctx context.Context, data []byte, grow func(bytes int) error) (*Request, error) {
	r, weight, err := s.wrap(ctx, data, s.MaxWeight, grow)
	if r != nil || err != nil {
		return r, err
	}
	if err := grow(weight + 2*len(data)); err != nil {
		return nil, err
	}
	request := plogotlp.NewExportRequest()
	if request.UnmarshalProto(data) != nil {
		return nil, otlp.ErrMalformed
	}
	return s.ScanLogs(ctx, request.Logs())
}

// wrap returns neither a request nor an error if the data has to be decoded.
func (s *Scanner) wrap(ctx context.Context, data []byte, maxWeight int, grow func(bytes int) error) (r *Request, weight int, err error) {
	const envelopeBytes = 32
	if err := grow(len(data)); err != nil {
		return nil, 0, err
	}
	r = s.newRequest(ctx)
	r.Tenant = r.Tenant.ForLogs()
	var usual bool
	r.wrapped, weight, usual, err = otlp.WrapLogs(slices.Grow(r.wrapped[:0], len(data)+len(data)/8), data, s.LogRules, maxWeight, func(id pcommon.TraceID, handling otlp.Handling) error {
		r.addLog(id, handling)
		if len(r.PartOfSpan)%growBy != 0 {
			return nil
		}
		had := r.reserved
		r.reserved = 4*partCost*len(r.Parts) + (8+2*envelopeBytes)*len(r.PartOfSpan)
		return grow(r.reserved - had)
	})
	if err != nil || !usual {
		s.Reuse(r)
		return nil, weight, err
	}
	r.OTLP, r.reserved, r.digest.IsWhole, r.digest.HasSpans = r.wrapped, 0, true, true
	return r, weight, nil
}
