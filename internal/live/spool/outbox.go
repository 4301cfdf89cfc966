package spool

import (
	"slices"
	"time"

	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/tailbatch/tailbatch/internal/evidence"
	"github.com/tailbatch/tailbatch/internal/live/export"
	"github.com/tailbatch/tailbatch/internal/live/intake"
	"github.com/tailbatch/tailbatch/internal/live/journal"
	"github.com/tailbatch/tailbatch/internal/memory"
	"github.com/tailbatch/tailbatch/internal/otlp"
)

// packAfter is longer than kept spans wait for a healthy backend. Packing a parcel costs as much as sending it.
const packAfter = 700 * time.Millisecond

// Outbox has the kept spans, in parcels, until the backend has taken them.
//
// A parcel begins as a list of positions, and a healthy backend gets it from there. One that waits longer is copied
// to an owed file, or without a disk packed in memory, so that the records it came from can go.
type Outbox struct {
	Exports  *export.Queue
	Account  *memory.Account
	Observer Observer
	IsLogs   bool
	// Recalled counts the spans that were claimed.
	Recalled int64

	*shared
	// open has the parcels that take more parts.
	open map[openKey]*parcel
	// unfiled has all but those in files, oldest first, and some that are done with.
	unfiled []*parcel

	// Each has a task of its own, so that loads do not wait for files to be synced.
	loader loader
	filer  filer
	// isClosing files every parcel at once.
	isClosing bool
	// recalledParts are outside the account. missed counts their spans that could not be read.
	recalledParts int
	missed        int64
}

type openKey struct {
	tenant uint64
	home   home
}

func newOutbox(s *shared, account *memory.Account, observer Observer, c export.Config) *Outbox {
	o := &Outbox{shared: s, Account: account, Observer: observer, open: map[openKey]*parcel{}}
	o.loader.box, o.filer.box = o, o
	c.Keeper = keeper{o}
	o.Exports = export.New(account, c)
	return o
}

// Keep takes spans of about that size, whose mark takes markBytes of memory.
func (o *Outbox) Keep(tenant otlp.Tenant, part Part, size, markBytes int) {
	key, record := openKey{tenant.ID, inSegments}, part.Record
	if record.Held != nil {
		key.home = inHeld
		o.held[record.Held].waiting -= int(part.Spans)
		o.held[record.Held].kept += int(part.Spans)
	}
	p := o.open[key]
	if p == nil || p.size+size+record.Surround() > export.RequestBytes {
		p = o.newParcel(tenant, key.home)
		o.open[key] = p
	}
	// A record's resources and scopes are counted once, if its parts come in a row.
	if n := len(p.parts); n == 0 || p.parts[n-1].Record != record {
		size += min(record.Surround(), 2*size)
	}
	backlog := int(int64(size) * int64(record.Packed) / int64(record.Size))
	p.parts, p.spans, p.size, p.backlog = append(p.parts, part), p.spans+int(part.Spans), p.size+size, p.backlog+backlog
	o.Exports.Add(tenant, nil, int(part.Spans), backlog)
	if part.Recalled != nil {
		o.recalledParts++
		o.Recalled += int64(part.Spans)
	} else {
		p.setCost(p.cost + partCost + markBytes)
	}
}

func (o *Outbox) newParcel(tenant otlp.Tenant, home home) *parcel {
	p := &parcel{box: o, tenant: tenant, home: home, since: o.now}
	p.setCost(parcelCost + tenant.Bytes())
	o.Exports.Add(tenant, p, 0, 0)
	if home != inFile {
		o.unfiled = append(o.unfiled, p)
	}
	return p
}

// AddFile takes one that an earlier run left.
func (o *Outbox) AddFile(tenant otlp.Tenant, file journal.Owed) {
	const usualRatio = 6
	p := o.newParcel(tenant, inFile)
	p.file, p.spans, p.size, p.isCounted = file, int(file.Spans), usualRatio*int(file.Bytes), true
	o.Exports.Add(tenant, nil, p.spans, 0)
	p.tenant.Metadata = nil
	p.setCost(parcelCost)
	p.setBacklog(int(file.Bytes))
}

// AddSpans takes kept spans that an earlier run left in memory, with their marks.
func (o *Outbox) AddSpans(tenant otlp.Tenant, data []byte) {
	o.Exports.Add(tenant, nil, o.addSpans(tenant, data).spans, 0)
}

func (o *Outbox) addSpans(tenant otlp.Tenant, data []byte) *parcel {
	p := o.newParcel(tenant, inMemory)
	for id, spans := range otlp.Runs(otlp.TraceIDs(data)) {
		p.parts, p.spans = append(p.parts, Part{ID: id, Spans: uint32(spans), Cause: evidence.NoPolicy}), p.spans+spans
	}
	p.isCounted = true
	p.setPacked(data)
	return p
}

// close lets a parcel take no more parts.
func (o *Outbox) close(p *parcel) {
	if key := (openKey{p.tenant.ID, p.home}); o.open[key] == p {
		delete(o.open, key)
	}
}

func (o *Outbox) tick() {
	o.loader.unloadUntaken()
	o.Pack(packAfter)
	o.loader.loadWanted()
	o.filer.fileNext()
}

// Pack frees the records in memory that only kept spans need, if those have waited for patience.
// While memory is ample, it does not wait for a record's other spans to be decided.
func (o *Outbox) Pack(patience time.Duration) {
	o.unfiled = slices.DeleteFunc(o.unfiled, func(p *parcel) bool { return p.home >= inFile })
	for _, p := range o.unfiled {
		if p.home != inHeld || o.now-p.since < patience && !o.isClosing {
			continue
		}
		if o.isClosing || o.Account.Used() < o.Account.Limit()/2 || o.isWorthPacking(p) {
			p.pack()
		}
	}
}

// isWorthPacking reports whether no span of a parcel's records still waits, and there is room for what packing it might add.
func (o *Outbox) isWorthPacking(p *parcel) bool {
	own, more := map[*intake.Held]int{}, p.backlog*5/4
	for _, part := range p.parts {
		held := part.Record.Held
		if o.held[held].waiting > 0 {
			return false
		}
		own[held] += int(part.Spans)
		if own[held] == o.held[held].kept {
			more -= held.Cost
		}
	}
	return more <= 0 || o.Account.Spare(more)
}

// HasLoaded reports whether spans have come from the disk, which the export queue should take now.
func (o *Outbox) HasLoaded() bool { return len(o.loader.loaded) > 0 }

func (o *Outbox) hasManyClaims() bool { return o.recalledParts*claimCost > o.allowance() }

// Find calls each with the spans of a trace that are in no file, and that the export queue has not taken.
func (o *Outbox) Find(id pcommon.TraceID, each func(tenant uint64, spans int)) {
	for _, p := range o.unfiled {
		for i := 0; !p.isTaken && i < len(p.parts); i++ {
			if p.parts[i].ID == id && !p.parts[i].IsDropped {
				each(p.tenant.ID, int(p.parts[i].Spans))
			}
		}
	}
}

// Oldest is how long the spans have been kept that have waited longest in their segments. It reports whether there are any.
func (o *Outbox) Oldest() (time.Duration, bool) {
	if i := slices.IndexFunc(o.unfiled, func(p *parcel) bool { return p.home == inSegments }); i >= 0 {
		return o.now - o.unfiled[i].since, true
	}
	return 0, false
}

// Close takes back what the export queue has, so that the next run repeats none of it, and files every parcel. No request may be out, and none may follow.
func (o *Outbox) Close() {
	o.isClosing = true
	o.Exports.GiveBack()
	o.loader.cancel()
	o.tick()
}

// IsFiling reports whether a task is out.
func (o *Outbox) IsFiling() bool { return o.filer.isBusy }

// TakeUnfiled returns, after Close, the kept spans that are only in memory. For a run in this process it
// also returns those that have an older copy on disk, which may have spans that have been sent since.
func (o *Outbox) TakeUnfiled(isForReload bool) (records []journal.Record) {
	for _, p := range o.unfiled {
		if p.home == inMemory && p.spans > 0 && (isForReload || !p.isReplacedOnDisk) {
			records = append(records, journal.Record{Metadata: p.tenant.Metadata, Spans: p.spans, Packed: p.packed})
			if isForReload {
				p.releaseOlderCopy()
			}
		}
	}
	return records
}
