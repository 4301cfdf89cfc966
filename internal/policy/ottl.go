package policy

import (
	"context"
	"errors"
	"fmt"

	"github.com/open-telemetry/opentelemetry-collector-contrib/pkg/ottl"
	"github.com/open-telemetry/opentelemetry-collector-contrib/pkg/ottl/contexts/ottlspan"
	"github.com/open-telemetry/opentelemetry-collector-contrib/pkg/ottl/contexts/ottlspanevent"
	profilefuncs "github.com/open-telemetry/opentelemetry-collector-contrib/pkg/ottl/contexts/xprofile/ottlfuncs"
	"github.com/open-telemetry/opentelemetry-collector-contrib/pkg/ottl/ottlfuncs"
	experimentalfuncs "github.com/open-telemetry/opentelemetry-collector-contrib/pkg/ottl/xottl/ottlfuncs"
	"go.opentelemetry.io/collector/component"

	"github.com/tailbatch/tailbatch/internal/evidence"
	"github.com/tailbatch/tailbatch/internal/otlp"
)

type ottlQuestion struct {
	condition evidence.Condition
	spans     *ottl.ConditionSequence[*ottlspan.TransformContext]      // nil if there are none
	events    *ottl.ConditionSequence[*ottlspanevent.TransformContext] // nil if there are none
	// onError is the answer for a span whose error propagates. It is true under a not, so that
	// an error makes neither a condition nor its negation match.
	onError bool
}

func (q *questions) askOTTL(c OTTLConditionConfig, negate bool, set component.TelemetrySettings) (evidence.Condition, error) {
	if len(c.Span)+len(c.SpanEvent) == 0 {
		return 0, errors.New("span: must list a condition if spanevent does not")
	}
	propagate := c.ErrorMode == ottl.PropagateError
	cq := ottlQuestion{onError: propagate && negate}
	if c.ErrorMode == "" {
		c.ErrorMode = ottl.SilentError
	}

	spanFuncs := converters[*ottlspan.TransformContext]()
	isRoot := ottlfuncs.NewIsRootSpanFactory()
	spanFuncs[isRoot.Name()] = isRoot
	if len(c.Span) > 0 {
		parser, err := ottlspan.NewParser(spanFuncs, set, ottlspan.EnablePathContextNames())
		if err == nil {
			cq.spans, err = parseConditions(&parser, ottlspan.ContextName, c.Span, c.ErrorMode, set)
		}
		if err != nil {
			return 0, fmt.Errorf("span: %w", err)
		}
	}
	if len(c.SpanEvent) > 0 {
		parser, err := ottlspanevent.NewParser(converters[*ottlspanevent.TransformContext](), set, ottlspanevent.EnablePathContextNames())
		if err == nil {
			cq.events, err = parseConditions(&parser, ottlspanevent.ContextName, c.SpanEvent, c.ErrorMode, set)
		}
		if err != nil {
			return 0, fmt.Errorf("spanevent: %w", err)
		}
	}
	return q.ask(fmt.Sprintf("ottl %t %t %q %q", propagate, cq.onError, c.Span, c.SpanEvent), func(b evidence.Condition) {
		cq.condition = b
		q.ottl = append(q.ottl, cq)
	})
}

func converters[K any]() map[string]ottl.Factory[K] {
	return experimentalfuncs.WithExperimentalConverters(profilefuncs.WithProfileConverters(ottlfuncs.StandardConverters[K]()))
}

// parseConditions accepts paths with and without a context: a bare one belongs to contextName.
func parseConditions[K any](parser *ottl.Parser[K], contextName string, conditions []string, mode ottl.ErrorMode,
	set component.TelemetrySettings,
) (*ottl.ConditionSequence[K], error) {
	type parsed = []*ottl.Condition[K]
	asIs := func(_ *ottl.ParserCollection[parsed], _ ottl.ConditionsGetter, cs parsed) (parsed, error) {
		return cs, nil
	}
	collection, err := ottl.NewParserCollection(set, ottl.WithParserCollectionContext(contextName, parser, ottl.WithConditionConverter(asIs)))
	if err != nil {
		return nil, err
	}
	cs, err := collection.ParseConditionsWithContext(contextName, ottl.NewConditionsGetter(conditions), true)
	if err != nil {
		return nil, err
	}
	sequence := ottl.NewConditionSequence(cs, set, ottl.WithConditionSequenceErrorMode[K](mode))
	return &sequence, nil
}

func (c *ottlQuestion) matches(ctx context.Context, facts *otlp.Span) bool {
	rs, ss, span := facts.Whole()
	if c.spans != nil {
		tc := ottlspan.NewTransformContext(rs, ss, span)
		ok, err := c.spans.Eval(ctx, tc)
		tc.Close()
		if ok || err != nil {
			return ok || c.onError
		}
	}
	for i := 0; c.events != nil && i < span.Events().Len(); i++ {
		tc := ottlspanevent.NewTransformContext(rs, ss, span, span.Events().At(i))
		ok, err := c.events.Eval(ctx, tc)
		tc.Close()
		if ok || err != nil {
			return ok || c.onError
		}
	}
	return false
}
