package ledger

import (
	"encoding/binary"

	"github.com/tailbatch/tailbatch/internal/memory"
)

const (
	chunkBytes = 128 << 10
	// headBytes is a span's five numbers, and its text's length.
	headBytes = 5*8 + 4
)

// span is a kept line.
type span struct {
	text            []byte
	start, position int64
	id, parent      uint64
}

// spanRef is a chunk's number, from 1, and an offset in it. Zero is nowhere.
type spanRef uint64

func (p spanRef) chunk() int { return int(p>>32) - 1 }

// store holds the spans of unfinished traces outside the heap, each with the place of its trace's previous one.
// Traces finish in about the order that they come in, so whole chunks fall free, and are used again.
type store struct {
	chunks []chunk
	// current is where the next span goes, and free lists the empty chunks.
	current int
	free    []int
	bytes   int
}

type chunk struct {
	*memory.Owned[byte]
	used, spans int
}

// add copies s.
func (st *store) add(s *span, previous spanRef) spanRef {
	size := headBytes + len(s.text)
	if len(st.chunks) == 0 || st.chunks[st.current].used+size > len(st.chunks[st.current].Items) {
		st.nextChunk(size)
	}
	c := &st.chunks[st.current]
	at, record := spanRef(st.current+1)<<32|spanRef(c.used), c.Items[c.used:c.used]
	for _, number := range [...]uint64{uint64(previous), uint64(s.start), uint64(s.position), s.id, s.parent} {
		record = binary.LittleEndian.AppendUint64(record, number)
	}
	_ = append(binary.LittleEndian.AppendUint32(record, uint32(len(s.text))), s.text...)
	c.used += size
	c.spans++
	return at
}

// nextChunk makes current an empty chunk with room for size bytes.
func (st *store) nextChunk(size int) {
	if len(st.chunks) > 0 && st.chunks[st.current].spans == 0 {
		st.free = append(st.free, st.current)
	}
	if len(st.free) == 0 {
		st.free = append(st.free, len(st.chunks))
		st.chunks = append(st.chunks, chunk{Owned: memory.NewOwned[byte](0)})
	}
	st.current, st.free = st.free[len(st.free)-1], st.free[:len(st.free)-1]
	c := &st.chunks[st.current]
	c.used = 0
	if len(c.Items) < size {
		st.bytes -= len(c.Items)
		c.Free()
		c.Owned = memory.NewOwned[byte](max(size, chunkBytes))
		st.bytes += len(c.Items)
	}
}

// take removes the span at a place, and returns it with the previous place. Its text is valid until the next add.
func (st *store) take(at spanRef) (span, spanRef) {
	c := &st.chunks[at.chunk()]
	c.spans--
	if c.spans == 0 && at.chunk() != st.current {
		st.free = append(st.free, at.chunk())
	}
	record := c.Items[uint32(at):]
	number := func(i int) uint64 { return binary.LittleEndian.Uint64(record[8*i:]) }
	text := record[headBytes:][:binary.LittleEndian.Uint32(record[headBytes-4:])]
	return span{text: text, start: int64(number(1)), position: int64(number(2)), id: number(3), parent: number(4)}, spanRef(number(0))
}

// clear gives back all memory.
func (st *store) clear() {
	for _, c := range st.chunks {
		c.Free()
	}
	*st = store{}
}
