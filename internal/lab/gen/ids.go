package gen

import "math/rand/v2"

const (
	familyBits = 56
	familyMask = 1<<familyBits - 1
	// maxShortDigits keeps short ids apart from the others, which have at least 13 digits.
	maxShortDigits = 12
	minLongID      = 1 << (4 * maxShortDigits)
)

// idSource hands out trace ids that never repeat, without remembering them.
//
// A long id is a first hex digit, a family of 14 digits, and a last digit. Families are a permutation of a
// counter. Relatives share a family, and differ in the first or the last digit alone.
type idSource struct {
	counter   uint64
	shortUsed [maxShortDigits]uint64
	relatives []uint64
}

func (s *idSource) long(rng *rand.Rand) uint64 {
	if n := len(s.relatives); n > 0 {
		id := s.relatives[n-1]
		s.relatives = s.relatives[:n-1]
		return id
	}
	for {
		s.counter++
		if family := permute(s.counter) << 4; family >= minLongID {
			return rng.Uint64N(16)<<60 | family | rng.Uint64N(16)
		}
	}
}

// longWithRelatives returns the first id of a new family if none is under way, and makes the next long
// ids share all but its last digit, and all but its first.
func (s *idSource) longWithRelatives(rng *rand.Rand) uint64 {
	underWay := len(s.relatives) > 0
	id := s.long(rng)
	if !underWay {
		s.relatives = append(s.relatives, id^(1+rng.Uint64N(15)), id^(1+rng.Uint64N(15))<<60)
	}
	return id
}

// short returns an id of 1 to 12 digits.
func (s *idSource) short(rng *rand.Rand) uint64 {
	for {
		n := rng.IntN(maxShortDigits)
		least := uint64(1) << (4 * n)
		if s.shortUsed[n] < 15*least {
			s.shortUsed[n]++
			// The prime shares no factor with 15*least, so the steps reach every id of this length once.
			const prime = 1_000_000_007
			return least + s.shortUsed[n]*prime%(15*least)
		}
	}
}

// permute scrambles a family number. Each step can be undone, so no two inputs share a result.
func permute(x uint64) uint64 {
	for range 3 {
		x = x * 0x9e3779b97f4a7c15 & familyMask
		x ^= x >> (familyBits / 2)
	}
	return x
}
