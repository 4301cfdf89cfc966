package decide

import (
	"bytes"
	"cmp"
	"hash/maphash"
	"iter"
	"slices"

	"github.com/tailbatch/tailbatch/internal/wire"
)

const minBuckets = 64

var tableSeed = maphash.MakeSeed()

// table finds traces by key, through chains that run through the traces themselves. It takes about
// 20 bytes a trace. A map, under the window's constant turnover, takes over 100, and never shrinks.
type table struct {
	// buckets has a power of two of them.
	buckets []*trace
	size    int
}

func newTable() table { return table{buckets: make([]*trace, minBuckets)} }

// link returns the pointer to key's trace, or the nil that ends its chain.
func (m *table) link(key wire.Key) **trace {
	link := &m.buckets[maphash.Comparable(tableSeed, key)&uint64(len(m.buckets)-1)]
	for *link != nil && (*link).key != key {
		link = &(*link).next
	}
	return link
}

func (m *table) get(key wire.Key) *trace { return *m.link(key) }

// add takes a trace whose key is not there yet.
func (m *table) add(t *trace) {
	*m.link(t.key) = t
	if m.size++; m.size > len(m.buckets) {
		m.resize(2 * len(m.buckets))
	}
}

// remove reports whether t itself was there.
func (m *table) remove(t *trace) bool {
	link := m.link(t.key)
	if *link != t {
		return false
	}
	*link, t.next = t.next, nil
	if m.size--; m.size < len(m.buckets)/4 && len(m.buckets) > minBuckets {
		m.resize(len(m.buckets) / 2)
	}
	return true
}

func (m *table) resize(buckets int) {
	old := *m
	m.buckets = make([]*trace, buckets)
	for t := range old.all() {
		t.next = nil
		*m.link(t.key) = t
	}
}

// all yields every trace. The loop must not add or remove any.
func (m *table) all() iter.Seq[*trace] {
	return func(yield func(*trace) bool) {
		for _, t := range m.buckets {
			for t != nil {
				next := t.next
				if !yield(t) {
					return
				}
				t = next
			}
		}
	}
}

// sorted returns every trace, in an order that does not depend on the table's seed.
func (m *table) sorted() []*trace {
	return slices.SortedFunc(m.all(), func(a, b *trace) int {
		return cmp.Or(bytes.Compare(a.key.ID[:], b.key.ID[:]), cmp.Compare(a.key.Tenant, b.key.Tenant))
	})
}
