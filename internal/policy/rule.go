package policy

import (
	"math"
	"slices"

	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/tailbatch/tailbatch/internal/evidence"
)

// truth is Kleene's three-valued logic, ordered so that "and" is min.
type truth uint8

const (
	no truth = iota
	open
	yes
)

func truthOf(b bool) truth {
	if b {
		return yes
	}
	return no
}

func (t truth) negatedIf(negate bool) truth {
	if negate {
		return yes - t
	}
	return t
}

// A traceView is what is known of one trace.
type traceView struct {
	id  pcommon.TraceID
	sum evidence.Summary
	// whole says that sum covers every span, so nothing but a budget is open.
	whole bool
	// unasked are the conditions that look false, but may not be.
	unasked evidence.ConditionSet
}

// soFar turns what holds now, but could be changed by another span, into a truth.
func (v *traceView) soFar(holds bool) truth {
	if v.whole {
		return truthOf(holds)
	}
	return open
}

// A rule is a conjunction. tail_sampling's nesting is shallow enough that every policy but
// composite flattens to one. The zero value matches every trace.
type rule struct {
	never      bool
	some, none evidence.ConditionSet // each must be met by some span, or by none
	bounds     []bound
	draws      []draw
	limits     []limit
	// adaptive holds a match open to the end, since any span can raise the chance of the trace.
	adaptive bool

	// rarest is the condition in some that is expected to hold least often. It is what the rule nominates by.
	rarest       evidence.Condition
	rarestRarity rarity
}

// test evaluates all but the limits.
func (r *rule) test(v *traceView) truth {
	t := r.testFilters(v)
	if t == no {
		return no
	}
	return min(t, r.testDraws(v))
}

func (r *rule) testDraws(v *traceView) truth {
	t := yes
	for i := 0; i < len(r.draws) && t != no; i++ {
		t = min(t, r.draws[i].test(v))
	}
	return t
}

// testFilters evaluates the legs that owe nothing to chance or budgets.
func (r *rule) testFilters(v *traceView) truth {
	if r.never || v.sum.Conditions.HasAny(&r.none) {
		return no
	}
	t := yes
	if !r.none.Empty() || r.adaptive {
		t = v.soFar(true)
	}
	if !v.sum.Conditions.HasAll(&r.some) {
		t = min(t, v.soFar(false))
	}
	for i := range r.bounds {
		t = min(t, r.bounds[i].test(v))
	}
	return t
}

// restsOn reports whether a match of r could be undone by one of these conditions.
func (r *rule) restsOn(conditions *evidence.ConditionSet) bool {
	return !conditions.Empty() && (conditions.HasAny(&r.none) ||
		slices.ContainsFunc(r.draws, func(d draw) bool { return d.w3c && (conditions.Has(d.hasRV) || conditions.Has(d.rvPasses)) }))
}

func (r *rule) addCondition(b evidence.Condition, how rarity, negate bool) {
	if negate {
		r.none.Add(b)
		return
	}
	r.some.Add(b)
	if how > r.rarestRarity {
		r.rarest, r.rarestRarity = b, how
	}
}

// addConstant adds a leg that is the same for every trace.
func (r *rule) addConstant(holds bool) { r.never = r.never || !holds }

// addBound rewrites a negated one-sided range as a plain one, so that its lower end can nominate.
func (r *rule) addBound(b bound) {
	switch {
	case b.low == 0 && b.high == unbounded:
		r.addConstant(!b.negate)
		return
	case b.negate && b.low == 0:
		b.low, b.high, b.negate = b.high+1, unbounded, false
	case b.negate && b.high == unbounded:
		b.low, b.high, b.negate = 0, b.low-1, false
	}
	r.bounds = append(r.bounds, b)
}

// A measure is a number that only grows as spans are added.
type measure uint8

const (
	durationMs measure = iota
	spanCount
	byteCount
)

func (m measure) of(s *evidence.Summary) uint64 {
	switch m {
	case durationMs:
		return s.Milliseconds()
	case spanCount:
		return s.Spans
	default:
		return s.Bytes
	}
}

const unbounded = math.MaxUint64

// A bound asks whether a measure is in an inclusive range.
type bound struct {
	measure   measure
	low, high uint64
	negate    bool
}

func (b *bound) test(v *traceView) truth {
	n := b.measure.of(&v.sum)
	var t truth
	switch {
	case n > b.high:
		t = no
	case n >= b.low && b.high == unbounded:
		t = yes
	default:
		t = v.soFar(n >= b.low)
	}
	return t.negatedIf(b.negate)
}

// nominates looks at one leg that every match needs, and at whatever already rules a match out.
func (r *rule) nominates(v *traceView) bool {
	if r.test(v) == no {
		return false
	}
	// The node that meets the rarest condition may not be one that sees the rv, so a passing rv speaks for itself.
	if d := r.strictestW3CDraw(); d != nil && !d.passesByID(v) {
		return v.sum.Conditions.Has(d.rvPasses)
	}
	if !r.some.Empty() {
		return v.sum.Conditions.Has(r.rarest)
	}
	if b := r.nominatingBound(); b != nil {
		return b.measure.of(&v.sum) >= b.low
	}
	return true
}

func (r *rule) strictestW3CDraw() *draw {
	var strictest *draw
	for i := range r.draws {
		if d := &r.draws[i]; d.w3c && !d.negate && (strictest == nil || d.threshold > strictest.threshold) {
			strictest = d
		}
	}
	return strictest
}

// nominatingBound returns the lower bound that r nominates by for want of a condition, if any. It prefers
// a duration, because a root span usually shows all of that to one node.
func (r *rule) nominatingBound() *bound {
	if !r.some.Empty() || r.never {
		return nil
	}
	var chosen *bound
	for i := range r.bounds {
		if b := &r.bounds[i]; !b.negate && b.low > 0 && (chosen == nil || b.measure < chosen.measure) {
			chosen = b
		}
	}
	return chosen
}

// idOnly reports whether the id always settles r.
func (r *rule) idOnly() bool {
	return r.never || (r.some.Empty() && r.oneSpan())
}

// oneSpan reports whether the id and one span can show every match of r.
func (r *rule) oneSpan() bool {
	return r.never || (r.some.Count() <= 1 && r.none.Empty() && !r.adaptive && len(r.bounds)+len(r.limits) == 0 &&
		!slices.ContainsFunc(r.draws, func(d draw) bool { return d.w3c }))
}

// idCanRefute reports whether some ids rule r out.
func (r *rule) idCanRefute() bool {
	return r.never || slices.ContainsFunc(r.draws, func(d draw) bool { return !d.w3c })
}

func (r *rule) needsNoSpan() bool { return r.some.Empty() && len(r.bounds) == 0 }
