package policy

import (
	"fmt"
	"slices"
)

// Description says how one top-level policy fares when a trace's spans are on several nodes.
type Description struct {
	Name string
	// Exact says that the policy gives the answer that one node with all the spans would.
	Exact bool
	// Condition says when a policy that is not exact gives that answer all the same.
	Condition string
	// NominatesAll says that the policy makes the exchange grow with the traffic.
	NominatesAll bool
}

// Describe returns a Description for each top-level policy, in order.
func (s *Set) Describe() []Description {
	ds := make([]Description, len(s.names))
	for i, name := range s.names {
		ds[i] = Description{Name: name, Exact: true}
	}
	for i := range s.Rules.unbudgeted {
		p := &s.Rules.unbudgeted[i]
		s.Nominator.describe(&ds[p.index], &p.rule, p.rule.needsNoSpan() && s.Nominator.silenceKeeps())
	}
	thinned := s.NewDemand(0) != nil
	for _, p := range s.Rules.budgeted {
		for i := range p.rules {
			s.Nominator.describe(&ds[p.index], &p.rules[i].rule, thinned)
		}
	}
	return ds
}

// silenceKeeps reports whether a rule that needs no span keeps its traces with no nomination, by their id or as a presumed keep.
func (n *Nominator) silenceKeeps() bool {
	return !slices.ContainsFunc(n.rules.drops, func(p plainPolicy) bool { return p.rule.some.Empty() && !p.rule.idOnly() })
}

// describe adds one rule to its policy's Description. spared says that not every trace of the rule needs a nomination.
func (n *Nominator) describe(d *Description, r *rule, spared bool) {
	b := r.nominatingBound()
	if b == nil {
		rationed := slices.ContainsFunc(r.draws, func(d draw) bool { return !d.w3c || !d.negate })
		d.NominatesAll = d.NominatesAll || (r.some.Empty() && !r.never && !rationed && !spared)
		return
	}
	if n.allSummaries {
		return
	}
	need := fmt.Sprintf("one node's spans of the trace cover at least %d ms", b.low)
	if b.measure == spanCount {
		need = fmt.Sprintf("one node holds at least %d of the trace's spans", b.low)
	}
	if !d.Exact {
		need = d.Condition + ", or " + need
	}
	d.Exact = false
	d.Condition = need
}
