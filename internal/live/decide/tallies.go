package decide

import (
	"slices"

	"github.com/tailbatch/tailbatch/internal/evidence"
)

// Tally counts the verdicts that this node was the first to write, in one policy's name.
type Tally struct{ Keeps, Passes, Vetoes int64 }

// ruleTally counts what was kept only for a rule: traces in the whole fleet, and spans on this node.
type ruleTally struct{ traces, spans int64 }

// Tallies counts what each policy and each rule has brought about.
type Tallies struct {
	byPolicy []Tally
	byRule   map[uint64]ruleTally
}

func newTallies(policies int) *Tallies {
	return &Tallies{byPolicy: make([]Tally, policies+1), byRule: map[uint64]ruleTally{}}
}

// ByPolicy has one for each policy, and a last one for what none of them caused.
func (ts *Tallies) ByPolicy() []Tally { return slices.Clone(ts.byPolicy) }

// TakeByRule gives count what each rule has kept since the last call.
func (ts *Tallies) TakeByRule(count func(rule uint64, traces, spans int64)) {
	for rule, kept := range ts.byRule {
		count(rule, kept.traces, kept.spans)
	}
	clear(ts.byRule)
}

func (ts *Tallies) countVerdict(cause uint16, kind evidence.Kind) {
	switch t := &ts.byPolicy[min(int(cause), len(ts.byPolicy)-1)]; kind {
	case evidence.Keep:
		t.Keeps++
	case evidence.Veto:
		t.Vetoes++
	default:
		t.Passes++
	}
}

func (ts *Tallies) countRule(rule uint64, traces, spans int64) {
	if tally, known := ts.byRule[rule]; rule > evidence.ByRequest && (known || len(ts.byRule) < 2*evidence.MaxRules) {
		ts.byRule[rule] = ruleTally{tally.traces + traces, tally.spans + spans}
	}
}
