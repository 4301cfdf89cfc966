// Package offheap allocates bytes that the garbage collector does not count. It lets the heap
// grow to twice what is in use, and so would double the memory of a window.
package offheap

import "runtime"

// Bytes returns n zero bytes, which are valid only while owner is reachable. Where the system
// maps no more pages, they come from the heap.
func Bytes[T any](owner *T, n int) []byte {
	mapped, err := mapPages(n)
	if err != nil {
		return make([]byte, n)
	}
	PreferHugePages(mapped)
	runtime.AddCleanup(owner, unmapPages, mapped)
	return mapped
}
