package decide

import (
	"github.com/tailbatch/tailbatch/internal/evidence"
	"github.com/tailbatch/tailbatch/internal/memory"
)

// ruleMatches has how far tracked traces meet the rules that operators have added, by this node's spans and by what peers tell.
type ruleMatches struct {
	account *memory.Account
	of      map[*trace]*matched
}

type matched struct {
	evidence.Matches
	// news says that no Pass has known of it, and untold that peers may not.
	news, untold bool
}

// note reports whether any of the matches is new. Its caller has seen to room for them all.
func (m *ruleMatches) note(t *trace, more evidence.Matches, own bool) (changed bool) {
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

func (m *ruleMatches) get(t *trace) (known matched) {
	if len(m.of) > 0 && m.of[t] != nil {
		known = *m.of[t]
	}
	return known
}

// met returns the id of a rule that the trace meets, or 0.
func (m *ruleMatches) met(t *trace) uint64 { return m.get(t).Met() }

// want reports whether a rule is reason to open a round.
func (m *ruleMatches) want(t *trace) bool {
	known := m.get(t)
	return known.news && known.Nominates()
}

func (m *ruleMatches) told(t *trace) {
	if known := m.of[t]; known != nil {
		known.untold = false
	}
}

// passed follows a Pass, after which peers may forget. A rule that is met came too late for it, and is still news.
func (m *ruleMatches) passed(t *trace) {
	if known := m.of[t]; known != nil {
		known.news, known.untold = known.Met() != 0, true
	}
}

func (m *ruleMatches) forget(t *trace) {
	if n := len(m.get(t).Matches); n > 0 {
		m.account.Release(matchCost * n)
		delete(m.of, t)
	}
}
