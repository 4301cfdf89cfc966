package recall

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/gofrs/flock"
)

// Disk is a flat folder of files. Its errors are those of package os.
type Disk interface {
	// Open comes first, and is called again until it succeeds. It returns each file's size.
	Open() (map[string]int64, error)
	// WriteAt creates the file if the offset is 0.
	WriteAt(name string, data []byte, offset int64) error
	ReadAt(name string, into []byte, offset int64) error
	Remove(name string) error
	Close() error
}

// Directory is a Disk that only its owner can read, and only one processor use. It keeps no file open, so their number costs nothing.
type Directory struct {
	Path string
	lock *flock.Flock
}

// Open implements Disk.
func (d *Directory) Open() (map[string]int64, error) {
	if err := os.MkdirAll(d.Path, 0o700); err != nil {
		return nil, err
	}
	if d.lock == nil {
		d.lock = flock.New(filepath.Join(d.Path, "lock"))
	}
	if locked, err := d.lock.TryLock(); err != nil {
		return nil, err
	} else if !locked {
		return nil, fmt.Errorf("another processor uses %s; give each a recall::directory of its own", d.Path)
	}
	entries, err := os.ReadDir(d.Path)
	sizes := map[string]int64{}
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && info.Mode().IsRegular() {
			sizes[entry.Name()] = info.Size()
		}
	}
	return sizes, err
}

// WriteAt implements Disk.
func (d *Directory) WriteAt(name string, data []byte, offset int64) error {
	flags := os.O_WRONLY
	if offset == 0 {
		flags |= os.O_CREATE | os.O_TRUNC
		if err := os.MkdirAll(d.Path, 0o700); err != nil { // someone may have cleared it
			return err
		}
	}
	f, err := os.OpenFile(filepath.Join(d.Path, name), flags, 0o600)
	if err != nil {
		return err
	}
	_, err = f.WriteAt(data, offset)
	return errors.Join(err, f.Close())
}

// ReadAt implements Disk.
func (d *Directory) ReadAt(name string, into []byte, offset int64) error {
	f, err := os.Open(filepath.Join(d.Path, name))
	if err != nil {
		return err
	}
	defer f.Close()
	_, err = f.ReadAt(into, offset)
	return err
}

// Remove implements Disk.
func (d *Directory) Remove(name string) error { return os.Remove(filepath.Join(d.Path, name)) }

// Close implements Disk.
func (d *Directory) Close() error {
	if d.lock == nil {
		return nil
	}
	return d.lock.Close()
}
