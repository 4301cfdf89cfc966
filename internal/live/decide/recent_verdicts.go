package decide

import (
	"hash/maphash"
	"math"
	"time"

	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/tailbatch/tailbatch/internal/evidence"
	"github.com/tailbatch/tailbatch/internal/memory"
)

const (
	recordsPerChunk = 256
	// timeUnit lets 32 bits last 13 years.
	timeUnit = 100 * time.Millisecond
	// maxAge is how long before this run a verdict can have been told.
	maxAge = 30 * 24 * time.Hour
)

// packedRecord is a verdictRecord in 48 bytes, with no pointer. next is the index of the next in its bucket, plus one.
type packedRecord struct {
	id                                 pcommon.TraceID
	threshold                          uint64
	told, decided, spans, reason, next uint32
}

func (r *packedRecord) toldAt() time.Duration { return time.Duration(r.told)*timeUnit - maxAge }

// recentVerdicts is a hash table of records, outside the heap, at recordCost bytes each.
//
// Invariant: the records are dense, and those that are untold come last, so no outbox is needed however long the log is away.
type recentVerdicts struct {
	account    *memory.Account
	chunks     []memory.OffHeap[packedRecord]
	size, told int
	// buckets has a power of two of them, and 0.5 to 2 records for each.
	buckets []uint32
	reasons reasons
	// cursor is where sweep goes on, downwards.
	cursor int
}

func newRecentVerdicts(account *memory.Account) recentVerdicts {
	return recentVerdicts{account: account, buckets: make([]uint32, minBuckets), reasons: reasons{account: account, index: map[reason]uint32{}}}
}

func (m *recentVerdicts) at(i int) *packedRecord {
	return &m.chunks[i/recordsPerChunk].Items[i%recordsPerChunk]
}

func (m *recentVerdicts) key(i int) evidence.TraceKey {
	return evidence.TraceKey{Tenant: m.reasons.all[m.at(i).reason].tenant, ID: m.at(i).id}
}

// link returns the pointer to key's record, or the 0 that ends its bucket.
func (m *recentVerdicts) link(key evidence.TraceKey) *uint32 {
	link := &m.buckets[maphash.Comparable(tableSeed, key)&uint64(len(m.buckets)-1)]
	for *link != 0 && m.key(int(*link-1)) != key {
		link = &m.at(int(*link - 1)).next
	}
	return link
}

func (m *recentVerdicts) get(key evidence.TraceKey) (p verdictRecord) {
	if i := int(*m.link(key)); i > 0 {
		p = m.read(i - 1)
	}
	return p
}

func (m *recentVerdicts) read(i int) verdictRecord {
	r := m.at(i)
	record := verdictRecord{
		reason: m.reasons.all[r.reason].reason, threshold: r.threshold, spans: uint64(r.spans),
		toldAt: r.toldAt(), decidedAt: time.Duration(r.decided) * timeUnit, state: recordStored,
	}
	if i >= m.told {
		record.state = recordUntold
	}
	return record
}

func (m *recentVerdicts) put(key evidence.TraceKey, p *verdictRecord) {
	p.tenant = key.Tenant
	link := m.link(key)
	r := packedRecord{
		id: key.ID, threshold: p.threshold, spans: uint32(min(p.spans, math.MaxUint32)), reason: m.reasons.use(&p.reason),
		told: uint32((max(p.toldAt+maxAge, 0) + timeUnit - 1) / timeUnit), decided: uint32((p.decidedAt + timeUnit - 1) / timeUnit),
	}
	i := int(*link) - 1
	if i >= 0 {
		r.next = m.at(i).next
		m.reasons.drop(m.at(i).reason)
	} else {
		m.account.Force(recordCost)
		if m.size == len(m.chunks)*recordsPerChunk {
			m.chunks = append(m.chunks, memory.MakeOffHeap[packedRecord](recordsPerChunk))
		}
		i = m.size
		m.size++
		*link = uint32(m.size)
	}
	*m.at(i) = r
	m.setUntold(i, p.state == recordUntold)
	m.fit()
}

func (m *recentVerdicts) hasUntold() bool { return m.told < m.size }

// setUntold returns the record's new index.
func (m *recentVerdicts) setUntold(i int, untold bool) int {
	switch {
	case untold && i < m.told:
		m.told--
		return m.swap(i, m.told)
	case !untold && i >= m.told:
		m.told++
		return m.swap(i, m.told-1)
	}
	return i
}

// swap returns j.
func (m *recentVerdicts) swap(i, j int) int {
	if i != j {
		a, b := m.key(i), m.key(j)
		*m.link(a) = m.at(i).next
		*m.link(b) = m.at(j).next
		*m.at(i), *m.at(j) = *m.at(j), *m.at(i)
		m.insert(i)
		m.insert(j)
	}
	return j
}

func (m *recentVerdicts) insert(i int) {
	m.at(i).next = 0
	*m.link(m.key(i)) = uint32(i + 1)
}

func (m *recentVerdicts) remove(i int) {
	i = m.swap(m.setUntold(i, true), m.size-1)
	*m.link(m.key(i)) = m.at(i).next
	m.reasons.drop(m.at(i).reason)
	m.account.Release(recordCost)
	m.size--
	if m.size%recordsPerChunk == 0 {
		m.chunks[len(m.chunks)-1].Free()
		m.chunks = m.chunks[:len(m.chunks)-1]
	}
}

func (m *recentVerdicts) fit() {
	n := len(m.buckets)
	for m.size > 2*n {
		n *= 2
	}
	for m.size < n/2 && n > minBuckets {
		n /= 2
	}
	if n != len(m.buckets) {
		m.buckets = make([]uint32, n)
		for i := range m.size {
			m.insert(i)
		}
	}
}

// retell makes the records from some sources untold.
func (m *recentVerdicts) retell(again func(source) bool) {
	for i := m.told - 1; i >= 0; i-- {
		if again(m.reasons.all[m.at(i).reason].source) {
			m.setUntold(i, true)
		}
	}
}

// sweep looks at a share of the records, and forgets those that are over.
func (m *recentVerdicts) sweep(share float64, over func(key evidence.TraceKey, toldAt time.Duration, from source) bool) {
	for n := min(int(share*float64(m.size))+recordsPerChunk, m.size); n > 0; n-- {
		m.cursor--
		if m.cursor < 0 || m.cursor >= m.size {
			m.cursor = m.size - 1
		}
		if r := m.at(m.cursor); over(m.key(m.cursor), r.toldAt(), m.reasons.all[r.reason].source) {
			m.remove(m.cursor)
		}
	}
	m.fit()
}

func (m *recentVerdicts) free() {
	for i := range m.chunks {
		m.chunks[i].Free()
	}
	*m = newRecentVerdicts(m.account)
}

// reasons numbers those that some record uses.
type reasons struct {
	account *memory.Account
	index   map[reason]uint32
	all     []*usedReason
	unused  []uint32
	// last saves the hashing where one reason comes many times in a row.
	last uint32
}

type usedReason struct {
	reason
	users int
}

func (s *reasons) use(r *reason) uint32 {
	if int(s.last) >= len(s.all) || s.all[s.last] == nil || s.all[s.last].reason != *r {
		var found bool
		s.last, found = s.index[*r]
		if !found {
			s.account.Force(reasonCost + len(r.policies))
			if len(s.unused) == 0 {
				s.unused, s.all = append(s.unused, uint32(len(s.all))), append(s.all, nil)
			}
			s.last, s.unused = s.unused[len(s.unused)-1], s.unused[:len(s.unused)-1]
			s.index[*r], s.all[s.last] = s.last, &usedReason{reason: *r}
		}
	}
	s.all[s.last].users++
	return s.last
}

func (s *reasons) drop(number uint32) {
	r := s.all[number]
	r.users--
	if r.users == 0 {
		delete(s.index, r.reason)
		s.all[number], s.unused = nil, append(s.unused, number)
		s.account.Release(reasonCost + len(r.policies))
	}
}
