// Package packed holds spans as compressed OTLP, and takes some traces out of
// it without decoding the rest.
//
// It rests on one fact of protobuf: encoded TracesData messages, put end to
// end, are one TracesData with all their resources.
package packed

import (
	"bytes"
	"errors"
	"sync"

	"github.com/klauspost/compress/s2"
	"go.opentelemetry.io/collector/pdata/pcommon"
	"google.golang.org/protobuf/encoding/protowire"
)

var scratch = sync.Pool{New: func() any { return new([]byte) }}

// Pack compresses encoded TracesData into a slice of just the right size.
func Pack(otlp []byte) []byte {
	buf := scratch.Get().(*[]byte)
	defer scratch.Put(buf)
	*buf = s2.Encode((*buf)[:cap(*buf)], otlp)
	return bytes.Clone(*buf)
}

// Unpack undoes Pack, reusing buf.
func Unpack(buf, packed []byte) ([]byte, error) { return s2.Decode(buf[:cap(buf)], packed) }

// Field numbers of opentelemetry/proto/trace/v1/trace.proto.
const (
	resourceSpansField = 1 // of TracesData
	childrenField      = 2 // scope_spans of ResourceSpans, and spans of ScopeSpans
	traceIDField       = 1 // of Span
)

var errMalformed = errors.New("malformed OTLP")

// Piece is encoded TracesData with some spans of one resource and scope.
type Piece struct {
	OTLP  []byte
	Spans int
}

// Select returns the spans of the wanted traces, byte for byte, each under a
// copy of its resource and scope. A piece passes limit bytes of spans only if it has one span.
func Select(otlp []byte, wanted func(pcommon.TraceID) bool, limit int) ([]Piece, error) {
	var pieces []Piece
	err := each(otlp, resourceSpansField, func(resource []byte) error {
		return each(resource, childrenField, func(scope []byte) error {
			var spans []byte
			count := 0
			flush := func() {
				if count > 0 {
					inner := withChild(resource, append(withoutChildren(scope), spans...))
					pieces = append(pieces, Piece{OTLP: appendField(nil, resourceSpansField, inner), Spans: count})
					spans, count = spans[:0], 0
				}
			}
			defer flush()
			return each(scope, childrenField, func(span []byte) error {
				id, err := traceID(span)
				if err != nil || !wanted(id) {
					return err
				}
				if len(spans)+len(span) > limit {
					flush()
				}
				spans, count = appendField(spans, childrenField, span), count+1
				return nil
			})
		})
	})
	if err != nil {
		return nil, err
	}
	return pieces, nil
}

var errFound = errors.New("found")

// traceID stops at the first, since Pack is given only what pdata encoded, which has at most one.
func traceID(span []byte) (id pcommon.TraceID, err error) {
	err = each(span, traceIDField, func(value []byte) error {
		copy(id[:], value)
		return errFound
	})
	if errors.Is(err, errFound) {
		err = nil
	}
	return id, err
}

// each visits the values of one length-delimited field of a message.
func each(message []byte, field protowire.Number, visit func([]byte) error) error {
	for len(message) > 0 {
		// Most fields on the way to a trace id are short attributes, with a byte each for tag and length.
		if tag := message[0]; tag < 0x80 && tag >= 1<<3 && protowire.Type(tag&7) == protowire.BytesType && protowire.Number(tag>>3) != field &&
			len(message) > 1 && message[1] < 0x80 && 2+int(message[1]) <= len(message) {
			message = message[2+message[1]:]
			continue
		}
		number, kind, size := protowire.ConsumeField(message)
		if size < 0 {
			return errMalformed
		}
		if number == field && kind == protowire.BytesType {
			_, _, tagSize := protowire.ConsumeTag(message)
			value, _ := protowire.ConsumeBytes(message[tagSize:])
			if err := visit(value); err != nil {
				return err
			}
		}
		message = message[size:]
	}
	return nil
}

// withoutChildren copies a message's other fields: its resource or scope, and its schema URL.
func withoutChildren(message []byte) []byte {
	var rest []byte
	for len(message) > 0 {
		number, _, size := protowire.ConsumeField(message)
		if size < 0 {
			break // each reports it
		}
		if number != childrenField {
			rest = append(rest, message[:size]...)
		}
		message = message[size:]
	}
	return rest
}

func withChild(parent, child []byte) []byte {
	return appendField(withoutChildren(parent), childrenField, child)
}

func appendField(message []byte, field protowire.Number, value []byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(message, field, protowire.BytesType), value)
}
