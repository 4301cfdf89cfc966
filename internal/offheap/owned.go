package offheap

import (
	"runtime"
	"unsafe"
)

// leastMapped is the size from which a mapping of its own is worth the system calls.
const leastMapped = 64 << 10

// Owned is a slice that is valid until Free, or for as long as the Owned is reachable. T must hold no pointer.
type Owned[T any] struct {
	Block[T]
	cleanup runtime.Cleanup
}

// Own returns n zero items. A few come from the heap.
func Own[T any](n int) *Owned[T] {
	if n*int(unsafe.Sizeof(*new(T))) < leastMapped {
		return &Owned[T]{Block: Block[T]{Items: make([]T, n)}}
	}
	o := &Owned[T]{Block: Make[T](n)}
	o.cleanup = runtime.AddCleanup(o, func(b Block[T]) { b.Free() }, o.Block)
	return o
}

// Free gives the memory back at once.
func (o *Owned[T]) Free() {
	o.cleanup.Stop()
	o.Block.Free()
}
