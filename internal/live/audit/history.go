package audit

import (
	"time"

	"github.com/zeebo/xxh3"
	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/tailbatch/tailbatch/internal/status"
)

const (
	// An entry is a fingerprint, a count of spans, and the number of a Fate. With 44 bits of
	// an id's hash in all, two million entries give a wrong answer once in eight million times.
	fieldBits = 12
	mostField = 1<<fieldBits - 1
	// A lookup scans one of the shelves of each block.
	shelves = 16

	entryBytes, fateBytes = 8, 160
	mostBlockBytes        = 128 << 10
)

// Event is what an entry counts spans for.
type Event uint8

// A span is Received once, and may be Recalled or Lost afterwards. It is Doubted if a backend rejected some spans of its request, without saying which.
const (
	Received Event = iota
	Recalled
	Lost
	Doubted
)

// Fate is what many traces have in common.
type Fate struct {
	Tenant uint64
	State  status.TraceState
	// Policies has their names, with a NUL between them.
	Policies, KeptBy, Cause string
	Event                   Event
	Linked, Capped, Partial bool
	Budget                  status.Budget
}

// History remembers what became of traces long after their spans and verdicts have gone, in 8 bytes each.
// It is written for every trace and read only for a person, so it is a log, which a lookup scans. It is not safe for concurrent use.
//
// Invariant: it has every entry since Since, and takes at most its limit and one block.
type History struct {
	// Since is when it began, or else the oldest block did if it Forgot any.
	Since  time.Time
	Forgot bool

	limit, bytes int
	blocks       []*historyBlock
	// numbers has the fates of the last block, and last the number that was used last.
	numbers map[Fate]uint64
	last    uint64
}

type historyBlock struct {
	began   time.Time
	shelves [shelves][]uint64
	fates   []Fate
	bytes   int
}

// NewHistory returns an empty one, which takes memory only as it fills.
func NewHistory(now time.Time, limit int) *History {
	return &History{Since: now, limit: limit, numbers: map[Fate]uint64{}}
}

// Resize takes effect with the next block.
func (h *History) Resize(limit int) { h.limit = limit }

func splitID(id pcommon.TraceID) (shelf int, fingerprint uint64) {
	hash := xxh3.Hash(id[:])
	return int(hash % shelves), hash >> (2 * fieldBits)
}

// Add notes some spans of a trace, or none.
func (h *History) Add(now time.Time, id pcommon.TraceID, fate *Fate, spans int64) {
	shelf, fingerprint := splitID(id)
	for more := true; more; more = spans > 0 {
		b, count := h.open(now, shelf), min(spans, mostField)
		b.shelves[shelf] = append(b.shelves[shelf], fingerprint<<(2*fieldBits)|uint64(count)<<fieldBits|h.number(b, fate))
		spans -= count
	}
}

// open returns a block with room for an entry and a fate.
func (h *History) open(now time.Time, shelf int) *historyBlock {
	size := min(max(h.limit/16, 4<<10), mostBlockBytes)
	if n := len(h.blocks); n > 0 {
		if b := h.blocks[n-1]; len(b.shelves[shelf]) < cap(b.shelves[shelf]) && b.bytes < 2*size && len(b.fates) <= mostField {
			return b
		}
	}
	b, entries := &historyBlock{began: now, bytes: size}, make([]uint64, size/entryBytes)
	for i, n := 0, len(entries)/shelves; i < shelves; i++ {
		b.shelves[i] = entries[i*n : i*n : (i+1)*n]
	}
	clear(h.numbers)
	h.blocks, h.bytes = append(h.blocks, b), h.bytes+size
	for h.bytes > h.limit && len(h.blocks) > 1 {
		h.bytes -= h.blocks[0].bytes
		h.blocks[0], h.blocks = nil, h.blocks[1:]
		h.Since, h.Forgot = h.blocks[0].began, true
	}
	return b
}

func (h *History) number(b *historyBlock, fate *Fate) uint64 {
	if h.last < uint64(len(b.fates)) && b.fates[h.last] == *fate {
		return h.last
	}
	var found bool
	h.last, found = h.numbers[*fate]
	if !found {
		h.last, b.fates = uint64(len(b.fates)), append(b.fates, *fate)
		bytes := fateBytes + len(fate.Policies) + len(fate.Cause)
		h.numbers[*fate], b.bytes, h.bytes = h.last, b.bytes+bytes, h.bytes+bytes
	}
	return h.last
}

// Find calls each with every entry of an id, oldest first.
func (h *History) Find(id pcommon.TraceID, each func(fate *Fate, spans int64)) {
	shelf, fingerprint := splitID(id)
	for _, b := range h.blocks {
		for _, entry := range b.shelves[shelf] {
			if entry>>(2*fieldBits) == fingerprint {
				each(&b.fates[entry&mostField], int64(entry>>fieldBits&mostField))
			}
		}
	}
}
