package source

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
)

var errFileChanged = errors.New("the file changed while it was being read")

// openPath opens a file, FIFO or device, and returns its size, or -1 if it has none.
func openPath(ctx context.Context, path string) (io.ReadCloser, int64, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, 0, err
	}
	if !info.Mode().IsRegular() {
		pipe, err := openPipe(ctx, path)
		return pipe, -1, err
	}
	f, err := os.Open(path)
	if err != nil {
		return nil, 0, err
	}
	// The path may lead to another file by now.
	if info, err = f.Stat(); err != nil {
		return nil, 0, errors.Join(err, f.Close())
	}
	return &file{f: f, opened: info}, info.Size(), nil
}

// file is a regular file whose end counts only if nothing wrote to it meanwhile.
type file struct {
	f      *os.File
	opened fs.FileInfo
}

func (f *file) Read(p []byte) (int, error) {
	n, err := f.f.Read(p)
	if !isEnd(err) {
		return n, withoutPath(err)
	}
	now, err := f.f.Stat()
	if err != nil {
		return n, withoutPath(err)
	}
	if now.Size() != f.opened.Size() || !now.ModTime().Equal(f.opened.ModTime()) {
		return n, errFileChanged
	}
	return n, io.EOF
}

func (f *file) Close() error { return f.f.Close() }
