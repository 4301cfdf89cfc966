package policy

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"go.opentelemetry.io/collector/pdata/ptrace"
	"go.opentelemetry.io/otel/trace"

	"github.com/tailbatch/tailbatch/internal/evidence"
	"github.com/tailbatch/tailbatch/internal/otlp"
	"github.com/tailbatch/tailbatch/internal/query"
)

// rarity ranks conditions by how seldom they are expected to hold.
type rarity uint8

const (
	usual rarity = iota + 1 // the sampled flag, or the status UNSET
	broad                   // the status OK, or an attribute that names a whole service or environment
	selective
	rare // the status ERROR, or another mark of failure
)

// questions are the conditions of a Set, grouped by the part of a span that answers them.
type questions struct {
	texts []string // by condition; equal texts are the same question

	// keys are those of the attributes that are asked about, each once.
	keys []string

	byStatus   [3]evidence.ConditionSet // by ptrace.StatusCode
	attributes []attributeQuestion
	spans      []spanQuestion
	randomness []randomnessQuestion
	ottl       []ottlQuestion
	adaptive   *adaptivePolicy

	// needsTimes and needsBytes say that some policy reads a trace's duration, or its size.
	needsTimes, needsBytes bool
}

type spanQuestion struct {
	condition evidence.Condition
	matches   func(*otlp.Span) bool
}

type randomnessQuestion struct {
	condition evidence.Condition
	atLeast   uint64
}

// ask returns the condition of a question, and calls register if the question is new.
func (q *questions) ask(text string, register func(evidence.Condition)) (evidence.Condition, error) {
	if i := slices.Index(q.texts, text); i >= 0 {
		return evidence.Condition(i), nil
	}
	if len(q.texts) == evidence.MaxConditions {
		return 0, fmt.Errorf("the policies ask more than %d different questions of a span; merge some into lists of values", evidence.MaxConditions)
	}
	b := evidence.Condition(len(q.texts))
	q.texts = append(q.texts, text)
	register(b)
	return b, nil
}

// key returns the index of an attribute's values in a span.
func (q *questions) key(name string) int {
	if !slices.Contains(q.keys, name) {
		q.keys = append(q.keys, name)
	}
	return slices.Index(q.keys, name)
}

// indexes returns what key does, for each name.
func (q *questions) indexes(names ...string) []int {
	indexes := make([]int, len(names))
	for i, name := range names {
		indexes[i] = q.key(name)
	}
	return indexes
}

func (q *questions) askSpan(text string, matches func(*otlp.Span) bool) (evidence.Condition, error) {
	return q.ask(text, func(b evidence.Condition) { q.spans = append(q.spans, spanQuestion{b, matches}) })
}

func (q *questions) askRandomness(atLeast uint64) (evidence.Condition, error) {
	return q.ask(fmt.Sprint("rv ", atLeast), func(b evidence.Condition) {
		q.randomness = append(q.randomness, randomnessQuestion{b, atLeast})
	})
}

func (q *questions) askStatus(c StatusCodeConfig) (evidence.Condition, rarity, error) {
	if len(c.StatusCodes) == 0 {
		return 0, 0, errors.New("status_codes: must list at least one of OK, ERROR and UNSET")
	}
	var wanted [len(q.byStatus)]bool
	how := rare
	for _, name := range c.StatusCodes {
		switch name {
		case "ERROR":
			wanted[ptrace.StatusCodeError] = true
		case "OK":
			wanted[ptrace.StatusCodeOk] = true
			how = min(how, broad)
		case "UNSET":
			wanted[ptrace.StatusCodeUnset] = true
			how = usual
		default:
			return 0, 0, fmt.Errorf("status_codes: %q is not OK, ERROR or UNSET", name)
		}
	}
	b, err := q.ask(fmt.Sprint("status ", wanted), func(b evidence.Condition) {
		for code, want := range wanted {
			if want {
				q.byStatus[code].Add(b)
			}
		}
	})
	return b, how, err
}

func (q *questions) askSampledFlag() (evidence.Condition, error) {
	return q.askSpan("sampled", func(span *otlp.Span) bool {
		return span.Flags&uint32(trace.FlagsSampled) != 0
	})
}

func (q *questions) askSearch(c query.Conditions) (evidence.Condition, error) {
	if c.IsEmpty() {
		return 0, errors.New("attribute: set it, or another condition")
	}
	m, err := query.NewMatcher(c, q.key)
	if err != nil {
		return 0, err
	}
	return q.askSpan("search "+c.Values().Encode(), m.Matches)
}

// maxTraceStateMember is the longest key=value that tail_sampling will match.
const maxTraceStateMember = 256

func (q *questions) askTraceState(c TraceStateConfig) (evidence.Condition, error) {
	if c.Key == "" {
		return 0, errNoKey
	}
	values := slices.DeleteFunc(sortedSet(c.Values), func(v string) bool {
		return v == "" || len(c.Key)+len("=")+len(v) > maxTraceStateMember
	})
	return q.askSpan(fmt.Sprintf("tracestate %q %q", c.Key, values), func(span *otlp.Span) bool {
		raw := span.TraceState
		if !strings.Contains(raw, c.Key) {
			return false
		}
		state, err := trace.ParseTraceState(raw)
		return err == nil && slices.Contains(values, state.Get(c.Key))
	})
}

func sortedSet(values []string) []string {
	return slices.Compact(slices.Sorted(slices.Values(values)))
}
