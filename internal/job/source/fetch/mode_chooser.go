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

// modeChooser chooses between a stream and ranges from how long reads keep the caller waiting. It
// tries ranges when a slow stream is the bottleneck, and goes back if they prove slower still.
// It has no clock of its own.
type modeChooser struct {
	ranges     bool          // the current choice
	patience   time.Duration // waiting that it takes to judge a stream
	streamRate float64       // of the stream that ranges replaced

	// The sample being taken.
	since  time.Time
	waited time.Duration
	bytes  int64
}

func newModeChooser(now time.Time) modeChooser {
	return modeChooser{patience: firstPatience, since: now}
}

// observe takes in a read of n bytes.
func (c *modeChooser) observe(n int, began, ended time.Time) {
	c.bytes += int64(n)
	c.waited += ended.Sub(began)
	patience := c.patience
	if c.ranges {
		patience = rangesPatience
	}
	if c.waited < patience {
		return
	}
	elapsed := ended.Sub(c.since)
	rate := float64(c.bytes) / elapsed.Seconds()
	switch {
	case c.waited < elapsed/2: // the caller is the bottleneck
	case !c.ranges && rate < fastRate:
		c.ranges = true
		c.streamRate = rate
	case c.ranges && rate < c.streamRate:
		// Each trial throws away the bytes in flight, so make the next one rarer.
		c.ranges = false
		c.patience *= 8
	}
	c.since, c.waited, c.bytes = ended, 0, 0
}
