package journal

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"time"

	"github.com/gofrs/flock"
	"github.com/shirou/gopsutil/v4/disk"
)

// Disk is a flat folder of files. It is safe for concurrent use, and its errors are those of package os.
type Disk interface {
	// List gives the size of each file.
	List() (map[string]int64, error)
	// Create empties a file that is there already.
	Create(name string) (File, error)
	Open(name string) (File, error)
	Rename(from, to string) error
	Remove(name string) error
	// Sync makes the files' names outlast a power cut.
	Sync() error
	// Free is how many more bytes the file system would take.
	Free() (int64, error)
	Close() error
}

// File is an open file of a Disk.
type File interface {
	io.ReaderAt
	io.WriterAt
	io.Closer
	Truncate(size int64) error
	Sync() error
}

// ErrInUse is why a second process cannot have a directory.
var ErrInUse = errors.New("another collector is using it")

// Directory is a Disk that only its owner can read, and only one process can use.
type Directory struct {
	mu   sync.Mutex
	path string
	lock *flock.Flock
}

// OpenDirectory creates the directory if it is missing.
func OpenDirectory(path string) (*Directory, error) {
	d := &Directory{path: path}
	return d, d.claim()
}

// lockName is the file that a collector locks while it has the directory open.
const lockName = "lock"

func (d *Directory) claim() error {
	if err := os.MkdirAll(d.Path(), 0o700); err != nil {
		return err
	}
	lock := flock.New(d.pathOf(lockName))
	// Another collector that starts may be looking at whether this directory is abandoned.
	ctx, cancel := context.WithTimeout(context.Background(), 500*time.Millisecond)
	defer cancel()
	if _, err := lock.TryLockContext(ctx, 10*time.Millisecond); errors.Is(err, context.DeadlineExceeded) {
		return ErrInUse
	} else if err != nil {
		return err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.lock != nil {
		_ = d.lock.Close() // its file has been deleted
	}
	d.lock = lock
	return nil
}

// Abandoned lists the directories whose paths begin with prefix, that have owed files or open segments, and that nobody has open.
func Abandoned(prefix string) (paths []string) {
	entries, _ := os.ReadDir(filepath.Dir(prefix)) // this is only advice
	for _, entry := range entries {
		d := &Directory{path: filepath.Join(filepath.Dir(prefix), entry.Name())}
		if !strings.HasPrefix(d.path, prefix) {
			continue
		}
		owed, _ := fs.Glob(os.DirFS(d.path), "*"+owedSuffix)
		open, _ := fs.Glob(os.DirFS(d.path), "*"+openSuffix)
		if len(owed)+len(open) == 0 {
			continue
		}
		lock := flock.New(d.pathOf(lockName))
		if locked, _ := lock.TryRLock(); locked {
			paths = append(paths, d.path)
		}
		_ = lock.Close() // it was not written
	}
	return paths
}

// Path is where the directory is now.
func (d *Directory) Path() string {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.path
}

func (d *Directory) pathOf(name string) string { return filepath.Join(d.Path(), name) }

// Move renames the directory. It fails if there is one with files at the new path.
func (d *Directory) Move(to string) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if err := os.Rename(d.path, to); err != nil {
		return err
	}
	d.path = to
	return nil
}

// List implements Disk.
func (d *Directory) List() (map[string]int64, error) {
	entries, err := os.ReadDir(d.Path())
	sizes := map[string]int64{}
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && info.Mode().IsRegular() {
			sizes[entry.Name()] = info.Size()
		}
	}
	return sizes, err
}

// Create implements Disk. If someone has cleared the directory, it claims that again.
func (d *Directory) Create(name string) (File, error) {
	if _, err := os.Stat(d.pathOf(lockName)); errors.Is(err, fs.ErrNotExist) {
		if err := d.claim(); err != nil {
			return nil, fmt.Errorf("%s: %w", d.Path(), err)
		}
	}
	return os.OpenFile(d.pathOf(name), os.O_RDWR|os.O_CREATE|os.O_TRUNC, 0o600)
}

// Open implements Disk.
func (d *Directory) Open(name string) (File, error) { return os.Open(d.pathOf(name)) }

// Rename implements Disk.
func (d *Directory) Rename(from, to string) error { return os.Rename(d.pathOf(from), d.pathOf(to)) }

// Remove implements Disk.
func (d *Directory) Remove(name string) error { return os.Remove(d.pathOf(name)) }

// Sync implements Disk.
func (d *Directory) Sync() error {
	if runtime.GOOS == "windows" { // it cannot sync a directory
		return nil
	}
	dir, err := os.Open(d.Path())
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

// Free implements Disk.
func (d *Directory) Free() (int64, error) {
	usage, err := disk.Usage(d.Path())
	if err != nil {
		return 0, err
	}
	if usage.Total == 0 {
		return 0, errors.ErrUnsupported // some network file systems report nothing
	}
	return int64(usage.Free), nil
}

// Close implements Disk.
func (d *Directory) Close() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.lock.Close()
}
