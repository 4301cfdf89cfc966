package engine

import (
	"errors"
	"sync/atomic"

	"github.com/tailbatch/tailbatch/internal/live/intake"
)

// refusals counts what senders were turned away with. It is safe for concurrent use.
type refusals struct {
	// uncounted are requests that were refused before their spans were known.
	spans, uncounted atomic.Int64
	// A request is refused for now, or as too large for ever.
	forNow, tooLarge reason
}

type reason struct {
	requests atomic.Int64
	last     atomic.Pointer[error]
}

// note takes no spans for a request whose spans are not known.
func (r *refusals) note(err error, spans int) {
	if r.spans.Add(int64(spans)); spans == 0 {
		r.uncounted.Add(1)
	}
	why := &r.forNow
	if errors.Is(err, intake.ErrTooLarge) {
		why = &r.tooLarge
	}
	why.last.Store(&err)
	why.requests.Add(1)
}

func (r *reason) read() (requests int64, last error) {
	if requests = r.requests.Load(); requests > 0 {
		last = *r.last.Load()
	}
	return requests, last
}
