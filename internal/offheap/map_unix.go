//go:build unix

package offheap

import "golang.org/x/sys/unix"

func mapPages(size, flags int) ([]byte, error) {
	return unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE|flags)
}

// unmapPages fails only if the hole would pass the system's limit on mappings. Then the pages, at least, go back.
func unmapPages(pages []byte) {
	if unix.Munmap(pages) != nil {
		_ = unix.Madvise(pages, unix.MADV_DONTNEED)
	}
}
