package block

import "golang.org/x/sys/unix"

// preferHugePages saves TLB misses, since blocks cycle through far more memory
// than the TLB covers. It is advice: a refusal changes nothing else.
func preferHugePages(slab []byte) { _ = unix.Madvise(slab, unix.MADV_HUGEPAGE) }
