package decide

import (
	"hash/maphash"
	"math"
	"time"

	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/tailbatch/tailbatch/internal/evidence"
	"github.com/tailbatch/tailbatch/internal/memory"
	"github.com/tailbatch/tailbatch/internal/policy"
	"github.com/tailbatch/tailbatch/internal/wire"
)

// verdictRecord is what is remembered of a trace: its last verdict, if it has had one, and this node's own evidence.
type verdictRecord struct {
	reason
	threshold uint64
	// spans counts those that this node received.
	spans uint64
	// told is when the fleet was last told of the verdict, and decided when it took effect here, or 0 if that was in an earlier run.
	told, decided time.Duration
	// untold: it is yet to be published. found: it is in memory.
	untold, found bool
}

// reason is the part of a past that many traces have in common, and that is stored once for all of them.
type reason struct {
	tenant, rule uint64
	// known are the leaves that a Pass knew of, and own those of this node's spans. A final verdict needs neither.
	known, own evidence.Conditions
	// policies has two bytes for each index.
	policies, author       string
	witnesses              witnesses
	round, cause, followed uint16
	// budget is the one that had no room for a trace which is not kept.
	budget       policy.BudgetNumber
	kind         evidence.Kind
	gate         gate
	linked, lost bool
	// mine: this node wrote it, and repeats it if the log is lost. unheard: it has yet to come back from the log.
	mine, unheard bool
	// aged: others heard it well before told, and so will forget it sooner.
	aged bool
	// byID: every node with these policies works it out for itself, so it is not published.
	byID bool
	// silent: it is a keep that nobody objected to. Each node that has spans makes it, and publishes it only if asked.
	silent bool
}

func (r *reason) isFinal() bool { return r.kind == evidence.Keep || r.kind == evidence.Veto }

// isNews reports whether leaves are enough to open a round.
func (r *reason) isNews(leaves evidence.Conditions) bool {
	return r.kind == evidence.Undecided || !r.known.HasAll(&leaves)
}

// isKeptByChance reports whether its spans are stamped as standing for others.
func (p *verdictRecord) isKeptByChance() bool {
	return p.kind == evidence.Keep && evidence.GivesOdds(p.threshold)
}

func (p *verdictRecord) verdict() (v evidence.Verdict) {
	v.Kind, v.Threshold = p.kind, p.threshold
	for i := 0; i < len(p.policies); i += 2 {
		v.Policies = append(v.Policies, uint16(p.policies[i])<<8|uint16(p.policies[i+1]))
	}
	return v
}

func (p *verdictRecord) outcome(id pcommon.TraceID) Outcome {
	return Outcome{ID: id, Verdict: p.verdict(), Cause: p.cause, Rule: p.rule}
}

func (p *verdictRecord) message(key evidence.TraceKey) wire.TraceVerdict {
	return wire.TraceVerdict{Key: key, Round: p.round, Verdict: p.verdict(), Cause: p.cause, Linked: p.linked, Conditions: p.known, Rule: p.rule}
}

func pastOf(v *wire.TraceVerdict, now time.Duration) verdictRecord {
	var policies []byte
	for _, index := range v.Verdict.Policies {
		policies = append(policies, byte(index>>8), byte(index))
	}
	return verdictRecord{
		reason:    reason{policies: string(policies), known: v.Conditions, round: v.Round, cause: v.Cause, kind: v.Verdict.Kind, linked: v.Linked, rule: v.Rule},
		threshold: v.Verdict.Threshold, told: now, decided: now,
	}
}

const (
	recordsPerChunk = 256
	// timeUnit lets 32 bits last 13 years.
	timeUnit = 100 * time.Millisecond
	// maxAge is how long before this run a verdict can have been told.
	maxAge = 30 * 24 * time.Hour
)

// record is a past in 48 bytes, with no pointer. next is the index of the next in its bucket, plus one.
type record struct {
	id                                 pcommon.TraceID
	threshold                          uint64
	told, decided, spans, reason, next uint32
}

func (r *record) toldAt() time.Duration { return time.Duration(r.told)*timeUnit - maxAge }

// recentVerdicts is a hash table of pasts, outside the heap, at recordCost bytes each.
//
// Invariant: the records are dense, and those that are untold come last, so no outbox is needed however long the log is away.
type recentVerdicts struct {
	account    *memory.Account
	chunks     []memory.OffHeap[record]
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

func (m *recentVerdicts) at(i int) *record {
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
	return verdictRecord{
		reason: m.reasons.all[r.reason].reason, threshold: r.threshold, spans: uint64(r.spans),
		told: r.toldAt(), decided: time.Duration(r.decided) * timeUnit, untold: i >= m.told, found: true,
	}
}

func (m *recentVerdicts) put(key evidence.TraceKey, p *verdictRecord) {
	p.tenant = key.Tenant
	link := m.link(key)
	r := record{
		id: key.ID, threshold: p.threshold, spans: uint32(min(p.spans, math.MaxUint32)), reason: m.reasons.use(&p.reason),
		told: uint32((max(p.told+maxAge, 0) + timeUnit - 1) / timeUnit), decided: uint32((p.decided + timeUnit - 1) / timeUnit),
	}
	i := int(*link) - 1
	if i >= 0 {
		r.next = m.at(i).next
		m.reasons.drop(m.at(i).reason)
	} else {
		m.account.Force(recordCost)
		if m.size == len(m.chunks)*recordsPerChunk {
			m.chunks = append(m.chunks, memory.MakeOffHeap[record](recordsPerChunk))
		}
		i, m.size, *link = m.size, m.size+1, uint32(m.size+1)
	}
	*m.at(i) = r
	m.setUntold(i, p.untold)
	m.fit()
}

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

// retell makes some pasts untold.
func (m *recentVerdicts) retell(again func(*reason) bool) {
	for i := m.told - 1; i >= 0; i-- {
		if again(&m.reasons.all[m.at(i).reason].reason) {
			m.setUntold(i, true)
		}
	}
}

// sweep looks at a share of the records, and forgets those that are over.
func (m *recentVerdicts) sweep(share float64, over func(key evidence.TraceKey, told time.Duration, byID bool) bool) {
	for n := min(int(share*float64(m.size))+recordsPerChunk, m.size); n > 0; n-- {
		m.cursor--
		if m.cursor < 0 || m.cursor >= m.size {
			m.cursor = m.size - 1
		}
		if r := m.at(m.cursor); over(m.key(m.cursor), r.toldAt(), m.reasons.all[r.reason].byID) {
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
