package policytest

import (
	"maps"
	"slices"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/ptrace"
)

// Attribute is a key and some values that it takes, of which there is at least one.
type Attribute[T any] struct {
	Key    string
	Values []T
}

// Vocabulary is what generated policies ask about and generated traces contain. No list may be
// empty. A key belongs to one list only, since tail_sampling misreads a value of another type.
type Vocabulary struct {
	Strings    []Attribute[string]
	Numbers    []Attribute[int64]
	Booleans   []string // keys
	SpanNames  []string
	EventNames []string
}

// Small returns a vocabulary so small that random policies often match random traces.
func Small() Vocabulary {
	return Vocabulary{
		Strings: []Attribute[string]{
			{"service.name", []string{"cart", "checkout", "frontend"}},
			{"url.path", []string{"/health", "/healthz", "/buy", ""}},
		},
		Numbers:    []Attribute[int64]{{"http.status_code", []int64{200, 404, 500}}, {"offset", []int64{-3, 0, 7}}},
		Booleans:   []string{"retry", "cached"},
		SpanNames:  []string{"GET", "POST", "query"},
		EventNames: []string{"exception", "message"},
	}
}

// VocabularyOf returns the keys, values and names that occur in td, with stand-ins for a list that would be empty.
func VocabularyOf(td ptrace.Traces) Vocabulary {
	values := map[string][]pcommon.Value{}
	note := func(m pcommon.Map) {
		for k, v := range m.All() {
			values[k] = append(values[k], v)
		}
	}
	var v Vocabulary
	for _, rs := range td.ResourceSpans().All() {
		note(rs.Resource().Attributes())
	}
	for span := range Spans(td) {
		note(span.Attributes())
		v.SpanNames = append(v.SpanNames, span.Name())
		for _, event := range span.Events().All() {
			v.EventNames = append(v.EventNames, event.Name())
		}
	}
	for _, key := range slices.Sorted(maps.Keys(values)) {
		vs := values[key]
		kind := vs[0].Type()
		switch {
		case slices.ContainsFunc(vs, func(v pcommon.Value) bool { return v.Type() != kind }):
		case kind == pcommon.ValueTypeStr:
			v.Strings = append(v.Strings, Attribute[string]{key, distinct(convert(vs, pcommon.Value.Str))})
		case kind == pcommon.ValueTypeInt:
			v.Numbers = append(v.Numbers, Attribute[int64]{key, distinct(convert(vs, pcommon.Value.Int))})
		case kind == pcommon.ValueTypeBool:
			v.Booleans = append(v.Booleans, key)
		}
	}
	small := Small()
	return Vocabulary{
		Strings:    orElse(v.Strings, small.Strings),
		Numbers:    orElse(v.Numbers, []Attribute[int64]{{"absent.number", []int64{1}}}),
		Booleans:   orElse(v.Booleans, []string{"absent.boolean"}),
		SpanNames:  orElse(distinct(v.SpanNames), small.SpanNames),
		EventNames: orElse(distinct(v.EventNames), small.EventNames),
	}
}

func convert[T any](vs []pcommon.Value, get func(pcommon.Value) T) []T {
	out := make([]T, len(vs))
	for i, v := range vs {
		out[i] = get(v)
	}
	return out
}

func distinct[T string | int64](vs []T) []T {
	slices.Sort(vs)
	return slices.Compact(vs)
}

func orElse[T any](vs, fallback []T) []T {
	if len(vs) == 0 {
		return fallback
	}
	return vs
}
