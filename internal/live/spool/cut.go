package spool

import (
	"bytes"
	"cmp"
	"slices"
	"unsafe"

	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/tailbatch/tailbatch/internal/live/decide"
	"github.com/tailbatch/tailbatch/internal/live/intake"
	"github.com/tailbatch/tailbatch/internal/live/journal"
	"github.com/tailbatch/tailbatch/internal/otlp"
)

// Part is a trace's spans in one record, on their way to the backend.
type Part struct {
	// Record is nil for spans that are in no segment, and have been cut out.
	Record *intake.Record
	ID     pcommon.TraceID
	// Mark may be nil. Recalled is nil unless the spans had been dropped, and then says why they are wanted.
	Mark     *otlp.Mark
	Recalled *decide.Outcome
	Spans    uint32
	Cause    uint16
	// IsDropped is for a dry run, which exports the spans all the same.
	IsDropped bool
}

// partCost allows for a slice that has grown.
const partCost = int(unsafe.Sizeof(Part{})) * 5 / 4

// cutSpans is what came of reading some parts.
type cutSpans struct {
	// otlp has the spans, marked.
	otlp  []byte
	spans int
	// found has how much there was of each part, and shares that of each service.
	found  []foundSpans
	shares []otlp.Share
	// damage is why a part is missing.
	damage error
}

type foundSpans struct{ spans, bytes int64 }

// cut reads each record once. It changes nothing, so a task may call it. It returns an error that may pass, unless it is told to give up.
func cut(from *journal.Journal, parts []Part, sizeHint int, givesUp bool) (c cutSpans, err error) {
	order, rank := make([]int, len(parts)), map[*intake.Record]int{}
	for i := range parts {
		order[i], rank[parts[i].Record] = i, cmp.Or(rank[parts[i].Record], i+1)
	}
	slices.SortFunc(order, func(a, b int) int {
		if parts[a].Record != parts[b].Record {
			return rank[parts[a].Record] - rank[parts[b].Record]
		}
		return bytes.Compare(parts[a].ID[:], parts[b].ID[:])
	})

	c.found = make([]foundSpans, len(parts))
	plain, owners := make([]byte, 0, sizeHint), []int{}
	for len(order) > 0 {
		record, n := parts[order[0]].Record, 1
		for n < len(order) && parts[order[n]].Record == record {
			n++
		}
		own := order[:n]
		order = order[n:]
		packed, err := read(from, record)
		if err != nil && !journal.IsDamage(err) && !givesUp {
			return c, err
		}
		cutTraces := otlp.CutTraces
		if record.EndsInIDs() {
			cutTraces = otlp.CutTracesByEnd
		}
		if err == nil {
			err = otlp.UseDecompressed(packed, func(data []byte) {
				plain = cutTraces(plain, data, func(id pcommon.TraceID) bool {
					at, has := slices.BinarySearchFunc(own, id, func(i int, id pcommon.TraceID) int { return bytes.Compare(parts[i].ID[:], id[:]) })
					if !has || c.found[own[at]].spans == int64(parts[own[at]].Spans) {
						return false
					}
					c.found[own[at]].spans++
					owners = append(owners, own[at])
					return true
				})
			})
		}
		c.damage = cmp.Or(err, c.damage)
	}

	marks := make([]*otlp.Mark, len(owners))
	c.shares = otlp.Shares(plain, func(span, size int, _ []byte) bool {
		marks[span] = parts[owners[span]].Mark
		c.found[owners[span]].bytes += int64(size)
		return !parts[owners[span]].IsDropped
	})
	c.otlp, c.spans = plain, len(owners)
	if slices.ContainsFunc(marks, func(m *otlp.Mark) bool { return m != nil }) {
		const usualMark = 24
		c.otlp = otlp.AppendMarked(make([]byte, 0, len(plain)+usualMark*len(marks)), plain, marks)
	}
	return c, nil
}

func read(from *journal.Journal, r *intake.Record) ([]byte, error) {
	if r.Held != nil {
		return r.Held.Packed.Items, nil
	}
	record, err := from.Read(r.At)
	return record.Packed, err
}
