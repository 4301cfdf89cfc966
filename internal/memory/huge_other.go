//go:build !linux

package memory

const populate = 0

// preferHugePages does nothing here.
func preferHugePages([]byte) {}
