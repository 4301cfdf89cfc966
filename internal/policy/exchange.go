package policy

import (
	"fmt"
	"slices"

	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/tailbatch/tailbatch/internal/evidence"
)

// Nominates reports whether a node that holds these spans of a trace must tell the others.
// However a trace is scattered, if an exact policy would keep it then some node nominates it.
// That includes the traces of KeepsByID, which a caller should ask first.
func (s *Set) Nominates(id pcommon.TraceID, local evidence.Summary) bool {
	return s.NominatesWithout(id, local, 0)
}

// NominatesWithout leaves out some of the rules that have a budget.
func (s *Set) NominatesWithout(id pcommon.TraceID, local evidence.Summary, without Branches) bool {
	v := view{id: id, sum: local}
	if !s.wanted(&v, without) {
		return false
	}
	vetoed, _ := s.testDrops(&v, nil)
	return vetoed != yes
}

func (s *Set) wanted(v *view, without Branches) bool {
	for i := range s.free {
		if s.free[i].rule.nominates(v) {
			return true
		}
	}
	for i := range s.budgeted {
		branches := s.budgeted[i].branches
		for j := range branches {
			if without&1 == 0 && branches[j].rule.nominates(v) {
				return true
			}
			without >>= 1
		}
	}
	return false
}

// nominates looks at one leg that every match needs, and at whatever already rules a match out.
func (r *rule) nominates(v *view) bool {
	if r.test(v) == no {
		return false
	}
	// The node with the anchor may not be one that sees the rv, so a passing rv speaks for itself.
	if d := r.strictestW3CDraw(); d != nil && !d.passesByID(v) {
		return v.sum.Leaves.Has(d.rvPasses)
	}
	if !r.some.Empty() {
		return v.sum.Leaves.Has(r.anchor)
	}
	if b := r.anchorBound(); b != nil {
		return b.measure.of(&v.sum) >= b.low
	}
	return true
}

func (r *rule) strictestW3CDraw() *draw {
	var strictest *draw
	for i := range r.draws {
		if d := &r.draws[i]; d.w3c && !d.negate && (strictest == nil || d.threshold > strictest.threshold) {
			strictest = d
		}
	}
	return strictest
}

// anchorBound returns the lower bound that r nominates by for want of a leaf, if any. It prefers
// a duration, because a root span usually shows all of that to one node.
func (r *rule) anchorBound() *bound {
	if !r.some.Empty() || r.never {
		return nil
	}
	var anchor *bound
	for i := range r.bounds {
		if b := &r.bounds[i]; !b.negate && b.low > 0 && (anchor == nil || b.measure < anchor.measure) {
			anchor = b
		}
	}
	return anchor
}

// KeepsByID reports whether the id alone gives a final keep, so that no exchange is needed.
// The Verdict is that of Early, for any summary.
func (s *Set) KeepsByID(id pcommon.TraceID) bool {
	return s.usesID && s.Early(id, evidence.Summary{}).Kind == evidence.Keep
}

// UsesID reports whether KeepsByID can be true. It may err towards true if probabilistic legs
// contradict each other, or record their odds.
func (s *Set) UsesID() bool { return s.usesID }

// Direct reports whether a trace is kept exactly when Early keeps one of its spans taken alone,
// and every such span gives the same Verdict.
func (s *Set) Direct() bool { return s.direct }

// idOnly reports whether the id always settles r.
func (r *rule) idOnly() bool {
	return r.never || (r.some.Empty() && r.oneSpan())
}

// oneSpan reports whether the id and one span can show every match of r.
func (r *rule) oneSpan() bool {
	return r.never || (r.some.Count() <= 1 && r.none.Empty() && !r.adaptive && len(r.bounds)+len(r.limits) == 0 &&
		!slices.ContainsFunc(r.draws, func(d draw) bool { return d.w3c }))
}

// idCanRefute reports whether some ids rule r out.
func (r *rule) idCanRefute() bool {
	return r.never || slices.ContainsFunc(r.draws, func(d draw) bool { return !d.w3c })
}

func (s *Set) computeUsesID() bool {
	for i := range s.drops {
		if !s.drops[i].rule.idCanRefute() {
			return false
		}
	}
	found := false
	for i := range s.free {
		switch r := &s.free[i].rule; {
		case r.idOnly():
			found = found || !r.never
		case s.opts.RecordPolicies && !r.idCanRefute():
			return found && s.opts.FirstMatch
		}
	}
	return found
}

func (s *Set) computeDirect() bool {
	// One span cannot show that no other would give a keep by chance better odds.
	if len(s.drops)+len(s.budgeted) > 0 || s.oddsSalt != "" {
		return false
	}
	idOnly := true
	for i := range s.free {
		r := &s.free[i].rule
		if !r.oneSpan() {
			return false
		}
		idOnly = idOnly && r.idOnly()
	}
	// One span cannot show that the other policies do not match.
	return !s.opts.RecordPolicies || idOnly || len(s.free) == 1
}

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
	for i := range s.free {
		p := &s.free[i]
		s.describe(&ds[p.index], &p.rule, p.rule.needsNoSpan() && s.silenceKeeps())
	}
	thinned := s.NewDemand(0) != nil
	for _, p := range s.budgeted {
		for i := range p.branches {
			s.describe(&ds[p.index], &p.branches[i].rule, thinned)
		}
	}
	return ds
}

// silenceKeeps reports whether the traces of a rule that needs no span are kept with no word, by their id or as presumed.
func (s *Set) silenceKeeps() bool {
	return !slices.ContainsFunc(s.drops, func(p plainPolicy) bool { return p.rule.some.Empty() && !p.rule.idOnly() })
}

// describe takes whether the rule's traces are spared a nomination each.
func (s *Set) describe(d *Description, r *rule, spared bool) {
	b := r.anchorBound()
	if b == nil {
		rationed := slices.ContainsFunc(r.draws, func(d draw) bool { return !d.w3c || !d.negate })
		d.NominatesAll = d.NominatesAll || (r.some.Empty() && !r.never && !rationed && !spared)
		return
	}
	if s.opts.AllSummaries {
		return
	}
	need := fmt.Sprintf("one node's spans of the trace cover at least %d ms", b.low)
	if b.measure == spanCount {
		need = fmt.Sprintf("one node holds at least %d of the trace's spans", b.low)
	}
	if !d.Exact {
		need = d.Condition + ", or " + need
	}
	d.Exact, d.Condition = false, need
}
