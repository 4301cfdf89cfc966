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
	"github.com/tailbatch/tailbatch/internal/live/tenant"
)

// ErrStorage is why a request was refused, when its storage could not be written.
var ErrStorage = errors.New("the sampling window's storage cannot be written; try again later")

// sealBytes is when gathered requests become a batch. Small ones compress well only together.
const sealBytes = buffer.MaxBytes / 2

// Batch is compressed spans of one tenant, ready for the window.
type Batch struct {
	Tenant tenant.Tenant
	Spans  *buffer.Batch
	Parts  []decide.Part
	// Size is that of the spans uncompressed.
	Size int
	// Record is 0 without storage.
	Record store.Key
	// ForTables is reserved for the window's tables, and ForSpans for as long as the spans are held.
	ForTables, ForSpans int
}

// Lane gathers requests. It is not safe for concurrent use: a node has several, so that requests do not wait for each other.
type Lane struct {
	gate *Gate
	// open has each tenant's requests, and tenants their order.
	open    map[uint64]*group
	tenants []uint64
	sealed  []*Batch
	joined  []byte
	bytes   int64
}

type group struct {
	requests []*Request
	bytes    int
}

// NewLane returns an empty one.
func (g *Gate) NewLane() *Lane { return &Lane{gate: g, open: map[uint64]*group{}} }

// Add takes a request that the gate has admitted. With storage, it is there once Add returns nil, so nothing is gathered.
func (l *Lane) Add(ctx context.Context, r *Request) error {
	if l.gate.Store == nil {
		l.gather(r)
	} else {
		batches := l.gate.Seal(r, true)
		if err := l.gate.Write(ctx, batches); err != nil {
			for _, b := range batches {
				b.Spans.Unload()
				l.gate.Account.Release(b.ForTables + b.ForSpans)
			}
			return err
		}
		l.sealed = append(l.sealed, batches...)
	}
	l.bytes += int64(len(r.OTLP))
	l.gate.Bytes.Add(int64(len(r.OTLP)))
	l.gate.Spans.Add(int64(len(r.Owners)))
	return nil
}

func (l *Lane) gather(r *Request) {
	g := l.open[r.Tenant.ID]
	if g == nil {
		g = new(group)
		l.open[r.Tenant.ID], l.tenants = g, append(l.tenants, r.Tenant.ID)
	}
	if g.bytes+len(r.OTLP) > buffer.MaxBytes {
		l.seal(g)
	}
	if g.requests, g.bytes = append(g.requests, r), g.bytes+len(r.OTLP); g.bytes >= sealBytes {
		l.seal(g)
	}
}

// Take seals what is open, and returns every batch since the last call, with the size of their requests.
func (l *Lane) Take() (batches []*Batch, bytes int64) {
	for _, id := range l.tenants {
		l.seal(l.open[id])
	}
	clear(l.open)
	batches, bytes = l.sealed, l.bytes
	l.tenants, l.sealed, l.bytes = l.tenants[:0], nil, 0
	return batches, bytes
}

func (l *Lane) seal(g *group) {
	if len(g.requests) == 0 {
		return
	}
	all := g.requests[0]
	if len(g.requests) > 1 {
		parts, spans := 0, 0
		for _, r := range g.requests {
			parts, spans = parts+len(r.Parts), spans+len(r.Owners)
		}
		all = &Request{Tenant: all.Tenant, OTLP: l.joined[:0], Parts: make([]decide.Part, 0, parts), Owners: make([]uint32, 0, spans)}
		for _, r := range g.requests {
			for _, owner := range r.Owners {
				all.Owners = append(all.Owners, owner+uint32(len(all.Parts)))
			}
			all.OTLP, all.Parts, all.reserved = append(all.OTLP, r.OTLP...), append(all.Parts, r.Parts...), all.reserved+r.reserved
		}
		l.joined = all.OTLP
	}
	l.sealed, *g = append(l.sealed, l.gate.Seal(all, true)...), group{}
}

// Seal compresses a request, with split into several batches if it is large, and turns its reservation into theirs.
func (g *Gate) Seal(r *Request, split bool) (batches []*Batch) {
	owners := r.Owners
	pack := func(otlp []byte, spans int) {
		b := &Batch{Tenant: r.Tenant, Size: len(otlp), Parts: r.Parts}
		own := owners[:spans]
		if owners = owners[spans:]; spans < len(r.Owners) {
			b.Parts, own = takeParts(r.Parts, own)
		}
		b.Spans = buffer.New(otlp, own, len(b.Parts))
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
			all[owner].Summary, all[owner].Links = evidence.Summary{Leaves: all[owner].Summary.Leaves}, nil
		}
		renumbered[i] = at
	}
	return parts, renumbered
}

// Cost is the memory that b holds once the window has its parts.
func (b *Batch) Cost() int { return batchCost + b.Tenant.Bytes() + b.Spans.Bytes() }

// Write puts all the batches in storage, or none.
func (g *Gate) Write(ctx context.Context, batches []*Batch) error {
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
	case err == nil || errors.Is(err, store.ErrFull):
		return err
	}
	return fmt.Errorf("%w: %w", ErrStorage, err)
}
