package source

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"sync/atomic"
)

// A job reads all its files at once, and may have many more than a process can hold open.
const (
	// maxHeld files stay open. The others are opened for each read, maxBrief at a time.
	maxHeld  = 64
	maxBrief = 8
)

var errFileChanged = errors.New("the file changed while it was being read")

// fileOpener keeps to those limits. It is safe for concurrent use.
type fileOpener struct {
	held  atomic.Int64
	brief chan struct{}
}

// open opens a file, FIFO or device, and returns its size, or -1 if it has none.
func (o *fileOpener) open(ctx context.Context, path string) (io.ReadCloser, int64, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, 0, err
	}
	if !info.Mode().IsRegular() {
		pipe, err := openPipe(ctx, path)
		return pipe, -1, err
	}
	f := &file{opener: o, path: path, opened: info}
	if o.held.Add(1) > maxHeld {
		o.held.Add(-1)
		return f, info.Size(), nil
	}
	if f.held, err = os.Open(path); err != nil {
		o.held.Add(-1)
		return nil, 0, err
	}
	// The path may lead to another file by now.
	if f.opened, err = f.held.Stat(); err != nil {
		return nil, 0, errors.Join(err, f.Close())
	}
	return f, f.opened.Size(), nil
}

// file is a regular file whose end counts only if nothing wrote to it meanwhile.
type file struct {
	opener *fileOpener
	path   string
	opened fs.FileInfo
	held   *os.File // nil if it is opened for each read
	offset int64
}

func (f *file) Read(p []byte) (int, error) {
	from := f.held
	if from == nil {
		f.opener.brief <- struct{}{}
		defer func() { <-f.opener.brief }()
		var err error
		if from, err = os.Open(f.path); err != nil {
			return 0, withoutPath(err)
		}
		defer from.Close()
	}
	n, err := from.ReadAt(p, f.offset)
	f.offset += int64(n)
	if isEnd(err) || err == nil && f.held == nil {
		if changed := f.check(from); changed != nil {
			return n, changed
		}
	}
	return n, withoutPath(err)
}

func (f *file) check(from *os.File) error {
	now, err := from.Stat()
	if err != nil {
		return withoutPath(err)
	}
	if !isUnchanged(f.opened, now) {
		return errFileChanged
	}
	return nil
}

// isUnchanged reports whether two descriptions are of one file, with the same size and time.
func isUnchanged(before, now fs.FileInfo) bool {
	return os.SameFile(before, now) && now.Size() == before.Size() && now.ModTime().Equal(before.ModTime())
}

// Skip moves on by n bytes.
func (f *file) Skip(n int64) bool {
	f.offset += n
	return true
}

func (f *file) Close() error {
	if f.held == nil {
		return nil
	}
	defer f.opener.held.Add(-1)
	return f.held.Close()
}
