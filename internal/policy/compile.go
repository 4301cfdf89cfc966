package policy

import (
	"cmp"
	"errors"
	"fmt"
	"hash/fnv"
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
	c := compiler{opts: o, shareNames: map[uint16][]string{}}
	for i := range cfgs {
		cfg := &cfgs[i]
		if cfg.Name == "" {
			return nil, fmt.Errorf("policies[%d]: name: must be set", i)
		}
		if slices.Contains(c.names, cfg.Name) {
			return nil, fmt.Errorf("policy %q: name: is used twice", cfg.Name)
		}
		c.names = append(c.names, cfg.Name)
		if err := c.addPolicy(uint16(i), cfg); err != nil {
			return nil, fmt.Errorf("policy %q: %w", cfg.Name, err)
		}
	}
	return c.finish(), nil
}

// A compiler collects the parts of a Set, one policy at a time.
type compiler struct {
	opts      Options
	names     []string // of the top-level policies, by index
	questions questions
	rules     Rules
	budgets   budgetPlan
	// shareNames are the names of each composite's sub-policies, by the index of the policy.
	shareNames map[uint16][]string
	// oddsSalt is the hash_salt of the draws that have record_odds, or empty if there are none.
	oddsSalt string
}

func (c *compiler) finish() *Set {
	rules := &c.rules
	rules.firstMatch = c.opts.FirstMatch
	rules.records.policies = c.opts.RecordPolicies
	switch {
	case c.opts.Thresholds:
		rules.records.chance = recordThreshold
	case c.oddsSalt != "":
		rules.records.chance = recordOdds
	}
	rules.usesID = rules.canKeepByID()
	rules.perSpan = rules.canDecidePerSpan()
	c.budgets.policies = rules.budgeted
	return &Set{
		Summarizer: &Summarizer{questions: c.questions, rules: rules, fromText: c.opts.TextAttributes},
		Rules:      rules,
		Nominator:  newNominator(rules, c.opts.AllSummaries),
		Stamper:    &Stamper{names: c.names, records: rules.records},
		Explainer:  &Explainer{rules: rules, names: c.names, shareNames: c.shareNames, adaptive: c.questions.adaptive},
		names:      c.names,
		budgets:    c.budgets,
		hash:       c.hash(),
	}
}

// semanticsVersion must change whenever the same compiled form comes to mean something else.
const semanticsVersion = 1

// hash prints the compiled form, which must therefore hold no pointers, maps or functions.
func (c *compiler) hash() uint64 {
	h, o := fnv.New64a(), c.opts
	fmt.Fprintln(h, semanticsVersion, o.TextAttributes, o.FirstMatch, o.RecordPolicies, o.Thresholds, o.AllSummaries)
	fmt.Fprintf(h, "%q %q %v %v %v %v", c.names, c.questions.texts, c.budgets.buckets, c.rules.drops, c.rules.unbudgeted, c.rules.budgeted)
	for _, key := range o.TenantKeys {
		fmt.Fprintf(h, " %q", key)
	}
	// Earlier releases lend shares differently, or not at all. Live, the first verdict in the log holds, but in a job each node gives its own.
	if o.TextAttributes && slices.ContainsFunc(c.rules.budgeted, func(p budgetedPolicy) bool { return p.rules[0].shares != nil }) {
		fmt.Fprint(h, " loans 2")
	}
	return h.Sum64()
}

// nesting says which policies enclose a sub-policy. Each sub-policy adds one requirement, or leg, to the rule of the outermost.
type nesting struct {
	parent       string // the enclosing policy's type; empty at the top
	negate, drop bool
}

func (c *compiler) addPolicy(index uint16, cfg *Config) error {
	var r rule
	switch cfg.Type {
	case "adaptive":
		return c.addAdaptive(index, cfg.Adaptive)
	case "composite":
		rules, err := c.compileComposite(index, cmp.Or(cfg.Composite, &CompositeConfig{}))
		c.rules.budgeted = append(c.rules.budgeted, budgetedPolicy{index, rules})
		return inBlock(cfg.Type, err)
	case "drop":
		err := c.addLegs(&r, "drop_sub_policy", cmp.Or(cfg.Drop, &DropConfig{}).SubPolicies, nesting{parent: cfg.Type, drop: true})
		c.rules.drops = append(c.rules.drops, plainPolicy{index, r})
		return inBlock(cfg.Type, err)
	}
	if err := c.addLeg(&r, cfg, nesting{}); err != nil {
		return err
	}
	if len(r.limits) > 0 {
		c.rules.budgeted = append(c.rules.budgeted, budgetedPolicy{index, []budgetedRule{{rule: r}}})
	} else {
		c.rules.unbudgeted = append(c.rules.unbudgeted, plainPolicy{index, r})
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

func (c *compiler) addLegs(r *rule, key string, legs []Config, at nesting) error {
	if len(legs) == 0 {
		return fmt.Errorf("%s: must list at least one policy", key)
	}
	for i := range legs {
		if err := c.addLeg(r, &legs[i], at); err != nil {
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
func (c *compiler) addLeg(r *rule, cfg *Config, at nesting) error {
	if !mayNest(at.parent, cfg.Type) {
		return fmt.Errorf("type: %q cannot be a sub-policy of %q", cfg.Type, at.parent)
	}
	var err error
	switch cfg.Type {
	case "always_sample":
		r.addConstant(!at.negate)
	case "probabilistic":
		err = c.addProbabilistic(r, cfg.Probabilistic, at.negate)
	case "latency":
		c.questions.needsTimes = true
		err = addLatency(r, cfg.Latency, at.negate)
	case "span_count":
		err = addSpanCount(r, cfg.SpanCount, at.negate)
	case "rate_limiting":
		err = c.addLimiter(r, spanCount, "spans_per_second", cfg.RateLimiting.SpansPerSecond, cfg.RateLimiting.BurstCapacity, at)
	case "bytes_limiting":
		c.questions.needsBytes = true
		err = c.addLimiter(r, byteCount, "bytes_per_second", cfg.BytesLimiting.BytesPerSecond, cfg.BytesLimiting.BurstCapacity, at)
	case "and":
		err = c.addLegs(r, "and_sub_policy", cmp.Or(cfg.And, &AndConfig{}).SubPolicies, nesting{parent: cfg.Type})
	case "not":
		sub := cfg.Not.SubPolicy
		if sub == nil {
			return errors.New("not::not_sub_policy: must be set")
		}
		err = inSubPolicy("not_sub_policy", sub, c.addLeg(r, sub, nesting{parent: cfg.Type, negate: true, drop: at.drop}))
	default:
		return c.addQuestion(r, cfg, at.negate)
	}
	return inBlock(cfg.Type, err)
}

func (c *compiler) addQuestion(r *rule, cfg *Config, negate bool) error {
	var (
		q      = &c.questions
		b      evidence.Condition
		how    = selective
		invert bool
		err    error
	)
	switch cfg.Type {
	case "status_code":
		b, how, err = q.askStatus(cfg.StatusCode)
	case "string_attribute":
		b, err = q.askString(cfg.StringAttribute)
		how = attributeRarity(cfg.StringAttribute.Key)
		invert = cfg.StringAttribute.InvertMatch
	case "numeric_attribute":
		b, err = q.askNumber(cfg.NumericAttribute, c.opts.TextAttributes)
		invert = cfg.NumericAttribute.InvertMatch
	case "boolean_attribute":
		b, err = q.askBoolean(cfg.BooleanAttribute, c.opts.TextAttributes)
		invert = cfg.BooleanAttribute.InvertMatch
	case "trace_state":
		b, err = q.askTraceState(cfg.TraceState)
	case "trace_flags":
		b, err = q.askSampledFlag()
		how = usual
	case "failure":
		b, err = q.askFailure(cfg.Failure)
		how = rare
	case "health_check":
		b, err = q.askHealthCheck(cfg.HealthCheck)
	case "search":
		b, err = q.askSearch(cfg.Search)
	case "ottl_condition":
		b, err = q.askOTTL(cfg.OTTLCondition, negate, c.opts.Telemetry)
	case "":
		return errors.New("type: must be set")
	default:
		return fmt.Errorf("type: %q is not a policy type", cfg.Type)
	}
	r.addCondition(b, how, negate != invert)
	return inBlock(cfg.Type, err)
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

func (c *compiler) addLimiter(r *rule, cost measure, rateKey string, perSecond, burst int64, at nesting) error {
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
	budget, err := c.addBucket(spec)
	if err != nil {
		return fmt.Errorf("%s: %w", rateKey, err)
	}
	if burst > 0 {
		c.budgets.explicitBursts = append(c.budgets.explicitBursts, budget)
	}
	r.limits = append(r.limits, limit{budget: budget, cost: cost, negate: at.negate, fitLoses: at.negate != at.drop})
	return nil
}

// maxBudgets leaves numbers for those that addComposites adds.
const maxBudgets = math.MaxUint16 / 2

func (c *compiler) addBucket(spec bucketSpec) (uint16, error) {
	if len(c.budgets.buckets) == maxBudgets {
		return 0, fmt.Errorf("there are more than %d budgets", maxBudgets)
	}
	c.budgets.buckets = append(c.budgets.buckets, spec)
	return uint16(len(c.budgets.buckets) - 1), nil
}
