package decide

import (
	"github.com/tailbatch/tailbatch/internal/evidence"
	"github.com/tailbatch/tailbatch/internal/memory"
)

// matches has how far tracked traces meet the rules that operators have added, by this node's spans and by what peers tell.
type matches struct {
	account *memory.Account
	of      map[*trace]*matched
	// restored have an earlier run's matches, and may get none of its spans.
	restored []*trace
	// kept counts what each rule has kept, since that was last taken.
	kept map[uint64]RuleTally
}

type matched struct {
	evidence.Matches
	// news: no Pass has known of it. untold: peers may not know of it.
	news, untold bool
}

// RuleTally counts what was kept only for a rule: traces in the whole fleet, and spans on this node.
type RuleTally struct{ Traces, Spans int64 }

// note reports whether any of the matches is new. Its caller has seen to room for them all.
func (m *matches) note(t *trace, more evidence.Matches, own bool) (changed bool) {
	if len(more) == 0 {
		return false
	}
	known := m.of[t]
	if known == nil {
		known = new(matched)
		m.of[t] = known
	}
	before := len(known.Matches)
	changed = known.Merge(more)
	if changed {
		known.news, known.untold = true, known.untold || own
	}
	m.account.Force(matchCost * (len(known.Matches) - before))
	return changed
}

func (m *matches) get(t *trace) (known matched) {
	if len(m.of) > 0 && m.of[t] != nil {
		known = *m.of[t]
	}
	return known
}

// want reports whether a rule is reason to open a round.
func (m *matches) want(t *trace) bool {
	known := m.get(t)
	return known.news && known.Nominates()
}

func (m *matches) told(t *trace) {
	if known := m.of[t]; known != nil {
		known.untold = false
	}
}

// passed follows a Pass, after which peers may forget. A rule that is met came too late for it, and is still news.
func (m *matches) passed(t *trace) {
	if known := m.of[t]; known != nil {
		known.news, known.untold = known.Met() != 0, true
	}
}

func (m *matches) forget(t *trace) {
	if n := len(m.get(t).Matches); n > 0 {
		m.account.Release(matchCost * n)
		delete(m.of, t)
	}
}

func (m *matches) count(rule uint64, traces, spans int64) {
	if tally, known := m.kept[rule]; rule > evidence.ByRequest && (known || len(m.kept) < 2*evidence.MaxRules) {
		m.kept[rule] = RuleTally{tally.Traces + traces, tally.Spans + spans}
	}
}
