//go:build unix

package memory

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// mapPages does not use unix.Mmap, which holds one lock for the whole process while the kernel unmaps.
func mapPages(size, flags int) ([]byte, error) {
	start, err := unix.MmapPtr(-1, 0, nil, uintptr(size), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE|flags)
	if err != nil {
		return nil, err
	}
	return unsafe.Slice((*byte)(start), size), nil
}

// unmapPages fails only if the hole would pass the system's limit on mappings. Then the pages, at least, go back.
func unmapPages(pages []byte) {
	if unix.MunmapPtr(unsafe.Pointer(&pages[0]), uintptr(len(pages))) != nil {
		discardPages(pages)
	}
}

func discardPages(pages []byte) { _ = unix.Madvise(pages, unix.MADV_DONTNEED) } // it is only advice
