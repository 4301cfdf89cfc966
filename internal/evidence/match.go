package evidence

import "slices"

// MaxRules is the most rules that a node heeds at once. It is twice what one may add, since others may be adding some too.
const MaxRules = 32

// ByRequest stands in for a rule's id where a trace is kept because it was asked for by its id.
const ByRequest uint64 = 1

// ByErrorLog is the id of the rule that a trace meets by having a log record of an error.
const ByErrorLog uint64 = 0xe4404106

// Match is how far a trace meets a rule that an operator has added. It can be read by a node that does not know the rule.
type Match struct {
	Rule uint64
	// Missing has a bit for each leg that no span has met. Bit 0 is the leg that nominates.
	Missing uint8
}

// Matches has at most one Match for each rule.
type Matches []Match

// Merge adds what others know, and reports whether any of it is new.
func (all *Matches) Merge(others Matches) (changed bool) {
	for _, m := range others {
		switch i := slices.IndexFunc(*all, func(known Match) bool { return known.Rule == m.Rule }); {
		case i < 0 && len(*all) < MaxRules:
			*all = append(*all, m)
			changed = true
		case i >= 0 && (*all)[i].Missing&^m.Missing != 0:
			(*all)[i].Missing, changed = (*all)[i].Missing&m.Missing, true
		}
	}
	return changed
}

// Nominates reports whether some rule could be met, as far as its rarest leg shows.
func (all Matches) Nominates() bool {
	return slices.ContainsFunc(all, func(m Match) bool { return m.Missing&1 == 0 })
}

// Met returns the first rule that has no leg missing, or 0.
func (all Matches) Met() uint64 {
	if i := slices.IndexFunc(all, func(m Match) bool { return m.Missing == 0 }); i >= 0 {
		return all[i].Rule
	}
	return 0
}
