package decide

import (
	"bytes"
	"cmp"
	"hash/maphash"
	"iter"
	"slices"

	"github.com/tailbatch/tailbatch/internal/evidence"
)

const minBuckets = 64

var tableSeed = maphash.MakeSeed()

// traceTable finds traces by key, through chains that run through the traces themselves. It takes about
// 30 bytes a trace. A map, under the window's constant turnover, takes over 100, and never shrinks.
type traceTable struct {
	// buckets has a power of two of them.
	buckets []*trace
	size    int
}

func newTraceTable() traceTable { return traceTable{buckets: make([]*trace, minBuckets)} }

func (m *traceTable) bucket(key evidence.TraceKey) **trace {
	return &m.buckets[maphash.Comparable(tableSeed, key)&uint64(len(m.buckets)-1)]
}

func (m *traceTable) get(key evidence.TraceKey) *trace {
	t := *m.bucket(key)
	for t != nil && t.key != key {
		t = t.next
	}
	return t
}

// add takes a trace whose key is not there yet.
func (m *traceTable) add(t *trace) {
	m.insert(t)
	m.size++
	if m.size > len(m.buckets)/2 {
		m.resize(2 * len(m.buckets))
	}
}

func (m *traceTable) insert(t *trace) {
	bucket := m.bucket(t.key)
	t.next, *bucket = *bucket, t
}

// remove reports whether t itself was there.
func (m *traceTable) remove(t *trace) bool {
	link := m.bucket(t.key)
	for ; *link != t; link = &(*link).next {
		if *link == nil {
			return false
		}
	}
	*link, t.next = t.next, nil
	m.size--
	if m.size < len(m.buckets)/8 && len(m.buckets) > minBuckets {
		m.resize(len(m.buckets) / 2)
	}
	return true
}

func (m *traceTable) resize(buckets int) {
	old := *m
	m.buckets = make([]*trace, buckets)
	for t := range old.all() {
		m.insert(t)
	}
}

// all yields every trace. The loop must not add or remove any.
func (m *traceTable) all() iter.Seq[*trace] {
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
func (m *traceTable) sorted() []*trace {
	return slices.SortedFunc(m.all(), func(a, b *trace) int {
		return cmp.Or(bytes.Compare(a.key.ID[:], b.key.ID[:]), cmp.Compare(a.key.Tenant, b.key.Tenant))
	})
}
