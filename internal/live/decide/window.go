package decide

import (
	"time"

	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/tailbatch/tailbatch/internal/evidence"
	"github.com/tailbatch/tailbatch/internal/memory"
)

// Batch is spans of one tenant that arrived together.
type Batch struct {
	Tenant uint64
	// Parts is not kept.
	Parts []Part
	Owner Owner
	// Restored says that an earlier run received the spans, and Inherited that they were in storage.
	Restored, Inherited bool
}

// Part is spans of one trace.
type Part struct {
	ID      pcommon.TraceID
	Summary evidence.Summary
	// Links are the traces that the spans link to.
	Links   []pcommon.TraceID
	Matches evidence.Matches
	// Spans counts them, Bytes is their share of the batch's memory, and Size is theirs uncompressed.
	Spans, Bytes, Size uint32
	// HasError says that one has the status ERROR, and HasRoot that one has no parent.
	HasError, HasRoot bool
}

// Owner has a batch's spans. It is told once of each part, by its index.
type Owner interface {
	Keep(part int, why Outcome)
	Drop(part int, why Outcome)
}

// Outcome is why spans are kept, or dropped.
type Outcome struct {
	ID      pcommon.TraceID
	Verdict evidence.Verdict
	// Cause is the index of the policy that kept or vetoed them, or evidence.NoPolicy.
	Cause uint16
	// Rule is as in a wire.TraceVerdict.
	Rule uint64
}

// window is which spans wait for a verdict, by batch and by trace.
//
// Invariant: a hold is in both its batch and its trace until it ends, which it does once.
type window struct {
	account *memory.Account
	// fresh batches are within decision_wait. Those past it are pinned by a trace whose round is open.
	fresh, pinned list[batch]
	held          int64
}

type batch struct {
	place   node[batch]
	owner   Owner
	arrived time.Duration
	holds   []hold
	// open counts the holds that have not ended.
	open                         int
	expired, restored, inherited bool
}

// hold is a trace's spans in one batch. trace is nil once it has ended.
type hold struct {
	trace              *trace
	batch              *batch
	next               *hold
	part               uint32
	spans, bytes, size uint32
}

func (w *window) add(now time.Duration, in Batch) *batch {
	w.account.Force(batchCost + holdCost*len(in.Parts))
	b := &batch{owner: in.Owner, arrived: now, holds: make([]hold, len(in.Parts)), open: len(in.Parts), restored: in.Restored, inherited: in.Inherited}
	w.fresh.push(&b.place, b)
	return b
}

func (w *window) hold(t *trace, b *batch, index int, part *Part) {
	h := &b.holds[index]
	*h = hold{trace: t, batch: b, part: uint32(index), spans: part.Spans, bytes: part.Bytes, size: part.Size}
	if t.first == nil {
		t.first = h
	} else {
		t.last.next = h
	}
	t.last, t.heldBytes, w.held = h, t.heldBytes+int(h.bytes), w.held+int64(h.spans)
}

// end lets go of a trace's oldest hold, as kept or as dropped.
func (w *window) end(t *trace, why *Outcome) (spans int64) {
	h, b := t.first, t.first.batch
	t.first = h.next
	if t.first == nil {
		t.last = nil
	}
	t.heldBytes, w.held = t.heldBytes-int(h.bytes), w.held-int64(h.spans)
	h.trace, h.next = nil, nil
	if why.Verdict.Kind == evidence.Keep {
		b.owner.Keep(int(h.part), *why)
	} else {
		b.owner.Drop(int(h.part), *why)
	}
	b.open--
	if b.open == 0 {
		b.place.leave()
		w.account.Release(batchCost + holdCost*len(b.holds))
	}
	return int64(h.spans)
}

// oldest is nil if no span is held.
func (w *window) oldest() *batch {
	if b := w.pinned.first(); b != nil {
		return b
	}
	return w.fresh.first()
}
