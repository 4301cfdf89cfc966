package window

import (
	"encoding/binary"
	"math/bits"

	"go.opentelemetry.io/collector/pdata/pcommon"
)

// bitsPerID leaves fewer than one id in 100 to be looked up in vain.
const bitsPerID = 32

// idFilter is a Bloom filter with both bits of an id in one word. Every line of a job is tested against
// the kept traces, and this answers "no" several times faster than a table. Its length is a power of two.
type idFilter []uint64

// newIDFilter returns a filter with room for more than n ids.
func newIDFilter(n int) idFilter { return make(idFilter, 1<<bits.Len(uint(max(n, 1024)*bitsPerID))/64) }

func (f idFilter) capacity() int { return len(f) * 64 / bitsPerID }

// golden is 2^64 over the golden ratio. Multiplying by it mixes a number into the high bits.
const golden = 0x9e3779b97f4a7c15

// hashID gives 36 bits: six for each bit, and the rest for the word.
func hashID(id *pcommon.TraceID) uint64 {
	return (binary.LittleEndian.Uint64(id[:8]) + binary.BigEndian.Uint64(id[8:])) * golden >> 28
}

func (f idFilter) add(id pcommon.TraceID) {
	hash := hashID(&id)
	f[hash>>12&uint64(len(f)-1)] |= 1<<(hash&63) | 1<<(hash>>6&63)
}

// filterOf returns a filter of the ids in a table, with room for more.
func filterOf[V any](table *IDTable[V]) idFilter {
	f := newIDFilter(table.Len())
	for i := range table.Len() {
		f.add(table.At(i).ID)
	}
	return f
}

func (f idFilter) mayHave(id *pcommon.TraceID) bool {
	hash := hashID(id)
	word := f[hash>>12&uint64(len(f)-1)]
	return word&(1<<(hash&63)) != 0 && word&(1<<(hash>>6&63)) != 0
}

// skip returns how many leading ids were certainly never added.
func (f idFilter) skip(ids []pcommon.TraceID) int {
	mask := uint64(len(f) - 1)
	_ = f[mask] // so that the loop checks no bounds
	for i := range ids {
		hash := hashID(&ids[i])
		if word := f[hash>>12&mask]; word&(1<<(hash&63)) != 0 && word&(1<<(hash>>6&63)) != 0 {
			return i
		}
	}
	return len(ids)
}
