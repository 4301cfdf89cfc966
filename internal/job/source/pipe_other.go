//go:build !linux

package source

import (
	"context"
	"io"
	"os"
)

// openPipe reads a FIFO or device without waiting for a writer.
func openPipe(ctx context.Context, path string) (io.ReadCloser, error) {
	return relay(ctx, func() (io.ReadCloser, error) { return os.Open(path) }), nil
}

// borrowPipe reads f, and leaves it open.
func borrowPipe(ctx context.Context, f *os.File) (io.ReadCloser, error) {
	return relay(ctx, func() (io.ReadCloser, error) { return io.NopCloser(f), nil }), nil
}

// relay leaves the blocking calls to a goroutine, as these systems cannot reliably poll a
// FIFO or terminal. After cancellation the goroutine stays until its call returns.
func relay(ctx context.Context, open func() (io.ReadCloser, error)) io.ReadCloser {
	r, w := io.Pipe()
	unhook := context.AfterFunc(ctx, func() { w.CloseWithError(ctx.Err()) })
	go func() {
		defer unhook()
		f, err := open()
		if err == nil {
			defer f.Close()
			_, err = io.Copy(w, f)
		}
		w.CloseWithError(withoutPath(err))
	}()
	return r
}
