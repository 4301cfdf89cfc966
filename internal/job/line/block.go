package line

import (
	"bytes"
	"sync/atomic"
)

// Block is a run of whole lines, with their index. It is read-only once
// scanned, and goes back to its pool when its last reference is released:
// nothing may point into it after that, least of all pdata.
type Block struct {
	Index
	// FirstLine is the number, in its file, of the block's first line.
	FirstLine int64
	// SpansBefore counts the span lines before it.
	SpansBefore int64

	buf    []byte // the data between Padding
	length int
	refs   atomic.Int32
	pool   *BlockPool
}

func (b *Block) data() []byte { return b.buf[Padding : len(b.buf)-Padding] }

// Text returns the ith span line. It is valid while the caller holds a reference.
func (b *Block) Text(i int) []byte {
	e := b.Extents[i]
	return b.buf[Padding+e.Start : Padding+e.End]
}

// Line returns the ith span line, as a span with these options is to have it.
func (b *Block) Line(i int, o SpanOptions) []byte {
	if !o.Padded {
		return b.Text(i)
	}
	e, data := b.Extents[i], b.data()
	end := int(e.End) + bytes.IndexByte(data[e.End:], '\n')
	return bytes.TrimRight(data[e.Start:end], "\r")
}

// Bytes returns all the block's lines, as they were read.
func (b *Block) Bytes() []byte { return b.data()[:b.length] }

// Size is the memory that the block takes.
func (b *Block) Size() int { return len(b.buf) + 8*cap(b.Extents) + 16*cap(b.IDs) }

// Retain takes another reference.
func (b *Block) Retain() { b.refs.Add(1) }

// Release gives up a reference.
func (b *Block) Release() {
	switch {
	case b.refs.Add(-1) > 0:
	case len(b.data()) == b.pool.size:
		b.pool.mu.Lock()
		b.pool.free = append(b.pool.free, b)
		b.pool.mu.Unlock()
	default:
		b.pool.long.Add(-int64(len(b.data())))
	}
}

// PrefetchAfter is for whoever has just copied so many bytes into a cold buffer, and goes on in the rest of it.
func PrefetchAfter(rest []byte, copied int) {
	const ahead = 2 << 10
	if len(rest) >= ahead+copied {
		Prefetch(rest[ahead:][:copied])
	}
}
