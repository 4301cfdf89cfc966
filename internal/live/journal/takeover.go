package journal

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/gofrs/flock"
)

// labelPrefix begins the name of an empty file, which says what settings the journal was last used with.
const labelPrefix = "settings-"

// Label replaces the directory's label.
func (d *Directory) Label(label string) error {
	earlier, err := fs.Glob(os.DirFS(d.Path()), labelPrefix+"*")
	for _, name := range earlier {
		err = errors.Join(err, os.Remove(d.pathOf(name)))
	}
	return errors.Join(err, os.WriteFile(d.pathOf(labelPrefix+label), nil, 0o600))
}

// TakeOver is for a path that has no journal. It moves one there from the same directory: the first whose name matches
// the pattern, that has the label, and that nobody has open. It returns that journal's old path, or nothing.
func TakeOver(path, pattern, label string) (from string) {
	if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
		return ""
	}
	parent := filepath.Dir(path)
	labels, _ := fs.Glob(os.DirFS(parent), pattern+"/"+labelPrefix+label) // the pattern is our own
	for _, name := range labels {
		from = filepath.Join(parent, filepath.Dir(name))
		if moveIfIdle(from, path) {
			return from
		}
	}
	return ""
}

func moveIfIdle(from, to string) bool {
	lock := flock.New(filepath.Join(from, lockName))
	defer lock.Close()
	isIdle, _ := lock.TryLock() // one that stays where it is will be among the Abandoned
	return isIdle && os.Rename(from, to) == nil
}
