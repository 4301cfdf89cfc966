package policytest

import (
	"fmt"
	"regexp"
	"slices"

	"pgregory.net/rapid"
)

// object is a YAML mapping.
type object = map[string]any

// Policies generates raw `policies:` lists on which tail_sampling and tailbatch must agree:
// they have no budgets, and none of the differences in docs/policies.md.
func Policies(v Vocabulary) *rapid.Generator[[]map[string]any] {
	return rapid.Custom(func(t *rapid.T) []object { return drawer{t: t, v: v}.policies() })
}

// AnyPolicies is like Policies, but adds budgets, upper latency bounds, OTTL errors that propagate, and what tail_sampling lacks.
func AnyPolicies(v Vocabulary) *rapid.Generator[[]map[string]any] {
	return rapid.Custom(func(t *rapid.T) []object { return drawer{t: t, v: v, beyond: true}.policies() })
}

type drawer struct {
	t      *rapid.T
	v      Vocabulary
	beyond bool // what is comparable with tail_sampling
}

// pick is close to uniform. rapid's own choice favours the first options, which would leave some policy types rare.
func pick[T any](t *rapid.T, options ...T) T {
	n := rapid.Uint64().Draw(t, "choice") * 0x9e3779b97f4a7c15
	return options[(n>>32)%uint64(len(options))]
}

func oneIn(t *rapid.T, n int) bool {
	options := make([]bool, n)
	options[n-1] = true
	return pick(t, options...)
}

func typed(kind string, block object) object { return object{"type": kind, kind: block} }

func (d drawer) list(prefix string, most int, one func() object) []object {
	list := make([]object, rapid.IntRange(1, most).Draw(d.t, "policies"))
	for i := range list {
		list[i] = one()
		list[i]["name"] = fmt.Sprint(prefix, i)
	}
	return list
}

func (d drawer) policies() []object {
	return d.list("policy", 4, func() object {
		switch pick(d.t, "simple", "simple", "simple", "and", "and", "not", "drop", "composite") {
		case "and":
			return d.and()
		case "not":
			return d.not()
		case "drop":
			return typed("drop", object{"drop_sub_policy": d.list("leg", 2, d.leg)})
		case "composite":
			if d.beyond {
				subs := d.list("share", 3, func() object { return pick(d.t, d.simple, d.and)() })
				return typed("composite", object{"max_total_spans_per_second": pick(d.t, 6, 1000), "composite_sub_policy": subs})
			}
		}
		return d.simple()
	})
}

func (d drawer) and() object { return typed("and", object{"and_sub_policy": d.list("leg", 3, d.leg)}) }
func (d drawer) not() object { return typed("not", object{"not_sub_policy": d.simple()}) }
func (d drawer) leg() object { return pick(d.t, d.simple, d.simple, d.simple, d.not)() }

func (d drawer) simple() object {
	kinds := []func() object{
		d.probabilistic, d.probabilistic, d.status, d.status, d.text, d.text, d.number, d.boolean,
		d.condition, d.latency, d.spanCount, d.traceState,
		func() object { return object{"type": pick(d.t, "always_sample", "trace_flags", "trace_flags")} },
	}
	if d.beyond {
		kinds = append(kinds, d.limiter, d.failure, d.healthCheck)
	}
	return pick(d.t, kinds...)()
}

func (d drawer) probabilistic() object {
	block := object{
		"hash_salt":           pick(d.t, "", "pepper"),
		"sampling_percentage": pick(d.t, 50, 0, 5, 33.3, 50, 80, 100, 250),
	}
	if d.beyond && block["hash_salt"] == "" && oneIn(d.t, 2) {
		block["record_odds"] = true
	}
	return typed("probabilistic", block)
}

func (d drawer) failure() object {
	return typed("failure", object{"marks": pick(d.t, []string{}, []string{"http_status"}, []string{"exception_event", "error_type"})})
}

func (d drawer) healthCheck() object {
	return typed("health_check", object{"paths": pick(d.t, []string{}, []string{"/buy", "/healthz"})})
}

func (d drawer) status() object {
	codes := pick(d.t, []string{"ERROR"}, []string{"ERROR"}, []string{"OK"}, []string{"UNSET"}, []string{"OK", "ERROR"})
	return typed("status_code", object{"status_codes": slices.Clone(codes)})
}

func (d drawer) text() object {
	a := pick(d.t, d.v.Strings...)
	values := []string{pick(d.t, a.Values...), pick(d.t, a.Values...)}[:pick(d.t, 1, 2)]
	block := object{"key": a.Key, "values": values, "invert_match": oneIn(d.t, 4)}
	if oneIn(d.t, 3) {
		for i, value := range values {
			runes := []rune(value)
			values[i] = pick(d.t, "^"+regexp.QuoteMeta(value)+"$", regexp.QuoteMeta(string(runes[len(runes)/2:])), ".*")
		}
		block["enabled_regex_matching"], block["cache_max_size"] = true, pick(d.t, 0, 1)
	}
	return typed("string_attribute", block)
}

func (d drawer) number() object {
	a := pick(d.t, d.v.Numbers...)
	x, y := pick(d.t, a.Values...), pick(d.t, a.Values...)
	low, high := min(x, y), max(x, y)
	if low == 0 { // tail_sampling takes 0 for no bound
		low--
	}
	if high == 0 {
		high++
	}
	block := object{"key": a.Key, "min_value": low, "max_value": high, "invert_match": oneIn(d.t, 4)}
	delete(block, pick(d.t, "", "min_value", "max_value"))
	return typed("numeric_attribute", block)
}

func (d drawer) boolean() object {
	return typed("boolean_attribute", object{"key": pick(d.t, d.v.Booleans...), "value": oneIn(d.t, 2), "invert_match": oneIn(d.t, 4)})
}

func (d drawer) traceState() object {
	return typed("trace_state", object{"key": "vendor", "values": []string{pick(d.t, "a", "b"), ""}})
}

func (d drawer) condition() object {
	text, number := pick(d.t, d.v.Strings...), pick(d.t, d.v.Numbers...)
	span := pick(d.t,
		fmt.Sprintf("name == %q", pick(d.t, d.v.SpanNames...)),
		fmt.Sprintf("span.attributes[%q] >= %d", number.Key, pick(d.t, number.Values...)),
		fmt.Sprintf("resource.attributes[%q] != nil and kind == SPAN_KIND_SERVER", text.Key),
		fmt.Sprintf("IsMatch(attributes[%q], \"^[/a-f]\")", text.Key),
		"IsRootSpan() and status.code != STATUS_CODE_UNSET",
		`scope.name == "second"`,
	)
	mode := pick(d.t, "", "ignore", "silent", "propagate")
	spans := []string{span}
	if (mode != "propagate" || d.beyond) && oneIn(d.t, 2) {
		spans = []string{fmt.Sprintf("Len(attributes[%q]) > 6", text.Key), span} // fails without the attribute
	}
	event := fmt.Sprintf("%sname == %q", pick(d.t, "", "spanevent."), pick(d.t, d.v.EventNames...))
	block := object{"span": spans, "spanevent": []string{event}}
	delete(block, pick(d.t, "", "span", "spanevent"))
	if mode != "" {
		block["error_mode"] = mode
	}
	return typed("ottl_condition", block)
}

func (d drawer) latency() object {
	threshold := pick(d.t, 0, 5, 20, 50, 100)
	block := object{"threshold_ms": threshold}
	if d.beyond && oneIn(d.t, 2) {
		block["upper_threshold_ms"] = threshold + pick(d.t, 1, 50)
	}
	return typed("latency", block)
}

func (d drawer) spanCount() object {
	least := pick(d.t, 0, 1, 2, 3, 5, 11)
	return typed("span_count", object{"min_spans": least, "max_spans": pick(d.t, 0, least, least+2)})
}

func (d drawer) limiter() object {
	if oneIn(d.t, 2) {
		return typed("bytes_limiting", object{"bytes_per_second": pick(d.t, 300, 100_000)})
	}
	return typed("rate_limiting", object{"spans_per_second": pick(d.t, 2, 1000), "burst_capacity": pick(d.t, 0, 3)})
}
