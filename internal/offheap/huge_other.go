//go:build !linux

package offheap

// PreferHugePages does nothing here.
func PreferHugePages([]byte) {}
