package engine

import (
	"errors"
	"sync/atomic"

	"github.com/tailbatch/tailbatch/internal/live/intake"
	"github.com/tailbatch/tailbatch/internal/live/journal"
	"github.com/tailbatch/tailbatch/internal/status"
)

// Reason is why a request was refused.
type Reason int

// A sender may retry after the first four.
const (
	// Full means that the window, a tenant's share of it or the journal has no room.
	Full Reason = iota
	// Busy means that other requests in flight hold the memory.
	Busy
	// Stopping means that a stop or a reload could wait no longer for the request.
	Stopping
	// Incomplete means that the request broke off or timed out while it was read.
	Incomplete
	TooLarge
	Malformed
	Unauthenticated
	// Unsupported means a media type or a compression that the receiver does not take.
	Unsupported
)

// reasons has each reason's label in the metrics, and its problem on the status page.
var reasons = [...]struct {
	label   string
	problem status.ProblemKind
}{
	Full:            {"full", status.Refused},
	Busy:            {"busy", status.Busy},
	Stopping:        {"stopping", status.RefusedAtStop},
	Incomplete:      {"incomplete", status.Incomplete},
	TooLarge:        {"too_large", status.TooLarge},
	Malformed:       {"malformed", status.Malformed},
	Unauthenticated: {"unauthenticated", status.Unauthenticated},
	Unsupported:     {"unsupported", status.Unsupported},
}

// RefusalError is a refusal that names its own reason.
type RefusalError struct {
	Reason Reason
	// Cause is for the status page, so it quotes nothing of the request.
	Cause string
	// Answer, if set, is what the sender is told in place of Cause.
	Answer string
}

func (e *RefusalError) Error() string {
	if e.Answer != "" {
		return e.Answer
	}
	return e.Cause
}

var (
	// ErrBusy refuses a request for want of room among those in flight, or takes that room from one that has stalled.
	ErrBusy error = &RefusalError{Reason: Busy, Cause: "the requests in flight take their whole share of max_memory_mib; try again later"}
	// ErrTooLate refuses a request that a stop or a reload has overtaken.
	ErrTooLate error = &RefusalError{Reason: Stopping, Cause: "the collector is stopping or reloading; try again later"}
)

// ReasonOf sorts an error that a request was refused with.
func ReasonOf(err error) Reason {
	if refusal, ok := errors.AsType[*RefusalError](err); ok {
		return refusal.Reason
	}
	if errors.Is(err, intake.ErrTooLarge) || errors.Is(err, journal.ErrTooLarge) {
		return TooLarge
	}
	return Full
}

// Refusals counts what senders were turned away with. It is safe for concurrent use.
type Refusals struct {
	// uncounted are requests that were refused before their spans were known.
	spans, uncounted atomic.Int64
	// last is the latest cause of any.
	last     atomic.Pointer[error]
	byReason [len(reasons)]struct {
		requests atomic.Int64
		last     atomic.Pointer[error]
	}
}

// note takes no spans for a request whose spans are not known.
func (r *Refusals) note(err error, spans int) {
	reason := ReasonOf(err)
	r.spans.Add(int64(spans))
	// A restart, or a sender that hangs up, is no fault of the node's, and must not set off the alert on this count.
	if spans == 0 && reason != Stopping && reason != Incomplete {
		r.uncounted.Add(1)
	}
	if refusal, ok := errors.AsType[*RefusalError](err); ok {
		err = errors.New(refusal.Cause)
	} else if reason == TooLarge {
		err = errors.Unwrap(err) // without the words "Permanent error"
	}
	r.last.Store(&err)
	r.byReason[reason].last.Store(&err)
	r.byReason[reason].requests.Add(1)
}

// report gives count the total and the last cause of each kind of refusal that there has been.
func (r *Refusals) report(count func(kind status.ProblemKind, total int64, cause error)) {
	for i, reason := range reasons {
		if total := r.byReason[i].requests.Load(); total > 0 {
			count(reason.problem, total, *r.byReason[i].last.Load())
		}
	}
}

// reportAs is report, with one kind for them all.
func (r *Refusals) reportAs(kind status.ProblemKind, count func(kind status.ProblemKind, total int64, cause error)) {
	var total int64
	for i := range r.byReason {
		total += r.byReason[i].requests.Load()
	}
	if total > 0 {
		count(kind, total, *r.last.Load())
	}
}

// ByReason counts the refused requests by the label of their reason.
func (r *Refusals) ByReason() map[string]int64 {
	counts := map[string]int64{}
	for i, reason := range reasons {
		counts[reason.label] = r.byReason[i].requests.Load()
	}
	return counts
}
