//go:build !linux

package offheap

const populate = 0

// PreferHugePages does nothing here.
func PreferHugePages([]byte) {}
