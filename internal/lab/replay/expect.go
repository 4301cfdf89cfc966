package replay

import (
	"context"
	"math"
	"time"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/ptrace"
)

// lateSpan is the id of the spans that SendLateErrors sends, which the backend leaves out.
var lateSpan = pcommon.SpanID{0: math.MaxUint8, 7: math.MaxUint8}

// Trace is a trace with no error, all of whose spans have been acknowledged.
type Trace struct {
	ID pcommon.TraceID
	// Attributes are those of its first span.
	Attributes pcommon.Map
	// First and Last are when the first and the last of its spans were acknowledged.
	First, Last time.Time
	// Arrived counts its spans that are at the backend.
	Arrived int
}

// Expect makes the backend wait for up to that many of the traces for which choose returns true, oldest first, as if each had an error.
// It returns their ids, and how many spans they have.
func (r *Replay) Expect(most int, choose func(Trace) bool) (ids []pcommon.TraceID, spans int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for number, this := range r.rounds {
		for trace := 0; trace < len(r.sample.traces) && len(ids) < most; trace++ {
			own := r.sample.traces[trace]
			t := Trace{ID: r.traceID(number, trace), Attributes: r.sample.spans[own[0]].Attributes(), First: time.Now()}
			for _, span := range own {
				at := this.deliveries[r.sample.spans[span].request].At
				t.Arrived += int(this.arrivals[span])
				if at.Before(t.First) {
					t.First = at
				}
				if at.After(t.Last) {
					t.Last = at
				}
			}
			if this.planted[trace] < 0 && !t.First.IsZero() && choose(t) {
				this.planted[trace] = int32(own[0])
				ids = append(ids, t.ID)
				spans += len(own)
			}
		}
	}
	return ids, spans
}

// SendLateErrors sends each trace one more span, which has an error.
func (r *Replay) SendLateErrors(ctx context.Context, ids []pcommon.TraceID) error {
	td := ptrace.NewTraces()
	spans := td.ResourceSpans().AppendEmpty().ScopeSpans().AppendEmpty().Spans()
	for _, id := range ids {
		span := spans.AppendEmpty()
		span.SetTraceID(id)
		span.SetSpanID(lateSpan)
		span.Status().SetCode(ptrace.StatusCodeError)
	}
	return r.send(ctx, r.client.encode(td), len(ids), new(Delivery))
}
