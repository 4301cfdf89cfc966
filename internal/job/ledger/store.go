package ledger

import (
	"encoding/binary"
	"slices"

	"github.com/tailbatch/tailbatch/internal/job/line"
	"github.com/tailbatch/tailbatch/internal/memory"
)

const (
	chunkBytes = 128 << 10
	// headBytes is a span's five numbers, and its size.
	headBytes = 5*8 + 4
)

// span is a kept line, as it lies in the store.
type span []byte

func (s span) number(i int) uint64 { return binary.LittleEndian.Uint64(s[8*i:]) }
func (s span) previous() spanRef   { return spanRef(s.number(0)) }
func (s span) start() int64        { return int64(s.number(1)) }
func (s span) position() int64     { return int64(s.number(2)) }
func (s span) id() uint64          { return s.number(3) }
func (s span) parent() uint64      { return s.number(4) }

// line has its newline.
func (s span) line() []byte { return s[headBytes:] }
func (s span) text() []byte { return s[headBytes : len(s)-1] }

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

// add copies a line.
func (st *store) add(head *line.Head, position int64, text []byte, previous spanRef) spanRef {
	size := headBytes + len(text) + 1
	if len(st.chunks) == 0 || st.chunks[st.current].used+size > len(st.chunks[st.current].Items) {
		st.nextChunk(size)
	}
	c := &st.chunks[st.current]
	at, record := spanRef(st.current+1)<<32|spanRef(c.used), c.Items[c.used:c.used+size]
	binary.LittleEndian.PutUint64(record, uint64(previous))
	binary.LittleEndian.PutUint64(record[8:], uint64(head.Start))
	binary.LittleEndian.PutUint64(record[16:], uint64(position))
	binary.LittleEndian.PutUint64(record[24:], head.SpanID)
	binary.LittleEndian.PutUint64(record[32:], head.ParentID)
	binary.LittleEndian.PutUint32(record[40:], uint32(size))
	copy(record[headBytes:], text)
	record[size-1] = '\n'
	c.used += size
	line.PrefetchAfter(c.Items[c.used:], size)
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

// take removes the span at a place. It is valid until the next add.
func (st *store) take(at spanRef) span {
	c := &st.chunks[at.chunk()]
	c.spans--
	if c.spans == 0 && at.chunk() != st.current {
		st.free = append(st.free, at.chunk())
	}
	return st.at(at)
}

func (st *store) at(at spanRef) span {
	record := st.chunks[at.chunk()].Items[uint32(at):]
	return record[:binary.LittleEndian.Uint32(record[headBytes-4:])]
}

// prefetch brings the spans of several traces back into the cache, given the latest of each, which it overwrites.
// Each span leads to the next, so one trace alone would wait for memory at every step.
func (st *store) prefetch(latest []spanRef) {
	const usualBytes, mostSteps = 320, 100
	for range mostSteps {
		latest = slices.DeleteFunc(latest, func(at spanRef) bool { return at == 0 })
		for i, at := range latest {
			latest[i] = st.at(at).previous()
			if at := latest[i]; at != 0 {
				record := st.chunks[at.chunk()].Items[uint32(at):]
				line.Prefetch(record[:min(len(record), usualBytes)])
			}
		}
		if len(latest) == 0 {
			return
		}
	}
}

// clear gives back all memory.
func (st *store) clear() {
	for _, c := range st.chunks {
		c.Free()
	}
	*st = store{}
}
