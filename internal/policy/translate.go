package policy

import (
	"slices"

	"github.com/zeebo/xxh3"

	"github.com/tailbatch/tailbatch/internal/evidence"
)

// Questions has a hash of each leaf's question, which is the same in every Set that asks it.
func (s *Set) Questions() []uint64 {
	hashes := make([]uint64, len(s.questions.texts))
	for i, text := range s.questions.texts {
		hashes[i] = xxh3.HashString(text)
	}
	return hashes
}

// mostNames keeps a description small.
const mostNames = 64

// Names has a hash of the names of the first policies.
func (s *Set) Names() (hashes []uint32) {
	for _, name := range s.names[:min(len(s.names), mostNames)] {
		hashes = append(hashes, uint32(xxh3.HashString(name)))
	}
	return hashes
}

// Namesake takes two results of Names, and returns the index of our policy with the name of one of theirs, or evidence.NoPolicy.
func Namesake(theirs, ours []uint32, index uint16) uint16 {
	if int(index) < len(theirs) {
		if i := slices.Index(ours, theirs[index]); i >= 0 {
			return uint16(i)
		}
	}
	return evidence.NoPolicy
}

// Anchors are the leaves that can make a node nominate a trace.
func (s *Set) Anchors() (anchors evidence.Leaves) {
	keeping := Set{free: s.free, budgeted: s.budgeted}
	for _, r := range keeping.rules {
		if !r.some.Empty() {
			anchors.Add(r.anchor)
		}
		if d := r.strictestW3CDraw(); d != nil {
			anchors.Add(d.rvPasses)
		}
	}
	return anchors
}

// Translation reads the leaves of another Set.
type Translation struct {
	// Unasked are our leaves whose questions the other Set does not ask.
	Unasked evidence.Leaves
	shared  []sharedLeaf
}

type sharedLeaf struct{ theirs, ours evidence.Leaf }

// Translate takes two results of Questions.
func Translate(theirs, ours []uint64) *Translation {
	index := make(map[uint64]evidence.Leaf, len(theirs))
	for i, question := range theirs {
		index[question] = evidence.Leaf(i)
	}
	t := new(Translation)
	for i, question := range ours {
		if their, ok := index[question]; ok {
			t.shared = append(t.shared, sharedLeaf{theirs: their, ours: evidence.Leaf(i)})
		} else {
			t.Unasked.Add(evidence.Leaf(i))
		}
	}
	return t
}

// Read returns our leaves for those of theirs that we have too.
func (t *Translation) Read(theirs evidence.Leaves) (ours evidence.Leaves) {
	for _, leaf := range t.shared {
		if theirs.Has(leaf.theirs) {
			ours.Add(leaf.ours)
		}
	}
	return ours
}
