package intake

import (
	"bytes"
	"errors"
	"os"
	"slices"

	"go.opentelemetry.io/collector/consumer/consumererror"

	"github.com/tailbatch/tailbatch/internal/evidence"
	"github.com/tailbatch/tailbatch/internal/live/decide"
	"github.com/tailbatch/tailbatch/internal/live/journal"
	"github.com/tailbatch/tailbatch/internal/memory"
	"github.com/tailbatch/tailbatch/internal/otlp"
)

// Batch is spans of one tenant, ready for the window: where they lie, and what the scan found.
type Batch struct {
	Tenant  otlp.Tenant
	Records []Record
	// Parts are in the order of their records. No trace has two in one record.
	Parts []decide.Part
	Spans int
	// Services has each one's share of the spans.
	Services []otlp.Share
	// ForTables is reserved for the window's tables, and ForBatch until no part waits. A Held is reserved by itself.
	ForTables, ForBatch int
}

// Record is compressed spans, which are in the journal or else held in memory.
type Record struct {
	At   journal.Position
	Held *Held
	// End is the index in the batch of the part after its last.
	End uint32
	// Size is that of its OTLP, and Packed its size compressed.
	Size, Packed uint32
	// layout is Surround, and the bit endsInIDs. A field for each would add a fifth to a Record, of which every span may have one.
	layout uint32
}

const endsInIDs = 1 << 31

// Surround is how much of Size its resources and scopes take.
func (r *Record) Surround() int { return int(r.layout &^ endsInIDs) }

// EndsInIDs reports whether the last bytes of each span are its trace id, which is where pdata writes it.
func (r *Record) EndsInIDs() bool { return r.layout&endsInIDs != 0 }

// Held is a record in memory.
type Held struct {
	Packed memory.OffHeap[byte]
	// Cost is what it has reserved.
	Cost int
}

// minMappedPages keeps the waste of a last page, and the cost of two system calls, small beside the bytes.
const minMappedPages = 3

func hold(packed []byte) *Held {
	if len(packed) < minMappedPages*os.Getpagesize() {
		packed = bytes.Clone(packed)
		return &Held{Packed: memory.OffHeap[byte]{Items: packed}, Cost: heldCost + cap(packed)}
	}
	h := &Held{Packed: memory.MakeOffHeap[byte](len(packed)), Cost: heldCost + memory.RoundToPages(len(packed))}
	copy(h.Packed.Items, packed)
	return h
}

// Store compresses a request that has been admitted, appends it to the journal, and turns its reservation into the batch's.
// If the disk fails, the spans stay in memory. After an error, which is for the sender, nothing is left of the request.
func (a *Admitter) Store(r *Request) (*Batch, error) { return a.store(r, a.Journal, false) }

// StoreAcknowledged is for spans that cannot be refused any more. They stay in memory if the journal is full, too.
func (a *Admitter) StoreAcknowledged(r *Request) *Batch {
	b, _ := a.store(r, a.Journal, true) // it refuses nothing
	return b
}

func (a *Admitter) store(r *Request, to *journal.Appender, isAcknowledged bool) (b *Batch, err error) {
	defer a.Account.Release(r.reserved)
	b = &Batch{Tenant: r.Tenant, Spans: len(r.PartOfSpan)}
	var records []journal.Record
	add := func(data, packed []byte, spans int) {
		b.addRecord(r, data, len(packed), spans)
		records = append(records, journal.Record{Metadata: r.Tenant.Metadata, Spans: spans, Packed: packed})
	}
	if len(r.OTLP) <= otlp.MaxPartBytes {
		otlp.UseCompressed(r.OTLP, func(packed []byte) {
			add(r.OTLP, packed, b.Spans)
			err = a.place(b, records, &r.digest, to, isAcknowledged)
		})
		return b, err
	}
	otlp.Split(r.OTLP, b.Spans, func(data []byte, spans int) { add(data, otlp.Compress(data), spans) })
	return b, a.place(b, records, &r.digest, to, isAcknowledged)
}

// place puts a batch's records in the journal, if to is not nil, or else in memory.
func (a *Admitter) place(b *Batch, records []journal.Record, digest *otlp.Digest, to *journal.Appender, isAcknowledged bool) error {
	var positions []journal.Position
	if to != nil {
		var err error
		switch positions, err = to.Append(records, digest); {
		case !isAcknowledged && errors.Is(err, journal.ErrTooLarge):
			return consumererror.NewPermanent(err)
		case !isAcknowledged && errors.Is(err, journal.ErrFull):
			return temporaryError{err}
		case err != nil:
			positions = nil
		}
	}
	for i := range b.Records {
		if positions != nil {
			b.Records[i].At = positions[i]
			continue
		}
		b.Records[i].Held = hold(records[i].Packed)
		a.Account.Force(b.Records[i].Held.Cost)
	}
	if positions == nil && a.Journal != nil {
		a.Unwritten.Add(int64(b.Spans))
	}
	a.reserve(b)
	return nil
}

// Adopt is Store for a request that lies in the journal already, in a record of packed bytes.
func (a *Admitter) Adopt(r *Request, at journal.Position, packed int) *Batch {
	b := &Batch{Tenant: r.Tenant, Spans: len(r.PartOfSpan)}
	b.addRecord(r, r.OTLP, packed, b.Spans)
	b.Records[0].At = at
	a.reserve(b)
	return b
}

// reserve also gives each part its share of the memory.
func (a *Admitter) reserve(b *Batch) {
	first := uint32(0)
	for _, record := range b.Records {
		bytes, parts := recordCost, b.Parts[first:record.End]
		if record.Held != nil {
			bytes += record.Held.Cost
		}
		for i := range parts {
			parts[i].Bytes = uint32(int64(bytes) * int64(parts[i].Size) / int64(record.Size))
		}
		first = record.End
	}
	b.ForTables, b.ForBatch = a.tablesCost(b.Parts), batchCost+b.Tenant.Bytes()+recordCost*len(b.Records)
	a.Account.Force(b.ForTables + b.ForBatch)
}

// addRecord takes the next spans of a request, which data has.
func (b *Batch) addRecord(r *Request, data []byte, packed, spans int) {
	first, owners := len(b.Parts), r.PartOfSpan[r.stored:][:spans]
	r.stored += spans
	if spans < len(r.PartOfSpan) {
		b.Parts, owners = appendParts(b.Parts, r.Parts, owners)
	} else {
		b.Parts = slices.Clone(r.Parts)
	}
	parts, record := b.Parts[first:], Record{End: uint32(len(b.Parts)), Size: uint32(len(data)), Packed: uint32(packed), layout: uint32(len(data)) | endsInIDs}
	b.Services = append(b.Services, otlp.Shares(data, func(span, size int, encoded []byte) bool {
		part := &parts[owners[span]]
		part.Spans++
		part.Size += uint32(size)
		record.layout -= uint32(size)
		if !bytes.HasSuffix(encoded, part.ID[:]) {
			record.layout &^= endsInIDs
		}
		return true
	})...)
	b.Records = append(b.Records, record)
}

// appendParts adds the parts that some spans belong to, and returns those spans' indexes into the new ones.
// A trace's counts and links go with its first spans.
func appendParts(parts, all []decide.Part, owners []uint32) (_ []decide.Part, renumbered []uint32) {
	index, renumbered := map[uint32]uint32{}, slices.Clone(owners)
	for i, owner := range owners {
		at, found := index[owner]
		if !found {
			at = uint32(len(index))
			index[owner], parts = at, append(parts, all[owner])
			all[owner].Summary, all[owner].Links = evidence.Summary{Conditions: all[owner].Summary.Conditions}, nil
		}
		renumbered[i] = at
	}
	return parts, renumbered
}

// join moves another batch of the same tenant into b, and returns the memory that this saves.
func (b *Batch) join(other *Batch) (saved int) {
	for _, record := range other.Records {
		record.End += uint32(len(b.Parts))
		b.Records = append(b.Records, record)
	}
	saved = batchCost + other.Tenant.Bytes()
	b.Parts, b.Services = append(b.Parts, other.Parts...), append(b.Services, other.Services...)
	b.Spans, b.ForTables, b.ForBatch = b.Spans+other.Spans, b.ForTables+other.ForTables, b.ForBatch+other.ForBatch-saved
	return saved
}
