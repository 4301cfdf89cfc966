package gen

import (
	"math"
	"math/rand/v2"
	"slices"
)

// layout says which file each slot belongs to, and what time it is there.
type layout struct {
	// epoch is the time of the first slot, and tick the time between slots, in microseconds.
	epoch, tick int64
	// disorder is the most that a fresh start time lags its slot by.
	disorder int64
	// shares holds the running total of the hosts' weights. It is empty for the contest's two files.
	shares []float64
}

func newLayout(opts Options) layout {
	l := layout{epoch: 1_700_000_000_000_000, tick: 10, disorder: 5_000}
	if opts.Hosts == 0 {
		return l
	}
	// A trace spans at most 2*Window+1 ticks and the disorder: 28.9 s.
	l.tick = 700
	l.disorder = 900_000
	if opts.Profile == Nasty {
		l.epoch = 1e15 - 5e6 // Start times gain a digit five seconds in.
	}
	total := 0.0
	for host := range opts.Hosts {
		total += math.Pow(float64(host+1), -1.5)
		l.shares = append(l.shares, total)
	}
	return l
}

func (l *layout) now(slot int64) int64 { return l.epoch + slot*l.tick }

func (l *layout) file(rng *rand.Rand, slot int64) int {
	if len(l.shares) == 0 {
		return int(slot % 2)
	}
	host, _ := slices.BinarySearch(l.shares, rng.Float64()*l.shares[len(l.shares)-1])
	return host
}

// allows reports whether a line with an earlier start time may still be written in slot.
func (l *layout) allows(start, slot int64) bool {
	return len(l.shares) == 0 || l.now(slot)-start <= l.disorder
}
