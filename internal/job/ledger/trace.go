package ledger

import (
	"bytes"
	"cmp"
	"crypto/md5"
	"math/bits"
	"slices"
)

type traceState uint8

const (
	// traceOpen may get more lines.
	traceOpen traceState = iota
	// traceHashed has its checksum.
	traceHashed
	// traceIncomplete is wider than the window. A late line turns a hashed trace into one.
	traceIncomplete
)

// trace is a kept trace. first and last are the positions of its lines so far.
type trace struct {
	first, last int64
	// latest leads to all its spans, while it is open.
	latest spanRef
	spans  uint32

	state traceState
	// These are set when it is hashed.
	noRoot, missingParent bool
	spelling              spelling
	sum                   [md5.Size]byte
}

// hasher finishes traces. It reuses its memory, which is still in cache.
type hasher struct {
	spans []span
	ids   []uint64
	// batch points into the table of traces, so it must be flushed before that grows.
	batch md5Batch
}

// batchBytes is enough traces to fill the lanes, and stays in cache.
const batchBytes = 256 << 10

// hasherBytes is the most that a hasher takes for each span of a trace.
const hasherBytes = 56 + 4*8

// finish takes t's spans out of the store, and hashes the distinct ones, by start time and then by their bytes.
func (h *hasher) finish(t *trace, from *store, width int64) {
	spans := slices.Grow(h.spans[:0], int(t.spans))
	for t.latest != 0 {
		var s span
		// Lines beyond the window may or may not be here yet, so they must not choose the spelling.
		s, t.latest = from.take(t.latest)
		if s.position-t.first <= width {
			spans = append(spans, s)
		}
	}
	h.spans = spans
	slices.Reverse(spans) // They arrived nearly sorted.
	slices.SortFunc(spans, func(a, b span) int {
		if a.start != b.start {
			return cmp.Compare(a.start, b.start)
		}
		return bytes.Compare(a.text, b.text)
	})
	spans = slices.CompactFunc(spans, func(a, b span) bool { return a.start == b.start && bytes.Equal(a.text, b.text) })
	t.state = traceHashed
	if t.last-t.first > width {
		t.state = traceIncomplete
	}
	t.spelling = spellingOf(spans[0].text)
	h.sum(spans, &t.sum)
	t.noRoot, t.missingParent = h.checkTree(spans)
}

// sum hashes a long trace at once, so as not to copy it, and leaves any other in the batch.
func (h *hasher) sum(spans []span, into *[md5.Size]byte) {
	size := 0
	for i := range spans {
		size += len(spans[i].text) + 1
	}
	if size > batchBytes/4 {
		sum, newline := md5.New(), []byte{'\n'}
		for i := range spans {
			sum.Write(spans[i].text)
			sum.Write(newline)
		}
		sum.Sum(into[:0])
		return
	}
	for i := range spans {
		h.batch.Append(spans[i].text...)
		h.batch.Append('\n')
	}
	h.batch.End(into)
	if h.batch.Bytes() >= batchBytes {
		h.batch.Flush()
	}
}

func (h *hasher) checkTree(spans []span) (noRoot, missingParent bool) {
	size := bits.Len(uint(2*len(spans) - 1))
	h.ids = slices.Grow(h.ids[:0], 1<<size)[:1<<size]
	clear(h.ids)
	// h.ids is a hash set. slot returns the place that has id, or else the empty one where it belongs.
	slot := func(id uint64) *uint64 {
		for i := id * 0x9e3779b97f4a7c15 >> (64 - size); ; i++ {
			if slot := &h.ids[i&(1<<size-1)]; *slot == id || *slot == 0 {
				return slot
			}
		}
	}
	for i := range spans {
		*slot(spans[i].id) = spans[i].id
	}
	noRoot = true
	for i := range spans {
		parent := spans[i].parent
		noRoot = noRoot && parent != 0
		missingParent = missingParent || parent != 0 && *slot(parent) == 0
	}
	return noRoot, missingParent
}
