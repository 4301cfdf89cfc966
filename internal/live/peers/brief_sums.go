package peers

import (
	"math"
	"time"

	"github.com/tailbatch/tailbatch/internal/evidence"
	"github.com/tailbatch/tailbatch/internal/memory"
	"github.com/tailbatch/tailbatch/internal/wire"
)

// sumCost is an entry's share of a map that has just grown, and of the calls.
const sumCost = 88

// briefSums adds up the briefs of the traces that this node owns. A brief that comes twice, or a hash
// that two traces share, can only make a sum too large, and so cost a nomination.
type briefSums struct {
	account *memory.Account
	// own are the bounds of this node's policies. The others are the least that came with the briefs of each generation.
	own, youngBounds, oldBounds evidence.Bounds
	// young has the traces that had a brief since closed, and old those before.
	young, old map[uint32]briefSum
	closed     time.Duration
	calls      []uint32
}

type briefSum struct {
	start, end int64
	spans      uint32
	// calling: it is among the calls.
	calling bool
}

// add reports whether there was room.
func (t *briefSums) add(briefs *wire.Briefs) bool {
	if !t.account.Spare(sumCost * len(briefs.List)) {
		return false
	}
	t.youngBounds = t.youngBounds.Least(briefs.Bounds)
	bounds := t.own.Least(t.youngBounds).Least(t.oldBounds)
	for _, b := range briefs.List {
		s, found := t.young[b.Hash]
		if !found {
			t.account.Force(sumCost)
			s = t.old[b.Hash]
		}
		if s.start == 0 || b.Start != 0 && b.Start < s.start {
			s.start = b.Start
		}
		s.end, s.spans = max(s.end, b.End), s.spans+min(b.Spans, math.MaxUint32-s.spans)
		var milliseconds uint64
		if s.start != 0 && s.end > s.start {
			milliseconds = uint64(s.end - s.start)
		}
		if !s.calling && bounds.ReachedBy(milliseconds, uint64(s.spans)) {
			s.calling, t.calls = true, append(t.calls, b.Hash)
		}
		t.young[b.Hash] = s
	}
	return true
}

func (t *briefSums) takeCalls(most int) []uint32 {
	n := min(most, len(t.calls))
	taken := t.calls[:n:n]
	for _, hash := range taken {
		for _, sums := range []map[uint32]briefSum{t.young, t.old} {
			if s, found := sums[hash]; found {
				s.calling = false
				sums[hash] = s
			}
		}
	}
	t.calls = t.calls[n:]
	return taken
}

// forget may let go of the traces that have had no brief since a time.
func (t *briefSums) forget(now, before time.Duration) {
	if t.closed <= before {
		t.account.Release(sumCost * len(t.old))
		t.young, t.old, t.closed = map[uint32]briefSum{}, t.young, now
		t.youngBounds, t.oldBounds = evidence.Bounds{}, t.youngBounds
	}
}
