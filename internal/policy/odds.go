package policy

import (
	"math/bits"

	"github.com/open-telemetry/opentelemetry-collector-contrib/pkg/sampling"
	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/tailbatch/tailbatch/internal/evidence"
)

// randomnessBits is the width of a W3C threshold, and of the randomness that it is compared with.
const randomnessBits = 56

// WithOdds returns the tracestate of a span whose trace a draw with record_odds has kept, at that threshold.
//
// That draw hashes the whole id, so it holds its share of ids that are not random, and owes nothing to an earlier sampler's.
// The two probabilities therefore multiply. A later sampler expects the trace's randomness to be spread evenly from the threshold
// upwards, so the randomness is moved just as the threshold is, and written as rv.
// An rv that cannot be read counts as none. A th that cannot be read is erased, since the product is not known.
func WithOdds(traceState string, id pcommon.TraceID, threshold uint64) string {
	state := splitTraceState(traceState)
	earlier, known := state.threshold()
	randomness, err := sampling.RValueToRandomness(state.rv)
	if err != nil {
		randomness = sampling.TraceIDToRandomness(id)
	}
	rv, err := sampling.UnsignedToRandomness(squeeze(randomness.Unsigned(), threshold))
	if err != nil || !known {
		return WithThreshold(traceState, evidence.UnknownThreshold)
	}
	state.rv = rv.RValue()
	state.setThreshold(squeeze(earlier, threshold))
	return state.String()
}

// squeeze maps the whole range of randomness, in order, onto the part of it from threshold upwards.
func squeeze(x, threshold uint64) uint64 {
	scaled, _ := bits.Mul64(x<<(64-randomnessBits), 1<<randomnessBits-threshold)
	return threshold + scaled
}
