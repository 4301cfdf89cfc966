package otlpraw

import (
	"errors"
	"io"
	"math/bits"
	"net/http"
	"sync"

	"github.com/klauspost/compress/zstd"

	"github.com/tailbatch/tailbatch/internal/live/engine"
)

const (
	// firstBuffer is all that a sender costs who sends nothing. One who stalls later holds at most four times what was sent.
	firstBuffer = 64 << 10
	// Buffers come in powers of two. One that is larger than these is garbage at once.
	smallestPooled, largestPooled = 4 << 10, 1 << 20
)

// buffers are by the length of their size in bits. They are not cleared, since only what was read into one is ever looked at.
var buffers [24]sync.Pool

// body is a request's bytes, in a buffer that has been reserved.
type body struct {
	memory *engine.Reservation
	data   []byte
}

// bufferSize is that of a buffer for so many bytes.
func bufferSize(bytes int) int {
	if bytes > largestPooled {
		return bytes
	}
	return max(1<<bits.Len(uint(max(bytes, 1)-1)), smallestPooled)
}

// newBuffer returns an empty one of a bufferSize.
func newBuffer(size int) []byte {
	if size <= largestPooled {
		if pooled, ok := buffers[bits.Len(uint(size))].Get().(*[]byte); ok {
			return (*pooled)[:0]
		}
	}
	return make([]byte, 0, size)
}

func reuse(buffer []byte) {
	if size := cap(buffer); size <= largestPooled && size == bufferSize(size) {
		buffers[bits.Len(uint(size))].Put(&buffer)
	}
}

// grow moves the bytes to a buffer with room for that many.
func (b *body) grow(bytes int) error {
	err := b.memory.Grow(bufferSize(bytes))
	if err == nil {
		data := append(newBuffer(bufferSize(bytes)), b.data...)
		b.free()
		b.data = data
	}
	return err
}

func (b *body) free() {
	reuse(b.data)
	b.memory.Shrink(cap(b.data))
	b.data = nil
}

func nextSize(size int) int {
	if size >= 1<<20 {
		return 2 * size
	}
	return max(4*size, firstBuffer)
}

// readFrom reads to the end, or returns a refusal. length is negative if it is not known.
func (b *body) readFrom(r io.Reader, length int64, limit sizeLimit) error {
	if length > int64(limit.bytes) {
		return limit.exceeded
	}
	most := limit.bytes
	if length >= 0 {
		most = int(length)
	}
	for next := 0; ; {
		if len(b.data) >= next {
			next = len(b.data) + firstBuffer
			b.memory.Progress()
		}
		if len(b.data) == cap(b.data) {
			if len(b.data) > most { // a middleware has changed the body, and not its length
				most = limit.bytes
			}
			// The one byte more is room to be told that it ends.
			if err := b.grow(min(nextSize(cap(b.data)), most+1)); err != nil {
				return err
			}
			b.memory.Progress() // any wait was not the sender's doing
		}
		n, err := r.Read(b.data[len(b.data):cap(b.data)])
		b.data = b.data[:len(b.data)+n]
		switch {
		case len(b.data) > limit.bytes:
			return limit.exceeded
		case err == nil:
		case errors.Is(err, io.EOF):
			return nil
		case errors.As(err, new(*http.MaxBytesError)), errors.Is(err, zstd.ErrWindowSizeExceeded), errors.Is(err, zstd.ErrDecoderSizeExceeded):
			return limit.exceeded
		default:
			return notUnpacked(err.Error())
		}
	}
}
