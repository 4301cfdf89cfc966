package core

import (
	"time"

	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/tailbatch/tailbatch/internal/live/recall"
	"github.com/tailbatch/tailbatch/internal/wire"
)

// Recall serves requests for traces, from the window and from the disk.
type Recall struct {
	// Queue is nil unless dropped spans are kept.
	Queue    *recall.Queue
	Requests *recall.Requests

	core *Core
}

// Flush lets the disk have what has been dropped so far.
func (r *Recall) Flush(now time.Duration) {
	if r.Queue != nil {
		r.core.Spans.endDropping()
		r.Queue.Flush(now)
	}
}

// shed reports whether it has given the window some memory.
func (r *Recall) shed(now time.Duration) bool {
	r.Flush(now)
	return r.Queue != nil && r.Queue.Shed()
}

// Serve takes up the requests that wait. Collect every lane first. Call it before the log's next entry
// is heard, which may be a peer's keep of such a trace, and would leave the request less to count.
func (r *Recall) Serve(now time.Duration) {
	if r.core.Handover.Restoring {
		return
	}
	r.Requests.Serve(now, func(ids []pcommon.TraceID, replayed bool, answer func(wire.Answer)) {
		r.Flush(now)
		waiting := make([]uint64, len(ids))
		if !replayed {
			waiting = r.core.Decider.Recall.Keep(now, ids)
		}
		if r.Queue == nil {
			answer(wire.Answer{Spans: waiting, Earlier: make([]uint64, len(ids)), Off: true})
			return
		}
		r.Queue.Request(ids, func(spans, earlier []uint64) {
			for i := range spans {
				spans[i] += waiting[i]
			}
			answer(wire.Answer{Spans: spans, Earlier: earlier})
		})
	})
}
