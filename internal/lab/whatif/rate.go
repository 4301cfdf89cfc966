package whatif

import "time"

// Rate is kept spans a second, as the backend would get them.
type Rate struct {
	// Steady leaves out the start, when budgets are full and the window is empty, and what is sent after the traffic has ended.
	Steady float64 `json:"steady"`
	// Peak is the busiest second.
	Peak int64 `json:"peak"`
}

// exportCounts has the spans that were exported in each second since the traffic began.
type exportCounts map[time.Duration]int64

func (c exportCounts) add(at time.Duration, spans int) { c[at.Truncate(time.Second)] += int64(spans) }

// isLongEnough reports whether traffic goes on for a whole window after its first verdicts.
func isLongEnough(length, wait time.Duration) bool { return length >= 2*wait+2*time.Second }

// rate is the mean of it all, for traffic that is not long enough.
func (c exportCounts) rate(length, wait time.Duration) (r Rate) {
	from, to := min(2*wait, length/2).Truncate(time.Second), length.Truncate(time.Second)
	var all, steady int64
	for second, spans := range c {
		all, r.Peak = all+spans, max(r.Peak, spans)
		if from <= second && second < to {
			steady += spans
		}
	}
	r.Steady = float64(all) / max(length.Seconds(), 1)
	if isLongEnough(length, wait) {
		r.Steady = float64(steady) / (to - from).Seconds()
	}
	return r
}
