package policy

import (
	"slices"

	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/tailbatch/tailbatch/internal/evidence"
)

// Rules give the verdict on a trace from its summary.
type Rules struct {
	// Each top-level policy is in one of these, in the order of the config.
	drops      []plainPolicy
	unbudgeted []plainPolicy
	budgeted   []budgetedPolicy

	firstMatch bool
	records    recording
	// These are worked out once, from the rest.
	usesID, perSpan bool
}

type plainPolicy struct {
	index uint16
	rule  rule
}

// A budgetedPolicy gives a trace to its first rule that matches.
// Only a composite has more than one.
type budgetedPolicy struct {
	index uint16
	rules []budgetedRule
}

// A budgetedRule is a limiter, or one sub-policy of a composite.
type budgetedRule struct {
	rule rule
	// shares are a composite's total and, if the rule has one, its own share. A limiter has none.
	shares []limit
}

// keeping yields every rule that can keep a trace, with the index of its policy.
func (rs *Rules) keeping(yield func(uint16, *rule) bool) {
	for i := range rs.unbudgeted {
		if !yield(rs.unbudgeted[i].index, &rs.unbudgeted[i].rule) {
			return
		}
	}
	for _, p := range rs.budgeted {
		for i := range p.rules {
			if !yield(p.index, &p.rules[i].rule) {
				return
			}
		}
	}
}

// all yields the drops, and then the rules that keep.
func (rs *Rules) all(yield func(uint16, *rule) bool) {
	for i := range rs.drops {
		if !yield(rs.drops[i].index, &rs.drops[i].rule) {
			return
		}
	}
	rs.keeping(yield)
}

// HasBudgets reports whether any policy has a limiter or is a composite.
func (rs *Rules) HasBudgets() bool {
	return len(rs.budgeted) > 0 || slices.ContainsFunc(rs.drops, func(p plainPolicy) bool { return len(p.rule.limits) > 0 })
}

// FailureConditions returns the marks of failure, the status ERROR among them, by which some policy keeps a trace.
func (rs *Rules) FailureConditions() (failures evidence.ConditionSet) {
	for _, r := range rs.keeping {
		if r.rarestRarity == rare && r.some.Has(r.rarest) {
			failures.Add(r.rarest)
		}
	}
	return failures
}

// UsesID reports whether KeepsByID can be true. It may err towards true if probabilistic legs
// contradict each other, or record their odds.
func (rs *Rules) UsesID() bool { return rs.usesID }

// HasDrop reports whether any policy is a drop.
func (rs *Rules) HasDrop() bool { return len(rs.drops) > 0 }

// KeepsByID reports whether the id alone gives a final keep, so that no exchange is needed.
// The Verdict is that of DecideEarly, for any summary.
func (rs *Rules) KeepsByID(id pcommon.TraceID) bool {
	return rs.usesID && rs.DecideEarly(id, evidence.Summary{}).Kind == evidence.Keep
}

func (rs *Rules) canKeepByID() bool {
	for i := range rs.drops {
		if !rs.drops[i].rule.idCanRefute() {
			return false
		}
	}
	found := false
	for i := range rs.unbudgeted {
		switch r := &rs.unbudgeted[i].rule; {
		case r.idOnly():
			found = found || !r.never
		case rs.records.policies && !r.idCanRefute():
			return found && rs.firstMatch
		}
	}
	return found
}

// DecidesPerSpan reports whether a trace is kept exactly when DecideEarly keeps one of its spans taken alone,
// and every such span gives the same Verdict.
func (rs *Rules) DecidesPerSpan() bool { return rs.perSpan }

func (rs *Rules) canDecidePerSpan() bool {
	// One span cannot show that no other would give a keep by chance better odds.
	if len(rs.drops)+len(rs.budgeted) > 0 || rs.records.chance == recordOdds {
		return false
	}
	idOnly := true
	for i := range rs.unbudgeted {
		r := &rs.unbudgeted[i].rule
		if !r.oneSpan() {
			return false
		}
		idOnly = idOnly && r.idOnly()
	}
	// One span cannot show that the other policies do not match.
	return !rs.records.policies || idOnly || len(rs.unbudgeted) == 1
}
