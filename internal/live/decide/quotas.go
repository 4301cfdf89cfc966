package decide

import (
	"slices"
	"time"

	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/tailbatch/tailbatch/internal/evidence"
	"github.com/tailbatch/tailbatch/internal/live/peers"
	"github.com/tailbatch/tailbatch/internal/memory"
	"github.com/tailbatch/tailbatch/internal/policy"
)

// quotas is all that makes one trace's verdict depend on other traces: the budgets and their demand, the adaptive policy, and the cap.
type quotas struct {
	config  *Config
	budgets *policy.Budgets
	demand  *policy.Demand
	rates   *policy.AdaptiveRates
	cap     keptCap
	// failures are the leaves by which the cap knows a failed trace.
	failures evidence.Conditions
	// spent is what the budgets have been charged for the rounds whose verdict has yet to come from the log.
	spent   map[*round][]evidence.Charge
	account *memory.Account
	// restoring is set while an earlier run's spans are added, whose demand the fleet has counted.
	restoring bool
	// thinnedBefore: that run's budgets had more than enough candidates, and so it nominated all that they need of its spans.
	thinnedBefore bool
	// cappedBefore has the traces that that run's cap refused, if they are known. restorable is how many more of its spans this one admits.
	cappedBefore map[evidence.TraceKey]bool
	restorable   float64
}

func newQuotas(c *Config, alone bool, account *memory.Account, now time.Duration) quotas {
	failures := c.Policies.Rules.FailureConditions()
	q := quotas{
		config: c, budgets: c.Policies.NewLiveBudgets(), rates: c.Policies.NewAdaptiveRates(now), cap: newKeptCap(c.MaxKeptRate, !failures.Empty(), now), failures: failures,
		spent: map[*round][]evidence.Charge{}, account: account, restorable: c.MaxKeptRate * (c.Wait + policy.LongestPause).Seconds(),
	}
	if !alone {
		q.demand = c.Policies.NewDemand(now)
	}
	return q
}

// adjust returns the adaptive policy's counts, when it is time to tell them.
func (q *quotas) adjust(now time.Duration, fleet *peers.Fleet) []evidence.KeyCount {
	q.cap.adjust(now, fleet.Size(), fleet.Pace()+echoPatience)
	q.demand.Adjust(now)
	return q.rates.Adjust(now, fleet.Size())
}

func (q *quotas) hasFailed(sum *evidence.Summary) bool { return sum.Conditions.HasAny(&q.failures) }

// admit asks the cap about a new candidate. An earlier run's come all at once, and that run has paid for them.
func (q *quotas) admit(t *trace) gate {
	failed := q.hasFailed(&t.local)
	switch {
	case !q.restoring:
		return q.cap.ask(policy.Rank(t.key.ID), t.local.Spans, failed)
	case q.cappedBefore[t.key] || q.restorable <= 0:
		return refusal(failed)
	}
	q.restorable -= float64(t.local.Spans)
	return admitted
}

// without returns the budgets that do not nominate a trace.
func (q *quotas) without(id pcommon.TraceID) policy.BudgetMask {
	if q.restoring && q.thinnedBefore {
		return policy.AllBudgets
	}
	return q.demand.Excluded(id)
}

func (q *quotas) hasThinned(now time.Duration) bool {
	return q.thinnedBefore && now < q.config.TTL || q.demand.ThinnedSince(now-q.config.TTL)
}

// canChoose reports whether there is a quota that need not be spent on part of a trace.
func (q *quotas) canChoose(now time.Duration) bool { return q.rates != nil || q.hasThinned(now) }

// count takes news of a candidate, and reports whether it would be kept if no more spans came. That is worked out only where it is needed.
// ruled says that it meets a rule.
func (q *quotas) count(t *trace, sum evidence.Summary, ruled bool) (likely bool) {
	c, r, id := q.config, t.round, t.key.ID
	q.demand.Count(id, sum, t.local, &r.asked, q.restoring)
	if c.MaxKeptRate == 0 && c.MaxLinks == 0 && q.rates == nil {
		return false
	}
	var kept uint64
	if verdict := c.Policies.Rules.KeepIfComplete(id, sum); verdict.Kind == evidence.Keep {
		likely, kept = true, t.local.Spans
		q.rates.Observe(c.Policies.Explainer.Cause(id, sum, verdict), sum, &r.observed)
	} else if ruled {
		likely, kept = true, t.local.Spans
	}
	q.countKept(id, r.counted, kept)
	r.counted = kept
	return likely
}

func (q *quotas) countKept(id pcommon.TraceID, before, now uint64) {
	if q.config.MaxKeptRate > 0 && !q.restoring && !q.config.Policies.Rules.KeepsByID(id) {
		q.cap.recount(before, now)
	}
}

// decide gives a candidate's verdict, and spends what it costs, which is nothing if it meets a rule.
func (q *quotas) decide(t *trace, sum evidence.Summary, unasked evidence.Conditions, ruled bool, now time.Duration) evidence.Verdict {
	r, policies := t.round, q.config.Policies
	q.budgets.Refund(q.takeSpent(r))
	var without policy.BudgetMask
	hasRoom := q.cap.hasRoom(q.hasFailed(&sum))
	if r.lost || ruled || !hasRoom {
		without = policy.AllBudgets
	}
	if r.lost && r.restored && q.rates != nil {
		// A restart has drawn for its spans a second time, after peers went by the first.
		q.rates.SetDraw(&sum, 0)
	}
	verdict := policies.Rules.DecideWithout(t.key.ID, sum, unasked, without, q.budgets, q.due(r, now))
	if len(verdict.Charges) > 0 {
		q.spent[r] = verdict.Charges
		q.account.Force(spentCost)
	}
	// A budget's candidates meet the cap only now, since most of them are never kept.
	switch {
	case verdict.Kind == evidence.Keep && len(verdict.Charges) > 0:
		q.cap.expected += float64(sum.Spans)
	case verdict.Kind == evidence.Pass && !ruled && !hasRoom && policies.Rules.WantsBudget(t.key.ID, sum):
		t.gate = refusedBudget
	}
	return verdict
}

// due is the time that budgets go by, since a watermark that jumps brings many rounds at once. r may be nil.
func (q *quotas) due(r *round, now time.Duration) time.Duration {
	if r == nil || r.proposal != nil {
		return now - q.config.Wait
	}
	return min(r.since+q.config.Wait, now)
}

// settle charges the budgets for the verdict that holds, in place of the one that this node gave or foresaw.
func (q *quotas) settle(t *trace, charges []evidence.Charge, now time.Duration) {
	if spent := q.takeSpent(t.round); !slices.Equal(spent, charges) {
		q.budgets.Charge(charges, q.due(t.round, now))
		q.budgets.Refund(spent)
	}
	if len(charges) > 0 && t.round != nil {
		q.cap.kept -= float64(t.local.Spans + t.round.others.Spans) // no admission brought these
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
