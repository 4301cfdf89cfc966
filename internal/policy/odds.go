package policy

import (
	"math/bits"
	"strings"

	"github.com/open-telemetry/opentelemetry-collector-contrib/pkg/sampling"
	"go.opentelemetry.io/collector/pdata/pcommon"
)

// randomnessBits is the width of a W3C threshold, and of the randomness that it is compared with.
const randomnessBits = 56

// WithOdds returns the tracestate of a span whose trace a draw with record_odds has kept, at that threshold.
//
// That draw hashes the whole id, so it holds its share of ids that are not random, and owes nothing to an earlier sampler's.
// The two probabilities therefore multiply. A later sampler expects the trace's randomness to be spread evenly from the threshold
// upwards, so the randomness is moved just as the threshold is, and written as rv. A tracestate that does not parse is left alone.
func WithOdds(traceState string, id pcommon.TraceID, threshold uint64) string {
	state, err := sampling.NewW3CTraceState(traceState)
	if err != nil {
		return traceState
	}
	ot := state.OTelValue()
	earlier, _ := ot.TValueThreshold() // with none it is 0
	randomness, explicit := ot.RValueRandomness()
	if !explicit {
		randomness = sampling.TraceIDToRandomness(id)
	}
	th, err := sampling.UnsignedToThreshold(squeeze(earlier.Unsigned(), threshold))
	if err != nil {
		return traceState
	}
	rv, err := sampling.UnsignedToRandomness(squeeze(randomness.Unsigned(), threshold))
	if err != nil {
		return traceState
	}
	ot.SetRValue(rv)
	var raw strings.Builder
	if ot.UpdateTValueWithSampling(th) != nil || state.Serialize(&raw) != nil {
		return traceState
	}
	return raw.String()
}

// squeeze maps the whole range of randomness, in order, onto the part of it from threshold upwards.
func squeeze(x, threshold uint64) uint64 {
	scaled, _ := bits.Mul64(x<<(64-randomnessBits), 1<<randomnessBits-threshold)
	return threshold + scaled
}
