// Package offheap allocates memory that the garbage collector does not count. It lets the heap
// grow to twice what is in use, and so would double the memory of a window.
//
// Where the system maps no more pages, they come from the heap.
package offheap

import (
	"os"
	"runtime"
	"sync/atomic"
	"unsafe"
)

var mapped atomic.Int64

// Mapped is how many bytes this process has outside the heap.
func Mapped() int64 { return mapped.Load() }

// Round is the memory that n bytes take.
func Round(n int) int { return (n + os.Getpagesize() - 1) &^ (os.Getpagesize() - 1) }

// Block is a slice that is valid until Free. T must hold no pointer.
type Block[T any] struct {
	Items []T
	pages []byte
}

// Make returns n zero items, for a caller that is about to fill them. n must not be 0.
func Make[T any](n int) Block[T] { return mapBlock[T](n, populate) }

func mapBlock[T any](n, flags int) Block[T] {
	pages, err := mapPages(n*int(unsafe.Sizeof(*new(T))), flags)
	if err != nil {
		return Block[T]{Items: make([]T, n)}
	}
	mapped.Add(int64(Round(len(pages))))
	return Block[T]{Items: unsafe.Slice((*T)(unsafe.Pointer(&pages[0])), n), pages: pages}
}

// Free gives the memory back at once, and leaves b empty.
func (b *Block[T]) Free() {
	if b.pages != nil {
		mapped.Add(-int64(Round(len(b.pages))))
		unmapPages(b.pages)
	}
	*b = Block[T]{}
}

// Slice returns n zero items, which are valid only while owner is reachable. T must hold no pointer, and n must not be 0.
func Slice[T, O any](owner *O, n int) []T {
	b := mapBlock[T](n, 0)
	preferHugePages(b.pages)
	runtime.AddCleanup(owner, func(b Block[T]) { b.Free() }, b)
	return b.Items
}
