package hotring

import "math/rand/v2"

// Strategy is how a ring's head finds the hot item.
type Strategy uint8

const (
	// Random moves the head to the item of every Rth access. It reacts fast, and can only follow one hot item.
	Random Strategy = iota
	// Sampling counts a ring's accesses for a while, and moves the head to where they cost least.
	Sampling
)

const (
	// period is R: one in so many accesses that miss the head may move it. The paper has 5, but it
	// counts per thread, and here a move invalidates the ring for the other cores.
	period = 32
	// samplesPerItem sets the length of a round of sampling by the length of the ring.
	samplesPerItem = 4
)

// follow notes an access that missed the head, or that falls in a round of sampling.
func (r *ring[K, V]) follow(strategy Strategy, it *item[K, V]) {
	switch {
	case r.sampling.Load() > 0:
		it.count.Add(1)
		if r.sampling.Add(-1) == 0 {
			r.settle()
		}
	case r.head.Load() == nil:
		r.head.CompareAndSwap(nil, it)
	case rand.Uint32()%period != 0:
	case strategy == Random:
		r.head.Store(it)
	default:
		var length int32
		for range r.items {
			length++
		}
		r.sampling.Store(samplesPerItem * length)
	}
}

// settle ends a round of sampling.
func (r *ring[K, V]) settle() {
	items, counts := make([]*item[K, V], 0, 16), make([]uint32, 0, 16)
	for it := range r.items {
		items, counts = append(items, it), append(counts, it.count.Swap(0))
	}
	if len(items) > 0 {
		r.head.Store(items[cheapest(counts)])
	}
}

// cheapest returns the t that minimises the sum over i of counts[i] * ((i - t) mod k).
func cheapest(counts []uint32) int {
	var total int64
	for _, n := range counts {
		total += int64(n)
	}
	// A step of the head brings every item one nearer, and puts the one that it leaves k further.
	var cost, least int64
	best := 0
	for t := 1; t < len(counts); t++ {
		cost += int64(len(counts))*int64(counts[t-1]) - total
		if cost < least {
			best, least = t, cost
		}
	}
	return best
}
