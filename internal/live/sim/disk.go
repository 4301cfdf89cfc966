package sim

import (
	"io"
	"io/fs"
	"syscall"
)

// Disk is a recall.Disk in memory. The zero value is empty and sound.
type Disk struct {
	// Full refuses whatever would make a file longer. While it Hangs, the node gives it nothing to do. A Missing one cannot be opened.
	Full, Hangs, Missing bool
	Files                map[string][]byte
}

// Open implements recall.Disk.
func (d *Disk) Open() (map[string]int64, error) {
	if d.Missing {
		return nil, fs.ErrNotExist
	}
	sizes := map[string]int64{}
	for name, data := range d.Files {
		sizes[name] = int64(len(data))
	}
	return sizes, nil
}

// WriteAt implements recall.Disk.
func (d *Disk) WriteAt(name string, data []byte, offset int64) error {
	file, found := d.Files[name]
	more := int(offset) + len(data) - len(file)
	switch {
	case !found && offset > 0:
		return fs.ErrNotExist
	case more > 0 && d.Full:
		return syscall.ENOSPC
	case offset == 0:
		file, more = nil, len(data)
	}
	if d.Files == nil {
		d.Files = map[string][]byte{}
	}
	d.Files[name] = append(file, make([]byte, max(more, 0))...)
	copy(d.Files[name][offset:], data)
	return nil
}

// ReadAt implements recall.Disk.
func (d *Disk) ReadAt(name string, into []byte, offset int64) error {
	file, found := d.Files[name]
	switch {
	case !found:
		return fs.ErrNotExist
	case int(offset)+len(into) > len(file):
		return io.EOF
	}
	copy(into, file[offset:])
	return nil
}

// Remove implements recall.Disk.
func (d *Disk) Remove(name string) error {
	delete(d.Files, name)
	return nil
}

// Close implements recall.Disk.
func (*Disk) Close() error { return nil }
