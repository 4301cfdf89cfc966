package otlp

import (
	"bytes"
	"errors"
	"sync"

	"github.com/klauspost/compress/s2"
)

const (
	// MaxPartBytes is where Split splits, since a whole part is unpacked for one kept span.
	MaxPartBytes = 512 << 10
	// mostUnpackedBytes is above the largest request that a receiver can be set to take.
	mostUnpackedBytes = 1 << 30
)

var scratch = sync.Pool{New: func() any { return new([]byte) }}

// borrowBuffer lends a buffer to use, which returns it, maybe grown.
func borrowBuffer(use func([]byte) []byte) {
	buffer := scratch.Get().(*[]byte)
	*buffer = use((*buffer)[:cap(*buffer)])
	if cap(*buffer) <= 4*MaxPartBytes {
		scratch.Put(buffer)
	}
}

// UseCompressed calls use with data as an S2 block, which is valid only during the call.
func UseCompressed(data []byte, use func(packed []byte)) {
	borrowBuffer(func(buffer []byte) []byte {
		buffer = s2.Encode(buffer, data)
		use(buffer)
		return buffer
	})
}

// Compress returns an S2 block of just the right size.
func Compress(data []byte) (packed []byte) {
	UseCompressed(data, func(borrowed []byte) { packed = bytes.Clone(borrowed) })
	return packed
}

// Decompress undoes Compress. It uses the buffer, which may be nil, if that is large enough.
func Decompress(buffer, packed []byte) ([]byte, error) {
	if size, err := s2.DecodedLen(packed); err != nil || size > mostUnpackedBytes {
		return nil, errors.Join(err, s2.ErrCorrupt)
	}
	return s2.Decode(buffer, packed)
}

// UseDecompressed calls use with what Compress was given, which is valid only during the call.
func UseDecompressed(packed []byte, use func(data []byte)) (err error) {
	borrowBuffer(func(buffer []byte) []byte {
		if buffer, err = Decompress(buffer, packed); err == nil {
			use(buffer)
		}
		return buffer
	})
	return err
}

// Split calls each with parts of data, in order, and with how many spans each has. A part is over MaxPartBytes
// only if it has one span, or if splitting it would add much, by repeating a large resource or scope.
func Split(data []byte, spans int, each func(part []byte, spans int)) {
	if half := spans / 2; len(data) > MaxPartBytes && half > 0 {
		room := len(data) * 5 / 8
		first := Cut(make([]byte, 0, room), data, func(span int) bool { return span < half })
		second := Cut(make([]byte, 0, room), data, func(span int) bool { return span >= half })
		if len(first)+len(second) <= len(data)+len(data)/8 {
			Split(first, half, each)
			Split(second, spans-half, each)
			return
		}
	}
	each(data, spans)
}
