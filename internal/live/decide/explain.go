package decide

import (
	"time"

	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/tailbatch/tailbatch/internal/evidence"
	"github.com/tailbatch/tailbatch/internal/policy"
)

// Explanation is what a node knows of one tenant's trace.
type Explanation struct {
	Tenant uint64
	// Kind is that of the last verdict, or Undecided if there is none or Open is set.
	Kind evidence.Kind
	Open bool
	// Policies caused the verdict or, without one, match so far.
	Policies []uint16
	// Rule is as in an Outcome.
	Rule uint64
	// Budget is the one that had no room for it.
	Budget policy.BudgetName
	// Witnesses are the first nodes that had evidence. If Dated, Author wrote the verdict, Age ago.
	// A veto that nobody needed is never written, and an earlier run's verdicts come without their dates.
	Witnesses []string
	Dated     bool
	Author    string
	Age       time.Duration
	// Spans were received here, of which Held are in the window. The oldest stay for at least Remaining.
	Spans, Held int64
	Remaining   time.Duration
	// Lost says that this node dropped some spans with no final verdict.
	// Silent says that it was kept as presumed, which nodes without spans are not told.
	ByID, Linked, Lost, Capped, Silent bool
}

// Observer is told what becomes of traces.
type Observer interface {
	// Decided, if it Logs, is told of each verdict that this node was the first to write or keeps to itself, and of each trace that it drops without one.
	Logs() bool
	Decided(pcommon.TraceID, Explanation)
	// Forgotten is told of spans that Explain will no longer count.
	Forgotten(pcommon.TraceID, Explanation)
	// Kept is told of spans as they are kept, with what is known of their trace. It may be told more of that with no spans.
	Kept(key evidence.TraceKey, cause uint16, known evidence.Summary, spans, bytes int64)
}

// logDecision is for the decision log. t may be nil.
func (e *environment) logDecision(key evidence.TraceKey, t *trace, record *verdictRecord) {
	if e.Observer.Logs() {
		e.Observer.Decided(key.ID, e.explanation(key, t, record))
	}
}

// explanation takes a nil trace for one that is not tracked.
func (e *environment) explanation(key evidence.TraceKey, t *trace, record *verdictRecord) Explanation {
	if t == nil {
		t = record.trace(key)
	}
	x := Explanation{
		Tenant: key.Tenant, Open: t.round != nil, Rule: record.rule, Spans: int64(t.local.Spans), Held: t.waitingSpans(),
		ByID: record.source == fromID, Silent: record.source == fromSilence, Linked: record.linked, Lost: t.lostSpans, Capped: t.cap.isRefused(),
	}
	if t.isWaiting() {
		x.Remaining = max(t.first.arrival.arrived+e.Wait-e.now, 0)
	}
	witnesses := record.witnesses
	if x.Open {
		witnesses = t.round.witnesses
		x.Linked = t.round.linked
	}
	for _, node := range witnesses {
		if node != "" {
			x.Witnesses = append(x.Witnesses, node)
		}
	}
	if x.Open {
		return x
	}
	switch early := e.Policies.Rules.DecideEarly(key.ID, t.local); {
	case !record.isFinal() && early.Kind == evidence.Veto:
		x.Kind = evidence.Veto
		x.Policies = []uint16{e.Policies.Explainer.Cause(key.ID, t.local, early)}
	case record.kind != evidence.Undecided:
		x.Kind = record.kind
		x.Policies = record.decision().Policies
		if x.Policies == nil {
			x.Policies = []uint16{record.cause}
		}
		x.Dated = record.decidedAt > 0
		if x.Dated {
			x.Author = record.author
			x.Age = max(e.now-record.decidedAt, 0)
		}
	}
	if x.Kind != evidence.Veto {
		x.Budget = e.Policies.Explainer.BudgetName(record.budget)
	}
	return x
}
