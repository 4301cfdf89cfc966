// Package journaltest has a disk in memory, which can be made to fail.
package journaltest

import (
	"bytes"
	"io/fs"
	"syscall"

	"github.com/tailbatch/tailbatch/internal/live/journal"
)

// Disk is a journal.Disk for one goroutine. The zero value is empty, sound and without limit.
type Disk struct {
	// Capacity, if it is not 0, bounds the bytes of the files. The disk does not tell of that, as with a quota, unless it TellsFree.
	Capacity  int
	TellsFree bool
	// Err, if set, is what every call returns.
	Err error
	// While it Hangs, calls return journal.ErrHangs, as a journal's own wait for them would.
	Hangs bool
	// CrashAt, if it is not 0, counts down the calls that change a file. The last panics with a Crash, after half of a write.
	CrashAt int
	Files   map[string]*File
}

// Crash is what a Disk panics with.
type Crash struct{}

// File is one of a Disk's. It stays readable after it has been removed.
type File struct {
	Data []byte
	// Synced is how many of the bytes would outlast a power cut.
	Synced int

	disk *Disk
}

// Size is the bytes of all the files.
func (d *Disk) Size() (size int) {
	for _, f := range d.Files {
		size += len(f.Data)
	}
	return size
}

// Fill leaves no room but what deleting files would make.
func (d *Disk) Fill() { d.Capacity = max(d.Size(), 1) }

// Clone returns a sound disk with the same files.
func (d *Disk) Clone() *Disk {
	clone := new(Disk)
	clone.Restore(d)
	return clone
}

// Restore gives d copies of another's files, in place of its own.
func (d *Disk) Restore(from *Disk) {
	d.Files = map[string]*File{}
	for name, f := range from.Files {
		d.Files[name] = &File{Data: bytes.Clone(f.Data), Synced: f.Synced, disk: d}
	}
}

func (d *Disk) failure() error {
	if d.Hangs {
		return journal.ErrHangs
	}
	return d.Err
}

// change comes before each. If the disk crashes, it calls partly first.
func (d *Disk) change(partly func()) error {
	if err := d.failure(); err != nil || d.CrashAt == 0 {
		return err
	}
	d.CrashAt--
	if d.CrashAt == 0 {
		partly()
		panic(Crash{})
	}
	return nil
}

// List implements journal.Disk.
func (d *Disk) List() (map[string]int64, error) {
	sizes := map[string]int64{}
	for name, f := range d.Files {
		sizes[name] = int64(len(f.Data))
	}
	return sizes, d.failure()
}

// Create implements journal.Disk.
func (d *Disk) Create(name string) (journal.File, error) {
	if err := d.change(func() {}); err != nil {
		return nil, err
	}
	if d.Files == nil {
		d.Files = map[string]*File{}
	}
	d.Files[name] = &File{disk: d}
	return d.Files[name], nil
}

// Open implements journal.Disk.
func (d *Disk) Open(name string) (journal.File, error) {
	if err := d.failure(); err != nil {
		return nil, err
	}
	if d.Files[name] == nil {
		return nil, fs.ErrNotExist
	}
	return d.Files[name], nil
}

// Rename implements journal.Disk.
func (d *Disk) Rename(from, to string) error {
	f := d.Files[from]
	if err := d.Remove(from); err != nil {
		return err
	}
	d.Files[to] = f
	return nil
}

// Remove implements journal.Disk.
func (d *Disk) Remove(name string) error {
	if err := d.change(func() {}); err != nil {
		return err
	}
	if d.Files[name] == nil {
		return fs.ErrNotExist
	}
	delete(d.Files, name)
	return nil
}

// Sync implements journal.Disk.
func (d *Disk) Sync() error { return d.failure() }

// Free implements journal.Disk.
func (d *Disk) Free() (int64, error) {
	if d.TellsFree {
		return int64(max(d.Capacity-d.Size(), 0)), d.failure()
	}
	return 1 << 50, d.failure()
}

// Close implements journal.Disk.
func (*Disk) Close() error { return nil }

// ReadAt implements journal.File.
func (f *File) ReadAt(into []byte, offset int64) (int, error) {
	if err := f.disk.failure(); err != nil {
		return 0, err
	}
	return bytes.NewReader(f.Data).ReadAt(into, offset)
}

// WriteAt implements journal.File. On a full disk it writes what fits.
func (f *File) WriteAt(data []byte, offset int64) (int, error) {
	write := func(some []byte) int {
		f.Data = append(f.Data, make([]byte, max(int(offset)+len(some)-len(f.Data), 0))...)
		return copy(f.Data[offset:], some)
	}
	if err := f.disk.change(func() { write(data[:len(data)/2]) }); err != nil {
		return 0, err
	}
	if f.disk.Capacity == 0 {
		return write(data), nil
	}
	if fits := max(len(f.Data)-int(offset), 0) + max(f.disk.Capacity-f.disk.Size(), 0); fits < len(data) {
		return write(data[:fits]), syscall.ENOSPC
	}
	return write(data), nil
}

// Truncate implements journal.File.
func (f *File) Truncate(size int64) error {
	err := f.disk.change(func() {})
	if err == nil {
		f.Data = f.Data[:min(int(size), len(f.Data))]
		f.Synced = min(f.Synced, len(f.Data))
	}
	return err
}

// Sync implements journal.File.
func (f *File) Sync() error {
	err := f.disk.failure()
	if err == nil {
		f.Synced = len(f.Data)
	}
	return err
}

// Close implements journal.File.
func (*File) Close() error { return nil }
