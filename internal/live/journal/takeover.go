package journal

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/gofrs/flock"
)

// TakeOver is for a path that has no journal. It moves one there from the same directory: the first whose name matches
// a pattern, and that nobody has open. It returns that journal's old path, or nothing.
func TakeOver(path string, patterns ...string) (from string) {
	if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
		return ""
	}
	parent := filepath.Dir(path)
	for _, pattern := range patterns {
		// A folder that has no identity yet belongs to a collector which is about to lock it.
		found, _ := fs.Glob(os.DirFS(parent), pattern+"/"+identityName) // the patterns are our own
		for _, identity := range found {
			from = filepath.Join(parent, filepath.Dir(identity))
			if moveIfIdle(from, path) {
				return from
			}
		}
	}
	return ""
}

func moveIfIdle(from, to string) bool {
	lock := flock.New(filepath.Join(from, "lock"))
	defer lock.Close()
	isIdle, _ := lock.TryLock() // one that cannot be locked stays where it is
	return isIdle && os.Rename(from, to) == nil
}
