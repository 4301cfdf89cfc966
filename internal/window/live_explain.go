package window

import (
	"slices"
	"time"

	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/tailbatch/tailbatch/internal/evidence"
	"github.com/tailbatch/tailbatch/internal/wire"
)

const maxWitnesses = 4

// Tally counts what one policy was the cause of.
type Tally struct {
	// KeptSpans counts this node's spans, and the rest the verdicts that this node wrote.
	KeptSpans, Keeps, Passes, Vetoes int64
}

// Tallies has one for each policy, and a last one for what none of them caused.
func (l *Live[P]) Tallies() []Tally { return slices.Clone(l.tallies) }

func (l *Live[P]) tally(cause uint16) *Tally { return &l.tallies[min(int(cause), len(l.tallies)-1)] }

func (d *dossier) witness(node string) {
	if len(d.witnesses) < maxWitnesses && !slices.Contains(d.witnesses, node) {
		d.witnesses = append(d.witnesses, node)
	}
}

// record notes how a verdict came about, before its round is closed.
func (l *Live[P]) record(t *trace[P], v wire.TraceVerdict, author uint64) {
	if l.recalling {
		t.author, t.decided = "", Beginning
		return
	}
	t.author, t.decided = l.known[author].node, l.now
	if len(t.witnesses) == 0 && !t.nominated {
		t.witness(t.author) // it needed nobody's answer
	}
	if author != l.self {
		return
	}
	switch tally := l.tally(v.Cause); v.Verdict.Kind {
	case evidence.Keep:
		tally.Keeps++
	case evidence.Veto:
		tally.Vetoes++
	default:
		tally.Passes++
	}
}

// Length is the age of the oldest spans that are held.
func (l *Live[P]) Length() time.Duration {
	for _, batches := range [][]*liveBatch[P]{l.pinned.items, l.fresh.items} {
		if i := slices.IndexFunc(batches, func(b *liveBatch[P]) bool { return !b.spent }); i >= 0 {
			return time.Duration(l.now - batches[i].arrived)
		}
	}
	return 0
}

// Explanation is what a node knows of one tenant's trace.
type Explanation struct {
	Tenant uint64
	// Kind is that of the last verdict, or Undecided if there is none or Open is set.
	Kind evidence.Kind
	Open bool
	// Policies caused the verdict or, without one, match so far.
	Policies []uint16
	// Witnesses are the nodes that had evidence. If Dated, Author wrote the verdict, Age ago.
	// A veto that nobody needed is never written, and an earlier run's verdicts come without their dates.
	Witnesses []string
	Dated     bool
	Author    string
	Age       time.Duration
	// Spans were received here, of which Held are in the window. The oldest stay for at least Remaining.
	Spans, Held int64
	Remaining   time.Duration
	// Lost says that this node dropped some spans with no final verdict.
	Linked, Lost, Capped bool
}

// Explain returns what is known of a trace. With anyTenant set, it has to walk the whole table, and
// finds no trace that was dropped and forgotten.
func (l *Live[P]) Explain(id pcommon.TraceID, anyTenant bool) []Explanation {
	if anyTenant {
		var all []Explanation
		for t := range l.traces.all() {
			if t.key.ID == id {
				all = append(all, l.explain(t))
			}
		}
		return all
	}
	switch key := (wire.Key{ID: id}); {
	case l.traces.get(key) != nil:
		return []Explanation{l.explain(l.traces.get(key))}
	case l.dropped.has(key):
		return []Explanation{{Lost: true}}
	}
	return nil
}

func (l *Live[P]) explain(t *trace[P]) Explanation {
	e := Explanation{Tenant: t.key.Tenant, Open: t.isOpen(), Spans: int64(t.local.Spans), Lost: t.lost, Capped: t.gate == refused}
	for _, h := range t.holds {
		e.Held += int64(h.spans)
	}
	if len(t.holds) > 0 {
		e.Remaining = max(l.Wait-time.Duration(l.now-t.holds[0].batch.arrived), 0)
	}
	if t.dossier != nil {
		e.Witnesses, e.Linked = slices.Clone(t.witnesses), t.linked || t.verdict.Linked
	}
	if l.vetoedQuietly(t) {
		e.Kind, e.Policies = evidence.Veto, []uint16{l.Policies.Cause(t.key.ID, t.local, evidence.Verdict{Kind: evidence.Veto})}
		return e
	}
	if t.dossier == nil || t.round == 0 || e.Open {
		e.Policies = l.Policies.Matching(t.key.ID, t.merged())
		return e
	}
	if e.Kind = t.verdict.Verdict.Kind; t.decided != Beginning {
		e.Dated, e.Author, e.Age = true, t.author, time.Duration(l.now-t.decided)
	}
	if e.Policies = slices.Clone(t.verdict.Verdict.Policies); e.Policies == nil {
		e.Policies = []uint16{t.verdict.Cause}
	}
	return e
}
