// Package spool is the core's side of the journal. It notes what becomes of spans, takes the kept ones to the export queue, and recalls
// the dropped ones. It has no goroutine, lock or clock, and nothing in it is safe for concurrent use.
//
// It never waits for the disk. All that needs one is a [Task], so a disk that hangs holds up only the spans that are on it.
// Without a journal there are no tasks, and the same code works on records that are held in memory.
package spool

import (
	"errors"
	"slices"
	"time"

	"github.com/tailbatch/tailbatch/internal/evidence"
	"github.com/tailbatch/tailbatch/internal/live/decide"
	"github.com/tailbatch/tailbatch/internal/live/export"
	"github.com/tailbatch/tailbatch/internal/live/intake"
	"github.com/tailbatch/tailbatch/internal/live/journal"
	"github.com/tailbatch/tailbatch/internal/memory"
	"github.com/tailbatch/tailbatch/internal/otlp"
)

// hangsAfter is when a task shows that the disk does not answer.
const hangsAfter = 5 * time.Second

// Task uses the disk, and shares nothing with the core meanwhile. What it returns must then be called as any method of the core is.
type Task func() (done func())

// Observer is told what becomes of kept spans.
type Observer interface {
	// Cut is told of spans once, when they are first read for the backend.
	Cut([]otlp.Share)
	// Recalled is told, with Cut, of those that have come back.
	Recalled(tenant uint64, why decide.Outcome, spans, bytes int64)
	Lost(export.Loss)
}

// Config describes a Spool.
type Config struct {
	// Journal is nil for a node that has only its memory. KeepFor is its own.
	Journal *journal.Journal
	KeepFor time.Duration
	// TTL is how long the Decider remembers that it has dropped spans of a trace.
	TTL time.Duration
	// TenantKeys are metadata_keys.
	TenantKeys []string
	// Policies is the hash of those that are in force.
	Policies uint64
	Account  *memory.Account
	// Export is for the queue, but for its Keeper.
	Export   export.Config
	Observer Observer
	// MarkRecalled says what is written on spans that come back.
	MarkRecalled func(decide.Outcome) *otlp.Mark
	// Logs has the same for log records.
	Logs LogsConfig
	// Go begins a task, and returns at once.
	Go func(Task)
	// Ticks returns those that the journal must have before the fates so far.
	Ticks func() [][]byte
}

// LogsConfig is what log records have of their own.
type LogsConfig struct {
	Account  *memory.Account
	Export   export.Config
	Observer Observer
	// Recalled is written on those that come back.
	Recalled *otlp.Mark
}

// Spool has every span from the window until it is dropped or exported.
type Spool struct {
	Outbox, LogOutbox *Outbox
	// Recall is nil without a journal.
	Recall *Recall

	*shared
	flusher flusher
	syncer  worker
	// These count the dropped spans that were in no segment, since the disk failed or hung.
	unwritten, slowDisk int64
}

// shared is what the parts of a Spool have in common.
type shared struct {
	Config
	now time.Duration
	// fates are yet to be posted. recalled has the places among them that were claimed.
	fates     journal.Fates
	recalled  []place
	hasFates  bool
	held      map[*intake.Held]*heldSpans
	isDurable func() bool
	// isEnded says that the run has, so that a task's result goes nowhere.
	isEnded bool
}

// heldSpans counts those of a record in memory that wait for a verdict, and those that are kept and have not been cut out.
type heldSpans struct {
	waiting, kept int
	tenant        uint64
	box           *Outbox
}

// New returns an empty one.
func New(c Config) *Spool {
	s := &Spool{shared: &shared{Config: c, held: map[*intake.Held]*heldSpans{}}}
	s.Outbox, s.LogOutbox = newOutbox(s.shared, c.Account, c.Observer, c.Export), newOutbox(s.shared, c.Logs.Account, c.Logs.Observer, c.Logs.Export)
	s.LogOutbox.IsLogs = true
	s.isDurable = s.IsDurable
	if c.Journal != nil {
		s.flusher = flusher{shared: s.shared, hasNotes: true}
		s.Recall = newRecall(s.shared, &s.flusher, s.Outbox, s.LogOutbox)
	}
	return s
}

// Outboxes lists both.
func (s *Spool) Outboxes() []*Outbox { return []*Outbox{s.Outbox, s.LogOutbox} }

// OutboxOf returns the one for spans, or for logs.
func (s *Spool) OutboxOf(isLogs bool) *Outbox {
	if isLogs {
		return s.LogOutbox
	}
	return s.Outbox
}

// Enter takes a batch that has come into the window.
func (s *Spool) Enter(b *intake.Batch) {
	first := uint32(0)
	for _, record := range b.Records {
		if record.Held != nil {
			spans := &heldSpans{tenant: b.Tenant.ID, box: s.OutboxOf(b.Tenant.IsLogs())}
			for i := first; i < record.End; i++ {
				spans.waiting += int(b.Parts[i].Spans)
			}
			s.held[record.Held] = spans
		}
		first = record.End
	}
}

// Drop takes a trace's spans in one record.
func (s *Spool) Drop(tenant otlp.Tenant, record *intake.Record, spans int, why *decide.Outcome) {
	if record.Held == nil {
		fate := journal.Fate{At: record.At, Key: evidence.TraceKey{Tenant: tenant.ID, ID: why.ID}, Spans: spans, Cause: evidence.NoPolicy, IsLogs: tenant.IsLogs()}
		if why.Verdict.Kind == evidence.Veto {
			fate.Outcome, fate.Cause = journal.Vetoed, why.Cause
		}
		s.note(fate)
		return
	}
	s.held[record.Held].waiting -= spans
	s.freeIfUnused(record.Held)
	if s.KeepFor == 0 || tenant.IsLogs() {
		return
	}
	s.Journal.NoteGap()
	s.Recall.unwritten.add(s.now, s.TTL, why.ID)
	if errors.Is(s.Failure(), journal.ErrHangs) {
		s.slowDisk += int64(spans)
	} else {
		s.unwritten += int64(spans)
	}
}

// Held lists the records of spans, or of logs, that are only in memory, with their tenants. One that has been freed since has no bytes.
func (s *Spool) Held(ofLogs bool) map[*intake.Held]uint64 {
	tenants := make(map[*intake.Held]uint64, len(s.held))
	for h, spans := range s.held {
		if spans.box.IsLogs == ofLogs {
			tenants[h] = spans.tenant
		}
	}
	return tenants
}

// allowance is the memory that the lookups may take on top of the account. The claims may take as much.
func (s *shared) allowance() int { return min(max(s.Account.Limit()/32, 1<<20), 32<<20) }

func (s *shared) note(f journal.Fate) {
	f.Policies, s.hasFates = s.Policies, true
	s.fates.Add(f)
	if f.Outcome == journal.Recalled {
		s.recalled = append(s.recalled, place{f.At, f.Key.ID})
	}
}

func (s *shared) freeIfUnused(h *intake.Held) {
	if s.held[h].waiting == 0 && s.held[h].kept == 0 {
		s.held[h].box.Account.Release(h.Cost)
		h.Packed.Free()
		delete(s.held, h)
	}
}

// Tick begins what is due. It may be called at any time, and does nothing if nothing is.
func (s *Spool) Tick(now time.Duration) {
	s.now = now
	s.Outbox.tick()
	s.LogOutbox.tick()
	if s.Journal == nil {
		return
	}
	s.Recall.tick()
	if s.Hangs() {
		s.Journal.NoteHang()
	}
	if !s.syncer.isBusy && now-s.syncer.began >= time.Second {
		s.syncer.start(s.shared, func() func() {
			_ = s.Journal.Sync() // its Stats have the error
			return func() {}
		})
	}
}

// Hangs reports whether the disk has had a task for too long.
func (s *Spool) Hangs() bool {
	return s.Journal != nil && (s.syncer.hangs(s.now) || s.flusher.hangs(s.now) || slices.ContainsFunc(s.Outboxes(), func(o *Outbox) bool { return o.loader.hangs(s.now) || o.filer.hangs(s.now) }))
}

// Failure is why the disk takes no spans, or nil.
func (s *Spool) Failure() error {
	switch {
	case s.Journal == nil:
		return nil
	case s.Hangs():
		return journal.ErrHangs
	}
	return s.Journal.Stats().Failure
}

// IsDurable reports whether there is a journal, and its disk works.
func (s *Spool) IsDurable() bool { return s.Journal != nil && s.Failure() == nil }

// End posts the last fates, and gives back the memory outside the heap. Whatever is still held is gone.
func (s *Spool) End() {
	if s.Journal != nil && !s.isEnded {
		s.Journal.Notes.Post(nil, &s.fates)
	}
	s.isEnded = true
	for h := range s.held {
		h.Packed.Free()
	}
	clear(s.held)
}

// worker has one task out at a time.
type worker struct {
	isBusy bool
	began  time.Duration
}

func (w *worker) start(s *shared, task Task) {
	w.isBusy, w.began = true, s.now
	s.Go(func() func() {
		done := task()
		return func() {
			w.isBusy = false
			if !s.isEnded {
				done()
			}
		}
	})
}

func (w *worker) hangs(now time.Duration) bool { return w.isBusy && now-w.began > hangsAfter }

// Stats is the spool at one moment. Without a journal it is zero.
type Stats struct {
	journal.Stats
	// Reach is how far back every dropped span is there.
	Reach time.Duration
	// These count the dropped spans that cannot be recalled, since the disk failed or hung when they came.
	Unwritten, SlowDisk int64
	// Recalled counts the spans that were handed to the exporter. Missed of them could then not be read.
	Recalled, Missed int64
	// Unasked counts the traces about which the disk was not asked, since too many were waiting or it gave an error.
	Unasked int64
}

// Stats returns the counts so far.
func (s *Spool) Stats() Stats {
	if s.Journal == nil {
		return Stats{}
	}
	stats := Stats{Stats: s.Journal.Stats(), Unwritten: s.unwritten, SlowDisk: s.slowDisk, Recalled: s.Outbox.Recalled, Missed: s.Outbox.missed, Unasked: s.Recall.unasked}
	stats.Reach = min(max(stats.SinceOldest, s.now), stats.SinceGap, s.KeepFor)
	if s.Hangs() {
		stats.Failure, stats.Reach = journal.ErrHangs, 0
	}
	return stats
}
