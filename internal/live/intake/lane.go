package intake

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"go.opentelemetry.io/collector/consumer/consumererror"

	"github.com/tailbatch/tailbatch/internal/evidence"
	"github.com/tailbatch/tailbatch/internal/live/buffer"
	"github.com/tailbatch/tailbatch/internal/live/decide"
	"github.com/tailbatch/tailbatch/internal/live/store"
	"github.com/tailbatch/tailbatch/internal/otlp"
)

// ErrStorage is why a request was refused, when its storage could not be written.
var ErrStorage error = temporaryError{errors.New("the sampling window's storage cannot be written; try again later")}

// sealBytes is when gathered requests become a batch. Small ones compress well only together.
const sealBytes = buffer.MaxBytes / 2

// ScannedBatch is compressed spans of one tenant, ready for the window.
type ScannedBatch struct {
	Tenant otlp.Tenant
	Spans  *buffer.Batch
	Parts  []decide.Part
	// Size is that of the spans uncompressed, and Services what each has of them.
	Size     int
	Services []otlp.Share
	// Record is 0 without storage.
	Record store.Key
	// ForTables is reserved for the window's tables, and ForSpans for as long as the spans are held.
	ForTables, ForSpans int
}

// Lane gathers requests. It is not safe for concurrent use: a node has several, so that requests do not wait for each other.
type Lane struct {
	gate *Admission
	// open has each tenant's requests, put together, and tenants their order.
	open    map[uint64]*Request
	tenants []uint64
	sealed  []*ScannedBatch
	// spare is room for one tenant's, which is used again and again.
	spare *Request
	bytes int64
}

// NewLane returns an empty one.
func (g *Admission) NewLane() *Lane {
	return &Lane{gate: g, open: map[uint64]*Request{}, spare: new(Request)}
}

// Prepare does the work that needs no lane, for a request that has been admitted. It seals one that is large enough to
// stand alone, and with storage any, since that is written before it is acknowledged. For any other it returns nil.
func (g *Admission) Prepare(ctx context.Context, r *Request) ([]*ScannedBatch, error) {
	if g.Store == nil && len(r.OTLP) < sealBytes/2 {
		return nil, nil
	}
	batches := g.Seal(r, true)
	if g.Store == nil {
		return batches, nil
	}
	err := g.write(ctx, batches)
	for i := 0; err != nil && i < len(batches); i++ {
		batches[i].Spans.Unload()
		g.Account.Release(batches[i].ForTables + batches[i].ForSpans)
	}
	return batches, err
}

// Add takes a request, and what Prepare made of it.
func (l *Lane) Add(r *Request, prepared []*ScannedBatch) {
	l.sealed = append(l.sealed, prepared...)
	if prepared == nil {
		l.gather(r)
	}
	l.bytes += int64(len(r.OTLP))
	l.gate.Bytes.Add(int64(len(r.OTLP)))
	l.gate.Spans.Add(int64(len(r.PartOfSpan)))
}

func (l *Lane) gather(r *Request) {
	all := l.open[r.Tenant.ID]
	if all == nil {
		all = l.spare
		if len(l.tenants) > 0 {
			all = new(Request)
		}
		all.Tenant, l.open[r.Tenant.ID], l.tenants = r.Tenant, all, append(l.tenants, r.Tenant.ID)
	}
	for _, owner := range r.PartOfSpan {
		all.PartOfSpan = append(all.PartOfSpan, owner+uint32(len(all.Parts)))
	}
	all.OTLP, all.Parts, all.reserved = append(all.OTLP, r.OTLP...), append(all.Parts, r.Parts...), all.reserved+r.reserved
	if len(all.OTLP) >= sealBytes {
		l.seal(all)
	}
}

// Take seals what is open, and returns every batch since the last call, with the size of their requests.
func (l *Lane) Take() (batches []*ScannedBatch, bytes int64) {
	for _, id := range l.tenants {
		l.seal(l.open[id])
	}
	clear(l.open)
	batches, bytes = l.sealed, l.bytes
	l.tenants, l.sealed, l.bytes = l.tenants[:0], nil, 0
	return batches, bytes
}

func (l *Lane) seal(all *Request) {
	if len(all.PartOfSpan) > 0 {
		l.sealed = append(l.sealed, l.gate.Seal(all, true)...)
		all.OTLP, all.Parts, all.PartOfSpan, all.reserved = all.OTLP[:0], slices.Delete(all.Parts, 0, len(all.Parts)), all.PartOfSpan[:0], 0
	}
}

// Seal compresses a request, with split into several batches if it is large, and turns its reservation into theirs.
func (g *Admission) Seal(r *Request, split bool) (batches []*ScannedBatch) {
	owners := r.PartOfSpan
	pack := func(data []byte, spans int) {
		b := &ScannedBatch{Tenant: r.Tenant, Size: len(data)}
		own := owners[:spans]
		owners = owners[spans:]
		if spans < len(r.PartOfSpan) {
			b.Parts, own = takeParts(r.Parts, own)
		} else {
			b.Parts = slices.Clone(r.Parts)
		}
		b.Spans = buffer.New(data, own, len(b.Parts))
		b.Services = otlp.Shares(data, func(span, size int) bool {
			b.Parts[own[span]].Size += uint32(size)
			return true
		})
		for i := range b.Parts {
			n := b.Spans.SpansOf(i)
			b.Parts[i].Spans, b.Parts[i].Bytes = uint32(n), uint32(b.Spans.Bytes()*n/spans)
		}
		b.ForTables, b.ForSpans = g.tablesCost(b.Parts), b.Cost()
		g.Account.Force(b.ForTables + b.ForSpans)
		batches = append(batches, b)
	}
	defer g.Account.Release(r.reserved)
	if split {
		buffer.Split(r.OTLP, len(owners), pack)
	} else {
		pack(r.OTLP, len(owners))
	}
	return batches
}

// takeParts returns the parts that some spans belong to, and those spans' indexes into them.
// A trace's counts and links go with its first spans.
func takeParts(all []decide.Part, owners []uint32) (parts []decide.Part, renumbered []uint32) {
	index, renumbered := map[uint32]uint32{}, slices.Clone(owners)
	for i, owner := range owners {
		at, found := index[owner]
		if !found {
			at, index[owner], parts = uint32(len(parts)), uint32(len(parts)), append(parts, all[owner])
			all[owner].Summary, all[owner].Links = evidence.Summary{Conditions: all[owner].Summary.Conditions}, nil
		}
		renumbered[i] = at
	}
	return parts, renumbered
}

// Cost is the memory that b holds once the window has its parts.
func (b *ScannedBatch) Cost() int { return batchCost + b.Tenant.Bytes() + b.Spans.Bytes() }

// write puts all the batches in storage, or none.
func (g *Admission) write(ctx context.Context, batches []*ScannedBatch) error {
	records := make([]store.Record, len(batches))
	for i, b := range batches {
		records[i] = store.Record{Metadata: b.Tenant.Metadata, Spans: b.Spans.Packed()}
	}
	keys, err := g.Store.Put(ctx, records...)
	for i, key := range keys {
		batches[i].Record = key
	}
	switch {
	case errors.Is(err, store.ErrTooLarge):
		return consumererror.NewPermanent(err)
	case errors.Is(err, store.ErrFull):
		return temporaryError{err}
	case err == nil:
		return nil
	}
	return fmt.Errorf("%w: %w", ErrStorage, err)
}
