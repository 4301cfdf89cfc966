package offheap

import "golang.org/x/sys/unix"

const hugePage = 2 << 20

// PreferHugePages saves page faults and TLB misses. It is only advice.
func PreferHugePages(b []byte) {
	if len(b) >= hugePage {
		_ = unix.Madvise(b, unix.MADV_HUGEPAGE)
	}
}
