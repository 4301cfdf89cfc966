package decide

import "github.com/tailbatch/tailbatch/internal/evidence"

// Tally counts the verdicts that this node was the first to write, in one policy's name.
type Tally struct {
	Keeps, Passes, Vetoes int64
}

func (t *Tally) count(kind evidence.Kind) {
	switch kind {
	case evidence.Keep:
		t.Keeps++
	case evidence.Veto:
		t.Vetoes++
	default:
		t.Passes++
	}
}

// tallies has one for each policy, and a last one for what none of them caused.
type tallies []Tally

func (t tallies) of(cause uint16) *Tally { return &t[min(int(cause), len(t)-1)] }
