package bench

import (
	"errors"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"

	"github.com/tailbatch/tailbatch/internal/lab/testbed"
)

// evict takes files out of the page cache. It leaves out those that have gone meanwhile.
func evict(paths []string) {
	for _, path := range paths {
		file, err := os.Open(path)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		testbed.Check(err)
		testbed.Check(errors.Join(file.Sync(), unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED), file.Close()))
	}
}
