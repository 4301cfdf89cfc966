package window

import (
	"encoding/binary"
	"math/bits"

	"go.opentelemetry.io/collector/pdata/pcommon"
)

// bitsPerID leaves fewer than one id in 100 to be looked up in vain.
const bitsPerID = 32

// idFilter is a Bloom filter with both bits of an id in one word. Every line of a job is tested against
// the kept traces, and this answers "no" several times faster than a map.
type idFilter struct {
	words []uint64
	shift uint
}

// newIDFilter returns a filter with room for more than n ids.
func newIDFilter(n int) idFilter {
	size := bits.Len(uint(max(n, 1024) * bitsPerID))
	return idFilter{words: make([]uint64, 1<<size/64), shift: uint(64 - (size - 6))}
}

func (f idFilter) capacity() int { return len(f.words) * 64 / bitsPerID }

func (f idFilter) place(id *pcommon.TraceID) (word, mask uint64) {
	const golden = 0x9e3779b97f4a7c15
	high, low := bits.Mul64(binary.LittleEndian.Uint64(id[:8])^golden, binary.LittleEndian.Uint64(id[8:])^golden)
	hash := high ^ low
	return hash >> (f.shift & 63), 1<<(hash&63) | 1<<(hash>>6&63)
}

func (f idFilter) add(id pcommon.TraceID) {
	word, mask := f.place(&id)
	f.words[word] |= mask
}

// skip returns how many leading ids were certainly never added.
func (f idFilter) skip(ids []pcommon.TraceID) int {
	for i := range ids {
		if word, mask := f.place(&ids[i]); f.words[word]&mask == mask {
			return i
		}
	}
	return len(ids)
}
