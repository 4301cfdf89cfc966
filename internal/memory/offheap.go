package memory

import (
	"os"
	"runtime"
	"sync/atomic"
	"unsafe"
)

var mapped atomic.Int64

// Mapped is how many bytes this process has outside the heap.
func Mapped() int64 { return mapped.Load() }

// RoundToPages is the memory that n bytes take.
func RoundToPages(n int) int { return (n + os.Getpagesize() - 1) &^ (os.Getpagesize() - 1) }

// OffHeap is a slice that is valid until Free. T must hold no pointer.
type OffHeap[T any] struct {
	Items []T
	pages []byte
}

// MakeOffHeap returns n zero items, for a caller that is about to fill them. n must not be 0.
func MakeOffHeap[T any](n int) OffHeap[T] { return mapBlock[T](n, populate) }

func mapBlock[T any](n, flags int) OffHeap[T] {
	pages, err := mapPages(n*int(unsafe.Sizeof(*new(T))), flags)
	if err != nil {
		return OffHeap[T]{Items: make([]T, n)}
	}
	mapped.Add(int64(RoundToPages(len(pages))))
	return OffHeap[T]{Items: unsafe.Slice((*T)(unsafe.Pointer(&pages[0])), n), pages: pages}
}

// Free gives the memory back at once, and leaves b empty.
func (b *OffHeap[T]) Free() {
	if b.pages != nil {
		mapped.Add(-int64(RoundToPages(len(b.pages))))
		unmapPages(b.pages)
	}
	*b = OffHeap[T]{}
}

// OffHeapSlice returns n zero items, which are valid only while owner is reachable. T must hold no pointer, and n must not be 0.
func OffHeapSlice[T, O any](owner *O, n int) []T {
	b := mapBlock[T](n, 0)
	preferHugePages(b.pages)
	runtime.AddCleanup(owner, func(b OffHeap[T]) { b.Free() }, b)
	return b.Items
}

// Discard gives back the whole pages within items, which are still valid afterwards, but may be zero. T must hold no pointer.
func Discard[T any](items []T) {
	start := unsafe.Pointer(unsafe.SliceData(items))
	all := unsafe.Slice((*byte)(start), len(items)*int(unsafe.Sizeof(*new(T))))
	all = all[min(RoundToPages(int(uintptr(start)))-int(uintptr(start)), len(all)):]
	if whole := len(all) &^ (os.Getpagesize() - 1); whole > 0 {
		discardPages(all[:whole])
	}
}
