package recall

import (
	"errors"
	"slices"
	"time"
	"unsafe"

	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/tailbatch/tailbatch/internal/evidence"
	"github.com/tailbatch/tailbatch/internal/live/decide"
	"github.com/tailbatch/tailbatch/internal/live/export"
	"github.com/tailbatch/tailbatch/internal/memory"
)

const (
	lookupCost = int(unsafe.Sizeof(lookup{}))
	claimCost  = int(unsafe.Sizeof(claim{}))
	// A disk that takes hangsAfter over one Work counts as failing.
	hangsAfter = 5 * time.Second
)

// Config describes a Queue.
type Config struct {
	Limits
	// Started is the time of day when the core's clock was 0.
	Started time.Time
	// TTL is how long the Decider remembers that it has dropped spans of a trace.
	TTL time.Duration
}

// Queue is what waits for the disk. It is a decide.Archive, and is not safe for concurrent use.
//
// Invariants: a lookup comes after every batch that was dropped before it. Beyond its allowances it has only what it has
// borrowed from the account, and the window can have that back at once.
type Queue struct {
	config  Config
	account *memory.Account
	// Decider and Returns take the answers. The former needs the Queue in order to be made, so set it afterwards.
	Decider decide.Recall
	Returns *Returns

	// bytes is what the batches take, and lookups counts those that wait.
	allowance, bytes, borrowed, lookups int
	// filling has this tick's batches, and asked its lookups.
	filling []*step
	asked   []lookup
	steps   []*step
	// busy says that a Work is out, since when the last began.
	busy bool
	// stopped: the core may be gone, so answers go nowhere.
	stopped    bool
	now, began time.Duration

	disk DiskStats
	// overflow counts the spans that found no room, and gap is when that last happened, in Unix milliseconds.
	overflow, gap, unasked int64
}

// step is a batch to write, or lookups.
type step struct {
	batch   *Batch
	lookups []lookup
	bytes   int
	// answer, if set, takes them back.
	answer func([]lookup)
}

// NewQueue returns an empty one. Batches, lookups and its Returns each have an allowance: a sixteenth of the account's limit, and 1 to 32 MiB, on top of it.
func NewQueue(c Config, account *memory.Account, exports *export.Queue, taken Taken) *Queue {
	allowance := min(max(account.Limit()/16, 1<<20), 32<<20)
	return &Queue{config: c, account: account, allowance: allowance, began: -time.Hour, Returns: &Returns{exports: exports, taken: taken, allowance: allowance}}
}

func (q *Queue) unix() int64 { return q.config.Started.Add(q.now).UnixMilli() }

// grow reports whether there is room for more bytes. There always is for fewer.
func (q *Queue) grow(bytes int) bool {
	more := max(q.bytes+bytes-q.allowance, 0) - q.borrowed
	if more > 0 && !q.account.Reserve(more) {
		return false
	}
	q.account.Release(max(-more, 0))
	q.bytes, q.borrowed = q.bytes+bytes, q.borrowed+more
	return true
}

// Add takes a copy of a batch of which some of that many parts are being dropped. Until the next Flush, append them to the
// result's Dropped. It returns nil if there is no room.
func (q *Queue) Add(b Batch, parts int) *Batch {
	bytes := 256 + b.Tenant.Bytes() + len(b.Packed) + 4*len(b.Owners) + 2*int(unsafe.Sizeof(Dropped{}))*parts
	if !q.grow(bytes) {
		return nil
	}
	b.Packed = slices.Clone(b.Packed)
	q.filling = append(q.filling, &step{batch: &b, bytes: bytes})
	return &b
}

// Skip counts dropped spans that will not reach the disk.
func (q *Queue) Skip(spans int) { q.overflow, q.gap = q.overflow+int64(spans), q.unix() }

// Shed gives the window back some of what was borrowed, and reports whether it could. Flush first.
func (q *Queue) Shed() bool {
	if q.borrowed == 0 {
		return false
	}
	i := slices.IndexFunc(q.steps, func(s *step) bool { return s.batch != nil })
	if i >= 0 {
		q.Skip(q.steps[i].batch.spans())
		q.grow(-q.steps[i].bytes)
		q.steps = slices.Delete(q.steps, i, i+1)
	}
	return i >= 0
}

// ask borrows nothing, since a lookup could not be given back.
func (q *Queue) ask(l lookup) {
	if q.lookups*lookupCost > q.allowance || l.purpose == forKeep && q.Returns.isFullFor(l.key.Tenant) {
		q.giveUp(&l)
	} else {
		q.asked, q.lookups = append(q.asked, l), q.lookups+1
	}
}

func (q *Queue) giveUp(l *lookup) {
	q.unasked++
	if l.lost {
		q.Decider.Found(l.key, false)
	}
}

// Nominated implements decide.Archive.
func (q *Queue) Nominated(key evidence.TraceKey) { q.ask(lookup{purpose: forVeto, key: key}) }

// Kept implements decide.Archive.
func (q *Queue) Kept(key evidence.TraceKey, why decide.Outcome, lost bool) {
	q.ask(lookup{purpose: forKeep, key: key, why: why, lost: lost})
}

// Restored says that storage has put a record's spans back in the window. After a crash, some may be on disk too. Flush afterwards.
func (q *Queue) Restored(key evidence.TraceKey, origin uint64) {
	q.ask(lookup{purpose: forRestored, key: key, origin: origin})
}

// Request claims every tenant's spans of some traces. If the disk cannot be asked, answer is never called. Flush first.
func (q *Queue) Request(ids []pcommon.TraceID, answer func(spans, earlier []uint64)) {
	if q.Returns.isFull() || q.lookups*lookupCost > q.allowance {
		q.unasked += int64(len(ids))
		return
	}
	s := &step{answer: func(lookups []lookup) {
		var spans, earlier []uint64
		for i := range lookups {
			spans, earlier = append(spans, lookups[i].fresh), append(earlier, lookups[i].earlier)
		}
		answer(spans, earlier)
	}}
	for _, id := range ids {
		why := decide.Outcome{ID: id, Verdict: evidence.Verdict{Kind: evidence.Keep}, Cause: evidence.NoPolicy, Rule: evidence.ByRequest}
		s.lookups = append(s.lookups, lookup{purpose: forRequest, key: evidence.TraceKey{ID: id}, why: why})
	}
	q.steps, q.lookups = append(q.steps, s), q.lookups+len(ids)
}

// Look is like Request, but changes nothing.
func (q *Queue) Look(id pcommon.TraceID, answer func([]Holding)) {
	if q.lookups*lookupCost <= q.allowance && !q.Hangs() {
		s := &step{lookups: []lookup{{purpose: forLook, key: evidence.TraceKey{ID: id}}}, answer: func(l []lookup) { answer(l[0].holdings) }}
		q.steps, q.lookups = append(q.steps, s), q.lookups+1
	}
}

// Flush ends the batches that are filling.
func (q *Queue) Flush(now time.Duration) {
	q.now, q.steps = now, append(q.steps, q.filling...)
	if len(q.asked) > 0 {
		q.steps = append(q.steps, &step{lookups: q.asked})
	}
	q.filling, q.asked = nil, nil
}

// Idle reports whether nothing waits for the disk.
func (q *Queue) Idle() bool {
	return !q.busy && len(q.filling)+len(q.asked)+len(q.steps) == 0 && !q.Returns.isReady()
}

// Hangs reports whether the disk has had a Work for too long.
func (q *Queue) Hangs() bool { return q.busy && q.now-q.began > hangsAfter }

// Next returns nil if a Work is out, or none is due. One is each second, so that segments expire.
func (q *Queue) Next(now time.Duration) *Work {
	q.now = now
	if q.busy || len(q.steps) == 0 && !q.Returns.isReady() && now-q.began < time.Second {
		return nil
	}
	w := &Work{now: q.unix(), gap: q.gap}
	w.exported, w.reads = q.Returns.take()
	for bytes := 0; len(q.steps) > 0 && bytes < q.allowance/4; q.steps[0], q.steps = nil, q.steps[1:] {
		w.steps, bytes = append(w.steps, q.steps[0]), bytes+q.steps[0].bytes
	}
	q.busy, q.began = true, now
	return w
}

// Done takes a Work back from the Archive.
func (q *Queue) Done(now time.Duration, w *Work) {
	q.now, q.busy, q.disk = now, false, w.stats
	if q.stopped {
		return
	}
	complete := max(q.gap, q.disk.Gap) < q.unix()-q.config.TTL.Milliseconds()
	for _, s := range w.steps {
		q.grow(-s.bytes)
		q.lookups -= len(s.lookups)
		for i := range s.lookups {
			switch l := &s.lookups[i]; {
			case l.purpose == forLook:
			case !w.opened:
				q.giveUp(l)
			case l.purpose == forVeto && l.vetoed:
				q.Decider.Veto(now, l.key, l.cause)
			case l.purpose == forKeep && (l.lost || l.withheld > 0):
				q.Decider.Found(l.key, complete && l.fresh+l.earlier > 0 && l.withheld == 0)
			}
		}
		if s.answer != nil && w.opened {
			s.answer(s.lookups)
		}
	}
	q.Returns.add(w.claims, w.found)
}

// Stop leaves only writing to be done. It returns how many claimed spans stay on disk.
func (q *Queue) Stop() (spans int) {
	spans = q.Returns.Waiting()
	q.stopped = true
	q.Returns.abandon()
	return spans
}

// Stats is recall at one moment.
type Stats struct {
	DiskStats
	// Reach is how far back every dropped span is there.
	Reach time.Duration
	// Overflow counts the spans that were not written because the disk was behind.
	Overflow int64
	// Recalled counts the spans that were handed to the exporter. Missed were claimed, and then could not be read.
	Recalled, Missed int64
	// Unasked counts the traces about which the disk was not asked, since too much was waiting or it could not be opened.
	Unasked int64
}

// Stats returns the counts so far.
func (q *Queue) Stats() Stats {
	s := Stats{DiskStats: q.disk, Overflow: q.overflow, Recalled: q.Returns.recalled, Missed: q.Returns.missed, Unasked: q.unasked}
	since := q.config.Started.UnixMilli()
	if s.Oldest != 0 {
		since = min(since, s.Oldest)
	}
	s.Reach = min(max(time.Duration(q.unix()-max(since, s.Gap, q.gap))*time.Millisecond, 0), q.config.KeepFor)
	if q.Hangs() {
		s.Failure, s.Reach = errors.New("the disk does not answer"), 0
	}
	return s
}
