package decide

import (
	"math"
	"time"

	"github.com/tailbatch/tailbatch/internal/evidence"
)

// rounds has the open rounds: what each waits for, and what this node has yet to say in it. It gives no verdict.
type rounds struct {
	*environment
	traces *Traces
	quotas *quotas

	// A round waits in one of these, oldest first. It is gathering for a window. It is then overdue if another node should
	// have decided it, or awaits calls if its keep is presumed and an owner may yet speak. The last two are phases.
	gathering, overdue, awaitingCalls, passed, proposed list[trace]
	// outbox has the rounds with an unsent message.
	outbox list[trace]
}

// open reports whether t has a round, which sets its spans aside.
func (rs *rounds) open(t *trace, record *verdictRecord) bool {
	_, cost := rs.costs()
	if t.round != nil || cost > 0 && !rs.account.Spare(cost) {
		return t.round != nil
	}
	rs.account.Force(cost)
	t.round = &round{number: record.round + 1, phase: nominated, witnesses: record.witnesses}
	if !t.hasSpans() {
		t.round.phase = awaitingSpans
	}
	t.round.quotas = quotaUse{
		thinned: rs.quotas.cap.thins(), restored: rs.quotas.restoring,
		incomplete: rs.quotas.canChoose() && rs.traces.hasDroppedSpans(t),
	}
	rs.schedule(t, &rs.gathering, rs.now)
	rs.owners.Forget(t.key)
	t.readmit()
	if rs.Archive != nil && rs.Policies.Rules.HasDrop() {
		rs.Archive.Nominated(t.key)
	}
	return true
}

// openFor opens a round on a trace that is wanted for more than its local spans. t may be nil. It returns nil if there is no room.
func (rs *rounds) openFor(key evidence.TraceKey, t *trace, record *verdictRecord) *trace {
	if t == nil && !rs.account.Spare(traceCost+roundCost) {
		rs.traces.ignoreEvidence()
		return nil
	}
	if t == nil {
		t = rs.traces.track(key, record)
	}
	if !rs.open(t, record) {
		rs.traces.ignoreEvidence()
		rs.traces.retire(t)
		return nil
	}
	return t
}

// close ends a trace's round, if it has one, and returns how many of its spans the cap has counted.
func (rs *rounds) close(t *trace) (counted uint64) {
	r := t.round
	if r == nil {
		return 0
	}
	_, cost := rs.costs()
	if r.phase == proposed {
		cost += proposalCost
	}
	if r.briefed {
		cost += briefCost
		rs.owners.Forget(t.key)
	}
	rs.account.Release(cost + answerCost*len(r.answers.byMember))
	rs.quotas.takeSpent(r)
	r.due.leave()
	r.outbox.leave()
	t.round = nil
	return r.quotas.counted
}

// abandon closes a round with no verdict, on a node that has none of its spans waiting.
func (rs *rounds) abandon(t *trace) {
	rs.quotas.countKept(t.key.ID, rs.close(t), 0)
	rs.traces.retire(t)
}

func (rs *rounds) schedule(t *trace, in *list[trace], since time.Duration) {
	t.round.since = since
	in.push(&t.round.due, t)
}

// restart makes a round an ordinary one, in which peers have a window from now to answer.
func (rs *rounds) restart(t *trace) {
	t.round.phase = nominated
	rs.schedule(t, &rs.gathering, rs.now)
}

// pass keeps a round open for another window, in which every other set of policies has its say.
func (rs *rounds) pass(t *trace) {
	t.round.phase = passed
	rs.schedule(t, &rs.passed, rs.now+rs.slack())
}

// propose sends a verdict through the log, and reports whether there was room for that.
func (rs *rounds) propose(t *trace, d decision) bool {
	if !rs.account.Spare(proposalCost) || !rs.open(t, new(rs.traces.recordOf(t))) {
		return false
	}
	rs.account.Force(proposalCost)
	t.round.phase = proposed
	t.round.proposal = &d
	rs.schedule(t, &rs.proposed, rs.now)
	rs.send(t, requiredMessage)
	return true
}

// nominate opens a round for this node's own spans.
func (rs *rounds) nominate(t *trace, record *verdictRecord) {
	if rs.open(t, record) {
		rs.send(t, optionalMessage)
	} else {
		rs.traces.ignoreEvidence()
	}
}

// speak tells peers of a round, which ends the silence of one that is presumed.
func (rs *rounds) speak(t *trace) {
	if t.round.phase == presumed {
		rs.restart(t)
	}
	rs.send(t, requiredMessage)
}

// answer tells peers of a candidate's local spans, unless they could change nothing.
func (rs *rounds) answer(t *trace) {
	if rs.isAnswerNeeded(t) {
		rs.send(t, optionalMessage)
	}
}

// withdraw takes back an unsent summary that a peer's has made needless. After a Pass, others may not heed the peer's.
func (rs *rounds) withdraw(t *trace) {
	if r := t.round; r.unsent == optionalMessage && r.number == 1 && !r.quotas.incomplete && !rs.isAnswerNeeded(t) {
		rs.markSent(t)
	}
}

func (rs *rounds) isAnswerNeeded(t *trace) bool {
	return t.round.linked || rs.fleet.Mixed() || rs.traces.matches.get(t).untold ||
		rs.Policies.Nominator.CouldChangeVerdict(t.key.ID, t.round.answers.merged, t.local)
}

// send puts a round in the outbox, if this node has anything to say in it.
func (rs *rounds) send(t *trace, m message) {
	r := t.round
	if r.unsent == noMessage {
		hasNews := t.hasSpans() || r.linked || r.quotas.incomplete || r.phase == proposed
		if rs.fleet.Alone || !hasNews {
			return
		}
		rs.outbox.push(&r.outbox, t)
	}
	r.unsent = max(r.unsent, m)
}

func (*rounds) markSent(t *trace) {
	t.round.outbox.leave()
	t.round.unsent = noMessage
}

// followLinks only nominates the traces that a kept one links to, so a drop policy can still veto them.
func (rs *rounds) followLinks(from *trace) {
	for _, id := range rs.traces.links.take(from) {
		key := evidence.TraceKey{Tenant: from.key.Tenant, ID: id}
		t, record := rs.traces.find(key)
		if int(from.followed) >= min(rs.MaxLinks, math.MaxUint16) || record.isFinal() || t != nil && t.round != nil && t.round.linked {
			continue
		}
		if t := rs.openFor(key, t, &record); t != nil {
			from.followed++
			t.round.linked = true
			rs.speak(t)
		}
	}
}
