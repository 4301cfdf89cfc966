package ledger

import (
	"bytes"
	"cmp"
	"crypto/md5"
	"encoding/binary"
	"fmt"
	"slices"

	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/tailbatch/tailbatch/internal/wire"
)

// Incomplete stands in a report for the checksum of a trace wider than the window.
const Incomplete = "incomplete"

type trace struct {
	first, last int64
	spans       []span
}

type span struct {
	text            []byte
	start, position int64
	id, parent      pcommon.SpanID
}

type result struct {
	spelling                          string
	sum                               [md5.Size]byte
	noRoot, missingParent, incomplete bool
}

// hasher finishes traces. It reuses its memory, and theirs, which is still in cache.
type hasher struct {
	text  []byte
	ids   []uint64
	spare [][]span
}

// maxSpare keeps the room of a huge trace from being handed to small ones.
const maxSpare = 256

func (h *hasher) spareSpans() []span {
	last := len(h.spare) - 1
	if last < 0 {
		return nil
	}
	spans := h.spare[last]
	h.spare = h.spare[:last]
	return spans
}

// finish hashes the distinct lines, by start time and then by their bytes.
func (h *hasher) finish(t *trace, width int64) result {
	// Lines beyond the window may or may not be here yet, so they must not choose the spelling.
	t.spans = slices.DeleteFunc(t.spans, func(s span) bool { return s.position-t.first > width })
	slices.SortFunc(t.spans, func(a, b span) int {
		if a.start != b.start {
			return cmp.Compare(a.start, b.start)
		}
		return bytes.Compare(a.text, b.text)
	})
	spans := slices.CompactFunc(t.spans, func(a, b span) bool { return bytes.Equal(a.text, b.text) })

	spelling, _, _ := bytes.Cut(spans[0].text, []byte{'|'})
	r := result{spelling: string(spelling), noRoot: true, incomplete: t.last-t.first > width}
	h.text, h.ids = h.text[:0], h.ids[:0]
	for _, s := range spans {
		h.text = append(append(h.text, s.text...), '\n')
		h.ids = append(h.ids, binary.BigEndian.Uint64(s.id[:]))
	}
	r.sum = md5.Sum(h.text)
	slices.Sort(h.ids)
	for _, s := range spans {
		if s.parent.IsEmpty() {
			r.noRoot = false
		} else if _, found := slices.BinarySearch(h.ids, binary.BigEndian.Uint64(s.parent[:])); !found {
			r.missingParent = true
		}
	}
	if cap(t.spans) <= maxSpare {
		clear(t.spans)
		h.spare = append(h.spare, t.spans[:0])
	}
	return r
}

// Report returns each finished trace's checksum, by its id as spelled.
func (l *Ledger) Report() (map[string]string, wire.Report) {
	sums := make(map[string]string, len(l.results))
	counts := wire.Report{Traces: int64(len(l.results))}
	for _, r := range l.results {
		if r.incomplete {
			sums[r.spelling] = Incomplete
			counts.Incomplete++
			continue
		}
		sums[r.spelling] = fmt.Sprintf("%X", r.sum)
		if r.noRoot {
			counts.NoRoot++
		}
		if r.missingParent {
			counts.MissingParent++
		}
	}
	return sums, counts
}
