package window

import (
	"encoding/binary"
	"math/bits"
	"slices"
	"sync"

	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/tailbatch/tailbatch/internal/job"
)

// history remembers which traces each block had, so that a trace which is kept after its lines have left the window can be
// found again. Nothing looks at it until every stream has been read. It is safe for concurrent use.
type history struct {
	mu sync.Mutex
	// list has, for each block, a heading and then an entry for each of its traces.
	list tempList[historyEntry]
}

// historyEntry is the least position of a trace's lines in a block. A heading has the position Beginning, and a place for its id.
type historyEntry struct {
	id       pcommon.TraceID
	position int64
}

// place is a run of blocks that the receiver can read again by itself.
type place struct {
	stream uint64
	run    int
}

// blockTraces lists the traces of one block. slots is a hash table of their indexes in entries.
type blockTraces struct {
	entries []historyEntry
	slots   []uint32
}

var spareBlockTraces = sync.Pool{New: func() any { return new(blockTraces) }}

// add takes a block's ids. starts has their positions, or is nil if those count on from before.
func (h *history) add(at place, ids []pcommon.TraceID, starts []int64, before int64) {
	t := spareBlockTraces.Get().(*blockTraces)
	defer spareBlockTraces.Put(t)
	heading := historyEntry{position: Beginning}
	binary.LittleEndian.PutUint64(heading.id[:], at.stream)
	binary.LittleEndian.PutUint64(heading.id[8:], uint64(at.run))
	size := 2 << bits.Len(uint(len(ids)))
	t.entries = append(t.entries[:0], heading)
	entries, slots, mask := t.entries, slices.Grow(t.slots[:0], size)[:size], uint64(size-1)
	clear(slots)
	for i := range ids {
		position := before + int64(i) + 1
		if starts != nil {
			position = starts[i]
		}
		k := hashID(&ids[i]) >> 12 & mask
		for slots[k] != 0 && entries[slots[k]].id != ids[i] {
			k = (k + 1) & mask
		}
		if slots[k] == 0 {
			slots[k] = uint32(len(entries))
			entries = append(entries, historyEntry{ids[i], position})
		} else if e := &entries[slots[k]]; position < e.position {
			e.position = position
		}
	}
	t.entries, t.slots = entries, slots
	h.mu.Lock()
	defer h.mu.Unlock()
	h.list.append(entries...)
}

// each visits the entries whose ids may be in a filter.
func (h *history) each(among idFilter, visit func(at place, id pcommon.TraceID, position int64)) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	var at place
	return h.list.each(func(e *historyEntry) {
		if e.position == Beginning {
			at = place{binary.LittleEndian.Uint64(e.id[:]), int(binary.LittleEndian.Uint64(e.id[8:]))}
		} else if among.mayHave(&e.id) {
			visit(at, e.id, e.position)
		}
	})
}

// charge tells an account of the history's memory.
func (h *history) charge(account *job.MemoryAccount) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.list.explain(account.Set(job.ForHistory, h.list.bytes()))
}

func (h *history) close() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.list.close()
}
