package traffic

import (
	"math/bits"
	"math/rand/v2"
	"unique"

	"github.com/tailbatch/tailbatch/internal/wire"
)

const leastSlots = 64

// halfTable has one half for each key. Nearly every lookup misses the cache, which is most of what a service graph costs.
// So it is no Go map: with open addressing a lookup takes one line, and those of a whole request can be fetched together.
type halfTable struct {
	// slots has a length that is a power of two. One with no side is empty.
	slots []halfSlot
	count int
	// multiplier is random, since senders choose the keys.
	multiplier uint64
	shift      int
	// touched keeps the compiler from leaving out the reads of warm.
	touched uint64
}

type halfSlot struct {
	key uint64
	waitingHalf
}

func (s *halfSlot) isEmpty() bool { return s.side == unique.Handle[wire.CallSide]{} }

func newHalfTable() *halfTable {
	t := &halfTable{multiplier: rand.Uint64() | 1}
	t.resize(leastSlots)
	return t
}

func (t *halfTable) resize(slots int) {
	old := t.slots
	t.slots, t.shift = make([]halfSlot, slots), 64-bits.TrailingZeros(uint(slots))
	for i := range old {
		if !old[i].isEmpty() {
			t.slots[t.find(old[i].key)] = old[i]
		}
	}
}

func (t *halfTable) home(key uint64) int { return int(key * t.multiplier >> t.shift) }

// find returns the slot with a key, or else the empty one where that belongs.
func (t *halfTable) find(key uint64) int {
	i := t.home(key)
	for !t.slots[i].isEmpty() && t.slots[i].key != key {
		i = (i + 1) & (len(t.slots) - 1)
	}
	return i
}

// warm brings the slots of some halves into the cache.
func (t *halfTable) warm(halves []half) {
	var sum uint64
	for i := range halves {
		sum += t.slots[t.home(halves[i].key)].key
	}
	t.touched = sum
}

func (t *halfTable) get(key uint64) (_ waitingHalf, found bool) {
	s := &t.slots[t.find(key)]
	return s.waitingHalf, !s.isEmpty()
}

func (t *halfTable) put(key uint64, h waitingHalf) {
	s := &t.slots[t.find(key)]
	if s.isEmpty() {
		t.count++
	}
	*s = halfSlot{key, h}
	if t.count > len(t.slots)/4*3 {
		t.resize(2 * len(t.slots))
	}
}

// delete takes a key that is there. It moves later slots back, so that no search ends at the hole.
func (t *halfTable) delete(key uint64) {
	hole, mask := t.find(key), len(t.slots)-1
	for i := (hole + 1) & mask; !t.slots[i].isEmpty(); i = (i + 1) & mask {
		if (i-t.home(t.slots[i].key))&mask >= (i-hole)&mask {
			t.slots[hole], hole = t.slots[i], i
		}
	}
	t.slots[hole] = halfSlot{}
	t.count--
}

// sweep shows visit every half, a few of them twice. If visit reports true, it has deleted or replaced that one.
func (t *halfTable) sweep(visit func(key uint64, h waitingHalf) (changed bool)) {
	before := t.count
	for i := range t.slots {
		for !t.slots[i].isEmpty() && visit(t.slots[i].key, t.slots[i].waitingHalf) {
			continue
		}
	}
	if len(t.slots) > leastSlots && before < len(t.slots)/8 {
		t.resize(len(t.slots) / 2)
	}
}
