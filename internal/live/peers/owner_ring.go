package peers

import (
	"encoding/binary"
	"maps"
	"slices"

	"github.com/zeebo/xxh3"
)

// Slots is how many parts the hashes of traces are divided into. Every node must have the same number.
const Slots = 1024

// AssignSlots gives each to a member by rendezvous hashing, so that a member which comes or goes moves only its own.
func AssignSlots(members []uint64) (owners [Slots]uint64) {
	var best [Slots]uint64
	for _, member := range members {
		for slot := range best {
			if weight := mix(member, uint64(slot)); weight >= best[slot] {
				best[slot], owners[slot] = weight, member
			}
		}
	}
	return owners
}

// ownerRing has the owners of traces' briefs.
type ownerRing struct {
	// hash is of the members' runs and the log's epoch. It is 0 only before the first update.
	hash  uint32
	epoch uint64
	// runs has the number of each member's.
	runs   map[uint64]uint64
	owners [Slots]uint64
}

func mix(a, b uint64) uint64 {
	var both [16]byte
	binary.LittleEndian.PutUint64(both[:], a)
	binary.LittleEndian.PutUint64(both[8:], b)
	return xxh3.Hash(both[:])
}

func (r *ownerRing) has(id uint64) bool {
	_, found := r.runs[id]
	return found
}

// update returns nil if nothing has changed, and otherwise the slots whose owner may lack what was sent so far.
// gone says that a run has ended, or the log.
func (r *ownerRing) update(fleet *Fleet) (moved *[Slots]bool, gone bool) {
	sum := mix(0, fleet.Log.Place.Epoch)
	for run := range fleet.Runs {
		sum += mix(run.ID, run.Number)
	}
	hash := max(uint32(sum), 1)
	if hash == r.hash {
		return nil, false
	}
	old := *r
	*r = ownerRing{hash: hash, epoch: fleet.Log.Place.Epoch, runs: map[uint64]uint64{}}
	for run := range fleet.Runs {
		r.runs[run.ID] = run.Number
	}
	r.owners = AssignSlots(slices.Collect(maps.Keys(r.runs)))
	ended := func(id uint64) bool { return r.epoch != old.epoch || !r.has(id) || r.runs[id] != old.runs[id] }
	moved = new([Slots]bool)
	for slot, was := range old.owners {
		moved[slot] = r.owners[slot] != was || ended(was)
	}
	for id := range old.runs {
		gone = gone || ended(id)
	}
	return moved, gone
}
