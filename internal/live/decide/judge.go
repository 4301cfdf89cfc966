package decide

import (
	"time"

	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/tailbatch/tailbatch/internal/evidence"
	"github.com/tailbatch/tailbatch/internal/policy"
)

// judge takes one trace at a time from news to a verdict. The Decider brings it spans and time, and the TickReader what peers say.
type judge struct {
	*environment
	window    *Window
	traces    *Traces
	quotas    *quotas
	nominator *nominator
	capGate   *capGate
	rounds    *rounds
	asked     askedIDs
	logs      *Logs
	// leaving says that this node stops, and will hear nothing more.
	leaving bool
}

func newJudge(env *environment) *judge {
	j := &judge{environment: env, window: &Window{environment: env}, traces: newTraces(env), quotas: newQuotas(env)}
	j.asked = askedIDs{account: env.account, at: map[pcommon.TraceID]time.Duration{}}
	j.logs = &Logs{environment: env, traces: j.traces, asked: &j.asked, newest: map[evidence.TraceKey]*logHold{}}
	j.nominator = &nominator{environment: env, matches: &j.traces.matches}
	j.rounds = &rounds{environment: env, traces: j.traces, quotas: j.quotas}
	j.capGate = &capGate{
		environment: env, traces: j.traces, quotas: j.quotas, nominator: j.nominator,
		restorable: env.MaxKeptRate * (env.Wait + policy.LongestPause).Seconds(),
	}
	return j
}

// takeSpans acts on new local spans, before which the trace had that many.
func (j *judge) takeSpans(t *trace, record *verdictRecord, before uint64) {
	id := t.key.ID
	switch {
	case id.IsEmpty():
		j.decideWithoutID(t)
	case record.kind != evidence.Keep && j.asked.has(id):
		j.keepByRequest(t)
	case record.isFinal():
		record.refresh(j.environment)
		if record.kind != evidence.Keep {
			before = 0
		}
		j.apply(t, record, before)
	case t.round == nil && !j.fleet.Mixed() && j.Policies.Rules.KeepsByID(id):
		d := j.decisionOn(t, j.Policies.Rules.DecideEarly(id, t.local), t.local, record)
		*record = newRecord(&d, fromID, j.now)
		j.logDecision(t.key, t, record)
		j.apply(t, record, 0)
	default:
		j.capGate.ask(t)
		j.consider(t, record, true)
	}
}

func (j *judge) keepByRequest(t *trace) {
	j.publish(t, decision{
		Verdict: evidence.Verdict{Kind: evidence.Keep, Threshold: evidence.UnknownThreshold},
		round:   j.traces.recordOf(t).round + 1, cause: evidence.NoPolicy, rule: evidence.ByRequest,
	}, false)
}

// looksKept reports whether a candidate would be kept if nothing more were heard of it. Only a node that is alone asks its budgets, since a Pass would bind its peers.
func (j *judge) looksKept(t *trace) bool {
	id, sum := t.key.ID, t.whole(new(j.traces.recordOf(t)))
	if t.round.phase == proposed {
		return t.round.proposal.Kind == evidence.Keep
	}
	return !j.isVetoed(id, sum) && (j.Policies.Rules.KeepIfComplete(id, sum).Kind == evidence.Keep ||
		t.round.linked || j.traces.matches.met(t) != 0 || j.fleet.Alone && j.Policies.Rules.WantsBudget(id, sum))
}

// decideWithoutID is for spans with no id, which are no trace. Each request's are judged by themselves.
func (j *judge) decideWithoutID(t *trace) {
	verdict := j.Policies.Rules.Decide(t.key.ID, t.local, j.quotas.budgets, j.now)
	why := Outcome{Verdict: verdict, Cause: j.Policies.Explainer.Cause(t.key.ID, t.local, verdict)}
	if rule := j.traces.matches.met(t); rule != 0 && verdict.Kind == evidence.Pass {
		why.Verdict.Kind = evidence.Keep
		why.Rule = rule
	}
	if why.Verdict.Threshold != 0 || why.Rule != 0 {
		why.Verdict.Threshold = evidence.UnknownThreshold // with no id there was no draw
	}
	j.window.release(t, why)
	j.traces.untrack(t)
}

// call nominates a trace whose spans on all nodes may reach a policy's bound.
func (j *judge) call(t *trace) {
	t.called = true
	j.capGate.ask(t)
	j.consider(t, new(j.traces.recordOf(t)), false)
}

// reconsiderAll looks again at the traces that wait, since the fleet wants more of them than it did.
func (j *judge) reconsiderAll() {
	for _, t := range j.traces.tracked.sorted() {
		j.consider(t, new(j.traces.recordOf(t)), false)
	}
}

// consider acts on news of a trace that has no final verdict. mustAnswer says that peers may not know of all its local spans.
func (j *judge) consider(t *trace, record *verdictRecord, mustAnswer bool) {
	open := t.round != nil
	if open && t.round.phase == proposed || !open && !record.isNews(t.local.Conditions) && !j.traces.matches.want(t) {
		return
	}
	id, sum := t.key.ID, t.whole(record)
	if open && t.round.phase == awaitingSpans && sum != (evidence.Summary{}) {
		// A link has come before the trace, whose other spans, and a veto among them, have a window from now.
		j.rounds.restart(t)
	}
	early := j.Policies.Rules.DecideEarly(id, sum)
	vetoed := early.Kind == evidence.Veto
	// A peer may nominate a trace after the cap has cost it spans here. The evidence of those must not keep the rest.
	capped := t.cap.isRefused() && (!open || t.lostSpans && !vetoed)
	presumable := j.nominator.mayBePresumed(t, record)
	meetsRule := !vetoed && j.traces.matches.met(t) != 0
	if meetsRule && early.Kind == evidence.Undecided && !j.Policies.Stamper.DependsOnSpans() && j.Policies.Rules.CannotVeto(id, sum) {
		early.Kind = evidence.Pass // which the rule makes a keep
	}
	switch {
	case !t.hasSpans() || capped:
		// A node that has spans will speak.
	case early.Kind == evidence.Keep, early.Kind == evidence.Pass, vetoed && open && !presumable:
		// Under one set of policies, nothing in the log could overrule it. A keep that a peer has made in silence could.
		j.publish(t, j.decisionOn(t, early, sum, record), j.fleet.Mixed())
		return
	case open && t.round.phase == presumed:
		if j.nominator.objects(t) || !j.nominator.briefInSilence(t) {
			j.rounds.speak(t)
		}
	case open:
		if mustAnswer {
			j.rounds.answer(t)
		}
	case presumable && j.isSilenceEnough() && !j.nominator.objects(t) && j.rounds.open(t, record):
		t.round.phase = presumed
		if !j.nominator.briefInSilence(t) {
			j.rounds.speak(t)
		}
	case presumable, !vetoed && j.nominator.nominates(t, sum, j.quotas.excluded(id)):
		j.rounds.nominate(t, record)
	case vetoed:
		// Nobody needs to be told of a veto on a trace that nobody wants.
	case j.nominator.needsBrief(t) && !j.owners.Note(t.key, t.local):
		j.rounds.nominate(t, record)
	}
	// The verdict may come a whole window later, which is too late for quotas and links. So they go by what looks likely.
	if t.round != nil && j.quotas.count(t, sum, meetsRule) {
		j.rounds.followLinks(t)
	}
}

// decideDue decides the rounds that every watermark has passed by a window.
func (j *judge) decideDue() {
	rs := j.rounds
	for t := rs.gathering.first(); t != nil && j.isPast(t.round.since); t = rs.gathering.first() {
		switch r := t.round; {
		case r.phase == presumed && r.briefed:
			rs.schedule(t, &rs.awaitingCalls, r.since)
		case r.decider == 0 || r.decider == j.fleet.ID:
			j.decide(t, true)
		default:
			j.foresee(t)
			rs.schedule(t, &rs.overdue, r.since+j.slack()) // one verdict is enough
		}
	}
	for t := rs.awaitingCalls.first(); t != nil; t = rs.awaitingCalls.first() {
		if j.owners.HasHeardCalls(t.round.since + j.Wait) {
			j.decide(t, true)
			continue
		}
		if !j.owners.Stalled(j.now) {
			break
		}
		rs.speak(t)
	}
	for _, due := range []*list[trace]{&rs.overdue, &rs.passed} {
		for t := due.first(); t != nil && j.isPast(t.round.since); t = due.first() {
			if t.isWaiting() {
				j.decide(t, true)
			} else {
				j.logs.waitLonger(t.key)
				rs.abandon(t)
			}
		}
	}
	for t := rs.proposed.first(); t != nil && j.now-t.round.since >= j.fleet.Pace()+echoPatience; t = rs.proposed.first() {
		j.decideAlone(t)
	}
}

// foresee spends what another node is about to spend on its verdict. Otherwise all that decide at one moment would spend the same tokens.
func (j *judge) foresee(t *trace) {
	if unasked, foreign := t.round.answers.unasked(); j.Policies.Rules.HasBudgets() && !foreign {
		j.quotas.decide(t, t.whole(new(j.traces.recordOf(t))), unasked, j.traces.matches.met(t) != 0)
	}
}

// decideAlone closes a round now, without waiting for the log.
func (j *judge) decideAlone(t *trace) {
	if r := t.round; r.phase == proposed {
		j.conclude(t, r.proposal, provenance{author: j.fleet.ID, source: ownUnconfirmed, untold: r.unsent != noMessage})
	} else {
		j.decide(t, false)
	}
}

// decide gives the verdict on all that is known of a candidate. Unless it can wait, that takes effect at once.
//
// While the fleet has several sets of policies, a Pass binds nobody: it is not published, and the
// spans stay for another window, in which every other set has its say.
func (j *judge) decide(t *trace, canWait bool) {
	r, record := t.round, j.traces.recordOf(t)
	sum := t.whole(&record)
	unasked, foreign := r.answers.unasked()
	d := j.decisionOn(t, j.quotas.decide(t, sum, unasked, j.traces.matches.met(t) != 0), sum, &record)
	switch {
	case canWait && r.phase == presumed:
		j.conclude(t, &d, provenance{author: j.fleet.ID, source: fromSilence})
	case d.Kind != evidence.Pass || !foreign && !j.fleet.Mixed():
		j.publish(t, d, canWait)
	case canWait && r.phase != passed && t.isWaiting():
		j.rounds.pass(t)
	case j.leaving && r.answers.metUnknown() && !unasked.Empty():
		// Both sets may keep it, and this node cannot stay to hear.
		d.Kind = evidence.Keep
		d.Threshold = evidence.UnknownThreshold
		j.publish(t, d, false)
	default:
		d.round = record.round
		j.conclude(t, &d, provenance{author: j.fleet.ID, source: fromPeer})
	}
}

// decisionOn adds to the policies' verdict what rules, links and the cap make of it.
func (j *judge) decisionOn(t *trace, verdict evidence.Verdict, sum evidence.Summary, record *verdictRecord) decision {
	d := decision{Verdict: verdict, round: record.round + 1, cause: j.Policies.Explainer.Cause(t.key.ID, sum, verdict)}
	thinned := j.quotas.cap.thins() && !j.Policies.Rules.KeepsByID(t.key.ID)
	rule, linked := j.traces.matches.met(t), false
	if r := t.round; r != nil {
		d.round = r.number
		thinned = r.quotas.thinned
		linked = r.linked
	}
	keptAnyway := rule != 0 || linked
	switch {
	case verdict.Kind == evidence.Pass && keptAnyway:
		d.Kind = evidence.Keep
		d.Threshold = evidence.UnknownThreshold
		d.rule = rule
		d.linked = rule == 0
	case verdict.Kind == evidence.Pass:
		d.known = sum.Conditions
	}
	// A trace that chance has kept, and that a rule or a link would have kept anyway, does not stand for others.
	if thinned || keptAnyway && verdict.Threshold != 0 {
		d.Threshold = evidence.UnknownThreshold
	}
	return d
}

// publish gives this node's verdict. With viaLog, it takes effect only once it is the first in the log.
func (j *judge) publish(t *trace, d decision, viaLog bool) {
	if !viaLog || j.fleet.Alone || !j.rounds.propose(t, d) {
		j.conclude(t, &d, provenance{author: j.fleet.ID, source: ownUnconfirmed, untold: true})
	}
}

// provenance is how a verdict came to this node.
type provenance struct {
	// author is 0 for an earlier run.
	author uint64
	source source
	// untold says that it is yet to be published, and age how long ago it was.
	untold bool
	age    time.Duration
}

// recordFor is what this node will remember of a verdict.
func (j *judge) recordFor(t *trace, d *decision, from provenance) verdictRecord {
	record, r := newRecord(d, from.source, j.now), t.round
	record.toldAt -= from.age
	record.heardLate = record.isFinal() && from.source != ownUnconfirmed && (from.author == 0 || j.fleet.Behind(j.slack()))
	switch {
	case j.fleet.Alone && from.source == ownUnconfirmed:
		record.source = own
	case !j.fleet.Alone && from.untold:
		record.state = recordUntold
	}
	if r != nil {
		record.witnesses = r.witnesses
		if from.source == fromSilence && r.phase != presumed {
			record.retell(j.environment) // the run that made it did not hear that the fleet is asking
		}
	}
	if record.kind == evidence.Pass && !t.cap.isRefused() {
		record.budget = j.Policies.Explainer.DroppedBy(t.key.ID, t.whole(&record), r != nil)
	}
	if from.author == 0 {
		record.decidedAt = 0
		return record
	}
	record.author = j.fleet.Name(from.author)
	if record.isFinal() && (r == nil || r.decider != from.author) {
		record.witnesses.add(record.author) // its own spans settled it
	}
	return record
}

// conclude closes a trace's round, if it has one, with a verdict.
func (j *judge) conclude(t *trace, d *decision, from provenance) {
	record := j.recordFor(t, d, from)
	isSettledHere := from.author == j.fleet.ID && record.source != ownUnconfirmed
	if isSettledHere && from.source != fromSilence {
		j.tallies.countVerdict(d.cause, d.Kind)
	}
	if t.round != nil && record.isFinal() && len(d.Charges) == 0 {
		j.quotas.demand.Refund(t.key.ID, &t.round.quotas.demand)
	}
	if t.round != nil && record.kind == evidence.Keep && t.hasSpans() {
		j.Observer.Kept(t.key, record.cause, t.whole(&record), 0, 0)
	}
	if from.author != j.fleet.ID {
		// A presumed keep is told only once late spans have made somebody ask.
		record.reviseOdds(j.environment, t.key.ID, t.whole(&record), j.traces.matches.get(t).Matches)
	}
	if from.age == 0 {
		j.quotas.settle(t, d.Charges)
	}
	counted := j.rounds.close(t)
	if isSettledHere {
		j.logDecision(t.key, t, &record)
	}
	if record.isFinal() {
		j.stored.addVerdict(t.key, &record, j.now)
		j.apply(t, &record, counted)
		return
	}
	j.quotas.countKept(t.key.ID, counted, 0)
	j.traces.remember(t, &record)
	j.traces.matches.passed(t)
	// Spans that came after the Pass was proposed may already overturn it.
	j.consider(t, &record, false)
	if t.round == nil {
		j.window.dropExpired(t)
		j.traces.retire(t)
	}
}

// apply gives a final verdict to the spans of a trace, of which the cap has counted some.
func (j *judge) apply(t *trace, record *verdictRecord, counted uint64) {
	var kept uint64
	if record.kind == evidence.Keep {
		if old := j.traces.recordOf(t); !old.isFinal() && record.source != fromID {
			j.noteNewKeep(t, record)
		}
		t.readmit()
		kept = t.local.Spans
		if !record.linked {
			j.rounds.followLinks(t)
		}
	}
	j.quotas.countKept(t.key.ID, counted, kept)
	if record.source != fromID {
		j.window.countDoubted(t)
	}
	why := record.outcome(t.key.ID)
	j.window.release(t, why)
	j.logs.follow(t.key, why)
	j.traces.untrack(t)
	j.traces.remember(t, record)
}

// noteNewKeep is for a trace that has just come to be kept, of which spans may have been dropped at any time before.
func (j *judge) noteNewKeep(t *trace, record *verdictRecord) {
	t.lostSpans = j.traces.hasDroppedSpans(t)
	if j.Archive != nil {
		j.Archive.Kept(t.key, record.outcome(t.key.ID), t.lostSpans)
	} else if t.lostSpans {
		j.counts.Partial++
	}
	if record.decidedAt > 0 {
		j.tallies.countRule(record.rule, 1, 0)
	}
}
