package decide

import (
	"cmp"
	"time"

	"github.com/tailbatch/tailbatch/internal/evidence"
	"github.com/tailbatch/tailbatch/internal/policy"
	"github.com/tailbatch/tailbatch/internal/wire"
)

// TickReader turns the ticks in the log, this node's own among them, into evidence.
//
// Under other policies, a summary is read through the conditions that both sets have. A Keep or a Veto
// holds as it stands, and a Pass means nothing.
type TickReader struct {
	*environment
	judge  *judge
	traces *Traces
	rounds *rounds
	writer *TickWriter
}

// Hear takes a member's tick, which was age old when this node connected. Of a stale one, only the verdicts still matter.
func (r *TickReader) Hear(now time.Duration, from uint64, tick *wire.Tick, age time.Duration, stale bool) {
	r.now = now
	r.writer.followFleet()
	foreign, quotas, isPeer := r.translation(tick), r.judge.quotas, from != r.fleet.ID
	if isPeer && age == 0 {
		quotas.cap.hear(from, capLoad(tick.Load), tick.Features&wire.HoldsCap != 0)
		if foreign == nil {
			quotas.rates.AddPeerCounts(tick.Keys)
		}
	}
	if (isPeer || age > 0) && foreign == nil {
		quotas.demand.AddPeerCounts(tick.Demand, age)
	}
	if isPeer && foreign != nil && r.writer.mode.mixed {
		r.nominateForOthers(foreign.Read(tick.Nominating))
	}
	came := provenance{author: from, source: own, age: age}
	if isPeer {
		came.source = fromPeer
	}
	for i := range tick.Verdicts {
		r.hearVerdict(&tick.Verdicts[i], tick, came)
	}
	for i := 0; !stale && i < len(tick.Summaries); i++ {
		r.hearSummary(from, &tick.Summaries[i], foreign)
	}
	r.owners.Hear(from, tick)
	for _, hash := range tick.Calls {
		if key, ok := r.owners.Called(hash); ok {
			r.judge.call(r.traces.tracked.get(key))
		}
	}
}

// translation is nil for a tick under our own policies.
func (r *TickReader) translation(tick *wire.Tick) *policy.Translation {
	if tick.Policies == r.fleet.Policies {
		return nil
	}
	return policy.Translate(tick.Questions, r.writer.questions)
}

// nominateForOthers takes on the conditions for which other policies want a nomination, for the spans that already wait too.
func (r *TickReader) nominateForOthers(conditions evidence.ConditionSet) {
	if n := r.judge.nominator; !n.forOthers.HasAll(&conditions) {
		n.forOthers = n.forOthers.Or(conditions)
		r.judge.reconsiderAll()
	}
}

// decisionOf reads a verdict in the terms of this node's policies.
func (r *TickReader) decisionOf(m *wire.TraceVerdict, in *wire.Tick) decision {
	d := decision{Verdict: m.Verdict, round: m.Round, cause: m.Cause, rule: m.Rule, linked: m.Linked, known: m.Conditions}
	if in.Policies == r.fleet.Policies {
		return d
	}
	d.Policies, d.Charges = nil, nil
	d.cause = policy.TranslatePolicy(in.Names, r.writer.names, d.cause)
	// Other policies draw in their own way, and may write 0 for a threshold that they never worked out.
	if d.Kind == evidence.Keep && (d.Threshold != 0 || !r.Policies.Explainer.KeepsEveryMatch(d.cause)) {
		d.Threshold = evidence.UnknownThreshold
	}
	return d
}

func (r *TickReader) hearVerdict(m *wire.TraceVerdict, in *wire.Tick, from provenance) {
	key, d := m.Key, r.decisionOf(m, in)
	if d.round == 0 || d.Kind < evidence.Keep || d.Kind > evidence.Veto || key.ID.IsEmpty() {
		return
	}
	t, record := r.traces.find(key)
	// A verdict on evidence overturns any Pass. One that a budget gave is only as good as its place in the log.
	beaten := d.round <= record.round && (d.Kind == evidence.Pass || len(d.Charges) > 0 && record.source != ownUnconfirmed)
	switch {
	case record.isFinal() || beaten:
		r.confirm(key, &d, &record, from)
	case d.Kind == evidence.Pass && in.Policies != r.fleet.Policies:
		if t != nil && t.round != nil {
			// A node with its author's policies may have obeyed it, and heeds only a later round.
			t.round.number = max(t.round.number, d.round+1)
			if !t.isWaiting() && t.round.phase != proposed {
				r.rounds.abandon(t)
			}
		}
	case t != nil:
		r.judge.conclude(t, &d, from)
	case record.state == recordAbsent && from.author != 0 && !r.account.Spare(recordCost+reasonCost):
		r.traces.ignoreEvidence()
	default:
		r.judge.conclude(r.traces.track(key, &record), &d, from)
	}
}

// confirm takes a verdict on a trace that already has one.
func (r *TickReader) confirm(key evidence.TraceKey, d *decision, record *verdictRecord, from provenance) {
	// Late spans may have shown the author that the trace would have been kept anyway.
	if d.Kind == evidence.Keep && record.isKeptByChance() && !evidence.GivesOdds(d.Threshold) {
		record.threshold = d.Threshold
		r.traces.recent.put(key, record)
	}
	switch {
	case from.author == 0:
		return
	case d.Kind == evidence.Pass && record.isFinal() && (record.source.isOwn() || record.source == fromSilence) && d.round >= record.round:
		record.round = d.round + 1
		record.state = recordUntold
	case d.Kind != record.kind:
		return
	case record.source.isImplied() && record.spans > 0 && record.toldAt-(r.now-from.age) >= r.Wait:
		// The trace went on here while the log was away, and peers would forget the verdict too soon.
		record.retell(r.environment)
	default:
		if record.source == ownUnconfirmed && from.source == own {
			r.tallies.countVerdict(record.cause, record.kind)
			r.logDecision(key, nil, record)
			record.source = own
		} else if record.source == ownUnconfirmed || record.source.isImplied() {
			record.author = r.fleet.Name(from.author)
			record.source = from.source
			record.state = recordStored
		}
		record.toldAt = max(record.toldAt, r.now-from.age)
		record.heardLate = record.isFinal() && r.fleet.Behind(r.slack())
	}
	r.traces.recent.put(key, record)
}

func (r *TickReader) hearSummary(from uint64, s *wire.TraceSummary, foreign *policy.Translation) {
	sum := s.Summary
	if foreign != nil {
		sum.Conditions = foreign.Read(sum.Conditions)
	}
	t, record := r.traces.find(s.Key)
	isOpen := t != nil && t.round != nil
	switch {
	case s.Key.ID.IsEmpty():
		return
	case record.source == fromSilence:
		record.retell(r.environment)
		r.traces.recent.put(s.Key, &record)
		return
	case record.isFinal():
		if record.source != fromPeer || record.spans > 0 { // the writer may never have heard
			record.refresh(r.environment)
			r.traces.recent.put(s.Key, &record)
		}
		return
	case !isOpen && !record.isNews(sum.Conditions) && !s.Linked && !s.Matches.Nominates() && foreign == nil:
		return
	}
	isFirstWord := !isOpen || t.round.phase == presumed
	t = r.rounds.openFor(s.Key, t, &record)
	if t == nil {
		return
	}
	r.noteNomination(from, t, s, isFirstWord)
	if from == r.fleet.ID {
		if isFirstWord { // an earlier run wrote it
			r.rounds.send(t, requiredMessage)
		}
		return
	}
	if !t.round.answers.hear(answer{member: from, foreign: foreign, metUnknown: sum.Conditions.Count() < s.Summary.Conditions.Count()}, sum, r.account) {
		r.counts.Ignored++
	}
	if t.round.phase == passed {
		r.rounds.pass(t)
	}
	r.rounds.withdraw(t)
	r.judge.consider(t, &record, isFirstWord)
}

// noteNomination takes into a round all that a summary says, but for the spans themselves.
func (r *TickReader) noteNomination(from uint64, t *trace, s *wire.TraceSummary, isFirstWord bool) {
	open := t.round
	switch {
	case open.phase == presumed:
		r.rounds.restart(t)
	case open.decider == 0 && open.phase < passed && r.Policies.Rules.HasBudgets():
		// Budgets are spent in the order in which the log has the nominations, which is the same on every node.
		r.rounds.schedule(t, &r.rounds.gathering, r.now)
	}
	// A budget that can choose should not be spent on part of a trace.
	if isFirstWord && open.quotas.incomplete && !s.Lost {
		r.rounds.send(t, requiredMessage)
	}
	open.quotas.incomplete = open.quotas.incomplete || s.Lost
	open.linked = open.linked || s.Linked
	if len(s.Matches) == 0 || r.account.Spare(matchCost*len(s.Matches)) {
		r.traces.matches.note(t, s.Matches, false)
	} else {
		r.counts.Ignored++
	}
	if open.decider == 0 || !s.Summary.Conditions.Empty() {
		open.decider = cmp.Or(open.decider, from)
		open.witnesses.add(r.fleet.Name(from))
	}
}
