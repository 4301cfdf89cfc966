package evidence

import "math"

// Kind is what a Verdict says to do.
type Kind uint8

// The values travel between nodes, and must not change.
const (
	Undecided Kind = iota // further spans could change the verdict
	Keep                  // send the trace on
	Pass                  // no policy kept it; later evidence may
	Veto                  // a drop matched
)

// UnknownThreshold marks a keep whose probability is not known, such as a budget's.
const UnknownThreshold uint64 = math.MaxUint64

// GivesOdds reports whether a threshold stands for a known probability below 1.
func GivesOdds(threshold uint64) bool { return threshold != 0 && threshold != UnknownThreshold }

// Verdict is the policies' answer for one trace.
type Verdict struct {
	Kind Kind
	// Policies are the indexes of the top-level policies that kept the trace, ascending.
	// It is filled only with record_policies.
	Policies []uint16
	// Threshold is a keep's 56-bit W3C rejection threshold: 0 for always, or UnknownThreshold.
	// Without record_threshold or record_odds, it is one of those two.
	Threshold uint64
	// Charges are what the verdict spent, for the other nodes to spend too.
	Charges []Charge
}

// Charge is what one trace took from one budget, in spans or bytes.
type Charge struct {
	Budget uint16
	Cost   uint64
}

// NoPolicy stands for an index where no policy of this set is the cause.
const NoPolicy = math.MaxUint16

// KeyCount is the spans of one adaptive key, in sixteenths.
type KeyCount struct{ Key, Count uint64 }

// MaxDemands is how many rules with a budget the fleet measures the demand for.
const MaxDemands = 64

// MaxAdaptiveKeys lets one message hold a count for every key.
const MaxAdaptiveKeys = 10_000
