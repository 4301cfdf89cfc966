// Package hotring is a hash table for keys that are read under skew, after Chen et al., "HotRing:
// A Hotspot-Aware In-Memory Key-Value Store" (FAST 2020).
//
// Each bucket is a ring in the order of (tag, key), so a search can start anywhere and a miss ends
// early. It starts at the head, which moves to the hot item. Reads take no lock, and write nothing
// while the head is right. Updates are compare-and-swaps.
//
// Two things differ from the paper. Each ring has a permanent origin, which is less than every item,
// so that no update ever meets an empty ring, and a search for a key before the head can skip to it.
// And there is no rehash: the tables here have a known bound.
package hotring

import (
	"cmp"
	"iter"
	"sync/atomic"
)

// Table maps keys to values that never change. It is safe for concurrent use.
type Table[K cmp.Ordered, V any] struct {
	hash     func(K) uint64
	strategy Strategy
	rings    []ring[K, V]

	_    [64]byte // keeps the writes below off the cache line that every read needs
	size atomic.Int64
	hand atomic.Uint64 // the ring that Evict looks at next
}

type ring[K cmp.Ordered, V any] struct {
	// head is only a hint. It may be nil, or dead.
	head atomic.Pointer[item[K, V]]
	// origin points to the least item. A nil pointer leads back here.
	origin atomic.Pointer[item[K, V]]
	// sampling is how many more accesses are to be counted.
	sampling atomic.Int32
}

// An item is deleted in three steps, of which any goroutine may take the last two: dead is set; a
// marker is put behind it, which makes every insertion there fail; and both are unlinked.
type item[K cmp.Ordered, V any] struct {
	tag        uint32
	marker     bool
	dead, used atomic.Bool
	count      atomic.Uint32
	next       atomic.Pointer[item[K, V]]
	key        K
	value      V
}

// compare looks at keys only if the tags are equal, which for different keys is rare.
func (it *item[K, V]) compare(tag uint32, key K) int {
	switch {
	case it.tag != tag:
		return cmp.Compare(it.tag, tag)
	case it.key == key:
		return 0
	}
	return cmp.Compare(it.key, key)
}

// New returns a table with a fixed number of rings. It holds any number of items, ever more slowly.
func New[K cmp.Ordered, V any](rings int, hash func(K) uint64, strategy Strategy) *Table[K, V] {
	return &Table[K, V]{hash: hash, strategy: strategy, rings: make([]ring[K, V], max(rings, 1))}
}

func (t *Table[K, V]) locate(key K) (*ring[K, V], uint32) {
	h := t.hash(key)
	return &t.rings[(h>>32)*uint64(len(t.rings))>>32], uint32(h)
}

// Len is the number of items.
func (t *Table[K, V]) Len() int { return int(t.size.Load()) }

// Get returns a key's value.
func (t *Table[K, V]) Get(key K) (value V, ok bool) {
	r, tag := t.locate(key)
	head := r.head.Load()
	it := head
	if head == nil || head.dead.Load() || head.tag != tag || head.key != key {
		it = r.search(head, tag, key)
		if it == nil {
			return value, false
		}
	}
	if !it.used.Load() {
		it.used.Store(true)
	}
	if it != head || r.sampling.Load() > 0 {
		r.follow(t.strategy, it)
	}
	return it.value, true
}

func (r *ring[K, V]) search(head *item[K, V], tag uint32, key K) *item[K, V] {
	it := head
	if head == nil || head.dead.Load() || head.compare(tag, key) > 0 {
		it = r.origin.Load()
	}
	for ; it != nil; it = it.next.Load() {
		if it.marker {
			continue
		}
		if order := it.compare(tag, key); order == 0 && !it.dead.Load() {
			return it
		} else if order > 0 {
			break
		}
	}
	return nil
}

// Add stores a value unless the key has one. It returns the key's value, and whether that is the new one.
func (t *Table[K, V]) Add(key K, value V) (V, bool) {
	r, tag := t.locate(key)
	fresh := &item[K, V]{tag: tag, key: key, value: value}
	for {
		link, at := r.place(tag, key)
		if at != nil && at.compare(tag, key) == 0 {
			return at.value, false
		}
		fresh.next.Store(at)
		if link.CompareAndSwap(at, fresh) {
			t.size.Add(1)
			return value, true
		}
	}
}

// place returns the first living item that is not less than the key, and the pointer that leads to
// it. It unlinks the dead on its way.
func (r *ring[K, V]) place(tag uint32, key K) (link *atomic.Pointer[item[K, V]], at *item[K, V]) {
	for link = &r.origin; ; {
		at = link.Load()
		switch {
		case at == nil:
			return link, nil
		case at.marker: // the item that link belongs to is on its way out
			link = &r.origin
		case at.dead.Load():
			if next := at.next.Load(); next != nil && next.marker {
				link.CompareAndSwap(at, next.next.Load())
			} else {
				marker := &item[K, V]{marker: true}
				marker.next.Store(next)
				at.next.CompareAndSwap(next, marker)
			}
		case at.compare(tag, key) >= 0:
			return link, at
		default:
			link = &at.next
		}
	}
}

// Delete removes a key, and reports whether it was there.
func (t *Table[K, V]) Delete(key K) bool {
	r, tag := t.locate(key)
	it := r.search(nil, tag, key)
	return it != nil && t.remove(r, it)
}

func (t *Table[K, V]) remove(r *ring[K, V], it *item[K, V]) bool {
	if !it.dead.CompareAndSwap(false, true) {
		return false
	}
	t.size.Add(-1)
	r.place(it.tag, it.key)
	r.head.CompareAndSwap(it, nil)
	return true
}

// Evict removes one item, unless there is none. As in the CLOCK algorithm, an item that was read
// since the hand last came by is spared.
func (t *Table[K, V]) Evict() {
	for t.Len() > 0 {
		r := &t.rings[t.hand.Add(1)%uint64(len(t.rings))]
		for it := range r.items {
			if it.used.Load() {
				it.used.Store(false)
			} else if t.remove(r, it) {
				return
			}
		}
	}
}

// All yields every item that is there for the whole of the call, and maybe others.
func (t *Table[K, V]) All() iter.Seq2[K, V] {
	return func(yield func(K, V) bool) {
		for i := range t.rings {
			for it := range t.rings[i].items {
				if !yield(it.key, it.value) {
					return
				}
			}
		}
	}
}

func (r *ring[K, V]) items(yield func(*item[K, V]) bool) {
	for it := r.origin.Load(); it != nil; it = it.next.Load() {
		if !it.marker && !it.dead.Load() && !yield(it) {
			return
		}
	}
}
