package decide

import (
	"time"

	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/tailbatch/tailbatch/internal/evidence"
	"github.com/tailbatch/tailbatch/internal/policy"
)

// quotas is all that makes one trace's verdict depend on other traces: the budgets and their demand, the adaptive policy, and the cap.
type quotas struct {
	config  *Config
	budgets *policy.Budgets
	demand  *policy.Demand
	rates   *policy.Rates
	cap     keptCap
	// restoring is set while an earlier run's spans are added, whose demand the fleet has counted.
	restoring bool
	// thinnedBefore: that run's budgets had more than enough candidates, and so it nominated all that they need of its spans.
	thinnedBefore bool
}

func newQuotas(c *Config, alone bool, now time.Duration) quotas {
	q := quotas{config: c, budgets: c.Policies.NewBudgets(), rates: c.Policies.NewRates(now), cap: keptCap{share: 1, aged: now}}
	if !alone {
		q.demand = c.Policies.NewDemand(now)
	}
	return q
}

// adjust returns the adaptive policy's counts, when it is time to tell them.
func (q *quotas) adjust(now, pace time.Duration) []evidence.KeyCount {
	q.cap.adjust(now, q.config.MaxKeptRate)
	q.budgets.Delay = 2 * pace
	q.demand.Adjust(now, q.config.Wait)
	return q.rates.Adjust(now)
}

// without returns the budgets that do not nominate a trace.
func (q *quotas) without(id pcommon.TraceID) policy.Branches {
	if q.restoring && q.thinnedBefore {
		return policy.AllBranches
	}
	return q.demand.Without(id)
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
	if q.demand.Count(id, sum, t.local, &r.asked, q.restoring); c.MaxKeptRate == 0 && c.MaxLinks == 0 && q.rates == nil {
		return false
	}
	var kept uint64
	if verdict := c.Policies.Prospect(id, sum); verdict.Kind == evidence.Keep {
		likely, kept = true, t.local.Spans
		q.rates.Observe(c.Policies.Cause(id, sum, verdict), sum, &r.observed)
	} else if ruled {
		likely, kept = true, t.local.Spans
	}
	q.countKept(id, r.counted, kept)
	r.counted = kept
	return likely
}

func (q *quotas) countKept(id pcommon.TraceID, before, now uint64) {
	if q.config.MaxKeptRate > 0 && !q.config.Policies.KeepsByID(id) {
		q.cap.recount(before, now)
	}
}

// decide gives a candidate's verdict, and spends what it costs, which is nothing if it meets a rule. pace is that of the fleet's messages.
func (q *quotas) decide(t *trace, sum evidence.Summary, unasked evidence.Leaves, ruled bool, pace, now time.Duration) evidence.Verdict {
	r := t.round
	var without policy.Branches
	if r.lost || ruled {
		without = policy.AllBranches
	} else if pace > 0 {
		// The start of a flood was nominated before the fleet had heard of it. Every node would spend the same tokens on it.
		without = q.demand.WithoutAt(t.key.ID, r.since+pace+time.Second)
	}
	if r.lost && r.restored && q.rates != nil {
		// A restart has drawn for its spans a second time, after peers went by the first.
		q.rates.SetDraw(&sum, 0)
	}
	// Budgets go by when the round was due, since a watermark that jumps brings many at once.
	return q.config.Policies.DecideWithout(t.key.ID, sum, unasked, without, q.budgets, min(r.since+q.config.Wait, now))
}
