package wire

import (
	"slices"

	"google.golang.org/protobuf/encoding/protowire"
)

// Version 2 is read and written in place, and not by generated code. That would need a second copy of every
// type, and would allocate for a message before its bounds could be checked.

// These are the wire types that exchange.proto uses.
const (
	varint    = protowire.VarintType
	fixed32   = protowire.Fixed32Type
	fixed64   = protowire.Fixed64Type
	delimited = protowire.BytesType
)

type integer interface {
	~int64 | ~uint8 | ~uint16 | ~uint32 | ~uint64
}

// protoWriter appends fields. As proto3 does, it leaves out a value that is zero and a list that is empty.
type protoWriter struct{ buf []byte }

func (w *protoWriter) value(kind protowire.Type, v uint64) {
	switch kind {
	case fixed32:
		w.buf = protowire.AppendFixed32(w.buf, uint32(v))
	case fixed64:
		w.buf = protowire.AppendFixed64(w.buf, v)
	default:
		w.buf = protowire.AppendVarint(w.buf, v)
	}
}

func (w *protoWriter) number(field protowire.Number, kind protowire.Type, v uint64) {
	if v != 0 {
		w.buf = protowire.AppendTag(w.buf, field, kind)
		w.value(kind, v)
	}
}

func (w *protoWriter) bool(field protowire.Number, v bool) {
	w.number(field, varint, protowire.EncodeBool(v))
}

func (w *protoWriter) bytes(field protowire.Number, v []byte) {
	if len(v) > 0 {
		w.buf = protowire.AppendBytes(protowire.AppendTag(w.buf, field, delimited), v)
	}
}

// nested makes one field of all that write appends.
func (w *protoWriter) nested(field protowire.Number, write func()) {
	w.buf = append(protowire.AppendTag(w.buf, field, delimited), 0) // most lengths take one byte
	start := len(w.buf)
	write()
	var room [10]byte
	length := protowire.AppendVarint(room[:0], uint64(len(w.buf)-start))
	w.buf = slices.Replace(w.buf, start-1, start, length...)
}

// writeColumn writes a packed list with a value for each row.
func writeColumn[T any](w *protoWriter, field protowire.Number, kind protowire.Type, rows []T, value func(T) uint64) {
	if len(rows) == 0 {
		return
	}
	w.nested(field, func() {
		for _, row := range rows {
			w.value(kind, value(row))
		}
	})
}

func writeList[T integer](w *protoWriter, field protowire.Number, kind protowire.Type, values []T) {
	writeColumn(w, field, kind, values, func(v T) uint64 { return uint64(v) })
}

// fieldNumbers is above every number in exchange.proto.
const fieldNumbers = 24

// protoReader gives the fields of one message by their numbers. A field that is absent reads as zero.
// One that is malformed or out of bounds sets failed, which the readers of the messages around it share.
type protoReader struct {
	data []byte
	// places has where each number first and last occurs, and how often.
	places [fieldNumbers]struct{ first, last, count int32 }
	failed *bool
}

// protoField has a value, or else content that points into the message.
type protoField struct {
	number  protowire.Number
	kind    protowire.Type
	value   uint64
	content []byte
}

// consumeValue returns a negative size if there is none. It refuses a group, which proto3 lacks.
func consumeValue(data []byte, kind protowire.Type) (value uint64, size int) {
	switch kind {
	case varint:
		return protowire.ConsumeVarint(data)
	case fixed64:
		return protowire.ConsumeFixed64(data)
	case fixed32:
		short, size := protowire.ConsumeFixed32(data)
		return uint64(short), size
	default:
		return 0, -1
	}
}

// consume reads the field that data starts with. It returns a negative size if that is malformed.
func (f *protoField) consume(data []byte) (size int) {
	var tag int
	f.number, f.kind, tag = protowire.ConsumeTag(data)
	switch {
	case tag < 0:
		return tag
	case f.kind == delimited:
		f.content, size = protowire.ConsumeBytes(data[tag:])
	default:
		f.value, size = consumeValue(data[tag:], f.kind)
	}
	if size < 0 {
		return size
	}
	return tag + size
}

// newProtoReader takes at most MaxMessage bytes.
func newProtoReader(data []byte, failed *bool) protoReader {
	r := protoReader{data: data, failed: failed}
	var f protoField
	for at := 0; at < len(data); {
		size := f.consume(data[at:])
		if !r.require(size > 0) {
			break
		}
		if f.number < fieldNumbers {
			place := &r.places[f.number]
			if place.count == 0 {
				place.first = int32(at)
			}
			place.last = int32(at)
			place.count++
		}
		at += size
	}
	return r
}

// require fails the message unless something holds, and reports whether all has held so far.
func (r *protoReader) require(holds bool) bool {
	if !holds {
		*r.failed = true
	}
	return !*r.failed
}

func (r *protoReader) has(field protowire.Number) bool { return r.places[field].count > 0 }

func (r *protoReader) last(field protowire.Number, kind protowire.Type) (f protoField) {
	if r.has(field) {
		f.consume(r.data[r.places[field].last:])
		r.require(f.kind == kind)
	}
	return f
}

// each visits every occurrence of a field, until the message has failed.
func (r *protoReader) each(field protowire.Number, visit func(protoField)) {
	var f protoField
	for at, left := int(r.places[field].first), r.places[field].count; left > 0 && !*r.failed; {
		at += f.consume(r.data[at:])
		if f.number == field {
			visit(f)
			left--
		}
	}
}

func (r *protoReader) number(field protowire.Number, kind protowire.Type) uint64 {
	return r.last(field, kind).value
}

func (r *protoReader) bool(field protowire.Number) bool { return r.number(field, varint) != 0 }

// bytes returns a slice of the message.
func (r *protoReader) bytes(field protowire.Number, most int) []byte {
	content := r.last(field, delimited).content
	if !r.require(len(content) <= most) {
		return nil
	}
	return content
}

// nested refuses a message that is given twice, where protobuf would merge the two.
func (r *protoReader) nested(field protowire.Number) protoReader {
	r.require(r.places[field].count <= 1)
	return newProtoReader(r.bytes(field, MaxMessage), r.failed)
}

// narrow fails the message unless the value fits in T.
func narrow[T integer](r *protoReader, value uint64) T {
	r.require(uint64(T(value)) == value)
	return T(value)
}

// readList appends the values of a list, whether they are packed or not, and fails the message if there are more than most.
func readList[T integer](r *protoReader, field protowire.Number, kind protowire.Type, most int, list []T) []T {
	r.each(field, func(f protoField) {
		if f.kind == delimited {
			var ok bool
			list, ok = appendPacked(list, f.content, kind, most)
			r.require(ok)
		} else if r.require(f.kind == kind && len(list) < most) {
			list = append(list, narrow[T](r, f.value))
		}
	})
	return list
}

func appendPacked[T integer](list []T, packed []byte, kind protowire.Type, most int) (_ []T, ok bool) {
	list = slices.Grow(list, min(len(packed), most-len(list)))
	for len(packed) > 0 {
		value, size := uint64(packed[0]), 1
		if kind != varint || value >= 0x80 { // most values take one byte
			value, size = consumeValue(packed, kind)
		}
		if size < 0 || len(list) == most || uint64(T(value)) != value {
			return list, false
		}
		list = append(list, T(value))
		packed = packed[size:]
	}
	return list, true
}
