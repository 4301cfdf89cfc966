package status

import (
	"slices"
	"time"

	"github.com/tailbatch/tailbatch/internal/status"
)

const (
	historyPoints = 150
	// sampleEvery lets a long history show something at once.
	sampleEvery = 2 * time.Second
	// keepRatePeriod spans several heartbeats, since spans are settled in a burst at each.
	keepRatePeriod = 4 * time.Second
)

// point has the rates since the point before it, in spans a second.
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
	// KeepRate is the percentage kept of the spans whose window has just ended. It is nil if none has.
	KeepRate *float64 `json:"keep_rate_percent"`
}

// sample is the counts at one moment.
type sample struct {
	at time.Time
	status.Spans
	settled, settledKept int64
}

func sampleOf(now time.Time, s status.Snapshot) sample {
	if s.Live == nil {
		return sample{at: now, Spans: status.Spans{Received: s.Job.Spans}}
	}
	return sample{now, s.Live.Spans, s.Live.Own.Costs.Settled, s.Live.Own.Costs.SettledKept}
}

// history is oldest first. It thins out as it grows, so that it stays about evenly spread.
type history []sample

func (h history) add(s sample, length time.Duration) history {
	h = append(h, s)
	for len(h) > 2 && s.at.Sub(h[1].at) >= length {
		h = h[1:]
	}
	if len(h) <= historyPoints+1 {
		return h
	}
	gapWithout := func(i int) time.Duration { return h[i+1].at.Sub(h[i-1].at) }
	least := 1
	for i := 2; i < len(h)-1; i++ {
		if gapWithout(i) < gapWithout(least) {
			least = i
		}
	}
	return slices.Delete(h, least, least+1)
}

func (h history) points() []point {
	points := make([]point, 0, len(h))
	for i := 1; i < len(h); i++ {
		s, old := &h[i], &h[i-1]
		rate := func(count, before int64) float64 {
			return float64(max(count-before, 0)) / max(s.at.Sub(old.at), time.Millisecond).Seconds()
		}
		points = append(points, point{
			At: s.at, Received: rate(s.Received, old.Received), Kept: rate(s.Kept, old.Kept), Dropped: rate(s.Dropped, old.Dropped),
			Refused: rate(s.Refused, old.Refused), Lost: rate(s.Lost, old.Lost), RefusedRequests: rate(s.RefusedRequests, old.RefusedRequests),
			Hurried: rate(s.Unconfirmed+s.Early+s.Oversized, old.Unconfirmed+old.Early+old.Oversized), KeepRate: h.keepRate(i),
		})
	}
	return points
}

func (h history) keepRate(at int) *float64 {
	from := at - 1
	for from > 0 && h[at].at.Sub(h[from].at) < keepRatePeriod {
		from--
	}
	if settled := h[at].settled - h[from].settled; settled > 0 {
		return new(100 * float64(h[at].settledKept-h[from].settledKept) / float64(settled))
	}
	return nil
}
