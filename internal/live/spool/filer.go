package spool

import (
	"slices"
	"time"

	"github.com/tailbatch/tailbatch/internal/live/export"
	"github.com/tailbatch/tailbatch/internal/live/journal"
	"github.com/tailbatch/tailbatch/internal/otlp"
)

const (
	// FileAfter is how long kept spans may hold on to their segments, before they are copied forward.
	FileAfter = 5 * time.Second
	// Each file takes memory and an inode. So with every filesPerDelay of them, a parcel that is small waits FileAfter longer, up to longestDelay.
	filesPerDelay, smallParcel, longestDelay = 256, export.RequestBytes / 8, 2 * time.Minute
)

// filer copies the parcels that have waited too long to owed files, one at a time.
type filer struct {
	worker
	box *Outbox
	// notBefore follows a write that failed.
	notBefore time.Duration
}

// fileNext goes on with the oldest parcel that is due, until none is.
func (f *filer) fileNext() {
	o := f.box
	if o.Journal == nil || f.isBusy || o.now < f.notBefore {
		return
	}
	disk := o.Journal.Stats()
	if i := slices.IndexFunc(o.unfiled, func(p *parcel) bool { return f.isDue(p, &disk) }); i >= 0 && disk.Failure == nil {
		o.close(o.unfiled[i])
		f.start(o.shared, f.filing(o.unfiled[i]))
	}
}

// isDue is true sooner when memory is short, since a list of positions takes some for each trace.
func (f *filer) isDue(p *parcel, disk *journal.Stats) bool {
	o, patience := f.box, FileAfter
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

func (f *filer) filing(p *parcel) Task {
	o := f.box
	read, tenant, was := p.reading(), p.tenant, p.home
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
			defer f.fileNext()
			p.isFiling = false
			if was == inSegments && p.home == was && p.wasRead(readErr) && !p.isTaken {
				p.count(&c)
				p.size = len(c.otlp)
			}
			switch {
			case writeErr != nil:
				f.notBefore = o.now + retryAfter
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
