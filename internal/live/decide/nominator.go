package decide

import (
	"github.com/tailbatch/tailbatch/internal/evidence"
	"github.com/tailbatch/tailbatch/internal/policy"
	"github.com/tailbatch/tailbatch/internal/wire"
)

// nominator says what peers must hear of a trace. It asks the policies, and adds what rules, owners and other nodes' policies need.
type nominator struct {
	*environment
	matches *ruleMatches
	// forOthers are the conditions for which this node nominates on behalf of nodes with other policies.
	forOthers evidence.ConditionSet
}

func (n *nominator) nominates(t *trace, sum evidence.Summary, without policy.BudgetMask) bool {
	return n.isWantedAnyway(t) || n.Policies.Nominator.Nominates(t.key.ID, sum, without) || sum.Conditions.HasAny(&n.forOthers)
}

// isWantedAnyway reports whether a trace is a candidate for more than what the policies find in this node's spans.
func (n *nominator) isWantedAnyway(t *trace) bool {
	return t.called || n.owners.Lacking() || n.matches.want(t)
}

// mayBePresumed does not ask whether silence is enough, since a peer may see that differently for a moment.
func (n *nominator) mayBePresumed(t *trace, record *verdictRecord) bool {
	return record.kind == evidence.Undecided && n.fleet.Features&wire.Presumes != 0 && !n.fleet.Alone && n.Policies.Nominator.PresumesKeep(t.key.ID)
}

// objects reports whether a keep that is presumed could be wrong, or wrongly stamped.
func (n *nominator) objects(t *trace) bool {
	return n.Policies.Nominator.ContestsKeep(t.key.ID, t.local) || n.Policies.Stamper.DependsOnSpans() && n.isWantedAnyway(t)
}

// needsBrief is true of every trace while the fleet has other policies, which may need what these do not.
func (n *nominator) needsBrief(t *trace) bool {
	return n.owners.On() && (n.fleet.Mixed() || n.Policies.Nominator.NeedsBriefOf(t.key.ID, t.local))
}

// briefInSilence tells the owner of a trace whose keep is presumed, if its whole duration or size could change its stamp.
// It reports false if that is needed and cannot be done.
func (n *nominator) briefInSilence(t *trace) bool {
	if !n.Policies.Stamper.DependsOnSpans() || !n.needsBrief(t) {
		return true
	}
	if !t.round.briefed {
		if !n.account.Spare(briefCost) {
			return false
		}
		n.account.Force(briefCost)
		t.round.briefed = true
	}
	return n.owners.Note(t.key, t.local)
}
