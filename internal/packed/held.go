package packed

import (
	"bytes"
	"os"
	"runtime"

	"github.com/tailbatch/tailbatch/internal/offheap"
)

// minMappedPages keeps the waste of a last page, and the cost of two system calls, small beside the bytes.
const minMappedPages = 3

// Held keeps the result of Pack for a long time, outside Go's heap if it is large.
//
// The memory is given back once the Held is unreachable, which is why no method lets a slice of it out.
type Held struct {
	packed []byte
	size   int
}

// Hold takes packed over.
func Hold(packed []byte) *Held {
	h, page := &Held{packed: packed, size: cap(packed)}, os.Getpagesize()
	if len(packed) < minMappedPages*page {
		return h
	}
	h.packed, h.size = offheap.Bytes(h, len(packed)), (len(packed)+page-1)/page*page
	copy(h.packed, packed)
	return h
}

// Size is the memory that h holds. A nil one holds none.
func (h *Held) Size() int {
	if h == nil {
		return 0
	}
	return h.size
}

// Unpack is the package's Unpack.
func (h *Held) Unpack(buf []byte) ([]byte, error) {
	defer runtime.KeepAlive(h)
	return Unpack(buf, h.packed)
}

// Copy returns what Hold was given.
func (h *Held) Copy() []byte {
	defer runtime.KeepAlive(h)
	return bytes.Clone(h.packed)
}
