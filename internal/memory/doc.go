// Package memory has a live node's account of memory, and allocates outside Go's heap.
//
// The garbage collector lets the heap grow to twice what is in use, which would double the memory of a window.
// It does not count what lies outside. Where the system maps no more pages, they come from the heap after all.
package memory
