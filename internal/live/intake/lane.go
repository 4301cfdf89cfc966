package intake

import (
	"slices"

	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/tailbatch/tailbatch/internal/live/decide"
	"github.com/tailbatch/tailbatch/internal/otlp"
)

const (
	// gatherBytes is when gathered requests become a record. Small ones compress well only together.
	gatherBytes = otlp.MaxPartBytes / 2
	// A batch with fewer parts than joinParts joins the one before it, until that has mostJoinedParts, so that it takes little memory of its own.
	joinParts, mostJoinedParts = 16, 512
)

// Lane has the batches that are yet to enter the window. It is not safe for concurrent use: a node has several, so that requests do not wait for each other.
type Lane struct {
	admitter *Admitter
	batches  []*Batch
	// joining has each tenant's last batch.
	joining map[uint64]*Batch
	// gathering has each tenant's small requests, put together, while there is no journal to take them. tenants has their order.
	gathering map[uint64]*Request
	tenants   []uint64
	// spare is room for one tenant's, which is used again and again.
	spare *Request
	bytes int64
}

// NewLane returns an empty one.
func (a *Admitter) NewLane() *Lane {
	return &Lane{admitter: a, joining: map[uint64]*Batch{}, gathering: map[uint64]*Request{}, spare: &Request{index: map[pcommon.TraceID]uint32{}}}
}

// Prepare does the work that needs no lane, for a request that has been admitted: it stores the request. It returns nil for a small one
// that stays in memory, which the lane gathers with others. Spans with no trace id are judged by request, so they are not gathered.
func (a *Admitter) Prepare(r *Request) (*Batch, error) {
	_, lacksID := r.index[pcommon.TraceID{}]
	if len(r.OTLP) < gatherBytes/2 && !lacksID && (a.Journal == nil || !a.Journal.IsWorking()) {
		return nil, nil
	}
	return a.Store(r)
}

// Add takes a request, and what Prepare made of it.
func (l *Lane) Add(r *Request, prepared *Batch) {
	if prepared == nil {
		l.gather(r)
	} else {
		l.add(prepared)
	}
	l.bytes += int64(len(r.OTLP))
	l.admitter.Bytes.Add(int64(len(r.OTLP)))
	l.admitter.Spans.Add(int64(len(r.PartOfSpan)))
}

func (l *Lane) add(b *Batch) {
	if last := l.joining[b.Tenant.ID]; last != nil && len(b.Parts) < joinParts && len(last.Parts) < mostJoinedParts {
		l.admitter.Account.Release(last.join(b))
		return
	}
	l.batches, l.joining[b.Tenant.ID] = append(l.batches, b), b
}

func (l *Lane) gather(r *Request) {
	all := l.gathering[r.Tenant.ID]
	if all == nil {
		all = l.spare
		if len(l.tenants) > 0 {
			all = &Request{index: map[pcommon.TraceID]uint32{}}
		}
		all.Tenant, l.gathering[r.Tenant.ID], l.tenants = r.Tenant, all, append(l.tenants, r.Tenant.ID)
	}
	for _, owner := range r.PartOfSpan {
		all.add(r.Parts[owner].ID)
	}
	for i := range r.Parts {
		mergePart(&all.Parts[all.index[r.Parts[i].ID]], &r.Parts[i], l.admitter.Decide.MaxLinks)
	}
	all.OTLP, all.reserved = append(all.OTLP, r.OTLP...), all.reserved+r.reserved
	if len(all.OTLP) >= gatherBytes {
		l.endGathering(all)
	}
}

func mergePart(into, from *decide.Part, maxLinks int) {
	into.Summary.Merge(from.Summary)
	into.Matches.Merge(from.Matches)
	into.HasError, into.HasRoot = into.HasError || from.HasError, into.HasRoot || from.HasRoot
	into.IsSentAnyway = into.IsSentAnyway || from.IsSentAnyway
	for _, to := range from.Links {
		addLink(into, to, maxLinks)
	}
}

// endGathering does not try the journal, since the lane is locked.
func (l *Lane) endGathering(all *Request) {
	if len(all.PartOfSpan) > 0 {
		b, _ := l.admitter.store(all, nil, true) // it refuses nothing
		l.add(b)
		clear(all.index)
		all.OTLP, all.Parts, all.PartOfSpan = all.OTLP[:0], slices.Delete(all.Parts, 0, len(all.Parts)), all.PartOfSpan[:0]
		all.reserved, all.stored = 0, 0
	}
}

// Take returns every batch since the last call, with the size of their requests.
func (l *Lane) Take() (batches []*Batch, bytes int64) {
	for _, id := range l.tenants {
		l.endGathering(l.gathering[id])
	}
	clear(l.gathering)
	clear(l.joining)
	batches, bytes = l.batches, l.bytes
	l.tenants, l.batches, l.bytes = l.tenants[:0], nil, 0
	for _, b := range batches {
		if cap(b.Records) > len(b.Records) {
			b.Records = slices.Clone(b.Records)
		}
	}
	return batches, bytes
}
