package source

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"sync/atomic"
)

// Reader yields a source's unpacked bytes. Read returns io.EOF only at the true end, once
// every check has passed; no other error wraps io.EOF or io.ErrUnexpectedEOF, and every error
// is final. Read and Close are for one goroutine: to interrupt a Read, cancel Open's context.
type Reader struct {
	ctx      context.Context
	stored   storedReader
	unpacked io.Reader // &stored itself for a plain source
	releases []func()  // free the decompressors
	bytes    int       // about what they take
	closed   bool
	err      error
}

// Read fills p straight from the file or socket, unless the source is compressed or is being
// read in ranges.
func (r *Reader) Read(p []byte) (int, error) {
	if r.err == nil && r.ctx.Err() != nil {
		r.err = r.explain(r.ctx.Err())
	}
	if r.err != nil || len(p) == 0 {
		return 0, r.err
	}
	n, err := r.unpacked.Read(p)
	if isEnd(err) && r.stored.err == nil {
		r.err = io.EOF
	} else if err != nil {
		r.err = r.explain(err)
	}
	return n, r.err
}

// Skip passes over the next n bytes. It does not read them if the source is not packed, and lets it seek.
func (r *Reader) Skip(n int64) error {
	if s, ok := r.stored.body.(interface{ Skip(int64) bool }); ok && r.unpacked == &r.stored && s.Skip(n) {
		return nil
	}
	_, err := io.CopyN(io.Discard, r, n)
	return err
}

// File describes the source as it was opened, or is nil unless it is a regular file.
func (r *Reader) File() fs.FileInfo {
	if f, ok := r.stored.body.(*file); ok {
		return f.opened
	}
	return nil
}

// IsStill reports whether the source is, at this moment, the file that an earlier Reader described.
func (r *Reader) IsStill(earlier fs.FileInfo) bool {
	f, ok := r.stored.body.(*file)
	if !ok || !isUnchanged(earlier, f.opened) {
		return false
	}
	now, err := os.Stat(f.path)
	return err == nil && isUnchanged(earlier, now)
}

// Progress returns how many of the source's bytes, as stored, have been read, and how many
// there are, or -1 if that is unknown. Any goroutine may call it.
func (r *Reader) Progress() (read, total int64) { return r.stored.read.Load(), r.stored.size }

// Bytes is about how much memory it takes to unpack the source.
func (r *Reader) Bytes() int { return r.bytes }

// unpackAtOnce gives up the decompressors if all their output takes less memory than they do.
func (r *Reader) unpackAtOnce() {
	var text bytes.Buffer
	_, _ = io.CopyN(&text, r, int64(min(r.bytes, maxAtOnce))) // r.err tells more
	switch {
	case r.err == nil:
		r.unpacked = io.MultiReader(&text, r.unpacked)
		r.bytes += text.Cap()
	case isEnd(r.err):
		r.release()
		r.unpacked = bytes.NewReader(bytes.Clone(text.Bytes()))
		r.bytes = text.Len()
		r.err = nil
	}
}

func (r *Reader) release() {
	for _, release := range r.releases {
		release()
	}
	r.releases = nil
}

// Close frees the source, and leaves standard input open. Later calls do nothing.
func (r *Reader) Close() error {
	if r.closed {
		return nil
	}
	r.closed = true
	r.err = fs.ErrClosed
	r.release()
	return r.stored.body.Close()
}

// explain returns the root cause of a failure, in a form that nobody can take for the end.
func (r *Reader) explain(err error) error {
	if cause := context.Cause(r.ctx); cause != nil {
		err = cause
	} else if r.stored.err != nil {
		err = r.stored.err // whatever a decompressor made of it
	}
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return errors.New(err.Error())
	}
	return err
}

// isEnd reports whether err is io.EOF itself. An error that only wraps it is a failure.
func isEnd(err error) bool {
	return err == io.EOF //nolint:errorlint // wrapped errors must not match
}

// storedReader counts a source's bytes before any unpacking, and remembers why they stopped.
type storedReader struct {
	body io.ReadCloser
	size int64
	read atomic.Int64
	err  error // never io.EOF
}

func (s *storedReader) Read(p []byte) (int, error) {
	if s.err != nil {
		return 0, s.err
	}
	n, err := s.body.Read(p)
	s.read.Add(int64(n))
	if err != nil && !isEnd(err) {
		s.err = err
	}
	return n, err
}
