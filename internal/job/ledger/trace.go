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
	// traceWithdrawn is left to the second reading. Unless that brings lines of it, it is not reported.
	traceWithdrawn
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
	order []sortKey
	ids   []uint64
	// batch points into the table of traces, so it must be flushed before that grows.
	batch md5Batch
}

// batchBytes is enough traces to fill the lanes, and stays in cache.
const batchBytes = 256 << 10

// hasherBytes is the most that a hasher takes for each span of a trace.
const hasherBytes = 2*24 + 16 + 4*8

// finish takes t's spans out of the store, and hashes the distinct ones, by start time and then by their bytes.
func (h *hasher) finish(t *trace, from *store, width int64) {
	spans := slices.Grow(h.spans[:0], 2*int(t.spans))
	for t.latest != 0 {
		s := from.take(t.latest)
		t.latest = s.previous()
		// Lines beyond the window may or may not be here yet, so they must not choose the spelling.
		if s.position()-t.first <= width {
			spans = append(spans, s)
		}
	}
	h.spans = spans
	spans = h.appendSorted(spans[len(spans):], spans)
	t.state = traceHashed
	if t.last-t.first > width {
		t.state = traceIncomplete
	}
	t.spelling = spellingOf(spans[0].text())
	h.sum(spans, &t.sum)
	t.noRoot, t.missingParent = h.checkTree(spans)
}

// sortKey is small, and has no pointer, so it moves faster than the span that it stands for.
type sortKey struct {
	start int64
	span  int
}

// appendSorted appends the distinct ones of spans, which are in the reverse of the order that they came in.
func (h *hasher) appendSorted(sorted, spans []span) []span {
	const mostInserted = 100
	compare := func(a, b sortKey) int {
		if a.start != b.start {
			return cmp.Compare(a.start, b.start)
		}
		return bytes.Compare(spans[a.span].text(), spans[b.span].text())
	}
	order := h.order[:0]
	for i, s := range slices.Backward(spans) {
		key, at := sortKey{s.start(), i}, len(order)
		order = append(order, key)
		// Most traces are short, and each stream's lines come nearly sorted.
		for ; len(spans) <= mostInserted && at > 0 && (order[at-1].start > key.start || order[at-1].start == key.start && compare(order[at-1], key) > 0); at-- {
			order[at] = order[at-1]
		}
		order[at] = key
	}
	if len(spans) > mostInserted {
		slices.SortFunc(order, compare)
	}
	h.order = order
	for i, key := range order {
		if i == 0 || key.start != order[i-1].start || compare(key, order[i-1]) != 0 {
			sorted = append(sorted, spans[key.span])
		}
	}
	return sorted
}

// sum hashes a long trace at once, so as not to copy it, and leaves any other in the batch.
func (h *hasher) sum(spans []span, into *[md5.Size]byte) {
	size := 0
	for i := range spans {
		size += len(spans[i].line())
	}
	if size > batchBytes/4 {
		sum := md5.New()
		for i := range spans {
			sum.Write(spans[i].line())
		}
		sum.Sum(into[:0])
		return
	}
	for i := range spans {
		h.batch.Append(spans[i].line()...)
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
		*slot(spans[i].id()) = spans[i].id()
	}
	noRoot = true
	for i := range spans {
		parent := spans[i].parent()
		noRoot = noRoot && parent != 0
		missingParent = missingParent || parent != 0 && *slot(parent) == 0
	}
	return noRoot, missingParent
}
