package memory

import (
	"runtime"
	"unsafe"
)

// leastMapped is the size from which a mapping of its own is worth the system calls.
const leastMapped = 64 << 10

// Owned is a slice that is valid until Free, or for as long as the Owned is reachable. T must hold no pointer.
type Owned[T any] struct {
	OffHeap[T]
	cleanup runtime.Cleanup
}

// NewOwned returns n zero items. A few come from the heap.
func NewOwned[T any](n int) *Owned[T] {
	if n*int(unsafe.Sizeof(*new(T))) < leastMapped {
		return &Owned[T]{OffHeap: OffHeap[T]{Items: make([]T, n)}}
	}
	o := &Owned[T]{OffHeap: MakeOffHeap[T](n)}
	o.cleanup = runtime.AddCleanup(o, func(b OffHeap[T]) { b.Free() }, o.OffHeap)
	return o
}

// Free gives the memory back at once.
func (o *Owned[T]) Free() {
	o.cleanup.Stop()
	o.OffHeap.Free()
}
