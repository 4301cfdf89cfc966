package memory

import "golang.org/x/sys/unix"

const (
	hugePage = 2 << 20
	// populate maps every page in one call, instead of a fault for each.
	populate = unix.MAP_POPULATE
)

// preferHugePages saves page faults and TLB misses. It is only advice.
func preferHugePages(b []byte) {
	if len(b) >= hugePage {
		_ = unix.Madvise(b, unix.MADV_HUGEPAGE)
	}
}
