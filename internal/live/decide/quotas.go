package decide

import (
	"slices"
	"time"

	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/tailbatch/tailbatch/internal/evidence"
	"github.com/tailbatch/tailbatch/internal/policy"
)

// quotas is all that makes one trace's verdict depend on other traces: the budgets and their demand, the adaptive policy, and the cap.
type quotas struct {
	*environment
	budgets *policy.Budgets
	demand  *policy.Demand
	rates   *policy.AdaptiveRates
	cap     keptCap
	// failures are the leaves by which the cap knows a failed trace.
	failures evidence.ConditionSet
	// spent is what the budgets have been charged for the rounds whose verdict has yet to come from the log.
	spent map[*round][]evidence.Charge
	// unsentKeys is the traffic that peers have yet to hear of, for the adaptive policy.
	unsentKeys []evidence.KeyCount
	// restoring is set while an earlier run's spans are added, whose demand the fleet has counted.
	restoring bool
	// thinnedBefore says that that run's budgets had more than enough candidates, and so it nominated all that they need of its spans.
	thinnedBefore bool
}

// quotaUse is what the quotas know of one round.
type quotaUse struct {
	// These are how much of the trace the cap, the adaptive policy and the budgets' demand have counted.
	counted  uint64
	adaptive policy.CountedSpans
	demand   policy.CountedDemand
	// incomplete says that some node has dropped spans of it, while budgets or the adaptive policy have other candidates.
	incomplete bool
	// thinned says that it opened while the cap held, and restored that it opened for an earlier run's spans.
	thinned, restored bool
}

func newQuotas(env *environment) *quotas {
	failures := env.Policies.Rules.FailureConditions()
	q := &quotas{
		environment: env, budgets: env.Policies.NewLiveBudgets(), rates: env.Policies.NewAdaptiveRates(env.now), spent: map[*round][]evidence.Charge{},
		cap: newKeptCap(env.MaxKeptRate, !failures.Empty(), env.now), failures: failures,
	}
	if !env.fleet.Alone {
		q.demand = env.Policies.NewDemand(env.now)
	}
	return q
}

// adjust lets time pass.
func (q *quotas) adjust() {
	q.cap.adjust(q.now, q.fleet.Size(), q.fleet.Pace()+echoPatience)
	q.demand.Adjust(q.now)
	if counts := q.rates.Adjust(q.now, q.fleet.Size()); counts != nil {
		q.unsentKeys = counts // any that could not be sent are stale by now
	}
}

func (q *quotas) takeKeys(most int) []evidence.KeyCount {
	taken := q.unsentKeys[:min(len(q.unsentKeys), most)]
	q.unsentKeys = q.unsentKeys[len(taken):]
	return taken
}

func (q *quotas) hasFailed(sum *evidence.Summary) bool { return sum.Conditions.HasAny(&q.failures) }

// excluded returns the budgets that do not nominate a trace.
func (q *quotas) excluded(id pcommon.TraceID) policy.BudgetMask {
	if q.restoring && q.thinnedBefore {
		return policy.AllBudgets
	}
	return q.demand.Excluded(id)
}

func (q *quotas) hasThinned() bool {
	return q.thinnedBefore && q.now < q.TTL || q.demand.ThinnedSince(q.now-q.TTL)
}

// canChoose reports whether there is a quota that need not be spent on part of a trace.
func (q *quotas) canChoose() bool { return q.rates != nil || q.hasThinned() }

// count takes news of a candidate, and reports whether it would be kept if no more spans came. That is worked out only where it is needed.
func (q *quotas) count(t *trace, sum evidence.Summary, meetsRule bool) (likely bool) {
	r, id := &t.round.quotas, t.key.ID
	q.demand.Count(id, sum, t.local, &r.demand, q.restoring)
	if q.MaxKeptRate == 0 && q.MaxLinks == 0 && q.rates == nil {
		return false
	}
	var kept uint64
	if verdict := q.Policies.Rules.KeepIfComplete(id, sum); verdict.Kind == evidence.Keep {
		likely, kept = true, t.local.Spans
		q.rates.Observe(q.Policies.Explainer.Cause(id, sum, verdict), sum, &r.adaptive)
	} else if meetsRule {
		likely, kept = true, t.local.Spans
	}
	q.countKept(id, r.counted, kept)
	r.counted = kept
	return likely
}

func (q *quotas) countKept(id pcommon.TraceID, before, now uint64) {
	if q.MaxKeptRate > 0 && !q.restoring && !q.Policies.Rules.KeepsByID(id) {
		q.cap.recount(before, now)
	}
}

// decide gives a candidate's verdict, and spends what it costs, which is nothing if it meets a rule.
func (q *quotas) decide(t *trace, sum evidence.Summary, unasked evidence.ConditionSet, meetsRule bool) evidence.Verdict {
	r, policies := t.round, q.Policies
	q.budgets.Refund(q.takeSpent(r))
	var without policy.BudgetMask
	hasRoom := q.cap.hasRoom(q.hasFailed(&sum))
	if r.quotas.incomplete || meetsRule || !hasRoom {
		without = policy.AllBudgets
	}
	if r.quotas.incomplete && r.quotas.restored && q.rates != nil {
		// A restart has drawn for its spans a second time, after peers went by the first.
		q.rates.SetDraw(&sum, 0)
	}
	verdict := policies.Rules.DecideWithout(t.key.ID, sum, unasked, without, q.budgets, q.due(r))
	if len(verdict.Charges) > 0 {
		q.spent[r] = verdict.Charges
		q.account.Force(spentCost)
	}
	// A budget's candidates meet the cap only now, since most of them are never kept.
	switch {
	case verdict.Kind == evidence.Keep && len(verdict.Charges) > 0:
		q.cap.expected += float64(sum.Spans)
	case verdict.Kind == evidence.Pass && !meetsRule && !hasRoom && policies.Rules.WantsBudget(t.key.ID, sum):
		t.cap = capRefusedBudget
	}
	return verdict
}

// due is the time that budgets go by, since a watermark that jumps brings many rounds at once. r may be nil.
func (q *quotas) due(r *round) time.Duration {
	if r == nil || r.phase == proposed {
		return q.now - q.Wait
	}
	return min(r.since+q.Wait, q.now)
}

// settle charges the budgets for the verdict that holds, in place of the one that this node gave or foresaw.
func (q *quotas) settle(t *trace, charges []evidence.Charge) {
	if spent := q.takeSpent(t.round); !slices.Equal(spent, charges) {
		q.budgets.Charge(charges, q.due(t.round))
		q.budgets.Refund(spent)
	}
	if len(charges) > 0 && t.round != nil {
		q.cap.kept -= float64(t.local.Spans + t.round.answers.merged.Spans) // no admission brought these
	}
}

func (q *quotas) takeSpent(r *round) []evidence.Charge {
	charges, ok := q.spent[r]
	if ok {
		delete(q.spent, r)
		q.account.Release(spentCost)
	}
	return charges
}
