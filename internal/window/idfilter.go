package window

import (
	"encoding/binary"
	"math/bits"

	"go.opentelemetry.io/collector/pdata/pcommon"
)

// bitsPerID leaves at most one id in 32 to be looked up in vain.
const bitsPerID = 32

// idFilter is a bit per hash of an id. Every line of a job is tested against
// the kept traces, and this answers "no" several times faster than a map.
type idFilter struct {
	words []uint64
	shift uint
}

// newIDFilter returns a filter with room for more than n ids.
func newIDFilter(n int) idFilter {
	size := bits.Len(uint(max(n, 1024) * bitsPerID))
	return idFilter{words: make([]uint64, 1<<size/64), shift: uint(64 - size)}
}

func (f idFilter) capacity() int { return len(f.words) * 64 / bitsPerID }

func (f idFilter) bit(id *pcommon.TraceID) uint64 {
	const golden = 0x9e3779b97f4a7c15
	return (binary.BigEndian.Uint64(id[:8])*golden ^ binary.BigEndian.Uint64(id[8:])) * golden >> (f.shift & 63)
}

func (f idFilter) add(id pcommon.TraceID) {
	bit := f.bit(&id)
	f.words[bit/64] |= 1 << (bit % 64)
}

// skip returns how many leading ids were certainly never added.
func (f idFilter) skip(ids []pcommon.TraceID) int {
	for i := range ids {
		if bit := f.bit(&ids[i]); f.words[bit/64]&(1<<(bit%64)) != 0 {
			return i
		}
	}
	return len(ids)
}
