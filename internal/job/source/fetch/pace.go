package fetch

import "time"

const (
	// fastRate, in bytes a second, is a rate at which a stream is left alone. A source this
	// fast is more likely short of CPU than of connections, and ranges cost a copy.
	fastRate = 64 << 20
	// firstPatience is how much waiting it takes to judge a stream for the first time.
	firstPatience = 500 * time.Millisecond
	// rangesPatience is the same for ranges: longer, as their connections have to warm up.
	rangesPatience = 2 * time.Second
)

// pace chooses between a stream and ranges from how long reads keep the caller waiting. It
// tries ranges when a slow stream is the bottleneck, and goes back if they prove slower still.
// It has no clock of its own.
type pace struct {
	ranges     bool          // the current choice
	patience   time.Duration // waiting that it takes to judge a stream
	streamRate float64       // of the stream that ranges replaced

	// The sample being taken.
	since  time.Time
	waited time.Duration
	bytes  int64
}

func newPace(now time.Time) pace { return pace{patience: firstPatience, since: now} }

// observe takes in a read of n bytes.
func (p *pace) observe(n int, began, ended time.Time) {
	p.bytes += int64(n)
	p.waited += ended.Sub(began)
	patience := p.patience
	if p.ranges {
		patience = rangesPatience
	}
	if p.waited < patience {
		return
	}
	elapsed := ended.Sub(p.since)
	rate := float64(p.bytes) / elapsed.Seconds()
	switch {
	case p.waited < elapsed/2: // the caller is the bottleneck
	case !p.ranges && rate < fastRate:
		p.ranges, p.streamRate = true, rate
	case p.ranges && rate < p.streamRate:
		// Each trial throws away the bytes in flight, so make the next one rarer.
		p.ranges = false
		p.patience *= 8
	}
	p.since, p.waited, p.bytes = ended, 0, 0
}
