// Package buffer holds spans as compressed OTLP, and takes traces out of it without decoding
// any. It knows nothing of policies or peers.
//
// It rests on one fact of protobuf: encoded TracesData messages, put end to end, are one
// TracesData with all their resources.
package buffer

import (
	"bytes"
	"errors"
	"os"
	"slices"
	"sync"

	"github.com/klauspost/compress/s2"

	"github.com/tailbatch/tailbatch/internal/memory"
)

const (
	// MaxBytes is where Pack splits, since a whole batch is unpacked for one kept span.
	MaxBytes = 512 << 10
	// minMappedPages keeps the waste of a last page, and the cost of two system calls, small beside the bytes.
	minMappedPages = 3
)

// The sizes of a Batch's index.
const (
	TraceBytes = 16
	SpanBytes  = 4
)

// State is where a trace's spans in one batch stand.
type State uint8

// Spans go from Waiting to Gone, and through Kept if they are to be exported.
const (
	Waiting State = iota
	Kept
	Gone
)

// Batch is the spans of some traces, which are known by their numbers. It is not safe for concurrent use.
//
// Invariant: each span is in one State, and only moves forward, so that it is cut out at most once.
type Batch struct {
	// packed is empty if the spans are only in storage.
	packed memory.OffHeap[byte]
	size   int
	// owners has the trace of each span in packed.
	owners []uint32
	traces []trace
	spans  [Gone + 1]int
}

type trace struct {
	mark  *Mark
	spans uint32
	state State
}

var scratch = sync.Pool{New: func() any { return new([]byte) }}

// borrow lends a buffer to use, which returns it, maybe grown.
func borrow(use func([]byte) []byte) {
	buf := scratch.Get().(*[]byte)
	*buf = use((*buf)[:cap(*buf)])
	if cap(*buf) <= 4*MaxBytes {
		scratch.Put(buf)
	}
}

// Compress returns an S2 block of just the right size.
func Compress(otlp []byte) (packed []byte) {
	borrow(func(buf []byte) []byte {
		buf = s2.Encode(buf, otlp)
		packed = bytes.Clone(buf)
		return buf
	})
	return packed
}

// Decompress undoes Compress.
func Decompress(packed []byte) ([]byte, error) { return s2.Decode(nil, packed) }

// Split calls each with parts of otlp, in order, and with how many spans each has. A part is over MaxBytes
// only if it has one span, or if splitting it would add much, by repeating a large resource or scope.
func Split(otlp []byte, spans int, each func(otlp []byte, spans int)) {
	if half := spans / 2; len(otlp) > MaxBytes && half > 0 {
		room := len(otlp) * 5 / 8
		first := Cut(make([]byte, 0, room), otlp, func(span int) bool { return span < half })
		second := Cut(make([]byte, 0, room), otlp, func(span int) bool { return span >= half })
		if len(first)+len(second) <= len(otlp)+len(otlp)/8 {
			Split(first, half, each)
			Split(second, spans-half, each)
			return
		}
	}
	each(otlp, spans)
}

// New compresses otlp, whose spans belong to the traces in owners. It keeps neither slice.
func New(otlp []byte, owners []uint32, traces int) *Batch {
	b := &Batch{owners: slices.Clone(owners), traces: make([]trace, traces)}
	for _, owner := range owners {
		b.traces[owner].spans++
	}
	b.spans[Waiting] = len(owners)
	b.pack(otlp)
	return b
}

func (b *Batch) pack(otlp []byte) {
	borrow(func(buf []byte) []byte {
		buf = s2.Encode(buf, otlp)
		b.Unload()
		if len(buf) < minMappedPages*os.Getpagesize() {
			b.packed.Items = bytes.Clone(buf)
			b.size = cap(b.packed.Items)
		} else {
			b.packed, b.size = memory.MakeOffHeap[byte](len(buf)), memory.RoundToPages(len(buf))
			copy(b.packed.Items, buf)
		}
		return buf
	})
}

// Packed is the spans as Compress gives them, or nil after Unload. It is valid until Unload or Shrink.
func (b *Batch) Packed() []byte { return b.packed.Items }

// Owners has the trace of each span in Packed. It never changes, though Shrink may replace it.
func (b *Batch) Owners() []uint32 { return b.owners }

// Traces counts them, in any state.
func (b *Batch) Traces() int { return len(b.traces) }

// Unload gives back the spans' memory at once, and keeps the index.
func (b *Batch) Unload() {
	b.packed.Free()
	b.size = 0
}

// Bytes is the memory that b holds.
func (b *Batch) Bytes() int { return b.size + SpanBytes*cap(b.owners) + TraceBytes*cap(b.traces) }

// Spans counts those in a state.
func (b *Batch) Spans(s State) int { return b.spans[s] }

// SpansOf counts one trace's.
func (b *Batch) SpansOf(trace int) int { return int(b.traces[trace].spans) }

// StateOf is one trace's.
func (b *Batch) StateOf(trace int) State { return b.traces[trace].state }

// Move puts a waiting trace in another state. mark may be nil.
func (b *Batch) Move(trace int, to State, mark *Mark) {
	t := &b.traces[trace]
	b.spans[t.state] -= int(t.spans)
	b.spans[to] += int(t.spans)
	t.state, t.mark = to, mark
}

// Take appends the spans in a state to otlp, and their marks to marks. They are then Gone, even if
// packed is damaged. packed is Packed, or a copy of it from storage.
func (b *Batch) Take(s State, packed, otlp []byte, marks []*Mark) (_ []byte, _ []*Mark, err error) {
	err = b.unpack(packed, func(all []byte) {
		otlp = Cut(otlp, all, func(span int) bool {
			t := &b.traces[b.owners[span]]
			if t.state == s {
				marks = append(marks, t.mark)
			}
			return t.state == s
		})
	})
	for i := range b.traces {
		if b.traces[i].state == s {
			b.Move(i, Gone, nil)
		}
	}
	return otlp, marks, err
}

// Shrink gives back the memory of the spans that are Gone, if they are at least a quarter.
func (b *Batch) Shrink() {
	left := b.spans[Waiting] + b.spans[Kept]
	if b.Packed() == nil || 4*left > 3*len(b.owners) {
		return
	}
	_ = b.unpack(b.Packed(), func(all []byte) { // these bytes have never left memory
		owners := make([]uint32, 0, left)
		borrow(func(rest []byte) []byte {
			rest = Cut(rest[:0], all, func(span int) bool {
				stays := b.traces[b.owners[span]].state != Gone
				if stays {
					owners = append(owners, b.owners[span])
				}
				return stays
			})
			b.pack(rest)
			return rest
		})
		b.owners = owners
	})
}

func (b *Batch) unpack(packed []byte, use func(otlp []byte)) (err error) {
	if packed == nil {
		return errors.New("its spans are missing")
	}
	borrow(func(buf []byte) []byte {
		if buf, err = s2.Decode(buf, packed); err == nil {
			use(buf)
		}
		return buf
	})
	return err
}
