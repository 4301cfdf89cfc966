package status

import (
	"time"

	"github.com/tailbatch/tailbatch/internal/status"
)

const historyPoints = 150

// point is the time since the one before. Its numbers are spans a second.
type point struct {
	At       time.Time `json:"at"`
	Received float64   `json:"received_per_second"`
	Kept     float64   `json:"kept_per_second"`
	Dropped  float64   `json:"dropped_per_second"`
	Refused  float64   `json:"refused_per_second"`
	Lost     float64   `json:"lost_per_second"`
	// Hurried spans left the window without the full wait.
	Hurried float64 `json:"hurried_per_second"`
	// RefusedRequests is in requests a second.
	RefusedRequests float64 `json:"refused_requests_per_second"`
}

type history struct {
	points []point
	lastAt time.Time
	last   status.Spans
}

func spansOf(s status.Snapshot) status.Spans {
	if s.Live != nil {
		return s.Live.Spans
	}
	return status.Spans{Received: s.Job.Spans}
}

// latest is the point that is not yet in the history.
func (h *history) latest(now time.Time, s status.Snapshot) point {
	spans, old, elapsed := spansOf(s), h.last, max(now.Sub(h.lastAt), time.Millisecond).Seconds()
	rate := func(count, before int64) float64 { return float64(count-before) / elapsed }
	return point{
		At: now, Received: rate(spans.Received, old.Received), Kept: rate(spans.Kept, old.Kept), Dropped: rate(spans.Dropped, old.Dropped),
		Refused: rate(spans.Refused, old.Refused), Lost: rate(spans.Lost, old.Lost), RefusedRequests: rate(spans.RefusedRequests, old.RefusedRequests),
		Hurried: rate(spans.Unconfirmed+spans.Early+spans.Oversized, old.Unconfirmed+old.Early+old.Oversized),
	}
}

func (h *history) add(now time.Time, s status.Snapshot) {
	h.points = append(h.points[max(len(h.points)-historyPoints+1, 0):], h.latest(now, s))
	h.lastAt, h.last = now, spansOf(s)
}
