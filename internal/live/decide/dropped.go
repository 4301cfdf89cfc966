package decide

import (
	"hash/maphash"
	"slices"
	"time"

	"github.com/tailbatch/tailbatch/internal/evidence"
	"github.com/tailbatch/tailbatch/internal/memory"
)

// droppedFilter remembers, in under 6 bytes each, the traces whose spans left with no evidence, so that a later keep
// can be counted as partial. It is wrong about once in 10^8 times, and has at most a sixteenth of the memory.
type droppedFilter struct {
	account *memory.Account
	// tables are oldest first. Each has fingerprints, by open addressing.
	tables []droppedTable
}

type droppedTable struct {
	slots []uint32
	used  int
	// last is when it was last added to.
	last time.Duration
}

// find returns key's slot, or the empty one where it belongs.
func (t *droppedTable) find(hash uint64) (slot *uint32, fingerprint uint32) {
	fingerprint = max(uint32(hash), 1)
	for i := int(hash >> 32 * uint64(len(t.slots)) >> 32); ; i = (i + 1) % len(t.slots) {
		slot = &t.slots[i]
		if *slot == 0 || *slot == fingerprint {
			return slot, fingerprint
		}
	}
}

func (d *droppedFilter) add(now time.Duration, key evidence.TraceKey) {
	if n := len(d.tables); n == 0 || d.tables[n-1].used >= len(d.tables[n-1].slots)*3/4 {
		bytes := min(d.account.Limit()/128, 256<<10) &^ 3
		if n > 0 && ((n+1)*bytes > d.account.Limit()/16 || !d.account.Spare(bytes)) {
			d.forgetOldest()
		}
		d.account.Force(bytes)
		d.tables = append(d.tables, droppedTable{slots: make([]uint32, bytes/4)})
	}
	t := &d.tables[len(d.tables)-1]
	slot, fingerprint := t.find(maphash.Comparable(tableSeed, key))
	*slot, t.used, t.last = fingerprint, t.used+1, now
}

func (d *droppedFilter) has(key evidence.TraceKey) bool {
	hash := maphash.Comparable(tableSeed, key)
	return slices.ContainsFunc(d.tables, func(t droppedTable) bool {
		slot, _ := t.find(hash)
		return *slot != 0
	})
}

// forget lets go of the tables that have had nothing new since a time.
func (d *droppedFilter) forget(before time.Duration) {
	for len(d.tables) > 0 && d.tables[0].last <= before {
		d.forgetOldest()
	}
}

func (d *droppedFilter) forgetOldest() {
	d.account.Release(4 * len(d.tables[0].slots))
	d.tables = slices.Delete(d.tables, 0, 1)
}
