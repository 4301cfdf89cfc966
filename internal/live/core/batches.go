package core

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.uber.org/zap"

	"github.com/tailbatch/tailbatch/internal/evidence"
	"github.com/tailbatch/tailbatch/internal/live/audit"
	"github.com/tailbatch/tailbatch/internal/live/buffer"
	"github.com/tailbatch/tailbatch/internal/live/decide"
	"github.com/tailbatch/tailbatch/internal/live/export"
	"github.com/tailbatch/tailbatch/internal/live/intake"
	"github.com/tailbatch/tailbatch/internal/live/recall"
	"github.com/tailbatch/tailbatch/internal/live/store"
	"github.com/tailbatch/tailbatch/internal/memory"
	"github.com/tailbatch/tailbatch/internal/otlp"
)

// Batches has every batch, from the window until its last span is dropped or cut out for export.
//
// Kept spans wait in their batch. If they still do when no other span of it does, the batch shrinks to them,
// which takes no memory, and lets an exporter that is behind hold on to those spans alone.
type Batches struct {
	spanMarker
	account *memory.Account
	exports *export.Queue
	// mirror is nil without storage.
	mirror *store.Mirror
	// recall is nil unless dropped spans are kept.
	recall *recall.Queue
	logger *zap.Logger

	batches map[*windowBatch]struct{}
	added   int
	// decided have no span that waits for a verdict.
	decided []*windowBatch
	// now is the time of the last tick.
	now time.Duration
	// dropping have given recall a copy since it was last flushed.
	dropping []*windowBatch
	damaged  int64
}

func newBatches(c *Config, account *memory.Account, exports *export.Queue, o *observer) *Batches {
	s := &Batches{spanMarker: spanMarker{policies: c.Policies, dryRun: c.DryRun, observer: o}, account: account, exports: exports, logger: c.Logger, batches: map[*windowBatch]struct{}{}}
	if c.Store != nil {
		s.mirror = store.NewMirror(c.Store)
	}
	return s
}

// windowBatch is a decide.SpanHolder and an export.Source.
type windowBatch struct {
	*intake.ScannedBatch
	all    *Batches
	number int
	record *store.Use
	// total counts its spans, and owed is what the export queue has been told that the kept ones take.
	total, owed int
	// decidedAt is when its last span stopped waiting for a verdict.
	decidedAt time.Duration
	// spanBytes is one span's share of the batch as it came.
	spanBytes int
	// kept are the parts that wait for the exporter, and marked is what they and their marks take.
	kept   []keptPart
	marked int
	// arrivalGroup is nil if an earlier run gave its spans their verdict, and has counted them.
	arrivalGroup *audit.ArrivalGroup
	// copied says that it is among those that are dropping. archived is nil if recall had no room for the copy.
	copied   bool
	archived *recall.Batch
}

type keptPart struct {
	id          pcommon.TraceID
	part, spans uint32
}

// keptPartCost allows for a slice that has just doubled.
const keptPartCost = 48

// add leaves a stored batch on disk only, once half of the memory is used.
func (s *Batches) add(now time.Duration, in *intake.ScannedBatch) *windowBatch {
	s.added++
	b := &windowBatch{ScannedBatch: in, all: s, number: s.added, total: in.Spans.Spans(buffer.Waiting)}
	b.spanBytes, s.batches[b] = in.ForSpans/b.total+1, struct{}{}
	if in.Record != 0 {
		b.record = s.mirror.Use(now, in.Record)
		if s.account.Used() > s.account.Limit()/2 {
			in.Spans.Unload()
			b.recount()
			b.spanBytes = in.ForSpans/b.total + 1
		}
	}
	return b
}

// entered follows the window's Add, which may have dropped an oversized trace's spans.
func (b *windowBatch) entered() {
	b.all.account.Release(b.ForTables)
	b.Parts, b.Services, b.ForTables = nil, nil, 0
	b.shrink()
}

func (b *windowBatch) isGone() bool { return b.Spans.Spans(buffer.Gone) == b.total }

func (b *windowBatch) shrink() {
	if !b.isGone() {
		b.Spans.Shrink()
		b.recount()
	}
}

func (b *windowBatch) recount() {
	cost := 0
	if !b.isGone() {
		cost = b.Cost() + b.marked
	}
	b.all.account.Force(cost - b.ForSpans)
	// Once only kept spans are left, all of its memory is the exporter's backlog.
	b.ForSpans = cost
	if b.Spans.Spans(buffer.Waiting) == 0 && b.Spans.Spans(buffer.Kept) > 0 {
		b.all.exports.Add(b.Tenant, nil, 0, cost-b.owed)
		b.owed = cost
	}
}

// moved frees a batch as soon as its last span has gone.
func (b *windowBatch) moved() {
	if b.isGone() {
		b.Spans.Unload()
		b.record.Release()
		delete(b.all.batches, b)
	}
	b.recount()
}

// Keep implements decide.SpanHolder.
func (b *windowBatch) Keep(part int, why decide.Outcome) {
	mark, bytes := b.all.keep(why, false)
	spans := b.Spans.SpansOf(part)
	b.kept, b.marked = append(b.kept, keptPart{why.ID, uint32(part), uint32(spans)}), b.marked+bytes+keptPartCost
	b.arrivalGroup.Keep(spans, why.Cause)
	b.export(part, mark)
}

// keepAgain is for a batch of one part that an earlier run kept. It has the trace id of each span.
func (b *windowBatch) keepAgain(ids []pcommon.TraceID) {
	for _, id := range ids {
		if n := len(b.kept); n == 0 || b.kept[n-1].id != id {
			b.kept, b.marked = append(b.kept, keptPart{id: id}), b.marked+keptPartCost
		}
		b.kept[len(b.kept)-1].spans++
	}
	b.export(0, nil)
}

// recalled is a recall.Taken.
func (s *Batches) recalled(tenant uint64, why decide.Outcome, spans []byte) *buffer.Mark {
	s.observer.recalled(tenant, why, spans)
	mark, _ := s.keep(why, true)
	return mark
}

// findKept calls each with the spans of a trace that have yet to be cut out.
func (s *Batches) findKept(id pcommon.TraceID, each func(tenant uint64, spans int)) {
	for b := range s.batches {
		for _, k := range b.kept {
			if k.id == id {
				each(b.Tenant.ID, int(k.spans))
			}
		}
	}
}

// Drop implements decide.SpanHolder.
func (b *windowBatch) Drop(part int, why decide.Outcome) {
	b.arrivalGroup.Drop(b.Spans.SpansOf(part))
	if b.all.dryRun {
		b.export(part, markDropped)
		return
	}
	if b.all.recall != nil && !why.ID.IsEmpty() {
		b.archive(part, &why)
	}
	b.move(part, buffer.Gone, nil)
}

// archive gives recall a part that is about to go.
func (b *windowBatch) archive(part int, why *decide.Outcome) {
	all := b.all
	if !b.copied {
		b.copied, all.dropping = true, append(all.dropping, b)
		if packed, err := b.packed(); err == nil {
			whole := recall.Batch{Tenant: b.Tenant, Origin: uint64(b.Record), Policies: all.policies.Hash(), Packed: packed, Owners: b.Spans.Owners()}
			b.archived = all.recall.Add(whole, b.Spans.Traces())
		}
	}
	dropped := recall.Dropped{ID: why.ID, Part: uint32(part), Spans: uint32(b.Spans.SpansOf(part))}
	if why.Verdict.Kind == evidence.Veto {
		dropped.Veto = uint32(why.Cause) + 1
	}
	if b.archived != nil {
		b.archived.Dropped = append(b.archived.Dropped, dropped)
	} else {
		all.recall.Skip(int(dropped.Spans))
	}
}

func (s *Batches) endDropping() {
	for _, b := range s.dropping {
		b.copied, b.archived = false, nil
	}
	s.dropping = nil
}

// packed reads storage if the spans are only there.
func (b *windowBatch) packed() ([]byte, error) {
	if packed := b.Spans.Packed(); packed != nil {
		return packed, nil
	}
	stored, err := b.all.mirror.Get(context.Background(), b.record.Key)
	return stored.Spans, err
}

func (b *windowBatch) export(part int, mark *buffer.Mark) {
	var source export.Source
	if b.Spans.Spans(buffer.Kept) == 0 {
		source = b
	}
	spans := b.Spans.SpansOf(part)
	b.owed += spans * b.spanBytes
	b.all.exports.Add(b.Tenant, source, spans, spans*b.spanBytes)
	b.move(part, buffer.Kept, mark)
}

func (b *windowBatch) move(part int, to buffer.State, mark *buffer.Mark) {
	b.Spans.Move(part, to, mark)
	b.moved()
	if b.Spans.Spans(buffer.Waiting) == 0 && !b.isGone() {
		b.decidedAt, b.all.decided = b.all.now, append(b.all.decided, b)
	}
}

// Size implements export.Source. Cutting pads the length of each resource and scope.
func (b *windowBatch) Size() int { return b.ScannedBatch.Size + 8*b.Spans.Spans(buffer.Kept) }

// Take implements export.Source. The spans stay in storage until the load is done with.
func (b *windowBatch) Take(load *export.Payload) (bytes, damaged int, err error) {
	before, isKept := len(load.OTLP), b.whichAreKept()
	if damaged, err = b.cut(buffer.Kept, load); err != nil {
		return 0, 0, err
	}
	if b.arrivalGroup != nil {
		b.all.observer.costs.Cut(otlp.Shares(load.OTLP[before:], func(span, _ int) bool { return isKept == nil || isKept[span] }))
	}
	for i := 0; damaged > 0 && i < len(b.kept); i++ {
		ids := slices.Repeat([]pcommon.TraceID{b.kept[i].id}, int(b.kept[i].spans))
		b.all.observer.lost(export.Loss{Tenant: b.Tenant.ID, IDs: ids, Certain: true, Cause: errDamaged})
	}
	bytes, b.owed, b.kept = b.owed, 0, nil
	return bytes, damaged, nil
}

var errDamaged = errors.New("their record in storage could not be read")

// whichAreKept tells apart the spans that a dry run is about to export. For any other run it returns nil.
func (b *windowBatch) whichAreKept() (isKept []bool) {
	if !b.all.dryRun {
		return nil
	}
	parts := make([]bool, b.Spans.Traces())
	for _, k := range b.kept {
		parts[k.part] = true
	}
	for _, part := range b.Spans.Owners() {
		if b.Spans.StateOf(int(part)) == buffer.Kept {
			isKept = append(isKept, parts[part])
		}
	}
	return isKept
}

func (b *windowBatch) cut(state buffer.State, load *export.Payload) (damaged int, err error) {
	spans := b.Spans.Spans(state)
	packed, damage := b.packed()
	if damage != nil && !errors.Is(damage, store.ErrDamaged) {
		return 0, damage
	}
	if load.OTLP, load.Marks, err = b.Spans.Take(state, packed, load.OTLP, load.Marks); err != nil {
		damaged = spans
		b.all.noteDamage(cmp.Or(damage, err))
	}
	if b.record != nil {
		b.record.Retain()
		load.Done = append(load.Done, b.record.Release)
	}
	if state == buffer.Kept {
		b.marked = 0
	}
	b.moved()
	return damaged, nil
}

func (s *Batches) noteDamage(err error) {
	s.damaged++
	s.logger.Error("A record of the window cannot be read, and its spans are lost", zap.Error(err))
}

// tidy shrinks the batches whose kept spans the exporter has not taken within patience.
func (s *Batches) tidy(patience time.Duration) {
	for len(s.decided) > 0 && s.now-s.decided[0].decidedAt >= patience {
		s.decided[0].shrink()
		s.decided[0], s.decided = nil, s.decided[1:]
	}
}

func (s *Batches) inOrder() []*windowBatch {
	return slices.SortedFunc(maps.Keys(s.batches), func(a, b *windowBatch) int { return a.number - b.number })
}

func (s *Batches) free() {
	for b := range s.batches {
		b.Spans.Unload()
	}
	clear(s.batches)
}
