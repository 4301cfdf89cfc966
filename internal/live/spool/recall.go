package spool

import (
	"context"
	"slices"
	"unsafe"

	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/tailbatch/tailbatch/internal/evidence"
	"github.com/tailbatch/tailbatch/internal/live/decide"
	"github.com/tailbatch/tailbatch/internal/live/intake"
	"github.com/tailbatch/tailbatch/internal/live/journal"
	"github.com/tailbatch/tailbatch/internal/otlp"
)

const (
	lookupCost = int(unsafe.Sizeof(lookup{}))
	// claimCost is a Part, its record, its mark and its place in a map.
	claimCost = 448
	// farAtOnce bounds the lookups of one task that read every index, so that the notes do not wait long behind them.
	farAtOnce = 16
	// A fate does not have the size of its spans. These are a guess.
	usualSpanBytes, usualPackedBytes = 600, 100
)

// Recall asks the journal about traces. It is a decide.Archive.
//
// Invariants: a lookup sees every fate that was noted before it. The spans at a place are given out once:
// the place is claimed in memory from then until a lookup would see their second fate.
type Recall struct {
	// Decider takes the answers. It needs the Recall in order to be made, so set it afterwards.
	Decider decide.Recall

	*shared
	outbox, logOutbox *Outbox
	// waiting are oldest first.
	waiting []lookup
	claimed map[place]struct{}
	// posted are claims whose second fate the journal has been given.
	posted []place
	// Lookups run in the flusher's task, after its flush.
	flusher *flusher

	unwritten unwrittenTraces
	// unasked is as in Stats.
	unasked int64
}

// place is one trace's spans in one record.
type place struct {
	at journal.Position
	id pcommon.TraceID
}

type purpose uint8

const (
	// forVeto and forLook claim nothing. forKeep claims one tenant's spans, unless some were vetoed, and forRequest any.
	forVeto purpose = iota
	forKeep
	forRequest
	forLook
)

// lookup is a question about one trace.
type lookup struct {
	purpose purpose
	// lost says that this node is known to have dropped spans of it.
	lost bool
	key  evidence.TraceKey
	why  decide.Outcome
	// answer, if set, is told what the disk had, before anything was claimed.
	answer func([]Holding)
}

// isFar reports whether it must look beyond the filters.
func (l *lookup) isFar() bool { return l.lost || l.purpose >= forRequest }

func (l *lookup) wants(h *Holding) bool {
	return l.purpose == forRequest || l.purpose == forKeep && h.Tenant == l.key.Tenant && (!h.IsVetoed || l.why.Rule == evidence.ByRequest)
}

// Holding is the spans that the journal knows of one tenant's trace.
type Holding struct {
	Tenant uint64
	// Available were dropped, and can be recalled. Recalled have been, and Kept were never dropped.
	Available, Recalled, Kept int64
	// Of those two, Owed are on their way to the backend, and Lost will never get there.
	Owed, Lost int64
	// Cause is the index of the policy that kept some, or else of the drop that matched some, if the policies are still the same.
	Cause    uint16
	IsVetoed bool

	// available has the fates of those spans.
	available []journal.Fate
}

func newRecall(s *shared, flusher *flusher, outbox, logOutbox *Outbox) *Recall {
	return &Recall{shared: s, flusher: flusher, outbox: outbox, logOutbox: logOutbox, claimed: map[place]struct{}{}}
}

func (r *Recall) hasRoom(lookups int) bool {
	return (len(r.waiting)+lookups)*lookupCost <= r.allowance()
}

func (r *Recall) ask(l lookup) {
	if r.hasRoom(1) {
		r.waiting = append(r.waiting, l)
	} else {
		r.giveUp(&l)
	}
}

func (r *Recall) giveUp(l *lookup) {
	r.unasked++
	if l.lost {
		r.Decider.Found(l.key, false)
	}
}

// Nominated implements decide.Archive.
func (r *Recall) Nominated(key evidence.TraceKey) { r.ask(lookup{purpose: forVeto, key: key}) }

// Kept implements decide.Archive.
func (r *Recall) Kept(key evidence.TraceKey, why decide.Outcome, lost bool) {
	r.ask(lookup{purpose: forKeep, key: key, why: why, lost: lost})
}

// Request claims every tenant's spans of some traces. It answers with how many each had, and how many had been claimed
// before. If the disk cannot be asked about them all, it never answers.
func (r *Recall) Request(ids []pcommon.TraceID, answer func(spans, earlier []uint64)) {
	if !r.hasRoom(len(ids)) {
		r.unasked += int64(len(ids))
		return
	}
	spans, earlier, left := make([]uint64, len(ids)), make([]uint64, len(ids)), len(ids)
	for i, id := range ids {
		why := decide.Outcome{ID: id, Verdict: evidence.Verdict{Kind: evidence.Keep}, Cause: evidence.NoPolicy, Rule: evidence.ByRequest}
		r.ask(lookup{purpose: forRequest, key: evidence.TraceKey{ID: id}, why: why, answer: func(found []Holding) {
			for _, h := range found {
				spans[i], earlier[i] = spans[i]+uint64(h.Available), earlier[i]+uint64(h.Recalled)
			}
			left--
			if left == 0 {
				answer(spans, earlier)
			}
		}})
	}
}

// Look is like Request, but changes nothing.
func (r *Recall) Look(id pcommon.TraceID, answer func([]Holding)) {
	if r.hasRoom(1) && !r.flusher.hangs(r.now) {
		r.ask(lookup{purpose: forLook, key: evidence.TraceKey{ID: id}, answer: answer})
	}
}

// IsIdle reports whether nothing waits for the disk.
func (r *Recall) IsIdle() bool { return len(r.waiting) == 0 && !r.flusher.isBusy }

// IsCrowded reports whether whoever can wait with more lookups should.
func (r *Recall) IsCrowded() bool { return len(r.waiting)*lookupCost > r.allowance()/4 }

// tick posts the notes, and begins a task if one is due.
func (r *Recall) tick() {
	r.flusher.post()
	r.posted, r.recalled = append(r.posted, r.recalled...), nil
	if r.flusher.isBusy {
		return
	}
	lookups := r.takeLookups()
	if len(lookups) == 0 && !r.flusher.isDue() {
		return
	}
	for _, at := range r.posted {
		delete(r.claimed, at)
	}
	r.posted = nil
	r.flusher.flushThen(func() func() {
		found := make([]findings, len(lookups))
		tenants := map[uint64]map[string][]string{}
		for i := range lookups {
			found[i] = find(r.Journal, &lookups[i], tenants)
		}
		return func() {
			for i := range lookups {
				r.take(&lookups[i], &found[i], tenants)
			}
			if len(r.waiting) > 0 {
				r.tick()
			}
		}
	})
}

// takeLookups takes none while the claims are over their allowance. They soon leave for the backend or for files.
func (r *Recall) takeLookups() []lookup {
	n, far := 0, 0
	for ; n < len(r.waiting) && far < farAtOnce && !r.outbox.hasManyClaims(); n++ {
		if r.waiting[n].isFar() {
			far++
		}
	}
	taken := r.waiting[:n:n]
	r.waiting = r.waiting[n:]
	if len(r.waiting) == 0 {
		r.waiting = nil
	}
	return taken
}

// findings are a lookup's.
type findings struct {
	fates []journal.Fate
	err   error
}

// find is for a task. It adds to tenants the metadata of those whose spans may be claimed, which only a record has.
func find(in *journal.Journal, l *lookup, tenants map[uint64]map[string][]string) (f findings) {
	f.fates, f.err = in.Notes.Find(l.key.ID, l.isFar())
	for _, fate := range f.fates {
		if (l.purpose == forKeep || l.purpose == forRequest) && fate.IsDropped() && tenants[fate.Key.Tenant] == nil && in.Has(fate.At) {
			record, err := in.Read(fate.At)
			if err != nil && !journal.IsDamage(err) {
				return findings{err: err}
			}
			tenants[fate.Key.Tenant] = otlp.Tenant{Metadata: record.Metadata}.Plain().Metadata
		}
	}
	return f
}

// holdings sums a trace's fates by tenant.
func (r *Recall) holdings(fates []journal.Fate) (all []Holding) {
	last := map[journal.Position]int{}
	for i := range fates {
		last[fates[i].At] = i
	}
	for i, f := range fates {
		at := slices.IndexFunc(all, func(h Holding) bool { return h.Tenant == f.Key.Tenant })
		if at < 0 {
			at, all = len(all), append(all, Holding{Tenant: f.Key.Tenant, Cause: evidence.NoPolicy})
		}
		h, spans := &all[at], int64(f.Spans)
		if f.Policies == r.Policies && (f.Outcome == journal.Kept || f.Outcome == journal.Vetoed && h.Kept == 0 || f.Outcome == journal.Recalled && f.Cause != evidence.NoPolicy) {
			h.Cause = f.Cause
		}
		h.IsVetoed = h.IsVetoed || f.Outcome == journal.Vetoed
		if f.Owed != 0 && r.Journal.Owed.Has(f.Owed) {
			h.Owed += spans
		}
		switch _, isClaimed := r.claimed[place{f.At, f.Key.ID}]; {
		case f.Outcome == journal.Lost:
			h.Lost += spans
		case f.Outcome == journal.Kept && f.At != journal.Position{}:
			h.Kept += spans
		case f.Outcome == journal.Kept, last[f.At] != i:
		case f.Outcome == journal.Recalled, isClaimed:
			h.Recalled += spans
		case r.KeepFor > 0 && r.Journal.Has(f.At):
			h.Available, h.available = h.Available+spans, append(h.available, f)
		}
	}
	return slices.DeleteFunc(all, func(h Holding) bool { return h.Available+h.Recalled+h.Kept+h.Owed+h.Lost == 0 && !h.IsVetoed })
}

// take acts on what a lookup has found.
func (r *Recall) take(l *lookup, f *findings, tenants map[uint64]map[string][]string) {
	if f.err != nil {
		r.giveUp(l)
		return
	}
	ofKind := func(isLogs bool) []Holding {
		return r.holdings(slices.DeleteFunc(slices.Clone(f.fates), func(fate journal.Fate) bool { return fate.IsLogs != isLogs }))
	}
	all := ofKind(false)
	var own Holding
	for i := range all {
		h := &all[i]
		isWanted := l.wants(h)
		if isWanted && tenants[h.Tenant] == nil {
			h.Available, h.available = 0, nil // every record is damaged, which has been counted
		}
		if isWanted {
			r.claim(r.outbox, r.tenantOf(h.Tenant, tenants[h.Tenant]), h.available, l.why)
		}
		if h.Tenant == l.key.Tenant {
			own = *h
			own.IsVetoed = h.IsVetoed && !isWanted
		}
	}
	for _, h := range ofKind(true) {
		// While their backend is down and their disk is full, more logs would take the spans' memory.
		if l.wants(&h) && !own.IsVetoed && tenants[h.Tenant] != nil && r.logOutbox.Account.Spare(claimCost*(r.logOutbox.recalledParts+len(h.available))) {
			r.claim(r.logOutbox, r.tenantOf(h.Tenant, tenants[h.Tenant]).ForLogs(), h.available, l.why)
		} else if l.wants(&h) && !own.IsVetoed && h.Available > 0 {
			r.unasked++
		}
	}
	switch isWithheld := own.IsVetoed && own.Available > 0; {
	case l.answer != nil:
		l.answer(all)
	case l.purpose == forVeto && own.IsVetoed:
		r.Decider.Veto(r.now, l.key, own.Cause)
	case l.purpose == forKeep && (l.lost || isWithheld):
		r.Decider.Found(l.key, !isWithheld && own.Available+own.Recalled > 0 && !r.mayLackSpans(l.key.ID))
	}
}

// mayLackSpans reports whether spans of a trace that were dropped within TTL could be missing from the journal.
func (r *Recall) mayLackSpans(id pcommon.TraceID) bool {
	return r.Journal.Stats().SinceUnknownGap <= r.TTL || r.unwritten.mayHave(r.now, id)
}

// tenantOf leaves out what metadata_keys no longer lists, since a tenant's metadata goes with all its requests. One under other keys stays apart.
func (r *Recall) tenantOf(id uint64, metadata map[string][]string) otlp.Tenant {
	stored := otlp.Tenant{ID: id, Metadata: metadata}
	if now := otlp.TenantOf(stored.Context(context.Background()), r.TenantKeys); now.ID == id {
		return now
	}
	return stored
}

func (r *Recall) claim(to *Outbox, tenant otlp.Tenant, fates []journal.Fate, why decide.Outcome) {
	if len(fates) == 0 {
		return
	}
	mark := r.Logs.Recalled
	if !to.IsLogs {
		mark = r.MarkRecalled(why)
	}
	for _, f := range fates {
		r.claimed[place{f.At, f.Key.ID}] = struct{}{}
		record := &intake.Record{At: f.At, Size: usualSpanBytes, Packed: usualPackedBytes}
		to.Keep(tenant, Part{Record: record, ID: f.Key.ID, Mark: mark, Recalled: &why, Spans: uint32(f.Spans), Cause: why.Cause}, usualSpanBytes*f.Spans, 0)
	}
}
