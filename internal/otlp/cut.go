package otlp

import (
	"encoding/binary"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"google.golang.org/protobuf/encoding/protowire"
)

// childFields are the numbers of resource_spans in TracesData, scope_spans in ResourceSpans, and spans in ScopeSpans.
var childFields = [...]protowire.Number{1, 2, 2}

// Cut appends to dst the spans of encoded TracesData that are wanted, byte for byte, under their resources
// and scopes. wanted is asked about each span in order, by its number. data must be well formed.
//
// The result is one TracesData with what dst had, since protobuf joins messages that are put end to end.
func Cut(dst, data []byte, wanted func(span int) bool) []byte {
	c := cutter{out: dst}
	return c.cut(data, func([]byte) bool { return wanted(c.spans) })
}

// CutTraces is Cut by the spans' trace ids. No span may have two, which a Scanner sees to.
func CutTraces(dst, data []byte, wanted func(pcommon.TraceID) bool) []byte {
	c := cutter{out: dst}
	return c.cut(data, func(span []byte) bool {
		for len(span) > 0 {
			number, value, size := nextField(span)
			if number == traceIDField {
				return wanted(traceIDOf(value))
			}
			span = span[size:]
		}
		return wanted(pcommon.TraceID{})
	})
}

// CutTracesByEnd is a quicker CutTraces, for spans that are known to end in their trace ids.
func CutTracesByEnd(dst, data []byte, wanted func(pcommon.TraceID) bool) []byte {
	c := cutter{out: dst}
	return c.cut(data, func(span []byte) bool { return wanted(traceIDOf(span[max(len(span)-len(pcommon.TraceID{}), 0):])) })
}

func (c *cutter) cut(data []byte, wanted func(span []byte) bool) []byte {
	c.copySpan = func(field, span []byte) bool {
		if !wanted(span) {
			return false
		}
		c.out = append(c.out, field...)
		return true
	}
	c.copyFields(data, 0)
	return c.out
}

// cutter copies TracesData, but for the resources and scopes that are left with no span.
type cutter struct {
	out []byte
	// copySpan is given a span with and without its tag and length, and reports whether it added it to out.
	copySpan func(field, span []byte) bool
	// spans counts those before it, and resource is its ResourceSpans.
	spans    int
	resource []byte
}

// copyFields reports whether it copied a span.
func (c *cutter) copyFields(message []byte, level int) (found bool) {
	if level == 1 {
		c.resource = message
	}
	for len(message) > 0 {
		number, value, size := nextField(message)
		switch field := message[:size]; {
		case number != childFields[level]:
			c.out = append(c.out, field...)
		case level < len(childFields)-1:
			found = c.copyChild(number, value, level+1) || found
		default:
			found = c.copySpan(field, value) || found
			c.spans++
		}
		message = message[size:]
	}
	return found
}

// copyChild writes the length last, as a varint that is padded to five bytes.
func (c *cutter) copyChild(number protowire.Number, child []byte, level int) bool {
	start := len(c.out)
	c.out = append(c.out, byte(protowire.EncodeTag(number, protowire.BytesType)), 0x80, 0x80, 0x80, 0x80, 0)
	body := len(c.out)
	if !c.copyFields(child, level) {
		c.out = c.out[:start]
		return false
	}
	for i, length := start+1, len(c.out)-body; i < body; i, length = i+1, length>>7 {
		c.out[i] |= byte(length & 0x7f)
	}
	return true
}

// nextField returns a message's first field. Its number is 0 unless it has a length.
func nextField(message []byte) (number protowire.Number, value []byte, size int) {
	if tag := message[0]; tag < 0x80 && protowire.Type(tag&7) == protowire.BytesType {
		if length, n := binary.Uvarint(message[1:]); n > 0 && length < uint64(len(message)-n) {
			size = 1 + n + int(length)
			return protowire.Number(tag >> 3), message[1+n : size], size
		}
	}
	_, _, size = protowire.ConsumeField(message)
	if size < 0 {
		size = len(message)
	}
	return 0, nil, size
}
