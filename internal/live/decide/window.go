package decide

import (
	"time"

	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/tailbatch/tailbatch/internal/evidence"
)

// Arrival is what the scan found in one batch: spans of one tenant that came together.
type Arrival struct {
	Tenant uint64
	// Parts is not kept.
	Parts  []Part
	Holder SpanHolder
	Origin Origin
}

// Origin is how spans came to this run.
type Origin uint8

// Spans come from a sender, or from an earlier run: through memory at a reload, or through the journal.
const (
	Received Origin = iota
	FromReload
	FromJournal
)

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
	// IsSentAnyway is for log records that need no verdict. HasError then says that one keeps its trace.
	IsSentAnyway bool
}

// SpanHolder has an arrival's spans. It is told once of each part.
type SpanHolder interface {
	Keep(HeldPart, Outcome)
	Drop(HeldPart, Outcome)
}

// HeldPart is a Part's index in its Arrival, and its Spans and Size.
type HeldPart struct{ Index, Spans, Size uint32 }

// Outcome is why spans are kept, or dropped.
type Outcome struct {
	ID      pcommon.TraceID
	Verdict evidence.Verdict
	// Cause is the index of the policy that kept or vetoed them, or evidence.NoPolicy.
	Cause uint16
	// Rule is the id of the one that alone kept the trace, or evidence.ByRequest, or 0.
	Rule uint64
}

// Window is which spans wait for a verdict, by arrival and by trace. It lets them go when it is told to, and counts them.
//
// Invariant: a hold is in both its arrival and its trace until it ends, which it does once.
type Window struct {
	// RestoredInDoubt says that an earlier run gave up on a member while it held the spans that this one reads back.
	RestoredInDoubt bool

	*environment
	// fresh arrivals are within decision_wait. Those past it are pinned by a trace whose round is open.
	fresh, pinned list[heldArrival]
	held          int64
}

type heldArrival struct {
	place   listNode[heldArrival]
	holder  SpanHolder
	arrived time.Duration
	holds   []hold
	// open counts the holds that have not ended.
	open    int
	origin  Origin
	expired bool
}

// hold is a trace's spans in one arrival. trace is nil once it has ended.
type hold struct {
	trace              *trace
	arrival            *heldArrival
	next               *hold
	part               uint32
	spans, bytes, size uint32
}

func (h *hold) heldPart() HeldPart { return HeldPart{Index: h.part, Spans: h.spans, Size: h.size} }

// Spans counts those that wait.
func (w *Window) Spans() int64 { return w.held }

// Length is the age of the oldest spans that wait.
func (w *Window) Length() time.Duration {
	if a := w.oldest(); a != nil {
		return w.now - a.arrived
	}
	return 0
}

// holds yields those that wait, oldest first. The loop must not end any.
func (w *Window) holds(yield func(*hold) bool) {
	for _, arrivals := range []*list[heldArrival]{&w.pinned, &w.fresh} {
		for a := range arrivals.all {
			for i := range a.holds {
				if a.holds[i].trace != nil && !yield(&a.holds[i]) {
					return
				}
			}
		}
	}
}

// Waiting calls each with every part that waits, oldest first.
func (w *Window) Waiting(each func(SpanHolder, HeldPart, pcommon.TraceID)) {
	for h := range w.holds {
		each(h.arrival.holder, h.heldPart(), h.trace.key.ID)
	}
}

// CouldHearMore reports whether some spans have not had their wait, or wait for a round.
func (w *Window) CouldHearMore() bool {
	if w.fresh.first() != nil {
		return true
	}
	for h := range w.holds {
		if h.trace.round != nil {
			return true
		}
	}
	return false
}

// IsInDoubt reports whether spans wait that will be counted as unconfirmed.
func (w *Window) IsInDoubt() bool {
	oldest := w.oldest()
	return oldest != nil && w.isDoubted(oldest)
}

// isDoubted reports whether evidence on an arrival's spans may have been missed. A member that
// was given up on may have had other spans of their traces for a window before these came.
func (w *Window) isDoubted(a *heldArrival) bool {
	return w.fleet.InDoubt(a.arrived-w.Wait, a.origin == FromJournal) || a.origin != Received && w.RestoredInDoubt
}

// oldest is nil if no span waits.
func (w *Window) oldest() *heldArrival {
	if a := w.pinned.first(); a != nil {
		return a
	}
	return w.fresh.first()
}

// overdue returns the oldest arrival that has had its wait, or nil. After two windows, a pinned one's rounds have had theirs too.
func (w *Window) overdue() *heldArrival {
	if a := w.pinned.first(); a != nil && w.now-a.arrived >= 2*w.Wait {
		return a
	}
	if a := w.fresh.first(); a != nil && w.now-a.arrived >= w.Wait {
		return a
	}
	return nil
}

// add returns an arrival, each of whose parts must then be given to hold.
func (w *Window) add(in Arrival) *heldArrival {
	w.account.Force(arrivalCost + holdCost*len(in.Parts))
	a := &heldArrival{holder: in.Holder, arrived: w.now, holds: make([]hold, len(in.Parts)), open: len(in.Parts), origin: in.Origin}
	w.fresh.push(&a.place, a)
	return a
}

// hold makes a part's spans wait, unless their trace is too large. Their evidence counts either way.
func (w *Window) hold(t *trace, a *heldArrival, index int, part *Part) {
	h := &a.holds[index]
	*h = hold{trace: t, arrival: a, part: uint32(index), spans: part.Spans, bytes: part.Bytes, size: part.Size}
	w.held += int64(h.spans)
	if !w.isOversized(t, part) {
		t.push(h)
		return
	}
	w.counts.Oversized += int64(h.spans)
	t.lostSpans = true
	w.end(h, w.withoutVerdict(t))
}

// isOversized holds a trace to a quarter of the memory, but for the spans that matter most.
func (w *Window) isOversized(t *trace, part *Part) bool {
	return t.heldBytes > w.account.Limit()/4 && !w.DryRun && !part.HasError && w.Policies.Rules.DecideEarly(part.ID, part.Summary).Kind != evidence.Keep
}

// end lets go of a hold that its trace no longer has, as kept or as dropped.
func (w *Window) end(h *hold, why Outcome) {
	a := h.arrival
	h.trace = nil
	w.held -= int64(h.spans)
	if why.Verdict.Kind == evidence.Keep {
		w.counts.Kept += int64(h.spans)
		a.holder.Keep(h.heldPart(), why)
	} else {
		w.counts.Dropped += int64(h.spans)
		a.holder.Drop(h.heldPart(), why)
	}
	a.open--
	if a.open == 0 {
		a.place.leave()
		w.account.Release(arrivalCost + holdCost*len(a.holds))
	}
}

// release keeps or drops all of a trace's spans that wait.
func (w *Window) release(t *trace, why Outcome) {
	for t.isWaiting() {
		h := t.pop()
		w.end(h, why)
		if why.Verdict.Kind == evidence.Keep {
			w.Observer.Kept(t.key, why.Cause, t.local, int64(h.spans), int64(h.size))
			w.tallies.countRule(why.Rule, 0, int64(h.spans))
		}
	}
}

// countDoubted comes before a verdict is applied. Whatever that is, a member that was given up on may have spans that would
// have changed it, or that it will never reach.
func (w *Window) countDoubted(t *trace) {
	for h := t.first; h != nil; h = h.next {
		if w.isDoubted(h.arrival) {
			w.counts.Unconfirmed += int64(h.spans)
		}
	}
}

// dropExpired drops the spans of a trace that have had their wait.
func (w *Window) dropExpired(t *trace) {
	if !t.hasExpired() {
		return
	}
	for t.hasExpired() {
		h := t.pop()
		if w.isDoubted(h.arrival) {
			w.counts.Unconfirmed += int64(h.spans)
		}
		if t.cap.isRefused() && !t.lostSpans {
			w.counts.Capped++
		}
		t.lostSpans = true
		w.end(h, w.withoutVerdict(t))
	}
	// After a crash the spans that still wait are back, and must not pass for the whole trace. A veto holds for later ones too.
	if w.stored != nil && (t.isWaiting() && w.couldBeMisjudged(t) || w.Policies.Rules.HasDrop() && w.isVetoed(t.key.ID, t.local)) {
		w.stored.addDropped(t.key, t.local.Conditions)
	}
}

// couldBeMisjudged reports whether a part of a trace could get another verdict than the whole.
func (w *Window) couldBeMisjudged(t *trace) bool {
	return !t.local.Conditions.Empty() || t.remembered || w.AllSummaries || w.Policies.Nominator.Nominates(t.key.ID, evidence.Summary{Spans: 1}, 0)
}

// withoutVerdict is why a trace's spans are dropped as things stand. The archive must know of a veto that nobody needed.
func (w *Window) withoutVerdict(t *trace) Outcome {
	why := Outcome{ID: t.key.ID, Cause: evidence.NoPolicy}
	if w.Archive != nil && w.Policies.Rules.HasDrop() {
		if early := w.Policies.Rules.DecideEarly(why.ID, t.local); early.Kind == evidence.Veto {
			why.Verdict = early
			why.Cause = w.Policies.Explainer.Cause(why.ID, t.local, early)
		}
	}
	return why
}
