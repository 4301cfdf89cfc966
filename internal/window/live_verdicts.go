package window

import (
	"cmp"
	"slices"
	"time"

	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/tailbatch/tailbatch/internal/evidence"
	"github.com/tailbatch/tailbatch/internal/policy"
	"github.com/tailbatch/tailbatch/internal/wire"
)

// echoPatience is how long a verdict waits to come back from the log, where an
// earlier one would overrule it, before this node acts on it alone.
const echoPatience = int64(400 * time.Millisecond)

// dossier is kept on a trace that the fleet is, or was, talking about.
//
// A round opens with a nomination or a proposed verdict, and closes with its
// first verdict in the log. Keep and Veto are final. After a Pass, a leaf that
// the Pass did not know of opens another round.
type dossier struct {
	// round counts those closed, and verdict is the last one's.
	round   uint16
	verdict wire.TraceVerdict
	// authored: this node wrote verdict, and repeats it if the log is lost.
	authored bool
	// author is the node that wrote verdict, and decided is when it was applied here.
	author  string
	decided int64
	// witnesses are the first few nodes whose spans had evidence, in the log's order.
	witnesses []string

	nominated bool
	// decider is the round's first nominator in the log, or 0.
	decider  uint64
	answers  []answer
	proposal *wire.TraceVerdict
	// unsent: the local summary is in the outbox.
	unsent bool

	// linked: a kept trace links here. links counts those followed from here.
	linked bool
	links  int

	// thinned: the round opened while the cap held.
	thinned bool
	// counted and observed are how much of the trace the cap and the adaptive policy know to be kept.
	counted  uint64
	observed policy.Observed
}

type answer struct {
	member  uint64
	summary evidence.Summary
}

// deadline is a round, by the time at which it began or got its proposal.
type deadline[P any] struct {
	trace *trace[P]
	round uint16
	at    int64
}

func (d deadline[P]) closed() bool { return d.trace.round != d.round || d.trace.isFinal() }

func (t *trace[P]) isOpen() bool { return t.dossier != nil && (t.nominated || t.proposal != nil) }

func (t *trace[P]) isFinal() bool {
	return t.dossier != nil && (t.verdict.Verdict.Kind == evidence.Keep || t.verdict.Verdict.Kind == evidence.Veto)
}

// merged is the whole trace, as far as it is known.
func (t *trace[P]) merged() evidence.Summary {
	sum := t.local
	if t.dossier != nil {
		sum.Leaves = sum.Leaves.Or(t.verdict.Leaves)
		for _, a := range t.answers {
			sum.Merge(a.summary)
		}
	}
	return sum
}

// isNews reports whether evidence is enough to open a round.
func (t *trace[P]) isNews(leaves evidence.Leaves, linked bool) bool {
	return t.dossier == nil || t.round == 0 || t.isOpen() ||
		leaves.Or(t.verdict.Leaves) != t.verdict.Leaves || linked && !t.linked
}

func (l *Live[P]) openDossier(t *trace[P]) {
	if t.dossier == nil {
		t.dossier = new(dossier)
		l.bytes += dossierCost
	}
}

// consider acts on news of a trace: more local spans, or a peer's summary.
func (l *Live[P]) consider(t *trace[P], localChanged bool) {
	l.askCap(t)
	l.judge(t, localChanged)
	l.foresee(t)
}

func (l *Live[P]) judge(t *trace[P], localChanged bool) {
	id := t.key.ID
	switch {
	case t.isFinal():
		l.follow(t)
		return
	case id.IsEmpty():
		// Spans with no id are no trace. Each batch's are judged by themselves.
		verdict := l.Policies.Decide(id, t.local, l.budgets, time.Duration(l.now))
		l.letGoUnshared(t, verdict)
		return
	case t.dossier == nil && !l.mixed && l.Policies.KeepsByID(id):
		l.letGoUnshared(t, l.Policies.Early(id, t.local))
		return
	case !t.isNews(t.local.Leaves, false):
		return
	}
	early := l.Policies.Early(id, t.merged())
	switch {
	case t.dossier != nil && t.proposal != nil:
	case early.Kind == evidence.Keep && t.isCapped():
	case early.Kind == evidence.Keep, early.Kind == evidence.Veto && t.isOpen():
		if l.propose(t, early, false); t.nominated && localChanged {
			l.share(t) // so that every node can say whose evidence it was
		}
	case early.Kind == evidence.Veto:
		// Nobody wants the trace, so nobody needs to be told.
	case t.isOpen():
		if localChanged {
			l.share(t)
		}
	case l.nominates(id, t.merged()) && !t.isCapped():
		l.nominate(t)
	}
}

func (l *Live[P]) nominates(id pcommon.TraceID, sum evidence.Summary) bool {
	return l.AllSummaries || l.Policies.Nominates(id, sum)
}

// foresee tells the cap, the adaptive policy and links of a keep as soon as it
// looks likely. The verdict may come a whole window later, which is too late for them.
func (l *Live[P]) foresee(t *trace[P]) {
	if t.dossier == nil || l.MaxKeptRate == 0 && l.MaxLinks == 0 && l.rates == nil {
		return
	}
	id, verdict := t.key.ID, t.verdict.Verdict
	if t.isOpen() {
		sum := t.merged()
		if verdict = l.Policies.Prospect(id, sum); verdict.Kind == evidence.Keep && l.rates != nil {
			l.rates.Observe(l.Policies.Cause(id, sum, verdict), sum, &t.observed)
		}
	}
	var kept uint64
	if verdict.Kind == evidence.Keep {
		kept = t.local.Spans
		if !t.verdict.Linked {
			l.followLinks(t)
		}
	}
	if l.MaxKeptRate > 0 && !l.Policies.KeepsByID(id) {
		l.cap.recount(t.counted, kept)
		t.counted = kept
	}
}

// letGoUnshared applies a verdict that needs no telling and no remembering.
func (l *Live[P]) letGoUnshared(t *trace[P], verdict evidence.Verdict) {
	if verdict.Kind == evidence.Keep {
		l.letGo(t, len(t.holds), &verdict, l.Policies.Cause(t.key.ID, t.local, verdict))
		l.followLinks(t)
	} else {
		l.letGo(t, len(t.holds), nil, evidence.NoPolicy)
	}
	t.local, t.lost = evidence.Summary{}, false
}

// follow applies a final verdict to the spans that are held.
func (l *Live[P]) follow(t *trace[P]) {
	if t.verdict.Verdict.Kind == evidence.Keep {
		l.letGo(t, len(t.holds), &t.verdict.Verdict, t.verdict.Cause)
	} else {
		l.letGo(t, len(t.holds), nil, evidence.NoPolicy)
	}
}

// nominate opens a round, which sets the trace's spans aside, and answers it.
func (l *Live[P]) nominate(t *trace[P]) {
	l.openDossier(t)
	if !t.nominated {
		t.nominated, t.thinned = true, l.cap.share < 1
		l.nominated.push(deadline[P]{trace: t, round: t.round, at: l.now})
		l.share(t)
	}
}

func (l *Live[P]) propose(t *trace[P], verdict evidence.Verdict, linked bool) {
	l.openDossier(t)
	if t.nominated && t.thinned || !t.nominated && l.cap.share < 1 {
		verdict.Threshold = evidence.UnknownThreshold
	}
	t.proposal = &wire.TraceVerdict{Key: t.key, Round: t.round + 1, Verdict: verdict, Linked: linked, Cause: evidence.NoPolicy}
	if !linked {
		t.proposal.Cause = l.Policies.Cause(t.key.ID, t.merged(), verdict)
	}
	if verdict.Kind == evidence.Pass {
		t.proposal.Leaves = t.merged().Leaves
	}
	l.proposed.push(deadline[P]{trace: t, round: t.round, at: l.now})
	l.announce(*t.proposal)
}

// decide proposes the verdict on all that is known of a nominated trace.
func (l *Live[P]) decide(t *trace[P]) {
	verdict := l.Policies.Decide(t.key.ID, t.merged(), l.budgets, time.Duration(l.now))
	linked := verdict.Kind == evidence.Pass && t.linked
	if linked {
		verdict.Kind, verdict.Threshold = evidence.Keep, evidence.UnknownThreshold
	}
	l.propose(t, verdict, linked)
}

// decideDue decides the rounds whose cut, one window after the nomination, every watermark has passed.
func (l *Live[P]) decideDue() {
	due := func(d deadline[P]) bool { return d.closed() || l.rule.passed(d.at) }
	for d := range l.nominated.popWhile(due) {
		switch t := d.trace; {
		case d.closed() || t.proposal != nil:
		case t.decider == 0 || t.decider == l.self:
			l.decide(t)
		default:
			// One verdict is enough. Step in only if the decider does not.
			d.at += int64(2*l.Heartbeat) + echoPatience
			l.overdue.push(d)
		}
	}
	for d := range l.overdue.popWhile(due) {
		switch t := d.trace; {
		case d.closed() || t.proposal != nil:
		case len(t.holds) > 0:
			l.decide(t)
		default:
			l.closeRound(t)
			l.retire(t)
		}
	}
	for d := range l.proposed.popWhile(func(d deadline[P]) bool { return d.closed() || l.now-d.at >= echoPatience }) {
		if !d.closed() && d.trace.proposal != nil {
			l.apply(d.trace, *d.trace.proposal, l.self)
		}
	}
}

func (l *Live[P]) closeRound(t *trace[P]) {
	l.bytes -= answerCost * len(t.answers)
	t.nominated, t.decider, t.answers, t.proposal = false, 0, nil, nil
}

// apply closes the round with its verdict.
func (l *Live[P]) apply(t *trace[P], v wire.TraceVerdict, author uint64) {
	l.openDossier(t)
	l.record(t, v, author)
	l.closeRound(t)
	t.round, t.verdict, t.authored, t.touched = v.Round, v, author == l.self, l.now
	if l.Journal && t.isFinal() {
		l.journal = append(l.journal, v)
	}
	if v.Verdict.Kind == evidence.Keep && t.lost {
		l.Stats.Partial++
	}
	// Spans that came after the cut may already overturn a Pass.
	if l.consider(t, false); !t.isOpen() {
		l.dropExpired(t)
	}
	l.retire(t)
}

func (l *Live[P]) hearSummary(from uint64, s wire.TraceSummary, readable bool) {
	t := l.traces.get(s.Key)
	if t == nil && l.bytes > l.MaxBytes {
		l.Stats.Ignored++
		return
	}
	if !readable {
		s.Summary = evidence.Summary{}
	}
	if t != nil && t.isFinal() && !s.Summary.Leaves.Empty() {
		t.witness(l.known[from].node)
	}
	if t != nil && (t.isFinal() || !t.isNews(s.Summary.Leaves, s.Linked)) {
		return
	}
	t = l.trace(s.Key)
	l.nominate(t)
	if t.decider == 0 || !s.Summary.Leaves.Empty() {
		t.decider = cmp.Or(t.decider, from)
		t.witness(l.known[from].node)
	}
	if from == l.self {
		return
	}
	t.linked = t.linked || s.Linked
	if i := slices.IndexFunc(t.answers, func(a answer) bool { return a.member == from }); i >= 0 {
		t.answers[i].summary = s.Summary
	} else {
		t.answers = append(t.answers, answer{member: from, summary: s.Summary})
		l.bytes += answerCost
	}
	l.consider(t, false)
}

func (l *Live[P]) hearVerdict(from uint64, v wire.TraceVerdict, readable, replayed bool) {
	if kind := v.Verdict.Kind; v.Round == 0 || kind != evidence.Keep && kind != evidence.Pass && kind != evidence.Veto {
		return
	}
	if t := l.traces.get(v.Key); t != nil && t.dossier != nil && (t.isFinal() || v.Round <= t.round) {
		return
	}
	t := l.trace(v.Key)
	if !readable {
		// Its indexes and bits mean something else. A Pass covers what we know so far.
		v.Verdict.Policies, v.Verdict.Charges, v.Cause, v.Leaves = nil, nil, evidence.NoPolicy, t.merged().Leaves
	}
	if from != l.self && !replayed {
		l.budgets.Charge(v.Verdict.Charges, time.Duration(l.now))
	}
	l.apply(t, v, from)
}
