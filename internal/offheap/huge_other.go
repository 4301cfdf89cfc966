//go:build !linux

package offheap

const populate = 0

// preferHugePages does nothing here.
func preferHugePages([]byte) {}
