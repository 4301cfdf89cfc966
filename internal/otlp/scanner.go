package otlp

import (
	"encoding/binary"
	"math"
	"unsafe"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/ptrace"
)

// Scanner reads requests, one at a time, and allocates nothing for a span unless that is decoded.
type Scanner struct {
	// Digest, if set, is filled by each Scan.
	Digest *Digest

	reader
	index keyIndex
	span  Span

	decoder spanDecoder
}

// NewScanner returns a Scanner that finds the attributes with these keys, of which none may come twice.
func NewScanner(keys []string) *Scanner {
	s := &Scanner{index: newKeyIndex(keys), span: Span{Attributes: make([]Value, len(keys)), Resource: make([]Value, len(keys))}}
	s.span.Whole = s.decoder.decoded
	return s
}

// Scan checks a request, or TracesData, and shows each span in order, until each returns an error. It returns the request's
// Weight, and gives up once that is over most.
//
// The spans that were shown mean nothing after an error, nor if usual is false. Such a request is valid, but has to be decoded.
func (s *Scanner) Scan(data []byte, most int, each func(*Span) error) (weight int, usual bool, err error) {
	s.reader = reader{most: most}
	var f field
	for len(data) > 0 && s.err == nil {
		data = s.next(data, tracesData, &f)
		if f.kind == resourceSpans && s.err == nil {
			s.scanResource(f.body, each)
		}
	}
	clear(s.span.Attributes)
	clear(s.span.Resource)
	s.span.Name = ""
	s.span.TraceState = ""
	s.span.Events = forgetEvents(s.span.Events)
	s.decoder = spanDecoder{}
	if s.weight > most {
		s.fail(ErrTooHeavy)
	}
	if s.Digest != nil {
		s.Digest.IsWhole = s.err == nil && !s.unusual
	}
	return s.weight, !s.unusual, s.err
}

// scanResource reads the fields twice, since the resource may come after its spans, and in several parts.
func (s *Scanner) scanResource(m []byte, each func(*Span) error) {
	clear(s.span.Resource)
	var f, inner field
	for rest := m; len(rest) > 0 && s.err == nil; {
		rest = s.next(rest, resourceSpans, &f)
		if f.kind != resource {
			continue
		}
		for fields := f.body; len(fields) > 0 && s.err == nil; {
			fields = s.next(fields, resource, &inner)
			switch {
			case s.err != nil:
			case inner.kind == keyValue:
				s.attribute(inner.body, s.span.Resource)
			case inner.kind == entityRef:
				s.check(inner.body, entityRef, 0)
			}
		}
	}
	s.decoder.resource = part{encoded: m}
	s.span.NewResource = true
	if s.Digest != nil && s.err == nil {
		s.Digest.beginResource(serviceOf(m))
	}
	for again := (reader{most: math.MaxInt}); len(m) > 0 && s.err == nil; {
		m = again.next(m, resourceSpans, &f)
		if f.kind == scopeSpans {
			s.scanScope(f.body, each)
		}
	}
}

// scanScope checks the scope before any span is shown, since that span may be decoded.
func (s *Scanner) scanScope(m []byte, each func(*Span) error) {
	s.decoder.scope = part{encoded: m}
	var f field
	for rest := m; len(rest) > 0 && s.err == nil; {
		rest = s.next(rest, scopeSpans, &f)
		if f.kind == scope && s.err == nil {
			s.check(f.body, scope, 0)
		}
	}
	for again := (reader{most: math.MaxInt}); len(m) > 0 && s.err == nil; {
		m = again.next(m, scopeSpans, &f)
		if f.kind != span {
			continue
		}
		s.scanSpan(f.body)
		if s.err == nil && !s.unusual {
			if s.Digest != nil {
				s.Digest.addSpan(&s.span)
			}
			s.err = each(&s.span)
			s.span.NewResource = false
			s.unusual = s.decoder.tooHeavy
		}
	}
}

func borrow(b []byte) string { return unsafe.String(unsafe.SliceData(b), len(b)) }

// scanSpan takes the last of a field that comes twice, as pdata does.
func (s *Scanner) scanSpan(m []byte) {
	out := &s.span
	out.TraceID, out.SpanID, out.Parent = pcommon.TraceID{}, pcommon.SpanID{}, pcommon.SpanID{}
	out.Start, out.End, out.Flags, out.Status, out.Kind = 0, 0, 0, 0, 0
	out.Name, out.TraceState = "", ""
	out.Links, out.LinkedSpans, out.Events = out.Links[:0], out.LinkedSpans[:0], out.Events[:0]
	clear(out.Attributes)
	s.decoder.span = part{encoded: m}
	var f field
	ids := 0
	for len(m) > 0 && s.err == nil {
		// Most of a span is short attributes, and fields of a fixed size.
		switch tag := m[0]; {
		case tag == 9<<3|delimited && len(m) > 2 && m[1] < 0x80 && 2+int(m[1]) <= len(m):
			end := 2 + int(m[1])
			s.weight += int(kinds[keyValue].weight)
			s.attribute(m[2:end], out.Attributes)
			m = m[end:]
			continue
		case tag == 1<<3|delimited && len(m) >= 18 && m[1] == 16:
			out.TraceID = pcommon.TraceID(m[2:18])
			ids++
			m = m[18:]
			continue
		case tag == 2<<3|delimited && len(m) >= 10 && m[1] == 8:
			out.SpanID = pcommon.SpanID(m[2:10])
			m = m[10:]
			continue
		case tag == 4<<3|delimited && len(m) >= 10 && m[1] == 8:
			out.Parent = pcommon.SpanID(m[2:10])
			m = m[10:]
			continue
		case tag == 7<<3|fixed64 && len(m) >= 9:
			out.Start = binary.LittleEndian.Uint64(m[1:])
			m = m[9:]
			continue
		case tag == 8<<3|fixed64 && len(m) >= 9:
			out.End = binary.LittleEndian.Uint64(m[1:])
			m = m[9:]
			continue
		case tag == 6<<3|varint && len(m) >= 2 && m[1] < 0x80:
			out.Kind = ptrace.SpanKind(m[1])
			m = m[2:]
			continue
		}
		m = s.next(m, span, &f)
		if s.err != nil {
			return
		}
		switch f.number {
		case 1:
			out.TraceID = traceIDOf(f.body)
			ids++
		case 2:
			out.SpanID = spanIDOf(f.body)
		case 3:
			out.TraceState = borrow(f.body)
		case 4:
			out.Parent = spanIDOf(f.body)
		case 5:
			out.Name = borrow(f.body)
		case 6:
			out.Kind = ptrace.SpanKind(f.value)
		case 7:
			out.Start = f.value
		case 8:
			out.End = f.value
		case 9:
			s.attribute(f.body, out.Attributes)
		case 11:
			s.check(f.body, event, 0)
			out.Events = append(out.Events, borrow(s.last(f.body, event, 2, field{}).body))
		case 13:
			s.check(f.body, link, 0)
			out.Links = append(out.Links, traceIDOf(s.last(f.body, link, 1, field{}).body))
			out.LinkedSpans = append(out.LinkedSpans, spanIDOf(s.last(f.body, link, 2, field{}).body))
		case 15:
			s.check(f.body, status, 0)
			out.Status = ptrace.StatusCode(s.last(f.body, status, 3, field{value: uint64(out.Status)}).value)
		case 16:
			out.Flags = uint32(f.value)
		}
	}
	out.Root = out.Parent.IsEmpty()
	s.unusual = s.unusual || ids > 1 // CutTraces would read the first
	if s.weight > s.most {
		s.fail(ErrTooHeavy)
	}
}

func traceIDOf(body []byte) (id pcommon.TraceID) {
	copy(id[:], body)
	return id
}

func spanIDOf(body []byte) (id pcommon.SpanID) {
	copy(id[:], body)
	return id
}

// last returns the last field with a number, of a message that has been checked.
func (r *reader) last(m []byte, k kind, number int32, otherwise field) field {
	var f field
	for again := (reader{most: math.MaxInt}); len(m) > 0 && r.err == nil; {
		m = again.next(m, k, &f)
		if f.number == number {
			otherwise = f
		}
	}
	return otherwise
}

// attribute checks a KeyValue, and notes its value if it is the first with one of the keys.
func (s *Scanner) attribute(m []byte, into []Value) {
	key, value := splitPair(m)
	plain := s.isPlain(key, value)
	if !plain {
		s.check(m, keyValue, 0)
	}
	if len(s.index.keys) == 0 && s.Digest == nil || s.err != nil {
		return
	}
	if value == nil {
		key = s.last(m, keyValue, 1, field{}).body
	}
	switch d := s.Digest; {
	case d == nil:
	case plain && value[0]&7 == delimited:
		d.Hashes = append(d.Hashes, HashText(borrow(key), borrow(value[2:])))
	case plain:
		number := plainValue(value)
		d.Hashes = append(d.Hashes, number.Hash(borrow(key)))
	default:
		d.addAttribute(borrow(key), m)
	}
	switch i := s.index.find(borrow(key)); {
	case i < 0 || into[i].Found:
	case plain:
		into[i] = plainValue(value)
	default:
		into[i] = valueOf(m)
	}
}

// plainValue reads an AnyValue that isPlain has taken.
func plainValue(value []byte) Value {
	if value[0]&7 == delimited {
		return Value{Found: true, Type: pcommon.ValueTypeStr, Str: borrow(value[2:])}
	}
	n, _ := uvarint(value[1:])
	return Value{Found: true, Type: pcommon.ValueTypeInt, Int: int64(n)}
}

// valueOf reads a KeyValue that has been checked.
func valueOf(m []byte) Value {
	v := Value{Found: true}
	children(m, keyValue, anyValue, func(fields []byte, _ int) { v.read(fields) })
	return v
}

// read takes the fields of an AnyValue that has been checked. The last one counts.
func (v *Value) read(fields []byte) {
	var f field
	for again := (reader{most: math.MaxInt}); len(fields) > 0; {
		fields = again.next(fields, anyValue, &f)
		if f.kind == unknown {
			continue
		}
		*v = Value{Found: true}
		switch f.number {
		case 1:
			v.Type, v.Str = pcommon.ValueTypeStr, borrow(f.body)
		case 2:
			v.Type, v.Bool = pcommon.ValueTypeBool, f.value != 0
		case 3:
			v.Type, v.Int = pcommon.ValueTypeInt, int64(f.value)
		case 4:
			v.Type, v.Double = pcommon.ValueTypeDouble, math.Float64frombits(f.value)
		case 5:
			v.Type = pcommon.ValueTypeSlice
		case 6:
			v.Type = pcommon.ValueTypeMap
		case 7:
			v.Type = pcommon.ValueTypeBytes
		}
	}
}
