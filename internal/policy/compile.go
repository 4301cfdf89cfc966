package policy

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"

	"go.uber.org/zap"

	"github.com/tailbatch/tailbatch/internal/evidence"
)

// Compile checks the policies and prepares them. An error names the policy, the path through
// its sub-policies, and the key. A Set of no policies keeps nothing.
func Compile(cfgs []Config, o Options) (*Set, error) {
	if o.Telemetry.Logger == nil {
		o.Telemetry.Logger = zap.NewNop()
	}
	if len(cfgs) > math.MaxUint16 {
		return nil, fmt.Errorf("policies: there are more than %d", math.MaxUint16)
	}
	// A sample whose rates differ by key, and change, cannot be read without its thresholds.
	o.Thresholds = o.Thresholds || slices.ContainsFunc(cfgs, func(c Config) bool { return c.Type == "adaptive" })
	s := &Set{opts: o}
	for i := range cfgs {
		c := &cfgs[i]
		if c.Name == "" {
			return nil, fmt.Errorf("policies[%d]: name: must be set", i)
		}
		if slices.Contains(s.names, c.Name) {
			return nil, fmt.Errorf("policy %q: name: is used twice", c.Name)
		}
		s.names = append(s.names, c.Name)
		if err := s.addPolicy(uint16(i), c); err != nil {
			return nil, fmt.Errorf("policy %q: %w", c.Name, err)
		}
	}
	s.direct, s.usesID, s.bounded, s.hash = s.computeDirect(), s.computeUsesID(), s.computeBounded(), s.computeHash()
	return s, nil
}

// A place is where in a policy a leg stands.
type place struct {
	parent       string // the enclosing policy's type; empty at the top
	negate, drop bool
}

func (s *Set) addPolicy(index uint16, c *Config) error {
	var r rule
	switch c.Type {
	case "adaptive":
		return s.addAdaptive(index, c.Adaptive)
	case "composite":
		branches, err := s.compileComposite(index, cmp.Or(c.Composite, &CompositeConfig{}))
		s.budgeted = append(s.budgeted, budgetedPolicy{index, branches})
		return inBlock(c.Type, err)
	case "drop":
		err := s.addLegs(&r, "drop_sub_policy", cmp.Or(c.Drop, &DropConfig{}).SubPolicies, place{parent: c.Type, drop: true})
		s.drops = append(s.drops, plainPolicy{index, r})
		return inBlock(c.Type, err)
	}
	if err := s.addLeg(&r, c, place{}); err != nil {
		return err
	}
	if len(r.limits) > 0 {
		s.budgeted = append(s.budgeted, budgetedPolicy{index, []branch{{rule: r}}})
	} else {
		s.free = append(s.free, plainPolicy{index, r})
	}
	return nil
}

// inBlock puts the key of a block before an error that starts with a key inside it.
func inBlock(key string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s::%w", key, err)
}

func inSubPolicy(key string, c *Config, err error) error {
	switch {
	case err == nil:
		return nil
	case c.Name == "":
		return fmt.Errorf("%s: %w", key, err)
	}
	return fmt.Errorf("%s %q: %w", key, c.Name, err)
}

func (s *Set) addLegs(r *rule, key string, legs []Config, at place) error {
	if len(legs) == 0 {
		return fmt.Errorf("%s: must list at least one policy", key)
	}
	for i := range legs {
		if err := s.addLeg(r, &legs[i], at); err != nil {
			return inSubPolicy(fmt.Sprintf("%s[%d]", key, i), &legs[i], err)
		}
	}
	return nil
}

// mayNest is tail_sampling's nesting, which is what lets a policy flatten to a rule.
func mayNest(parent, child string) bool {
	switch child {
	case "and":
		return parent == "" || parent == "composite"
	case "not":
		return parent == "" || parent == "and" || parent == "drop"
	}
	return child != "drop" && child != "composite" && child != "adaptive"
}

// addLeg makes r also require c.
func (s *Set) addLeg(r *rule, c *Config, at place) error {
	if !mayNest(at.parent, c.Type) {
		return fmt.Errorf("type: %q cannot be a sub-policy of %q", c.Type, at.parent)
	}
	var err error
	switch c.Type {
	case "always_sample":
		r.addConstant(!at.negate)
	case "probabilistic":
		err = s.addProbabilistic(r, c.Probabilistic, at.negate)
	case "latency":
		s.needsTimes = true
		err = addLatency(r, c.Latency, at.negate)
	case "span_count":
		err = addSpanCount(r, c.SpanCount, at.negate)
	case "rate_limiting":
		err = s.addLimiter(r, spanCount, "spans_per_second", c.RateLimiting.SpansPerSecond, c.RateLimiting.BurstCapacity, at)
	case "bytes_limiting":
		s.needsBytes = true
		err = s.addLimiter(r, byteCount, "bytes_per_second", c.BytesLimiting.BytesPerSecond, c.BytesLimiting.BurstCapacity, at)
	case "and":
		err = s.addLegs(r, "and_sub_policy", cmp.Or(c.And, &AndConfig{}).SubPolicies, place{parent: c.Type})
	case "not":
		sub := c.Not.SubPolicy
		if sub == nil {
			return errors.New("not::not_sub_policy: must be set")
		}
		err = inSubPolicy("not_sub_policy", sub, s.addLeg(r, sub, place{parent: c.Type, negate: true, drop: at.drop}))
	default:
		return s.addQuestion(r, c, at.negate)
	}
	return inBlock(c.Type, err)
}

func (s *Set) addQuestion(r *rule, c *Config, negate bool) error {
	var (
		q      = &s.questions
		b      evidence.Leaf
		how    = selective
		invert bool
		err    error
	)
	switch c.Type {
	case "status_code":
		b, how, err = q.askStatus(c.StatusCode)
	case "string_attribute":
		b, err = q.askString(c.StringAttribute)
		how, invert = attributeRarity(c.StringAttribute.Key), c.StringAttribute.InvertMatch
	case "numeric_attribute":
		b, err = q.askNumber(c.NumericAttribute, s.opts.TextAttributes)
		invert = c.NumericAttribute.InvertMatch
	case "boolean_attribute":
		b, err = q.askBoolean(c.BooleanAttribute, s.opts.TextAttributes)
		invert = c.BooleanAttribute.InvertMatch
	case "trace_state":
		b, err = q.askTraceState(c.TraceState)
	case "trace_flags":
		b, err = q.askSampledFlag()
		how = usual
	case "failure":
		b, err = q.askFailure(c.Failure)
		how = rare
	case "health_check":
		b, err = q.askHealthCheck(c.HealthCheck)
	case "ottl_condition":
		b, err = q.askCondition(c.OTTLCondition, negate, s.opts.Telemetry)
	case "":
		return errors.New("type: must be set")
	default:
		return fmt.Errorf("type: %q is not a policy type", c.Type)
	}
	r.addLeaf(b, how, negate != invert)
	return inBlock(c.Type, err)
}

func addLatency(r *rule, c LatencyConfig, negate bool) error {
	// The bound is exclusive, so -1 is how a range comes to include 0 ms.
	if c.ThresholdMs < -1 {
		return fmt.Errorf("threshold_ms: %d is negative", c.ThresholdMs)
	}
	b := bound{measure: durationMs, low: uint64(c.ThresholdMs) + 1, high: unbounded, negate: negate}
	if c.UpperThresholdMs != 0 {
		if c.UpperThresholdMs <= c.ThresholdMs {
			return fmt.Errorf("upper_threshold_ms: %d is not above threshold_ms, %d", c.UpperThresholdMs, c.ThresholdMs)
		}
		b.high = uint64(c.UpperThresholdMs)
	}
	r.addBound(b)
	return nil
}

func addSpanCount(r *rule, c SpanCountConfig, negate bool) error {
	if c.MinSpans < 0 {
		return fmt.Errorf("min_spans: %d is negative", c.MinSpans)
	}
	b := bound{measure: spanCount, high: unbounded, negate: negate}
	if c.MinSpans > 1 { // every trace has one span
		b.low = uint64(c.MinSpans)
	}
	if c.MaxSpans != 0 {
		if c.MaxSpans < c.MinSpans {
			return fmt.Errorf("max_spans: %d is less than min_spans, %d", c.MaxSpans, c.MinSpans)
		}
		b.high = uint64(c.MaxSpans)
	}
	r.addBound(b)
	return nil
}

func (s *Set) addLimiter(r *rule, cost measure, rateKey string, perSecond, burst int64, at place) error {
	switch {
	case perSecond <= 0:
		return fmt.Errorf("%s: must be more than 0", rateKey)
	case burst < 0:
		return fmt.Errorf("burst_capacity: %d is negative", burst)
	}
	spec := bucketSpec{perSecond: min(perSecond, maxRate), capacity: min(burst, 2*maxRate)}
	if burst == 0 {
		spec.capacity = 2 * spec.perSecond
	}
	budget, err := s.addBucket(spec)
	if err != nil {
		return fmt.Errorf("%s: %w", rateKey, err)
	}
	if burst > 0 {
		s.explicitBursts = append(s.explicitBursts, budget)
	}
	r.limits = append(r.limits, limit{budget: budget, cost: cost, negate: at.negate, loses: at.negate != at.drop})
	return nil
}

// maxBudgets leaves numbers for those that addLoans adds.
const maxBudgets = math.MaxUint16 / 2

func (s *Set) addBucket(spec bucketSpec) (uint16, error) {
	if len(s.buckets) == maxBudgets {
		return 0, fmt.Errorf("there are more than %d budgets", maxBudgets)
	}
	s.buckets = append(s.buckets, spec)
	return uint16(len(s.buckets) - 1), nil
}
