package policy

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/confmap"
	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.uber.org/zap"

	"github.com/tailbatch/tailbatch/internal/evidence"
)

// maxLegs is the number of bits in evidence.Match.Missing.
const maxLegs = 8

// ruleTypes are those that some spans of a trace, and its id, can show to match, whatever other spans it has.
var ruleTypes = []string{
	"always_sample", "probabilistic", "status_code", "string_attribute", "numeric_attribute", "boolean_attribute",
	"trace_state", "trace_flags", "ottl_condition", "failure", "health_check", "search", "and",
}

// Matcher judges spans by the rules that operators have added. Their conditions are its own, apart from those of the config.
type Matcher struct {
	// Summarizer reads the spans.
	Summarizer *Summarizer
	compiler   compiler
	rules      []matcherRule
}

type matcherRule struct {
	id uint64
	*rule
	// legs are its conditions, with the rarest first.
	legs []evidence.Condition
}

// ParseRule reads and checks a rule's policy, in JSON. An error starts with the key.
func ParseRule(text []byte) (*Config, error) {
	var keys map[string]any
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	if decoder.Decode(&keys) != nil || keys == nil {
		return nil, errors.New("must be an object, as one entry of policies is")
	}
	delete(keys, "name")
	c := new(Config)
	if err := confmap.NewFromStringMap(keys).Unmarshal(c); err != nil {
		return nil, err
	}
	if err := checkRule(c); err != nil {
		return nil, err
	}
	return c, NewMatcher().Add(0, c)
}

func checkRule(c *Config) error {
	inverted := map[string]bool{
		"string_attribute": c.StringAttribute.InvertMatch, "numeric_attribute": c.NumericAttribute.InvertMatch, "boolean_attribute": c.BooleanAttribute.InvertMatch,
	}
	switch {
	case c.Type == "":
		return errors.New("type: must be set")
	case !slices.Contains(ruleTypes, c.Type):
		return fmt.Errorf("type: %q cannot be exact as a rule, which takes only %q", c.Type, ruleTypes)
	case c.Type == "string_attribute" && len(c.StringAttribute.Values) == 0, c.Type == "trace_state" && len(c.TraceState.Values) == 0:
		return fmt.Errorf("%s::values: must list at least one, or the rule would keep nothing", c.Type)
	case inverted[c.Type]:
		return fmt.Errorf("%s::invert_match: cannot be exact as a rule, since spans from before the rule were never asked", c.Type)
	case c.Type == "and" && c.And != nil:
		for i := range c.And.SubPolicies {
			if leg := &c.And.SubPolicies[i]; checkRule(leg) != nil {
				return inBlock("and", inSubPolicy(fmt.Sprintf("and_sub_policy[%d]", i), leg, checkRule(leg)))
			}
		}
	}
	return nil
}

// NewMatcher returns a Matcher with no rule. It is safe for concurrent use once all have been added.
// It logs nothing, since OTTL would quote a condition, and that may hold a secret.
func NewMatcher() *Matcher {
	return &Matcher{Summarizer: new(Summarizer), compiler: compiler{opts: Options{Telemetry: component.TelemetrySettings{Logger: zap.NewNop()}}}}
}

// Add takes a policy that ParseRule has returned.
func (m *Matcher) Add(id uint64, c *Config) error {
	r := new(rule)
	if err := m.compiler.addLeg(r, c, nesting{}); err != nil {
		return err
	}
	m.Summarizer.questions = m.compiler.questions
	added := matcherRule{id: id, rule: r}
	for i := range m.compiler.questions.texts {
		if condition := evidence.Condition(i); r.some.Has(condition) && condition == r.rarest {
			added.legs = slices.Insert(added.legs, 0, condition)
		} else if r.some.Has(condition) {
			added.legs = append(added.legs, condition)
		}
	}
	if len(added.legs) > maxLegs {
		return fmt.Errorf("and::and_sub_policy: a rule takes at most %d conditions", maxLegs)
	}
	m.rules = append(m.rules, added)
	return nil
}

// Match returns how far some spans of a trace, which have those conditions, meet each rule that they meet at all.
func (m *Matcher) Match(id pcommon.TraceID, conditions *evidence.ConditionSet) (matches evidence.Matches) {
	for _, r := range m.rules {
		if len(r.legs) > 0 && !conditions.HasAny(&r.some) || r.test(&traceView{id: id}) == no {
			continue
		}
		match := evidence.Match{Rule: r.id}
		for i, condition := range r.legs {
			if !conditions.Has(condition) {
				match.Missing |= 1 << i
			}
		}
		matches = append(matches, match)
	}
	return matches
}
