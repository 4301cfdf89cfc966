package decide

import (
	"time"

	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/tailbatch/tailbatch/internal/evidence"
	"github.com/tailbatch/tailbatch/internal/policy"
)

// decision is the verdict that closes one round on a trace.
type decision struct {
	evidence.Verdict
	// round is 1, and one more for each Pass that late evidence has reopened.
	round uint16
	// cause is the index of the policy to name for it, or evidence.NoPolicy.
	cause uint16
	// rule is as in an Outcome. linked says that only a link kept the trace, so that its own links keep nothing.
	rule   uint64
	linked bool
	// known are the conditions that a Pass knew to be met. It holds until another turns up.
	known evidence.ConditionSet
}

// source is where a remembered verdict came from, which says what this node owes the fleet for it.
//
// fromID and fromSilence become own once this node publishes them, and fromPeer if a peer does so first.
// ownUnconfirmed becomes own when it comes back from the log, or fromPeer if a peer's came first.
type source uint8

const (
	// fromPeer is a verdict that another node wrote, or one that binds nobody. This node owes nothing for it.
	fromPeer source = iota
	// fromID is a keep that every node with these policies works out for itself, so it is not published.
	fromID
	// fromSilence is a keep that nobody objected to. Each node that has spans makes it, and publishes it only if asked.
	fromSilence
	// ownUnconfirmed is this node's, and has taken effect here before it has come back from the log.
	ownUnconfirmed
	// own is this node's, which it repeats if the log is lost.
	own
)

func (s source) isOwn() bool { return s >= ownUnconfirmed }

// isImplied reports whether nodes reach the verdict with no message.
func (s source) isImplied() bool { return s == fromID || s == fromSilence }

// recordState is where a record lies in recentVerdicts.
type recordState uint8

const (
	recordAbsent recordState = iota
	recordStored
	// recordUntold is stored, and its verdict is yet to be published.
	recordUntold
)

// verdictRecord is what is remembered of a trace: its last verdict, if it has had one, and this node's own evidence.
type verdictRecord struct {
	reason
	threshold uint64
	// spans counts those that this node received.
	spans uint64
	// toldAt is when the fleet was last told of the verdict. decidedAt is when it took effect here, or 0 if that was in an earlier run.
	toldAt, decidedAt time.Duration
	state             recordState
}

// reason is the part of a record that many traces have in common, and that is stored once for all of them.
type reason struct {
	tenant, rule uint64
	// known is as in a decision, and local has the conditions that this node's spans met. A final verdict needs neither.
	known, local evidence.ConditionSet
	// policies has two bytes for each index.
	policies, author       string
	witnesses              witnesses
	round, cause, followed uint16
	// budget is the one that had no room for a trace which is not kept.
	budget            policy.BudgetNumber
	kind              evidence.Kind
	source            source
	cap               capState
	linked, lostSpans bool
	// heardLate says that others heard the verdict well before toldAt, and so will forget it sooner.
	heardLate bool
}

func newRecord(d *decision, from source, now time.Duration) verdictRecord {
	var policies []byte
	for _, index := range d.Policies {
		policies = append(policies, byte(index>>8), byte(index))
	}
	return verdictRecord{
		reason:    reason{policies: string(policies), known: d.known, round: d.round, cause: d.cause, kind: d.Kind, linked: d.linked, rule: d.rule, source: from},
		threshold: d.Threshold, toldAt: now, decidedAt: now,
	}
}

func (r *verdictRecord) decision() decision {
	d := decision{Verdict: evidence.Verdict{Kind: r.kind, Threshold: r.threshold}, round: r.round, cause: r.cause, rule: r.rule, linked: r.linked, known: r.known}
	for i := 0; i < len(r.policies); i += 2 {
		d.Policies = append(d.Policies, uint16(r.policies[i])<<8|uint16(r.policies[i+1]))
	}
	return d
}

func (r *verdictRecord) outcome(id pcommon.TraceID) Outcome {
	return Outcome{ID: id, Verdict: r.decision().Verdict, Cause: r.cause, Rule: r.rule}
}

// noteLocal takes what this node itself knows of a trace, and trace gives it back.
func (r *verdictRecord) noteLocal(t *trace) {
	r.local = t.local.Conditions
	r.spans = t.local.Spans
	r.followed = t.followed
	r.cap = t.cap
	r.lostSpans = t.lostSpans
	if r.isFinal() {
		r.local, r.known = evidence.ConditionSet{}, evidence.ConditionSet{}
	}
}

func (r *verdictRecord) trace(key evidence.TraceKey) *trace {
	return &trace{
		key: key, local: evidence.Summary{Conditions: r.local, Spans: r.spans},
		followed: r.followed, cap: r.cap, lostSpans: r.lostSpans, remembered: r.state != recordAbsent,
	}
}

func (r *verdictRecord) isFinal() bool { return r.kind == evidence.Keep || r.kind == evidence.Veto }

// isNews reports whether meeting these conditions is enough to open a round.
func (r *verdictRecord) isNews(met evidence.ConditionSet) bool {
	return r.kind == evidence.Undecided || !r.known.HasAll(&met)
}

// isKeptByChance reports whether its spans are stamped as standing for others.
func (r *verdictRecord) isKeptByChance() bool {
	return r.kind == evidence.Keep && evidence.GivesOdds(r.threshold)
}

// reviseOdds is for late spans of a trace that chance has kept, with all that is known of it, and reports whether it changed the
// threshold. If the spans would have kept the trace whatever its id, then they and those after them do not stand for others.
func (r *verdictRecord) reviseOdds(env *environment, id pcommon.TraceID, known evidence.Summary, matches evidence.Matches) bool {
	if !r.isKeptByChance() {
		return false
	}
	isCertain := func(verdict evidence.Verdict) bool { return verdict.Kind == evidence.Keep && verdict.Threshold == 0 }
	switch {
	case env.MaxKeptRate == 0 && isCertain(env.Policies.Rules.DecideEarly(id, known)):
		r.threshold = 0
	case matches.Met() != 0, isCertain(env.Policies.Rules.KeepIfComplete(id, known)):
		r.threshold = evidence.UnknownThreshold // the cap, or a span that is forgotten, might have stopped that keep
	default:
		return false
	}
	r.retell(env)
	return true
}

// refresh has a final verdict told again once its trace has outlasted a window, so that no node forgets it.
func (r *verdictRecord) refresh(env *environment) {
	switch {
	case r.source == fromID && !env.fleet.Mixed(), r.source == fromSilence && env.isSilenceEnough():
		r.toldAt = env.now
	case r.source.isImplied() || r.heardLate || env.now-r.toldAt >= env.Wait:
		r.retell(env)
	}
}

// retell makes the verdict this node's to publish.
func (r *verdictRecord) retell(env *environment) {
	r.toldAt = env.now
	r.heardLate = false
	if !r.source.isOwn() {
		r.source = own
	}
	if !env.fleet.Alone {
		r.state = recordUntold
	}
}
