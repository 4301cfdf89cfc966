package sim_test

import (
	"context"
	"slices"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/tailbatch/tailbatch/internal/evidence"
	"github.com/tailbatch/tailbatch/internal/policy"
)

// demand is what must become of a trace. Whatever it is, the trace comes out whole or not at all.
type demand uint8

const (
	either demand = iota
	mustKeep
	mustDrop
)

// naive is one set of policies on a sampler that holds every span. It knows nothing of windows, rounds or peers.
type naive struct {
	// set lacks the adaptive policy, which can keep any trace.
	set      *policy.Set
	configs  []policy.Config
	adaptive bool
	// budgets says that a limiter is among the policies, and limitedDrop that one is in a drop.
	budgets, limitedDrop bool
	// exact says that the docs call every policy so, and exactInRollout that they do while the fleet has two sets.
	exact, exactInRollout bool
}

func hasBudget(c *policy.Config) bool {
	var legs []policy.Config
	switch c.Type {
	case "rate_limiting", "bytes_limiting", "composite":
		return true
	case "and":
		legs = c.And.SubPolicies
	case "drop":
		legs = c.Drop.SubPolicies
	case "not":
		return hasBudget(c.Not.SubPolicy)
	}
	return slices.ContainsFunc(legs, func(leg policy.Config) bool { return hasBudget(&leg) })
}

// newNaive is told whether some node is like 3ed6df7, beside which briefs stop while policies differ.
func newNaive(configs []policy.Config, o policy.Options, hasEarlier bool) *naive {
	n := &naive{configs: slices.DeleteFunc(slices.Clone(configs), func(c policy.Config) bool { return c.Type == "adaptive" })}
	n.adaptive = len(n.configs) < len(configs)
	o.Thresholds = o.Thresholds || n.adaptive
	n.set = must(policy.Compile(n.configs, o))
	for i := range n.configs {
		if c := &n.configs[i]; hasBudget(c) {
			n.budgets, n.limitedDrop = true, n.limitedDrop || c.Type == "drop"
		}
	}
	isExact := func(s *policy.Set) bool {
		return !slices.ContainsFunc(s.Describe(), func(d policy.Description) bool { return !d.Exact })
	}
	o.AllSummaries = o.AllSummaries && !hasEarlier
	n.exact, n.exactInRollout = isExact(n.set), isExact(must(policy.Compile(n.configs, o)))
	return n
}

func (n *naive) summarize(td ptrace.Traces) (sum evidence.Summary) {
	n.set.Summarizer.Summarize(context.Background(), td, func(_ ptrace.Span, one evidence.Summary) { sum.Merge(one) })
	return sum
}

// verdict is Undecided where it depends on a budget, or on the adaptive policy.
func (n *naive) verdict(id pcommon.TraceID, sum evidence.Summary, unasked evidence.ConditionSet) evidence.Kind {
	kind := n.set.Rules.DecideWithout(id, sum, unasked, 0, n.set.NewBudgets(), 0).Kind
	keeps := func(i uint16) bool { return n.configs[i].Type != "drop" }
	switch {
	case n.set.Rules.DecideEarly(id, sum).Kind == evidence.Veto:
		return evidence.Veto
	case n.limitedDrop, kind == evidence.Pass && n.adaptive:
		return evidence.Undecided
	case n.budgets && kind != evidence.Veto && n.set.Rules.KeepIfComplete(id, sum).Kind != evidence.Keep && slices.ContainsFunc(n.set.Explainer.Matching(id, sum), keeps):
		return evidence.Undecided
	}
	return kind
}

// isNoticed reports whether one node sees enough of a trace, as a policy that is not exact needs.
func (n *naive) isNoticed(t *trace, which int) bool {
	byNode := map[int]evidence.Summary{}
	for _, s := range t.acknowledged() {
		if !s.askedBy[1-which] {
			sum := byNode[s.node]
			sum.Merge(n.summarize(s.td))
			byNode[s.node] = sum
		}
	}
	for _, sum := range byNode {
		if n.set.Nominator.Nominates(t.id, sum, policy.AllBudgets) { // a budget nominates only some
			return true
		}
	}
	return false
}

func (n *naive) whole(t *trace) (sum evidence.Summary) {
	for _, s := range t.acknowledged() {
		sum.Merge(n.summarize(s.td))
	}
	return sum
}

// demand is the oracle's, while the whole fleet has one set of policies.
func (n *naive) demand(t *trace, which int) demand {
	switch kind := n.verdict(t.id, n.whole(t), evidence.ConditionSet{}); {
	case kind == evidence.Keep && (n.exact || n.isNoticed(t, which)):
		return mustKeep
	case kind == evidence.Veto, kind == evidence.Pass && !t.linkedTo:
		return mustDrop
	}
	return either
}

// agreed is what two sets demand together: a keep or a veto that both give, as far as the fleet can know it. A question
// that only one set has is asked only on the nodes that run that set. A span on a node that changed sets counts both ways.
func agreed(sets [2]*naive, t *trace) demand {
	first := sets[0].verdict(t.id, sets[0].whole(t), evidence.ConditionSet{})
	if first != sets[1].verdict(t.id, sets[1].whole(t), evidence.ConditionSet{}) {
		return either
	}
	vetoes := 0
	for which, n := range sets {
		others := policy.Translate(sets[1-which].set.Summarizer.QuestionHashes(), n.set.Summarizer.QuestionHashes()).Unasked
		var least, most evidence.Summary
		var unasked evidence.ConditionSet
		present := false
		for _, s := range t.acknowledged() {
			sum := n.summarize(s.td)
			shared := sum
			shared.Conditions = sum.Conditions.Without(others)
			if s.askedBy[which] {
				most.Merge(sum)
			} else {
				most.Merge(shared)
			}
			if s.askedBy[1-which] {
				sum, unasked = shared, others
			}
			least.Merge(sum)
			present = present || !s.askedBy[1-which]
		}
		sees := n.verdict(t.id, least, unasked) == first && n.verdict(t.id, most, unasked) == first
		switch {
		case first == evidence.Keep && sees && present && (n.exactInRollout || n.isNoticed(t, which)):
			return mustKeep
		case first == evidence.Veto && sees:
			vetoes++
		}
	}
	if vetoes == len(sets) {
		return mustDrop
	}
	return either
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}
