package policy

import (
	"cmp"
	"errors"
	"fmt"
	"hash/fnv"
	"math"
	"math/big"
	"strings"

	"github.com/open-telemetry/opentelemetry-collector-contrib/pkg/sampling"
	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/tailbatch/tailbatch/internal/evidence"
)

const (
	// defaultSalt is tail_sampling's; both must choose the same ids.
	defaultSalt = "default-hash-seed"
	fnvPrime    = 1099511628211
	goldenRatio = 0x9e3779b97f4a7c15
)

// A draw is a probabilistic leg, with a probability strictly between 0 and 1.
type draw struct {
	negate bool

	// Without Options.Thresholds, it holds if FNV-1a of the salt and the id is at most maxHash.
	// Its threshold is then 0, unless it has record_odds.
	salted, maxHash uint64

	// With Options.Thresholds, it holds if the trace's randomness is at least threshold. That is the
	// rv in a span's tracestate, or else the id's last 56 bits. All draws must share it, or the
	// probability of a keep would not be a threshold.
	w3c             bool
	threshold       uint64
	hasRV, rvPasses evidence.Condition
}

func (d *draw) test(v *traceView) truth {
	var t truth
	switch {
	case !d.w3c:
		t = truthOf(d.idPasses(v.id))
	case v.sum.Conditions.Has(d.rvPasses):
		t = yes
	default:
		t = v.soFar(d.passesByID(v))
	}
	return t.negatedIf(d.negate)
}

// passesByID reports whether no span so far has an rv, and the id passes in its place.
func (d *draw) passesByID(v *traceView) bool {
	return !v.sum.Conditions.Has(d.hasRV) && sampling.TraceIDToRandomness(v.id).Unsigned() >= d.threshold
}

func (d *draw) idPasses(id pcommon.TraceID) bool {
	h := d.salted
	for _, b := range id {
		h = (h ^ uint64(b)) * fnvPrime
	}
	if d.threshold != 0 {
		// The last bytes hardly reach FNV's high bits, so ids that count up would pass in long runs, and make the odds untrue.
		h = (h ^ h>>32) * goldenRatio
	}
	return h <= d.maxHash
}

// knownThreshold is that of the traces which pass the draw, before any negation.
func (d *draw) knownThreshold() uint64 {
	if !d.w3c && d.threshold == 0 {
		return evidence.UnknownThreshold
	}
	return d.threshold
}

// threshold is the W3C rejection threshold of the traces that r matches. While v is not whole, it is the least that it can become.
func (r *rule) threshold(v *traceView) uint64 {
	if r.adaptive && v.whole {
		return thresholdOf(v.sum.Chance)
	}
	var th uint64
	for i := range r.draws {
		if r.draws[i].negate {
			return evidence.UnknownThreshold // it keeps low randomness, which no threshold describes
		}
		th = max(th, r.draws[i].knownThreshold())
	}
	return th
}

// escapeThreshold is the threshold of the traces that meet a drop's filters and yet are not vetoed.
func (r *rule) escapeThreshold() uint64 {
	if len(r.limits) == 0 && len(r.draws) == 1 && r.draws[0].negate {
		return r.draws[0].knownThreshold()
	}
	return evidence.UnknownThreshold
}

func (c *compiler) addProbabilistic(r *rule, cfg ProbabilisticConfig, negate bool) error {
	ratio := cfg.SamplingPercentage / 100
	switch {
	case math.IsNaN(ratio) || ratio < 0:
		return errors.New("sampling_percentage: must be a number, 0 or more")
	case ratio >= 1 || ratio < sampling.MinSamplingProbability:
		r.addConstant((ratio >= 1) != negate)
		return nil
	case c.opts.Thresholds:
		return c.addW3CDraw(r, ratio, negate)
	}
	salt, h := cmp.Or(cfg.HashSalt, defaultSalt), fnv.New64a()
	h.Write([]byte(salt))
	// The product needs a mantissa of 64 bits to agree with tail_sampling on every id.
	maxHash, _ := new(big.Float).Mul(new(big.Float).SetUint64(math.MaxUint64), big.NewFloat(ratio)).Uint64()
	d := draw{negate: negate, salted: h.Sum64(), maxHash: maxHash}
	if cfg.RecordOdds {
		// Under one salt, a smaller share lies within a larger one, so the largest that a trace passes is its probability.
		if c.oddsSalt != "" && c.oddsSalt != salt {
			return errors.New("hash_salt: must be the same in every policy that has record_odds")
		}
		th, err := sampling.ProbabilityToThreshold(ratio)
		if err != nil {
			return fmt.Errorf("sampling_percentage: %w", err)
		}
		c.oddsSalt = salt
		d.threshold = th.Unsigned()
	}
	r.draws = append(r.draws, d)
	return nil
}

func (c *compiler) addW3CDraw(r *rule, ratio float64, negate bool) error {
	th, err := sampling.ProbabilityToThreshold(ratio)
	if err != nil {
		return fmt.Errorf("sampling_percentage: %w", err)
	}
	d := draw{negate: negate, w3c: true, threshold: th.Unsigned()}
	if d.hasRV, err = c.questions.askRandomness(0); err != nil {
		return err
	}
	if d.rvPasses, err = c.questions.askRandomness(d.threshold); err != nil {
		return err
	}
	r.draws = append(r.draws, d)
	return nil
}

// explicitRandomness returns the rv of a span's tracestate, if it has a valid one.
func explicitRandomness(raw string) (uint64, bool) {
	if !strings.Contains(raw, "rv:") {
		return 0, false
	}
	state, err := sampling.NewW3CTraceState(raw)
	if err != nil {
		return 0, false
	}
	rv, ok := state.OTelValue().RValueRandomness()
	return rv.Unsigned(), ok
}
