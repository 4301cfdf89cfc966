package otlp

import (
	"slices"

	"google.golang.org/protobuf/encoding/protowire"
)

// Fields of a Span.
const (
	traceIDField    = 1
	traceStateField = 3
	nameField       = 5
	attributesField = 9
)

// Mark is what is written on a kept span on its way out. Any of its fields may be nil.
type Mark struct {
	// TraceState returns the span's new one.
	TraceState func(old []byte) string
	// Attributes replace any of the span's that have the same keys.
	Attributes []Attribute
	// Describe is told of the span.
	Describe func(service, name string)
}

// Attribute is an encoded KeyValue.
type Attribute []byte

func bytesField(number protowire.Number, value []byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(nil, number, protowire.BytesType), value)
}

func newAttribute(key string, anyValue []byte) Attribute {
	return append(bytesField(1, []byte(key)), bytesField(2, anyValue)...)
}

// StringAttribute encodes one.
func StringAttribute(key, value string) Attribute {
	return newAttribute(key, bytesField(1, []byte(value)))
}

// TrueAttribute encodes one whose value is true.
func TrueAttribute(key string) Attribute {
	return newAttribute(key, protowire.AppendVarint(protowire.AppendTag(nil, 2, protowire.VarintType), 1))
}

// ListAttribute encodes one whose value is an array of strings.
func ListAttribute(key string, values []string) Attribute {
	var array []byte
	for _, value := range values {
		array = append(array, bytesField(1, bytesField(1, []byte(value)))...)
	}
	return newAttribute(key, bytesField(5, array))
}

func (a Attribute) key() []byte { return lastField(a, 1) }

// lastField is the value of a field that has a length. Of several, protobuf takes the last.
func lastField(message []byte, wanted protowire.Number) (last []byte) {
	for len(message) > 0 {
		number, value, size := nextField(message)
		if number == wanted {
			last = value
		}
		message = message[size:]
	}
	return last
}

// AppendMarked appends well-formed TracesData to dst, with a mark, which may be nil, for each of its spans.
// Fields are replaced, not repeated, and every other byte of a span stays as it is.
func AppendMarked(dst, data []byte, marks []*Mark) []byte {
	c := cutter{out: dst}
	var marked []byte
	c.copySpan = func(field, span []byte) bool {
		m := marks[c.spans]
		if m != nil && m.Describe != nil {
			m.Describe(ServiceOf(c.resource), string(lastField(span, nameField)))
		}
		if m == nil || m.TraceState == nil && m.Attributes == nil {
			c.out = append(c.out, field...)
			return true
		}
		marked = m.appendSpan(marked[:0], span)
		c.out = protowire.AppendBytes(append(c.out, field[0]), marked)
		return true
	}
	c.copyFields(data, 0)
	return c.out
}

func (m *Mark) appendSpan(out, span []byte) []byte {
	var traceState []byte
	copied := 0
	for at := 0; at < len(span); {
		number, value, size := nextField(span[at:])
		isTraceState := number == traceStateField && m.TraceState != nil
		if isTraceState {
			traceState = value
		}
		if isTraceState || number == attributesField && m.replaces(value) {
			out, copied = append(out, span[copied:at]...), at+size
		}
		at += size
	}
	out = append(out, span[copied:]...)
	if m.TraceState != nil {
		if text := m.TraceState(traceState); text != "" {
			out = protowire.AppendString(protowire.AppendTag(out, traceStateField, protowire.BytesType), text)
		}
	}
	for _, a := range m.Attributes {
		out = protowire.AppendBytes(protowire.AppendTag(out, attributesField, protowire.BytesType), a)
	}
	return out
}

func (m *Mark) replaces(old Attribute) bool {
	return slices.ContainsFunc(m.Attributes, func(a Attribute) bool { return string(a.key()) == string(old.key()) })
}
