package otlp

import (
	"encoding/binary"
	"errors"
	"math"
)

var (
	// ErrMalformed is a request that pdata would not decode. pdata has the words for why.
	ErrMalformed = errors.New("malformed OTLP")
	// ErrTooHeavy is one that would take more than the limit to decode.
	ErrTooHeavy = errors.New("too heavy")
)

// reader checks fields, and sums their weight. After an error, every call returns nothing.
type reader struct {
	err          error
	weight, most int
	// unusual is set by anything valid that no encoder writes, and that cutting spans out could not cope with.
	unusual bool
}

// field is one that has been checked, but for the inside of a message.
type field struct {
	number int32
	kind   kind
	// value is that of a number, and body that of the rest.
	value uint64
	body  []byte
}

func (r *reader) fail(err error) []byte {
	if r.err == nil {
		r.err = err
	}
	return nil
}

// uvarint, unlike the standard one, ignores the bits of a tenth byte that do not fit, as pdata does. n is 0 if there is no number.
func uvarint(b []byte) (value uint64, n int) {
	for i := 0; i < len(b) && i < binary.MaxVarintLen64; i++ {
		value |= uint64(b[i]&0x7f) << (7 * i)
		if b[i] < 0x80 {
			return value, i + 1
		}
	}
	return 0, 0
}

// next reads a message's first field into f, and returns the rest. m must not be empty.
func (r *reader) next(m []byte, in kind, f *field) []byte {
	// Nearly every field is known, and has a tag of one byte and a length of one or two.
	if len(m) > 2 && m[0] < 0x80 && m[0]&7 == delimited {
		k, at, size := kinds[in].fields[m[0]>>3], 2, int(m[1])
		if size >= 0x80 {
			at, size = 3, size&0x7f|int(m[2])<<7
		}
		if (k >= tracesData || k == text) && (at == 2 || m[2] < 0x80) && at+size <= len(m) && r.weight <= r.most {
			f.number, f.kind, f.body = int32(m[0]>>3), k, m[at:at+size]
			r.weight += int(kinds[k].weight)
			if k == text {
				r.weight += size
			}
			return m[at+size:]
		}
	}
	return r.nextOfAny(m, in, f)
}

func (r *reader) nextOfAny(m []byte, in kind, f *field) []byte {
	tag, n := uint64(m[0]), 1
	if tag >= 0x80 {
		tag, n = uvarint(m)
		r.unusual = r.unusual || n > 2 || tag < 0x80
	}
	wire := uint8(tag & 7)
	f.number, f.kind = int32(tag>>3), unknown
	switch {
	case f.number <= 0:
		return r.fail(ErrMalformed)
	case int(f.number) < len(kinds[in].fields):
		f.kind = kinds[in].fields[f.number]
	case f.number == deprecatedScopeSpans && in == resourceSpans:
		f.kind = scopeSpans
		r.unusual = true
	}
	if f.kind == unknown {
		r.unusual = r.unusual || in == tracesData || in == resourceSpans || in == scopeSpans
		return r.skip(m[n:], wire)
	}
	if wire != kinds[f.kind].wire {
		return r.fail(ErrMalformed)
	}
	m = r.read(m[n:], wire, f)
	switch size := len(f.body); {
	case r.err != nil, f.kind == traceID && size != 0 && size != 16, f.kind == spanID && size != 0 && size != 8:
		f.kind = unknown
		return r.fail(ErrMalformed)
	case f.kind == text:
		r.weight += size
	}
	r.weight += int(kinds[f.kind].weight)
	if r.weight > r.most {
		f.kind = unknown
		return r.fail(ErrTooHeavy)
	}
	return m
}

// read takes a value that is no group.
func (r *reader) read(m []byte, wire uint8, f *field) []byte {
	switch {
	case wire == fixed64 && len(m) >= 8:
		f.value = binary.LittleEndian.Uint64(m)
		return m[8:]
	case wire == fixed32 && len(m) >= 4:
		f.value = uint64(binary.LittleEndian.Uint32(m))
		return m[4:]
	case wire != varint && wire != delimited:
		return r.fail(ErrMalformed)
	}
	value, n := uvarint(m)
	if n == 0 || wire == delimited && value > uint64(len(m)-n) {
		return r.fail(ErrMalformed)
	}
	f.value = value
	if wire == varint {
		return m[n:]
	}
	f.body = m[n : n+int(value)]
	r.unusual = r.unusual || n == binary.MaxVarintLen64
	return m[n+int(value):]
}

// skip passes over an unknown field. Like pdata, it takes a group to end with the first value in it.
func (r *reader) skip(m []byte, wire uint8) []byte {
	for depth := 0; len(m) > 0; {
		switch {
		case wire == startGroup:
			depth++
			r.unusual = true
		case wire != endGroup:
			return r.read(m, wire, new(field))
		case depth == 1:
			return m
		case depth == 0:
			return r.fail(ErrMalformed)
		default:
			depth--
		}
		tag, n := uvarint(m)
		if int32(tag>>3) <= 0 {
			break
		}
		m, wire = m[n:], uint8(tag&7)
	}
	return r.fail(ErrMalformed)
}

// check reads a whole message, which lies that deep in values.
func (r *reader) check(m []byte, k kind, depth int) {
	if k >= keyValue {
		depth++
		if depth > maxDepth {
			r.fail(ErrMalformed)
		}
	}
	var f field
	for len(m) > 0 && r.err == nil {
		m = r.next(m, k, &f)
		if f.kind >= tracesData && r.err == nil {
			if f.kind != keyValue || depth > 0 || !r.isPlain(splitPair(f.body)) {
				r.check(f.body, f.kind, depth)
			}
		}
	}
}

// isPlain checks, quickly, the attributes that most are: a short string, or a small number.
// For any other it reports false, and has counted nothing.
func (r *reader) isPlain(key, value []byte) bool {
	const str, integer = 1<<3 | delimited, 3<<3 | varint
	switch n := len(value); {
	case n >= 2 && value[0] == str && int(value[1]) == n-2:
		r.weight += int(kinds[text].weight) + n - 2
	case n == 2 && value[0] == integer && value[1] < 0x80, n == 3 && value[0] == integer && value[1] >= 0x80 && value[2] < 0x80:
	default:
		return false
	}
	r.weight += int(kinds[anyValue].weight+kinds[text].weight) + len(key)
	return true
}

// splitPair returns the two fields of a KeyValue, if it has just those, and each is under 128 bytes. If not, value is nil.
func splitPair(m []byte) (key, value []byte) {
	const keyTag, valueTag = 1<<3 | delimited, 2<<3 | delimited
	if len(m) < 4 || m[1] >= 0x80 {
		return nil, nil
	}
	at := 2 + int(m[1])
	if at+2 > len(m) || m[at+1] >= 0x80 || at+2+int(m[at+1]) != len(m) {
		return nil, nil
	}
	switch first, second := m[2:at], m[at+2:]; {
	case m[0] == keyTag && m[at] == valueTag:
		return first, second
	case m[0] == valueTag && m[at] == keyTag:
		return second, first
	}
	return nil, nil
}

// Weight estimates the memory that encoded TracesData takes once it is decoded. That can be over a hundred times its length.
func Weight(data []byte) int {
	r := reader{most: math.MaxInt}
	r.check(data, tracesData, 0)
	if r.err != nil {
		return r.weight + len(data)
	}
	return r.weight
}
