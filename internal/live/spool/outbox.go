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

const (
	// packAfter is longer than kept spans wait for a healthy backend. Packing a parcel costs as much as sending it.
	packAfter = 700 * time.Millisecond
	// FileAfter is how long kept spans may hold on to their segments, before they are copied forward.
	FileAfter = 5 * time.Second
	// Spans that are loaded and not taken are let go after unloadAfter. No more are loaded while they take mostLoaded.
	unloadAfter, mostLoaded = time.Second, 4 << 20
	// Each file takes memory and an inode. So with every filesPerDelay of them, a parcel that is small waits FileAfter longer, up to longestDelay.
	filesPerDelay, smallParcel, longestDelay = 256, export.RequestBytes / 8, 2 * time.Minute
	// A read that keeps failing, while the disk takes writes, counts as damage after giveUpAfter.
	retryAfter, giveUpAfter = time.Second, time.Minute
)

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
	// wanted wait to be loaded. loaded have been, and take loadedBytes.
	wanted, loaded []*parcel
	loadedBytes    int

	// Loads do not wait for files to be synced. None is written before fileAt.
	loader, filer worker
	fileAt        time.Duration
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
	for _, p := range slices.Clone(o.loaded) {
		if o.now-p.loadedAt >= unloadAfter {
			o.unload(p)
		}
	}
	o.Pack(packAfter)
	o.loadWanted()
	o.fileNext()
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

func (o *Outbox) load(p *parcel) export.Readiness {
	if p.isFiling || o.loader.hangs(o.now) || o.now < p.retryAt {
		return export.Stuck
	}
	if !p.isWanted {
		o.close(p)
		p.isWanted, o.wanted = true, append(o.wanted, p)
		o.loadWanted()
	}
	return export.Loading
}

func (o *Outbox) unload(p *parcel) []byte {
	data := p.loaded
	p.loaded, o.loadedBytes = nil, o.loadedBytes-cap(data)
	o.loaded = slices.DeleteFunc(o.loaded, func(other *parcel) bool { return other == p })
	return data
}

// HasLoaded reports whether spans have come from the disk, which the export queue should take now.
func (o *Outbox) HasLoaded() bool { return len(o.loaded) > 0 }

func (o *Outbox) loadWanted() {
	var steps []Task
	for bytes := o.loadedBytes; !o.loader.isBusy && len(o.wanted) > 0 && bytes < mostLoaded; o.wanted = o.wanted[1:] {
		steps, bytes = append(steps, o.loading(o.wanted[0])), bytes+o.wanted[0].size
	}
	if steps == nil {
		return
	}
	o.loader.start(o.shared, func() func() {
		dones := make([]func(), len(steps))
		for i, step := range steps {
			dones[i] = step()
		}
		return func() {
			for _, done := range dones {
				done()
			}
			o.loadWanted()
		}
	})
}

// fileNext goes on with the oldest parcel that is due, until none is.
func (o *Outbox) fileNext() {
	if o.Journal == nil || o.filer.isBusy || o.now < o.fileAt {
		return
	}
	disk := o.Journal.Stats()
	if i := slices.IndexFunc(o.unfiled, func(p *parcel) bool { return o.isDue(p, &disk) }); i >= 0 && disk.Failure == nil {
		o.close(o.unfiled[i])
		o.filer.start(o.shared, o.filing(o.unfiled[i]))
	}
}

func (o *Outbox) hasManyClaims() bool { return o.recalledParts*claimCost > o.allowance() }

// isDue is true sooner when memory is short, since a list of positions takes some for each trace.
func (o *Outbox) isDue(p *parcel, disk *journal.Stats) bool {
	patience := FileAfter
	switch {
	case o.hasManyClaims():
		patience = 0
	case p.cost > 16*parcelCost && o.Account.Used() > o.Account.Limit()/4*3:
		patience = packAfter
	case p.size < smallParcel && disk.Room > disk.Quota/16:
		patience = min(FileAfter*time.Duration(1+disk.OwedFiles/filesPerDelay), longestDelay)
	}
	isReadable := p.home == inMemory || p.home == inSegments && !p.isWanted && p.loaded == nil && o.now >= p.retryAt
	return isReadable && p.spans > 0 && (o.isClosing || o.now-p.since >= patience || p.home == inMemory)
}

// reading returns a function for a task, which reads the parcel from its segments or its file.
func (o *Outbox) reading(p *parcel) func() (cutSpans, error) {
	from, parts, size, file := o.Journal, p.parts, p.size, p.file
	givesUp := p.retryAt != 0 && o.now-p.failedSince >= giveUpAfter && o.Journal.Appender.IsWorking()
	if p.home == inSegments {
		return func() (cutSpans, error) { return cut(from, parts, size, givesUp) }
	}
	return func() (c cutSpans, err error) {
		r, err := from.Owed.Read(file)
		if err != nil && !journal.IsDamage(err) && !givesUp {
			return c, err
		}
		if data, damage := otlp.Decompress(nil, r.Packed); err == nil && damage == nil && len(otlp.TraceIDs(data)) == r.Spans {
			c.otlp, c.spans = data, r.Spans
		}
		return c, nil
	}
}

// wasRead takes the error of a reading, and reports whether there was none.
func (o *Outbox) wasRead(p *parcel, err error) bool {
	if p.retryAt == 0 {
		p.failedSince = o.now
	}
	p.retryAt = 0
	if err != nil {
		p.retryAt = o.now + retryAfter
	}
	return err == nil
}

func (o *Outbox) loading(p *parcel) Task {
	read := o.reading(p)
	return func() func() {
		c, err := read()
		return func() {
			p.isWanted = false
			if o.wasRead(p, err) {
				p.count(&c)
				p.loaded, p.size = c.otlp, len(c.otlp)
				if p.loaded == nil {
					p.loaded = []byte{}
				}
				p.loadedAt, o.loaded, o.loadedBytes = o.now, append(o.loaded, p), o.loadedBytes+cap(p.loaded)
			}
		}
	}
}

func (o *Outbox) filing(p *parcel) Task {
	read, tenant, was := o.reading(p), p.tenant, p.home
	p.isFiling = true
	record := journal.Record{Metadata: tenant.Metadata, Spans: p.spans, Packed: p.packed}
	return func() func() {
		var c cutSpans
		var file journal.Owed
		var readErr, writeErr error
		if was == inSegments {
			c, readErr = read()
			record.Spans, record.Packed = c.spans, otlp.Compress(c.otlp)
		}
		if readErr == nil && record.Spans > 0 {
			file, writeErr = o.Journal.Owed.Put(tenant.ID, record)
		}
		return func() {
			defer o.fileNext()
			p.isFiling = false
			if was == inSegments && p.home == was && o.wasRead(p, readErr) && !p.isTaken {
				p.count(&c)
				p.size = len(c.otlp)
			}
			switch {
			case writeErr != nil:
				o.fileAt = o.now + retryAfter
			case p.home != was: // it has been sent meanwhile
				o.Journal.Owed.Discard(file)
			case readErr == nil && record.Spans == 0: // its first copy is lost, and only a request may have another
				p.leave(0)
				p.home, p.packed, p.spans = inMemory, otlp.Compress(nil), 0
			case readErr == nil:
				p.moveTo(file)
			}
		}
	}
}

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
	for len(o.loaded) > 0 {
		o.unload(o.loaded[0])
	}
	for _, p := range o.wanted {
		p.isWanted = false
	}
	o.wanted = nil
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
