package recall

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"math"
	"slices"

	"github.com/klauspost/compress/s2"
	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/tailbatch/tailbatch/internal/live/buffer"
	"github.com/tailbatch/tailbatch/internal/otlp"
)

// docs/formats.md describes the bytes.

var (
	errDamaged = errors.New("its bytes are damaged")
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
	le         = binary.LittleEndian
)

// Batch is spans as they were in the window, of which some traces have been dropped.
type Batch struct {
	Tenant otlp.Tenant
	// Origin is its record in storage, or 0. Policies is the hash of those that dropped it.
	Origin, Policies uint64
	// Packed is an S2 block of OTLP, and Owners has the part of each span in it.
	Packed  []byte
	Owners  []uint32
	Dropped []Dropped
}

// Dropped is one part of a Batch.
type Dropped struct {
	ID          pcommon.TraceID
	Part, Spans uint32
	// Veto is 0, or one more than the index of the drop that matched.
	Veto uint32
}

func (b *Batch) spans() (n int) {
	for i := range b.Dropped {
		n += int(b.Dropped[i].Spans)
	}
	return n
}

// These are the states of a trace in a record. One is void once storage has put its spans back in the window.
// No checksum covers them, so each is four bits from the others.
const available, exported, void = 0x00, 0x0f, 0xf0

// frame starts a record. Then come the head, a byte for each trace's state, and the body.
type frame struct{ Traces, Head, Body, BodySum, HeadSum uint32 }

const frameBytes = 20

func (f *frame) statesAt() int64 { return frameBytes + int64(f.Head) }
func (f *frame) bodyAt() int64   { return f.statesAt() + int64(f.Traces) }
func (f *frame) size() int64     { return f.bodyAt() + int64(f.Body) }

// head is a record but for its spans.
type head struct {
	frame
	// written is in Unix milliseconds.
	written          int64
	origin, policies uint64
	tenant           otlp.Tenant
	// traces have no Part.
	traces []Dropped
	states []byte
}

// encode appends a record. It leaves out the other traces' spans if they are over a quarter.
func encode(out []byte, b *Batch, written int64) ([]byte, error) {
	out = append(out[:0], make([]byte, frameBytes)...)
	out = le.AppendUint64(le.AppendUint64(le.AppendUint64(le.AppendUint64(out, uint64(written)), b.Origin), b.Policies), b.Tenant.ID)
	out = otlp.AppendMetadata(out, b.Tenant.Metadata)
	numbers := make([]uint32, slices.Max(b.Owners)+1)
	for i := range b.Dropped {
		d := &b.Dropped[i]
		out, numbers[d.Part] = binary.AppendUvarint(binary.AppendUvarint(append(out, d.ID[:]...), uint64(d.Spans)), uint64(d.Veto)), uint32(i+1)
	}
	f := frame{Traces: uint32(len(b.Dropped)), Head: uint32(len(out) - frameBytes)}
	out = append(out, make([]byte, f.Traces)...)

	packed, spans := b.Packed, len(b.Owners)
	cut := 4*b.spans() < 3*spans
	if cut {
		otlp, err := buffer.Decompress(packed)
		if err != nil {
			return out, err
		}
		packed, spans = buffer.Compress(buffer.Cut(nil, otlp, func(span int) bool { return numbers[b.Owners[span]] != 0 })), b.spans()
	}
	out = binary.AppendUvarint(out, uint64(spans))
	for _, part := range b.Owners {
		if !cut || numbers[part] != 0 {
			out = binary.AppendUvarint(out, uint64(numbers[part]))
		}
	}
	out = append(out, packed...)

	body := out[f.bodyAt():]
	f.Body, f.BodySum = uint32(len(body)), crc32.Checksum(body, castagnoli)
	_, _ = binary.Encode(out, le, f) // there is room
	le.PutUint32(out[frameBytes-4:], headSum(out[:f.statesAt()]))
	return out, nil
}

// headSum covers the frame, but for itself, and the head.
func headSum(data []byte) uint32 {
	return crc32.Update(crc32.Checksum(data[:frameBytes-4], castagnoli), castagnoli, data[frameBytes:])
}

func decodeFrame(data []byte) (f frame) {
	_, _ = binary.Decode(data, le, &f) // a short one stays empty, and fails its checksum
	return f
}

// varints reads numbers. After a bad one, it is empty and has failed.
type varints struct {
	data   []byte
	failed bool
}

func (v *varints) next() uint32 {
	value, n := binary.Uvarint(v.data)
	if n <= 0 || value > math.MaxUint32 {
		*v = varints{failed: true}
		return 0
	}
	v.data = v.data[n:]
	return uint32(value)
}

// decodeHead takes a record up to its body. The result borrows data.
func decodeHead(data []byte) (*head, error) {
	const fixed, idBytes = 32, len(pcommon.TraceID{})
	h := &head{frame: decodeFrame(data)}
	if h.Head < fixed || int64(len(data)) != h.bodyAt() || headSum(data[:h.statesAt()]) != h.HeadSum {
		return nil, errDamaged
	}
	fields := data[frameBytes:h.statesAt()]
	h.written, h.origin, h.policies, h.tenant.ID = int64(le.Uint64(fields)), le.Uint64(fields[8:]), le.Uint64(fields[16:]), le.Uint64(fields[24:])
	var rest varints
	var ok bool
	h.tenant.Metadata, rest.data, ok = otlp.ConsumeMetadata(fields[fixed:])
	h.traces = make([]Dropped, 0, len(rest.data)/(idBytes+2))
	for len(rest.data) > idBytes {
		id := pcommon.TraceID(rest.data)
		rest.data = rest.data[idBytes:]
		h.traces = append(h.traces, Dropped{ID: id, Spans: rest.next(), Veto: rest.next()})
	}
	h.states = data[h.statesAt():]
	if !ok || rest.failed || len(h.traces) != len(h.states) {
		return nil, errDamaged
	}
	return h, nil
}

// mostSpanBytes bounds what one record is unpacked to. A batch is larger than half a MiB only for one huge span or resource.
const mostSpanBytes = 256 << 20

// body is a record's spans.
type body struct {
	// owners has, for each span, one more than the index of its trace, or 0 if it was not dropped.
	owners []uint32
	otlp   []byte
}

func decodeBody(data []byte, sum uint32) (b body, err error) {
	rest := varints{data: data}
	spans := rest.next()
	if crc32.Checksum(data, castagnoli) != sum || int64(spans) > int64(len(data)) {
		return b, errDamaged
	}
	b.owners = make([]uint32, spans)
	for i := range b.owners {
		b.owners[i] = rest.next()
	}
	if size, err := s2.DecodedLen(rest.data); err != nil || size > mostSpanBytes {
		return b, errDamaged
	}
	if b.otlp, err = buffer.Decompress(rest.data); err != nil {
		return b, errDamaged
	}
	return b, nil
}

// cut returns one trace's spans.
func (b *body) cut(trace uint32) (otlp []byte, spans int) {
	otlp = buffer.Cut(nil, b.otlp, func(span int) bool {
		wanted := span < len(b.owners) && b.owners[span] == trace+1
		if wanted {
			spans++
		}
		return wanted
	})
	return otlp, spans
}
