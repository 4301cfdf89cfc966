package decide

import (
	"math"
	"time"

	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/tailbatch/tailbatch/internal/evidence"
	"github.com/tailbatch/tailbatch/internal/policy"
	"github.com/tailbatch/tailbatch/internal/wire"
)

// echoPatience is how long a verdict waits to come back from the log, where an
// earlier one would overrule it, before this node acts on it alone.
const echoPatience = 400 * time.Millisecond

// verdicts takes one trace at a time from news to a verdict. The Decider brings it spans and time, and the Exchange what peers say.
type verdicts struct {
	holdings

	// A round is nominated for a window; then overdue, if another node should have decided it; then passed,
	// if nodes with other policies may yet keep it. It is proposed while its verdict goes through the log.
	nominated, overdue, passed, proposed list[trace]
	// unvouched rounds have been silent for a window, and wait to hear whether an owner calls.
	unvouched list[trace]
	unsent    list[trace]
	// anchors are the leaves that this node nominates for on behalf of nodes with other policies.
	anchors evidence.Conditions

	quotas quotas

	tallies     tallies
	closedUntil time.Duration
	leaving     bool
}

// isPast reports whether all evidence within a window of a time is in.
func (v *verdicts) isPast(at time.Duration) bool { return v.fleet.Watermark() >= at+v.Wait }

// ignore counts evidence that there is no room for, and closes the door on the spans that it could concern.
func (v *verdicts) ignore() {
	v.stats.Ignored++
	v.closedUntil = v.now + v.Wait
}

// takeSpans acts on new local spans, before which the trace had that many.
func (v *verdicts) takeSpans(t *trace, p *verdictRecord, before uint64) {
	id := t.key.ID
	switch {
	case id.IsEmpty():
		// Spans with no id are no trace. Each request's are judged by themselves.
		verdict := v.Policies.Rules.Decide(id, t.local, v.quotas.budgets, v.now)
		why := Outcome{Verdict: verdict, Cause: v.Policies.Explainer.Cause(id, t.local, verdict)}
		if rule := v.matches.get(t).Met(); rule != 0 && verdict.Kind == evidence.Pass {
			why.Verdict.Kind, why.Verdict.Threshold, why.Rule = evidence.Keep, evidence.UnknownThreshold, rule
		}
		if why.Verdict.Threshold != 0 {
			why.Verdict.Threshold = evidence.UnknownThreshold // with no id there was no draw
		}
		v.release(t, why)
		v.untrack(t)
	case p.isFinal():
		v.refresh(p)
		if p.kind != evidence.Keep {
			before = 0
		}
		v.follow(t, p, before)
	case t.round == nil && !v.fleet.Mixed() && v.Policies.Rules.KeepsByID(id):
		kept := v.verdictOn(t, v.Policies.Rules.DecideEarly(id, t.local), t.local, p)
		*p = pastOf(&kept, v.now)
		p.byID = true
		v.announce(t.key, t, p)
		v.follow(t, p, 0)
	default:
		v.askCap(t)
		v.judge(t, p, true)
	}
}

// reviseOdds is for late spans of a trace that chance has kept, with all that is known of it, and reports whether it changed the
// threshold. If the spans would have kept the trace whatever its id, then they and those after them do not stand for others.
func (v *verdicts) reviseOdds(id pcommon.TraceID, p *verdictRecord, known evidence.Summary, matches evidence.Matches) bool {
	if !p.isKeptByChance() {
		return false
	}
	isCertain := func(verdict evidence.Verdict) bool { return verdict.Kind == evidence.Keep && verdict.Threshold == 0 }
	switch {
	case v.MaxKeptRate == 0 && isCertain(v.Policies.Rules.DecideEarly(id, known)):
		p.threshold = 0
	case matches.Met() != 0, isCertain(v.Policies.Rules.KeepIfComplete(id, known)):
		p.threshold = evidence.UnknownThreshold // the cap, or a span that is forgotten, might have stopped that keep
	default:
		return false
	}
	v.retell(p)
	return true
}

// refresh has a final verdict told again once its trace has outlasted a window, so that no node forgets it.
func (v *verdicts) refresh(p *verdictRecord) {
	switch {
	case p.byID && !v.fleet.Mixed(), p.silent && v.isSilenceEnough():
		p.told = v.now
	case p.byID || p.silent || p.aged || v.now-p.told >= v.Wait:
		v.retell(p)
	}
}

func (v *verdicts) retell(p *verdictRecord) {
	p.told, p.byID, p.silent, p.aged, p.mine, p.untold = v.now, false, false, false, true, !v.fleet.Alone
}

// isSilenceEnough reports whether every member would object to a keep that is presumed.
func (v *verdicts) isSilenceEnough() bool { return v.fleet.Has(wire.Presumes) && !v.fleet.Mixed() }

// mayBePresumed does not ask whether silence is enough, since a peer may see that differently for a moment.
func (v *verdicts) mayBePresumed(t *trace, p *verdictRecord) bool {
	return p.kind == evidence.Undecided && v.fleet.Features&wire.Presumes != 0 && !v.fleet.Alone && v.Policies.Nominator.PresumesKeep(t.key.ID)
}

// merged is the whole trace, as far as it is known.
func merged(t *trace, p *verdictRecord) evidence.Summary {
	sum := t.local
	sum.Conditions = sum.Conditions.Or(p.known)
	if t.round != nil {
		sum.Merge(t.round.others)
	}
	return sum
}

// judge acts on news of a trace that has no final verdict.
func (v *verdicts) judge(t *trace, p *verdictRecord, localChanged bool) {
	open := t.round != nil
	if open && t.round.proposal != nil || !open && !p.isNews(t.local.Conditions) && !v.matches.want(t) {
		return
	}
	id, sum := t.key.ID, merged(t, p)
	if open && t.round.spanless && sum != (evidence.Summary{}) {
		// A link has come before the trace, whose other spans, and a veto among them, have a window from now.
		t.round.spanless = false
		v.schedule(t, &v.nominated, v.now)
	}
	early := v.Policies.Rules.DecideEarly(id, sum)
	// A peer may nominate a trace after the cap has cost it spans here. The evidence of those must not keep the rest.
	capped := t.gate.isRefused() && (!open || t.lost && early.Kind != evidence.Veto)
	presumed, ruled := v.mayBePresumed(t, p), early.Kind != evidence.Veto && v.matches.get(t).Met() != 0
	if ruled && early.Kind == evidence.Undecided && !v.Policies.Stamper.DependsOnSpans() && v.Policies.Rules.CannotVeto(id, sum) {
		early.Kind = evidence.Pass // which the rule makes a keep
	}
	switch {
	case !t.hasSpans() || capped:
		// A node that has spans will speak.
	case early.Kind == evidence.Keep, early.Kind == evidence.Pass, early.Kind == evidence.Veto && open && !presumed:
		// Under one set of policies, nothing in the log could overrule it. A keep that a peer has made in silence could.
		v.propose(t, v.verdictOn(t, early, sum, p), v.fleet.Mixed())
		return
	case open && t.round.silent:
		if v.objects(t) || !v.briefInSilence(t) {
			v.speak(t)
		}
	case open:
		if localChanged {
			v.answer(t)
		}
	case presumed && v.isSilenceEnough() && !v.objects(t) && v.open(t, p):
		t.round.silent = true
		if !v.briefInSilence(t) {
			v.speak(t)
		}
	case presumed, early.Kind != evidence.Veto && v.nominates(t, sum, v.quotas.without(id)):
		v.nominate(t, p)
	case early.Kind == evidence.Veto:
		// Nobody needs to be told of a veto on a trace that nobody wants.
	case v.needsBrief(t) && !v.owners.Note(t.key, t.local):
		v.nominate(t, p)
	}
	v.steer(t, sum, ruled)
}

func (v *verdicts) nominates(t *trace, sum evidence.Summary, without policy.BudgetMask) bool {
	id := t.key.ID
	return v.owners.Lacking() || t.called || v.matches.want(t) || v.Policies.Nominator.Nominates(id, sum, without) || sum.Conditions.HasAny(&v.anchors)
}

// objects reports whether a keep that is presumed could be wrong, or wrongly stamped.
func (v *verdicts) objects(t *trace) bool {
	return v.Policies.Nominator.ContestsKeep(t.key.ID, t.local) || v.Policies.Stamper.DependsOnSpans() && (t.called || v.owners.Lacking() || v.matches.want(t))
}

// needsBrief is true of every trace while the fleet has other policies, which may need what these do not.
func (v *verdicts) needsBrief(t *trace) bool {
	return v.owners.On() && (v.fleet.Mixed() || v.Policies.Nominator.NeedsBriefOf(t.key.ID, t.local))
}

// briefInSilence tells the owner of a trace whose keep is presumed, if its whole duration or size could change its stamp.
// It reports false if that is needed and cannot be done.
func (v *verdicts) briefInSilence(t *trace) bool {
	if !v.Policies.Stamper.DependsOnSpans() || !v.needsBrief(t) {
		return true
	}
	if !t.round.briefed {
		if !v.account.Spare(briefCost) {
			return false
		}
		v.account.Force(briefCost)
		t.round.briefed = true
	}
	return v.owners.Note(t.key, t.local)
}

// call nominates a trace whose spans on all nodes may reach a policy's bound.
func (v *verdicts) call(t *trace) {
	p := v.pastOf(t)
	t.called = true
	v.askCap(t)
	v.judge(t, &p, false)
}

// askCap sets t's gate, the first time that this node's own spans make it a candidate. One that the fleet already knows of goes on.
//
// A budget's candidates meet the cap at their verdict. But while it refuses others, none is nominated, since an error
// in a trace that has a round open would get past it.
func (v *verdicts) askCap(t *trace) {
	id, c := t.key.ID, &v.quotas.cap
	if v.MaxKeptRate == 0 || t.gate == admitted || t.gate == refused || v.Policies.Rules.KeepsByID(id) {
		return
	}
	failed := v.quotas.hasFailed(&t.local)
	if t.gate == refusedHealthy && (!failed || t.lost) {
		return
	}
	early := v.Policies.Rules.DecideEarly(id, t.local).Kind
	wanted := early == evidence.Keep || early != evidence.Veto && v.nominates(t, t.local, policy.AllBudgets)
	switch {
	case wanted && t.round == nil:
		t.gate = v.quotas.admit(t)
	case wanted && !c.hasRoom(failed):
		c.thin()
	case t.round == nil && c.thins() && v.Policies.Nominator.Nominates(id, t.local, v.quotas.without(id)):
		t.gate = refusedBudget
	}
}

// foreseeCap has the cap thin from the start of a batch that it has no room for, since the first of its traces leave before any is refused.
func (v *verdicts) foreseeCap(in *Batch) {
	c := &v.quotas.cap
	if v.MaxKeptRate == 0 || in.Restored || c.thins() {
		return
	}
	var taken float64
	for i := range in.Parts {
		part := &in.Parts[i]
		if v.Policies.Rules.KeepsByID(part.ID) {
			continue
		}
		early := v.Policies.Rules.DecideEarly(part.ID, part.Summary).Kind
		if early != evidence.Keep && (early == evidence.Veto || !v.Policies.Nominator.Nominates(part.ID, part.Summary, policy.AllBudgets)) {
			continue
		}
		if t, p := v.find(evidence.TraceKey{Tenant: in.Tenant, ID: part.ID}); p.isFinal() || t != nil && (t.round != nil || t.gate != unasked) {
			continue
		}
		if taken >= c.room(v.quotas.hasFailed(&part.Summary)) {
			c.thin()
			return
		}
		taken += float64(part.Summary.Spans) * max(c.costOfSpan, 1)
	}
}

// steer acts on a keep as soon as it looks likely. The verdict may come a whole window later, which is too late for quotas and links.
func (v *verdicts) steer(t *trace, sum evidence.Summary, ruled bool) {
	if t.round != nil && v.quotas.count(t, sum, ruled) {
		v.followLinks(t)
	}
}

// open reports whether t has a round, which sets its spans aside.
func (v *verdicts) open(t *trace, p *verdictRecord) bool {
	if _, cost := v.costs(); t.round == nil && (cost == 0 || v.account.Spare(cost)) {
		v.account.Force(cost)
		t.round = &round{number: p.round + 1, thinned: v.quotas.cap.thins(), witnesses: p.witnesses, spanless: !t.hasSpans(), restored: v.quotas.restoring}
		v.schedule(t, &v.nominated, v.now)
		v.owners.Forget(t.key)
		t.readmit()
		t.round.lost = v.quotas.canChoose(v.now) && (t.lost || v.dropped.has(t.key))
		if v.Archive != nil && v.Policies.Rules.HasDrop() {
			v.Archive.Nominated(t.key)
		}
	}
	return t.round != nil
}

func (v *verdicts) schedule(t *trace, in *list[trace], since time.Duration) {
	t.round.since = since
	in.push(&t.round.due, t)
}

func (v *verdicts) nominate(t *trace, p *verdictRecord) {
	if v.open(t, p) {
		v.share(t)
		t.round.optional = true
	} else {
		v.ignore()
	}
}

// speak makes an ordinary round of a silent one. Peers have a window from now to answer.
func (v *verdicts) speak(t *trace) {
	if t.round.silent {
		t.round.silent = false
		v.schedule(t, &v.nominated, v.now)
	}
	v.share(t)
}

// answer shares a candidate's local spans, unless they could change nothing.
func (v *verdicts) answer(t *trace) {
	if v.matters(t) {
		optional := t.round.optional || t.round.unsent.next == nil
		v.share(t)
		t.round.optional = optional
	}
}

func (v *verdicts) matters(t *trace) bool {
	return t.round.linked || v.fleet.Mixed() || v.matches.get(t).untold || v.Policies.Nominator.CouldChangeVerdict(t.key.ID, t.round.others, t.local)
}

// withdraw takes back an unsent summary that a peer's has made needless. After a Pass, others may not heed the peer's.
func (v *verdicts) withdraw(t *trace) {
	if r := t.round; r.optional && r.number == 1 && !r.lost && !v.matters(t) {
		r.unsent.leave()
	}
}

func (v *verdicts) share(t *trace) {
	r := t.round
	r.optional = false
	if !v.fleet.Alone && r.unsent.next == nil && (t.hasSpans() || r.linked || r.lost || r.proposal != nil) {
		v.unsent.push(&r.unsent, t)
	}
}

// close returns what the cap has counted of the trace.
func (v *verdicts) close(t *trace) (counted uint64) {
	r := t.round
	if r == nil {
		return 0
	}
	_, cost := v.costs()
	if r.proposal != nil {
		cost += proposalCost
	}
	if r.briefed {
		cost += briefCost
		v.owners.Forget(t.key)
	}
	v.account.Release(cost + answerCost*len(r.answers))
	v.quotas.takeSpent(r)
	r.due.leave()
	r.unsent.leave()
	t.round = nil
	return r.counted
}

func (v *verdicts) verdictOn(t *trace, verdict evidence.Verdict, sum evidence.Summary, p *verdictRecord) wire.TraceVerdict {
	m := wire.TraceVerdict{Key: t.key, Round: p.round + 1, Verdict: verdict, Cause: v.Policies.Explainer.Cause(t.key.ID, sum, verdict)}
	thinned := v.quotas.cap.thins() && !v.Policies.Rules.KeepsByID(t.key.ID)
	if verdict.Kind == evidence.Pass {
		m.Rule = v.matches.get(t).Met()
	}
	if r := t.round; r != nil {
		m.Round, thinned = r.number, r.thinned
		m.Linked = r.linked && verdict.Kind == evidence.Pass && m.Rule == 0
	}
	if m.Linked || m.Rule != 0 {
		m.Verdict.Kind = evidence.Keep
	} else if verdict.Kind == evidence.Pass {
		m.Conditions = sum.Conditions
	}
	// A trace that chance has kept, and that a rule or a link would have kept anyway, does not stand for others.
	keptAnyway := verdict.Threshold != 0 && (v.matches.get(t).Met() != 0 || t.round != nil && t.round.linked)
	if thinned || keptAnyway || m.Linked || m.Rule != 0 {
		m.Verdict.Threshold = evidence.UnknownThreshold
	}
	return m
}

// propose publishes a verdict. With viaLog, it takes effect only once it is the first in the log.
func (v *verdicts) propose(t *trace, m wire.TraceVerdict, viaLog bool) {
	if p := v.pastOf(t); !viaLog || v.fleet.Alone || !v.account.Spare(proposalCost) || !v.open(t, &p) {
		v.conclude(t, &m, origin{author: v.fleet.ID, unheard: true, untold: true})
		return
	}
	v.account.Force(proposalCost)
	proposal := m
	t.round.proposal, t.round.silent = &proposal, false
	v.schedule(t, &v.proposed, v.now)
	v.share(t)
}

// decide gives the verdict on all that is known of a candidate. Without waiting, it takes effect at once.
//
// While the fleet has several sets of policies, a Pass binds nobody: it is not published, and the
// spans stay for another window, in which every other set has its say.
func (v *verdicts) decide(t *trace, waiting bool) {
	r, p := t.round, v.pastOf(t)
	sum := merged(t, &p)
	unasked, foreign := r.unasked()
	m := v.verdictOn(t, v.quotas.decide(t, sum, unasked, v.matches.get(t).Met() != 0, v.now), sum, &p)
	switch {
	case r.silent && waiting:
		v.conclude(t, &m, origin{author: v.fleet.ID, private: true, silent: true})
	case m.Verdict.Kind != evidence.Pass || !foreign && !v.fleet.Mixed():
		v.propose(t, m, waiting)
	case waiting && !r.passed && t.first != nil:
		r.passed = true
		v.schedule(t, &v.passed, v.now+v.slack())
	case v.leaving && r.strange && !unasked.Empty():
		// Both sets may keep it, and this node cannot stay to hear.
		m.Verdict.Kind, m.Verdict.Threshold = evidence.Keep, evidence.UnknownThreshold
		v.propose(t, m, false)
	default:
		m.Round = p.round
		v.conclude(t, &m, origin{author: v.fleet.ID, private: true})
	}
}

// foresee spends what another node is about to spend on its verdict. Otherwise all that decide at one moment would spend the same tokens.
func (v *verdicts) foresee(t *trace) {
	if unasked, foreign := t.round.unasked(); v.Policies.Rules.HasBudgets() && !foreign {
		v.quotas.decide(t, merged(t, new(v.pastOf(t))), unasked, v.matches.get(t).Met() != 0, v.now)
	}
}

// decideAlone closes a round now, without waiting for the log.
func (v *verdicts) decideAlone(t *trace) {
	if r := t.round; r.proposal == nil {
		v.decide(t, false)
	} else {
		v.conclude(t, r.proposal, origin{author: v.fleet.ID, unheard: true, untold: r.unsent.next != nil})
	}
}

// slack is how much later than this node another can be in deciding, and in being heard.
func (v *verdicts) slack() time.Duration { return 2*v.fleet.Heartbeat + v.fleet.Pace() + echoPatience }

// decideDue decides the rounds that every watermark has passed by a window.
func (v *verdicts) decideDue() {
	for t := v.nominated.first(); t != nil && v.isPast(t.round.since); t = v.nominated.first() {
		switch r := t.round; {
		case r.silent && r.briefed:
			v.schedule(t, &v.unvouched, r.since)
		case r.decider == 0 || r.decider == v.fleet.ID:
			v.decide(t, true)
		default:
			v.foresee(t)
			v.schedule(t, &v.overdue, r.since+v.slack()) // one verdict is enough
		}
	}
	for t := v.unvouched.first(); t != nil; t = v.unvouched.first() {
		if v.owners.Vouches(t.round.since + v.Wait) {
			v.decide(t, true)
			continue
		}
		if !v.owners.Stalled(v.now) {
			break
		}
		v.speak(t)
	}
	for _, due := range []*list[trace]{&v.overdue, &v.passed} {
		for t := due.first(); t != nil && v.isPast(t.round.since); t = due.first() {
			if t.first != nil {
				v.decide(t, true)
			} else {
				v.abandon(t)
			}
		}
	}
	for t := v.proposed.first(); t != nil && v.now-t.round.since >= v.fleet.Pace()+echoPatience; t = v.proposed.first() {
		v.decideAlone(t)
	}
}

// abandon closes a round with no verdict, on a node that has none of its spans waiting.
func (v *verdicts) abandon(t *trace) {
	v.quotas.countKept(t.key.ID, v.close(t), 0)
	v.retire(t)
}

// origin is how a verdict came to this node.
type origin struct {
	// author is 0 for an earlier run.
	author uint64
	// unheard: it takes effect before it has come back from the log. untold: it is yet to be published. private: it never will be.
	unheard, untold, private bool
	// byID and silent are as in a past.
	byID, silent bool
	// mine: an earlier run of this node wrote it. age is how long ago it was told.
	mine bool
	age  time.Duration
}

// conclude closes a trace's round, if it has one, with a verdict.
func (v *verdicts) conclude(t *trace, m *wire.TraceVerdict, from origin) {
	p := pastOf(m, v.now)
	p.byID, p.silent, p.mine = from.byID, from.silent, from.mine || from.untold || from.author == v.fleet.ID && !from.private
	p.unheard, p.untold = from.unheard && !v.fleet.Alone, from.untold && !v.fleet.Alone
	p.told -= from.age
	p.aged = p.isFinal() && !from.unheard && (from.author == 0 || v.fleet.Behind(v.slack()))
	if from.author == v.fleet.ID && !p.unheard && !p.silent {
		v.tallies.of(m.Cause).count(p.kind)
	}
	if r := t.round; r != nil {
		p.witnesses = r.witnesses
		if p.silent && !r.silent {
			v.retell(&p) // the run that made it did not hear that the fleet is asking
		}
		if p.isFinal() && len(m.Verdict.Charges) == 0 {
			v.quotas.demand.Refund(t.key.ID, &r.asked)
		}
	}
	if p.kind == evidence.Pass && !t.gate.isRefused() {
		p.budget = v.Policies.Explainer.DroppedBy(t.key.ID, merged(t, &p), t.round != nil)
	}
	if from.author == 0 {
		p.decided = 0
	} else if p.author = v.fleet.Name(from.author); p.isFinal() && (t.round == nil || t.round.decider != from.author) {
		p.witnesses.add(p.author) // its own spans settled it
	}
	if p.kind == evidence.Keep && t.round != nil && t.hasSpans() {
		v.Observer.Kept(t.key, p.cause, merged(t, &p), 0, 0)
	}
	if from.author != v.fleet.ID {
		// A silent keep is told only once late spans have made somebody ask.
		v.reviseOdds(t.key.ID, &p, merged(t, &p), v.matches.get(t).Matches)
	}
	if from.age == 0 {
		v.quotas.settle(t, m.Verdict.Charges, v.now)
	}
	counted := v.close(t)
	if from.author == v.fleet.ID && !p.unheard {
		v.announce(t.key, t, &p)
	}
	if p.isFinal() {
		v.journal.addVerdict(t.key, &p, v.now)
		v.follow(t, &p, counted)
		return
	}
	v.quotas.countKept(t.key.ID, counted, 0)
	v.remember(t, &p)
	v.matches.passed(t)
	// Spans that came after the Pass was proposed may already overturn it.
	v.judge(t, &p, false)
	if t.round == nil {
		v.dropExpired(t)
		v.retire(t)
	}
}

// follow applies a final verdict to a trace, of which the cap has counted some spans.
func (v *verdicts) follow(t *trace, p *verdictRecord, counted uint64) {
	var kept uint64
	if p.kind == evidence.Keep {
		if old := v.pastOf(t); !old.isFinal() && !p.byID {
			v.noteKeep(t, p)
		}
		t.readmit()
		kept = t.local.Spans
		if !p.linked {
			v.followLinks(t)
		}
	}
	v.quotas.countKept(t.key.ID, counted, kept)
	if !p.byID {
		v.countDoubted(t)
	}
	v.release(t, p.outcome(t.key.ID))
	v.untrack(t)
	v.remember(t, p)
}

// followLinks only nominates the linked traces, so a drop policy can still veto them.
func (v *verdicts) followLinks(source *trace) {
	for _, to := range v.links.take(source) {
		key := evidence.TraceKey{Tenant: source.key.Tenant, ID: to}
		t, p := v.find(key)
		if int(source.followed) >= min(v.MaxLinks, math.MaxUint16) || p.isFinal() || t != nil && t.round != nil && t.round.linked {
			continue
		}
		t = v.candidate(t, key, &p)
		if t != nil {
			source.followed++
			t.round.linked = true
			v.speak(t)
		}
	}
}

// candidate opens a round on a trace that is wanted for more than its local spans. t may be nil. It returns nil if there is no room.
func (v *verdicts) candidate(t *trace, key evidence.TraceKey, p *verdictRecord) *trace {
	if t == nil && !v.account.Spare(traceCost+roundCost) {
		v.ignore()
		return nil
	}
	if t == nil {
		t = v.track(key, p)
	}
	if !v.open(t, p) {
		v.ignore()
		v.retire(t)
		return nil
	}
	return t
}
