package decide

import (
	"github.com/tailbatch/tailbatch/internal/evidence"
)

// trace is one that has spans waiting here, or a round open. Any other has at most a verdictRecord.
type trace struct {
	key  evidence.TraceKey
	next *trace // in the table
	// local covers every span that this node has received.
	local evidence.Summary
	// first and last are the ends of its holds, and heldBytes is their sum.
	first, last *hold
	heldBytes   int
	round       *round
	// followed counts the links that this node has followed from it.
	followed uint16
	cap      capState
	// lostSpans says that this node has dropped some.
	lostSpans bool
	// remembered says that it has a verdictRecord.
	remembered bool
	// called says that its owner wants it nominated.
	called bool
	// ended says that its root came long enough ago, so that none of its spans waits any longer.
	ended bool
}

// hasSpans reports whether any came to this node, and isWaiting whether any is still in the window.
func (t *trace) hasSpans() bool  { return t.isWaiting() || t.local != evidence.Summary{} }
func (t *trace) isWaiting() bool { return t.first != nil }

// hasExpired reports whether its oldest spans have had their wait.
func (t *trace) hasExpired() bool { return t.isWaiting() && (t.first.arrival.expired || t.ended) }

func (t *trace) waitingSpans() (spans int64) {
	for h := t.first; h != nil; h = h.next {
		spans += int64(h.spans)
	}
	return spans
}

func (t *trace) push(h *hold) {
	if t.first == nil {
		t.first = h
	} else {
		t.last.next = h
	}
	t.last = h
	t.heldBytes += int(h.bytes)
}

// pop takes out its oldest hold.
func (t *trace) pop() *hold {
	h := t.first
	t.first = h.next
	if t.first == nil {
		t.last = nil
	}
	t.heldBytes -= int(h.bytes)
	h.next = nil
	return h
}

// readmit takes back the cap's refusal of a trace that the fleet has taken up after all, unless that has already cost spans.
func (t *trace) readmit() {
	if t.cap.isRefused() && !t.lostSpans {
		t.cap = capAdmitted
	}
}

// whole is the trace as far as it is known: from this node's spans, its last Pass, and what peers have answered.
func (t *trace) whole(record *verdictRecord) evidence.Summary {
	sum := t.local
	sum.Conditions = sum.Conditions.Or(record.known)
	if t.round != nil {
		sum.Merge(t.round.answers.merged)
	}
	return sum
}
