package decide

import (
	"cmp"
	"encoding/binary"
	"slices"
	"time"

	"github.com/tailbatch/tailbatch/internal/evidence"
	"github.com/tailbatch/tailbatch/internal/policy"
	"github.com/tailbatch/tailbatch/internal/wire"
)

// These are the most bytes that each part of a tick takes, in either version, beside lists and leaves.
const mostPerTick, mostPerRecord, mostPerKey, mostPerMatch = 160, 96, 18, 32

// Exchange turns a Decider's evidence into ticks, and other nodes' ticks into evidence. A summary is read when
// it is written, and a verdict from memory, so nothing piles up however long the log is away.
//
// Under other policies, a summary is read through the questions that both sets ask. A Keep or a Veto
// holds as it stands, and a Pass means nothing.
type Exchange struct {
	verdicts  *verdicts
	questions []uint64
	names     []uint32
	keys      []evidence.KeyCount
	// These are what the fleet was, and could do, when last looked at. news is set until a change has been told.
	mixed, silence, briefs, lacking, news bool
	// storedEpoch is that of the log which had an earlier run's verdicts, until this run knows its own.
	storedEpoch uint64
}

// Pending reports whether there is anything to tell.
func (e *Exchange) Pending() bool {
	v := e.verdicts
	return e.news || len(e.keys) > 0 || v.quotas.cap.unsent != wire.Load{} || v.unsent.first() != nil || v.recent.told < v.recent.size || v.owners.Pending()
}

// Tell returns as much evidence as fits in limit bytes, but at least one piece.
func (e *Exchange) Tell(limit int) *wire.Tick {
	v, tick := e.verdicts, &wire.Tick{Load: e.verdicts.quotas.cap.unsent, Demand: e.verdicts.quotas.demand.TakeCounts()}
	// Until it has a watermark, a node cannot know whether others have its policies.
	v.quotas.cap.unsent, e.news = (wire.Load{}), false
	if v.fleet.Mixed() || v.fleet.Watermark() < 0 {
		e.describe(tick)
	}
	leaves := binary.MaxVarintLen64 * ((len(e.questions) + 63) / 64)
	room := limit - mostPerTick - 2*len(v.fleet.Node) - 8*len(tick.Questions) - 4*len(tick.Names) - leaves - binary.MaxVarintLen64*len(tick.Demand)
	n := min(len(e.keys), max(room/mostPerKey, 1))
	tick.Keys, e.keys, room = e.keys[:n], e.keys[n:], room-n*mostPerKey
	v.owners.Tell(tick, min(max(room/8, 1), wire.MaxRecords))
	room -= 4 * len(tick.Calls)

	matches := 0
	fits := func(m *wire.TraceVerdict, more int) bool {
		records := len(tick.Verdicts) + len(tick.Summaries)
		matches += more
		room -= mostPerRecord + leaves + 3*len(m.Verdict.Policies) + 13*len(m.Verdict.Charges) + mostPerMatch*(more+int(min(m.Rule, 1)))
		return records < wire.MaxRecords && matches <= wire.MaxRecords && (room >= 0 || records+len(tick.Keys)+len(tick.Calls) == 0)
	}
	for v.recent.told < v.recent.size {
		p := v.recent.read(v.recent.told)
		m := p.message(v.recent.key(v.recent.told))
		if !fits(&m, 0) {
			return tick
		}
		tick.Verdicts = append(tick.Verdicts, m)
		v.recent.told++
	}
	for t := v.unsent.first(); t != nil; t = v.unsent.first() {
		switch r, known := t.round, v.matches.get(t).Matches; {
		case r.proposal != nil && fits(r.proposal, 0):
			tick.Verdicts = append(tick.Verdicts, *r.proposal)
		case r.proposal == nil && fits(new(wire.TraceVerdict), len(known)):
			tick.Summaries = append(tick.Summaries, wire.TraceSummary{Key: t.key, Summary: t.local, Linked: r.linked, Lost: r.lost, Matches: known})
			v.matches.told(t)
		default:
			return tick
		}
		t.round.unsent.leave()
	}
	return tick
}

func (e *Exchange) describe(tick *wire.Tick) {
	tick.Described, tick.Questions, tick.Nominating, tick.Names = true, e.questions, e.verdicts.Policies.Nominator.NominatingConditions(), e.names
}

// noteFleet tells a member that has turned up what it could not work out or read so far: one with other policies, or without a feature.
func (e *Exchange) noteFleet() {
	v := e.verdicts
	mixed, silence, briefs, lacking := v.fleet.Mixed(), v.isSilenceEnough(), v.owners.On(), v.owners.Lacking()
	if mixed != e.mixed {
		v.anchors = evidence.Conditions{}
	}
	became, unsaid := mixed && !e.mixed, e.silence && !silence
	unbriefed, moreBriefs := lacking && (!e.lacking || became), briefs && (!e.briefs || became)
	e.mixed, e.silence, e.briefs, e.lacking = mixed, silence, briefs, lacking
	if became || unsaid {
		e.repeat(func(*reason) bool { return false })
	}
	switch {
	case unbriefed:
		for _, t := range v.traces.sorted() {
			v.call(t)
		}
	case moreBriefs:
		e.judgeAll()
	}
}

// judgeAll looks again at the traces that wait, since the fleet wants more of them than it did.
func (e *Exchange) judgeAll() {
	v := e.verdicts
	for _, t := range v.traces.sorted() {
		p := v.pastOf(t)
		v.judge(t, &p, false)
	}
}

// noteEpoch repeats an earlier run's verdicts if the log went down with it.
func (e *Exchange) noteEpoch() {
	if epoch := e.verdicts.fleet.Log.Place.Epoch; e.storedEpoch != 0 && epoch != 0 {
		if epoch != e.storedEpoch {
			e.Repeat()
		}
		e.storedEpoch = 0
	}
}

// Repeat tells again what peers may have missed when the log was lost.
func (e *Exchange) Repeat() { e.repeat(func(r *reason) bool { return r.mine }) }

// repeat tells of some verdicts, of those that a member cannot work out for itself, and of every round.
func (e *Exchange) repeat(verdicts func(*reason) bool) {
	e.news = true
	e.verdicts.recent.retell(func(r *reason) bool { return verdicts(r) || r.byID && e.mixed || r.silent && !e.silence })
	for _, t := range e.verdicts.traces.sorted() {
		if t.round != nil && (!t.round.silent || !e.silence) {
			e.verdicts.speak(t)
		}
	}
}

// translation is nil for a tick under our own policies.
func (e *Exchange) translation(tick *wire.Tick) *policy.Translation {
	if tick.Policies == e.verdicts.fleet.Policies {
		return nil
	}
	return policy.Translate(tick.Questions, e.questions)
}

// Hear takes a member's tick, which was age old when this node connected. Of a stale one, only the verdicts still matter.
func (e *Exchange) Hear(now time.Duration, from uint64, tick *wire.Tick, age time.Duration, stale bool) {
	v, foreign := e.verdicts, e.translation(tick)
	v.now = now
	e.noteFleet()
	news := from != v.fleet.ID && age == 0
	if news {
		v.quotas.cap.hear(from, tick)
		if foreign == nil {
			v.quotas.rates.AddPeerCounts(tick.Keys)
		}
	}
	if (from != v.fleet.ID || age > 0) && foreign == nil {
		v.quotas.demand.AddPeerCounts(tick.Demand, age)
	}
	if foreign != nil && e.mixed && from != v.fleet.ID {
		e.nominateFor(foreign.Read(tick.Nominating))
	}
	for i := range tick.Verdicts {
		e.hearVerdict(&tick.Verdicts[i], tick, origin{author: from, age: age})
	}
	for i := 0; !stale && i < len(tick.Summaries); i++ {
		e.hearSummary(from, &tick.Summaries[i], foreign)
	}
	v.owners.Hear(from, tick)
	for _, hash := range tick.Calls {
		if key, ok := v.owners.Called(hash); ok {
			v.call(v.traces.get(key))
		}
	}
}

// nominateFor takes on the anchors of other policies, for the spans that already wait too.
func (e *Exchange) nominateFor(anchors evidence.Conditions) {
	v := e.verdicts
	if v.anchors.HasAll(&anchors) {
		return
	}
	v.anchors = v.anchors.Or(anchors)
	e.judgeAll()
}

// hearVerdict takes one of a tick's.
func (e *Exchange) hearVerdict(m *wire.TraceVerdict, tick *wire.Tick, from origin) {
	v, kind, foreign := e.verdicts, m.Verdict.Kind, tick.Policies != e.verdicts.fleet.Policies
	if m.Round == 0 || kind < evidence.Keep || kind > evidence.Veto || m.Key.ID.IsEmpty() {
		return
	}
	if foreign {
		m.Verdict.Policies, m.Verdict.Charges, m.Cause = nil, nil, policy.TranslatePolicy(tick.Names, e.names, m.Cause)
		// Other policies draw in their own way, and may write 0 for a threshold that they never worked out.
		if kind == evidence.Keep && (m.Verdict.Threshold != 0 || !v.Policies.Explainer.KeepsEveryMatch(m.Cause)) {
			m.Verdict.Threshold = evidence.UnknownThreshold
		}
	}
	t, p := v.find(m.Key)
	// A verdict on evidence overturns any Pass. One that a budget gave is only as good as its place in the log.
	beaten := m.Round <= p.round && (kind == evidence.Pass || len(m.Verdict.Charges) > 0 && !p.unheard)
	switch {
	case p.isFinal() || beaten:
		e.confirm(m, &p, from.author, from.age)
		return
	case kind == evidence.Pass && foreign:
		if t != nil && t.round != nil {
			// A node with its author's policies may have obeyed it, and heeds only a later round.
			t.round.number = max(t.round.number, m.Round+1)
			if t.first == nil && t.round.proposal == nil {
				v.abandon(t)
			}
		}
		return
	case t == nil && !p.found && from.author != 0 && !v.account.Spare(recordCost+reasonCost):
		v.ignore()
		return
	case t == nil:
		t = v.track(m.Key, &p)
	}
	v.conclude(t, m, from)
}

// confirm takes a verdict on a trace that already has one.
func (e *Exchange) confirm(m *wire.TraceVerdict, p *verdictRecord, author uint64, age time.Duration) {
	v := e.verdicts
	// Late spans may have shown the author that the trace would have been kept anyway.
	if m.Verdict.Kind == evidence.Keep && p.isKeptByChance() && !evidence.GivesOdds(m.Verdict.Threshold) {
		p.threshold = m.Verdict.Threshold
		v.recent.put(m.Key, p)
	}
	switch {
	case author == 0:
		return
	case m.Verdict.Kind == evidence.Pass && p.isFinal() && (p.mine || p.silent) && m.Round >= p.round:
		p.round, p.untold = m.Round+1, true
	case m.Verdict.Kind != p.kind:
		return
	default:
		if p.unheard && author == v.fleet.ID {
			v.tallies.of(p.cause).count(p.kind)
			v.announce(m.Key, nil, p)
		} else if p.unheard || p.byID || p.silent {
			p.author, p.mine, p.untold = v.fleet.Name(author), author == v.fleet.ID, false
		}
		p.told, p.aged = max(p.told, v.now-age), p.isFinal() && v.fleet.Behind(v.slack())
		p.unheard, p.byID, p.silent = false, false, false
	}
	v.recent.put(m.Key, p)
}

func (e *Exchange) hearSummary(from uint64, s *wire.TraceSummary, foreign *policy.Translation) {
	v, sum := e.verdicts, s.Summary
	t, p := v.find(s.Key)
	if foreign != nil {
		sum.Conditions = foreign.Read(sum.Conditions)
	}
	switch {
	case s.Key.ID.IsEmpty():
		return
	case p.silent:
		v.retell(&p)
		v.recent.put(s.Key, &p)
		return
	case p.isFinal():
		if p.byID || p.mine || p.spans > 0 { // the writer may never have heard
			v.refresh(&p)
			v.recent.put(s.Key, &p)
		}
		return
	case (t == nil || t.round == nil) && !p.isNews(sum.Conditions) && !s.Linked && !s.Matches.Nominates() && foreign == nil:
		return
	}
	asked := t == nil || t.round == nil || t.round.silent
	t = v.candidate(t, s.Key, &p)
	if t == nil {
		return
	}
	r := t.round
	// Budgets are spent in the order in which the log has the nominations, which is the same on every node.
	if r.silent || r.decider == 0 && v.Policies.Rules.HasBudgets() && r.proposal == nil && !r.passed {
		r.silent = false
		v.schedule(t, &v.nominated, v.now)
	}
	// A budget that can choose should not be spent on part of a trace.
	if asked && r.lost && !s.Lost {
		v.share(t)
	}
	r.lost = r.lost || s.Lost
	if len(s.Matches) == 0 || v.account.Spare(matchCost*len(s.Matches)) {
		v.matches.note(t, s.Matches, false)
	} else {
		v.stats.Ignored++
	}
	if r.decider == 0 || !s.Summary.Conditions.Empty() {
		r.decider = cmp.Or(r.decider, from)
		r.witnesses.add(v.fleet.Name(from))
	}
	r.linked = r.linked || s.Linked
	if from == v.fleet.ID {
		if asked { // an earlier run wrote it
			v.share(t)
		}
		return
	}
	r.strange = r.strange || sum.Conditions.Count() < s.Summary.Conditions.Count()
	if r.hear(from, sum, foreign, v.account.Spare(answerCost)) {
		v.account.Force(answerCost)
	} else if !slices.ContainsFunc(r.answers, func(a answer) bool { return a.member == from }) {
		v.stats.Ignored++
	}
	if r.passed && r.proposal == nil {
		v.schedule(t, &v.passed, v.now+v.slack())
	}
	v.withdraw(t)
	v.judge(t, &p, asked)
}
