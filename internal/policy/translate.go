package policy

import (
	"slices"

	"github.com/zeebo/xxh3"

	"github.com/tailbatch/tailbatch/internal/evidence"
)

// mostNames keeps a description small.
const mostNames = 64

// NameHashes has a hash of the names of the first policies.
func (s *Set) NameHashes() (hashes []uint32) {
	for _, name := range s.names[:min(len(s.names), mostNames)] {
		hashes = append(hashes, uint32(xxh3.HashString(name)))
	}
	return hashes
}

// TranslatePolicy takes two results of NameHashes, and returns the index of our policy with the name of one of theirs, or evidence.NoPolicy.
func TranslatePolicy(theirs, ours []uint32, index uint16) uint16 {
	if int(index) < len(theirs) {
		if i := slices.Index(ours, theirs[index]); i >= 0 {
			return uint16(i)
		}
	}
	return evidence.NoPolicy
}

// Translation reads the conditions of another Set.
type Translation struct {
	// Unasked are our conditions whose questions the other Set does not ask.
	Unasked evidence.ConditionSet
	shared  []sharedCondition
}

type sharedCondition struct{ theirs, ours evidence.Condition }

// Translate takes two results of QuestionHashes.
func Translate(theirs, ours []uint64) *Translation {
	index := make(map[uint64]evidence.Condition, len(theirs))
	for i, question := range theirs {
		index[question] = evidence.Condition(i)
	}
	t := new(Translation)
	for i, question := range ours {
		if their, ok := index[question]; ok {
			t.shared = append(t.shared, sharedCondition{theirs: their, ours: evidence.Condition(i)})
		} else {
			t.Unasked.Add(evidence.Condition(i))
		}
	}
	return t
}

// Read returns our conditions for those of theirs that we have too.
func (t *Translation) Read(theirs evidence.ConditionSet) (ours evidence.ConditionSet) {
	for _, condition := range t.shared {
		if theirs.Has(condition.theirs) {
			ours.Add(condition.ours)
		}
	}
	return ours
}
