package window

import (
	"encoding/binary"
	"math/bits"
	"math/rand/v2"
	"unsafe"

	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/tailbatch/tailbatch/internal/memory"
)

const (
	pageEntries = 1 << 12
	leastSlots  = 16
)

// IDTable maps trace ids to values, for the tables that last a whole job. It knows its size exactly, and a large
// one lies outside the heap, where Go's map would be matched by as much garbage. It numbers its entries from 0
// as they are added, and never removes one. V must hold no pointer.
type IDTable[V any] struct {
	// seed keeps a file from being made of ids that collide.
	seed [2]uint64
	// The first page grows on the heap, so that a small table is small.
	first []IDEntry[V]
	pages []*memory.Owned[IDEntry[V]]
	// slots has the entries' numbers, plus one, by linear probing. At most half are in use.
	slots *memory.Owned[uint32]
	len   int
}

// IDEntry is valid until the next Add or Clear, and while its table is in use.
type IDEntry[V any] struct {
	ID    pcommon.TraceID
	Value V
}

// NewIDTable returns an empty table.
func NewIDTable[V any]() *IDTable[V] {
	return &IDTable[V]{seed: [2]uint64{rand.Uint64(), rand.Uint64()}, slots: memory.NewOwned[uint32](leastSlots)}
}

// Len is the number of entries.
func (t *IDTable[V]) Len() int { return t.len }

// Bytes is the memory that the table takes.
func (t *IDTable[V]) Bytes() int {
	return (cap(t.first)+len(t.pages)*pageEntries)*int(unsafe.Sizeof(IDEntry[V]{})) + 4*len(t.slots.Items)
}

// At returns the ith entry.
func (t *IDTable[V]) At(i int) *IDEntry[V] {
	if i < pageEntries {
		return &t.first[i]
	}
	return &t.pages[i/pageEntries-1].Items[i%pageEntries]
}

// slot returns the one that has id, or else the empty one where it belongs.
func (t *IDTable[V]) slot(id *pcommon.TraceID) *uint32 {
	slots := t.slots.Items
	first, second := binary.LittleEndian.Uint64(id[:8]), binary.LittleEndian.Uint64(id[8:])
	high, low := bits.Mul64(first^t.seed[0], second^t.seed[1])
	for i := (high ^ low) * golden >> 32; ; i++ {
		slot := &slots[i&uint64(len(slots)-1)]
		if *slot == 0 {
			return slot
		}
		if other := &t.At(int(*slot - 1)).ID; binary.LittleEndian.Uint64(other[8:]) == second && binary.LittleEndian.Uint64(other[:8]) == first {
			return slot
		}
	}
}

// Find returns the value of id, or nil.
func (t *IDTable[V]) Find(id pcommon.TraceID) *V {
	if slot := *t.slot(&id); slot != 0 {
		return &t.At(int(slot - 1)).Value
	}
	return nil
}

// Index returns the number of id's entry, or -1. It does not copy the id, which for one that was just parsed takes as long as the search.
func (t *IDTable[V]) Index(id *pcommon.TraceID) int { return int(*t.slot(id)) - 1 }

// Add returns the number of id's entry, and whether it is new. A new one has the zero value.
func (t *IDTable[V]) Add(id pcommon.TraceID) (int, bool) {
	slot := t.slot(&id)
	if *slot != 0 {
		return int(*slot - 1), false
	}
	if t.len < pageEntries {
		t.first = append(t.first, IDEntry[V]{})
	} else if t.len%pageEntries == 0 {
		t.pages = append(t.pages, memory.NewOwned[IDEntry[V]](pageEntries))
	}
	t.At(t.len).ID = id
	t.len++
	*slot = uint32(t.len)
	if n := len(t.slots.Items); 2*t.len > n {
		t.slots.Free()
		t.slots = memory.NewOwned[uint32](2 * n)
		for i := range t.len {
			*t.slot(&t.At(i).ID) = uint32(i + 1)
		}
	}
	return t.len - 1, true
}

// Clear empties the table, and gives its memory back at once.
func (t *IDTable[V]) Clear() {
	for _, page := range t.pages {
		page.Free()
	}
	t.slots.Free()
	*t = *NewIDTable[V]()
}
