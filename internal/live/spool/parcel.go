package spool

import (
	"cmp"
	"slices"
	"time"

	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/tailbatch/tailbatch/internal/evidence"
	"github.com/tailbatch/tailbatch/internal/live/export"
	"github.com/tailbatch/tailbatch/internal/live/journal"
	"github.com/tailbatch/tailbatch/internal/otlp"
)

const (
	// parcelCost is a parcel, and its places in lists.
	parcelCost = 256
	// A read that keeps failing, while the disk takes writes, counts as damage after giveUpAfter.
	retryAfter, giveUpAfter = time.Second, time.Minute
)

// home is where a parcel's spans lie. It goes from inSegments to inFile, or from inHeld to inMemory and on to inFile.
type home uint8

const (
	// inSegments and inHeld are the records that the spans came in.
	inSegments home = iota
	inHeld
	// inMemory and inFile have the spans by themselves, marked and compressed.
	inMemory
	inFile
	// nowhere is for a parcel that is done with, or of which the export queue has the only copy.
	nowhere
)

// parcel is about a request's worth of one tenant's kept spans. It is an export.Source.
type parcel struct {
	box    *Outbox
	tenant otlp.Tenant
	home   home
	// parts are nil once it is in a file. packed is for inMemory, and file for inFile.
	parts  []Part
	packed []byte
	file   journal.Owed
	// loaded has the spans from the disk, until the export queue takes them.
	loaded []byte
	// replaces, if set, lets go of an older copy of the spans, which may be on disk.
	replaces         func()
	isReplacedOnDisk bool

	// since is when it got its first part. Reading it has failed from failedSince, if retryAt is not 0.
	since, loadedAt, failedSince, retryAt time.Duration
	spans                                 int
	// size is about that of its OTLP. backlog is what the export queue has been told, and cost what it has in the account.
	size, backlog, cost int
	// isCounted says that the Observer has been told of its spans.
	isCounted, isWanted, isFiling, isTaken bool
}

// Size implements export.Source.
func (p *parcel) Size() int { return p.size }

// Fetch implements export.Source.
func (p *parcel) Fetch() export.Readiness {
	if p.home == inHeld || p.home == inMemory || p.loaded != nil {
		return export.Ready
	}
	return p.box.loader.load(p)
}

// Take implements export.Source. Spans that are on disk stay there until the backend has them.
func (p *parcel) Take() export.Payload {
	p.box.close(p)
	var data []byte
	switch p.home {
	case inHeld:
		data = p.cutHeld()
	case inMemory:
		data, _ = otlp.Decompress(nil, p.packed) // these bytes have never left memory
	default:
		data = p.box.loader.unload(p)
	}
	if p.home == inHeld || p.home == inMemory {
		p.leave(0)
	}
	p.isTaken = true
	return export.Payload{OTLP: data, Spans: p.spans, Backlog: p.backlog, IsOnDisk: p.home != nowhere, Done: p.finish}
}

// reading returns a function for a task, which reads the parcel from its segments or its file.
func (p *parcel) reading() func() (cutSpans, error) {
	o := p.box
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
func (p *parcel) wasRead(err error) bool {
	if p.retryAt == 0 {
		p.failedSince = p.box.now
	}
	p.retryAt = 0
	if err != nil {
		p.retryAt = p.box.now + retryAfter
	}
	return err == nil
}

// cutHeld lets go of the records.
func (p *parcel) cutHeld() []byte {
	c, _ := cut(nil, p.parts, p.size, true) // it has no error to give up on
	p.count(&c)
	for i := range p.parts {
		held := p.parts[i].Record.Held
		p.box.held[held].kept -= int(p.parts[i].Spans)
		p.box.freeIfUnused(held)
		p.parts[i].Record, p.parts[i].Mark = nil, nil
	}
	return c.otlp
}

// pack gives a parcel of held records a copy of its own, so that it holds on to no other spans.
func (p *parcel) pack() {
	p.box.close(p)
	p.setPacked(p.cutHeld())
}

func (p *parcel) setPacked(data []byte) {
	p.home, p.packed, p.size = inMemory, otlp.Compress(data), len(data)
	p.setCost(parcelCost + p.tenant.Bytes() + partCost*len(p.parts) + cap(p.packed))
	p.setBacklog(p.cost)
}

// count takes a reading of the parcel. Only the first is of new spans, but any may find damage.
func (p *parcel) count(c *cutSpans) {
	o := p.box
	if !p.isCounted {
		o.Observer.Cut(c.shares)
	}
	for i, found := range c.found {
		part := &p.parts[i]
		if part.Recalled != nil && !p.isCounted && found.spans > 0 {
			o.Observer.Recalled(p.tenant.ID, *part.Recalled, found.spans, found.bytes)
		}
		if lost := min(int(part.Spans)-int(found.spans), p.spans-c.spans); lost > 0 {
			keeper{o}.Lost(export.Loss{Tenant: p.tenant.ID, IDs: slices.Repeat([]pcommon.TraceID{part.ID}, lost), Certain: true, Cause: cmp.Or(c.damage, journal.ErrDamaged)})
			p.lose(lost)
			if part.Recalled != nil {
				o.missed += int64(lost)
			}
		}
	}
	p.lose(max(p.spans-c.spans, 0)) // a file does not say whose they were
	p.isCounted = true
}

func (p *parcel) lose(spans int) {
	p.spans -= spans
	p.box.Exports.Lose(spans)
}

func (p *parcel) setCost(bytes int) {
	p.box.Account.Force(bytes - p.cost)
	p.cost = bytes
}

func (p *parcel) setBacklog(bytes int) {
	if !p.isTaken {
		p.box.Exports.Add(p.tenant, nil, 0, bytes-p.backlog)
		p.backlog = bytes
	}
}

// leave gives the parts their fate, once the spans no longer need their home. owed is the number of the file that has them now, or 0.
func (p *parcel) leave(owed int64) {
	for i := range p.parts {
		part := &p.parts[i]
		fate := journal.Fate{Key: evidence.TraceKey{Tenant: p.tenant.ID, ID: part.ID}, Spans: int(part.Spans), Outcome: journal.Kept, Cause: part.Cause, Owed: owed, IsLogs: p.box.IsLogs}
		if part.Recalled != nil {
			fate.Outcome = journal.Recalled
			p.box.recalledParts--
		}
		if part.Record != nil {
			fate.At = part.Record.At
		}
		if part.Record != nil || owed != 0 {
			p.box.note(fate)
		}
	}
	p.home, p.parts, p.packed = nowhere, nil, nil
	p.setCost(0)
}

// moveTo follows the writing of a file.
func (p *parcel) moveTo(file journal.Owed) {
	p.leave(file.Number)
	p.home, p.file, p.tenant.Metadata = inFile, file, nil
	p.setCost(parcelCost)
	p.setBacklog(int(file.Bytes))
	p.releaseOlderCopy()
}

func (p *parcel) releaseOlderCopy() {
	if p.replaces != nil {
		p.replaces()
		p.replaces = nil
	}
}

func (p *parcel) finish() {
	if p.home == inFile {
		p.box.Journal.Owed.Discard(p.file)
	}
	p.leave(0)
	p.releaseOlderCopy()
}
