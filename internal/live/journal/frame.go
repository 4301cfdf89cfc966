package journal

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"iter"
)

// docs/contributing/formats.md describes the bytes.

const (
	// magic begins every file. Its last byte is the format's version.
	magic = "TBJ\x01"
	// A frame begins with its body's length, the body's checksum, and a checksum of those two and of its own offset.
	headBytes = 12
	// mostBodyBytes is above the largest request that a receiver can be set to take.
	mostBodyBytes = 1 << 30
)

var (
	// ErrDamaged is bytes that are corrupt, cut short or missing. Reading them again will not help.
	ErrDamaged  = errors.New("its bytes are damaged")
	errCutShort = fmt.Errorf("%w: its end is missing", ErrDamaged)

	castagnoli = crc32.MakeTable(crc32.Castagnoli)
	le         = binary.LittleEndian
)

// IsDamage tells an error that is final from one that may pass.
func IsDamage(err error) bool {
	return errors.Is(err, ErrDamaged) || errors.Is(err, fs.ErrNotExist) || errors.Is(err, io.EOF)
}

// appendFrame adds a frame whose body is the parts, end to end. It is not complete until placeFrames has been told where it goes.
func appendFrame(out []byte, parts ...[]byte) []byte {
	start := len(out)
	out = append(out, make([]byte, headBytes)...)
	for _, part := range parts {
		out = append(out, part...)
	}
	body := out[start+headBytes:]
	le.PutUint32(out[start:], uint32(len(body)))
	le.PutUint32(out[start+4:], crc32.Checksum(body, castagnoli))
	return out
}

// placeFrames ties frames to their offsets, so that a reader which looks for the next after damage does not take a sender's bytes for one.
func placeFrames(frames []byte, offset int64) {
	for at := 0; at < len(frames); at += headBytes + int(le.Uint32(frames[at:])) {
		le.PutUint32(frames[at+8:], headSum(frames[at:], offset+int64(at)))
	}
}

// wholeFrames returns how many of the bytes are left without a last frame that is cut short.
func wholeFrames(frames []byte) (length int) {
	for length+headBytes <= len(frames) {
		end := length + headBytes + int(le.Uint32(frames[length:]))
		if end > len(frames) {
			break
		}
		length = end
	}
	return length
}

func headSum(head []byte, offset int64) uint32 {
	return crc32.Update(uint32(offset), castagnoli, head[:8])
}

// bodyLength reports whether a frame begins with these bytes.
func bodyLength(head []byte, offset int64) (length int64, ok bool) {
	length = int64(le.Uint32(head))
	return length, length > 0 && length <= mostBodyBytes && le.Uint32(head[8:]) == headSum(head, offset)
}

// wholeFile is a file of one frame.
func wholeFile(parts ...[]byte) []byte {
	data := appendFrame([]byte(magic), parts...)
	placeFrames(data[len(magic):], int64(len(magic)))
	return data
}

// readBody reads in steps, so that a length in a file which is cut short takes little memory.
func readBody(r io.Reader, length int64, sum uint32) ([]byte, error) {
	const step = 4 << 20
	var body []byte
	for left := length; left > 0; left -= step {
		at := len(body)
		body = append(body, make([]byte, min(left, step))...)
		if _, err := io.ReadFull(r, body[at:]); errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			return nil, errCutShort
		} else if err != nil {
			return nil, err
		}
	}
	if crc32.Checksum(body, castagnoli) != sum {
		return nil, ErrDamaged
	}
	return body, nil
}

// readFrame returns the body of the frame at an offset.
func readFrame(file io.ReaderAt, offset int64) ([]byte, error) {
	head := make([]byte, headBytes)
	if _, err := file.ReadAt(head, offset); err != nil {
		return nil, err
	}
	length, ok := bodyLength(head, offset)
	if !ok {
		return nil, ErrDamaged
	}
	return readBody(io.NewSectionReader(file, offset+headBytes, length), length, le.Uint32(head[4:]))
}

type frame struct {
	offset int64
	body   []byte
}

// frames yields a whole file's, and an error for each stretch of damage, after which it goes on. Any other error is the last.
func frames(file io.Reader) iter.Seq2[frame, error] { return framesFrom(file, 0) }

// framesFrom is for a reader that begins at an offset of its file.
func framesFrom(file io.Reader, start int64) iter.Seq2[frame, error] {
	return func(yield func(frame, error) bool) {
		r, first := bufio.NewReaderSize(file, 64<<10), max(start, int64(len(magic)))
		if _, err := r.Discard(int(first - start)); err != nil && !errors.Is(err, io.EOF) {
			yield(frame{}, err)
			return
		}
		for offset, isLost := first, false; ; {
			head, err := r.Peek(headBytes)
			switch {
			case errors.Is(err, io.EOF) && (len(head) == 0 || isLost):
				return
			case errors.Is(err, io.EOF):
				err = errCutShort
			}
			if err != nil {
				yield(frame{offset: offset}, err)
				return
			}
			length, ok := bodyLength(head, offset)
			if !ok {
				if !isLost && !yield(frame{offset: offset}, ErrDamaged) {
					return
				}
				_, _ = r.Discard(1) // it has been peeked at
				offset, isLost = offset+1, true
				continue
			}
			sum := le.Uint32(head[4:])
			_, _ = r.Discard(headBytes)
			body, err := readBody(r, length, sum)
			if !yield(frame{offset, body}, err) || err != nil && !IsDamage(err) {
				return
			}
			offset, isLost = offset+headBytes+length, false
		}
	}
}

// fields reads a body. After a field that is bad or missing, every other is zero, and err is set.
type fields struct {
	data []byte
	err  error
}

func (f *fields) bytes(n int) []byte {
	if len(f.data) < n {
		*f = fields{err: ErrDamaged}
		return make([]byte, n)
	}
	taken := f.data[:n]
	f.data = f.data[n:]
	return taken
}

func (f *fields) fixed() uint64 { return le.Uint64(f.bytes(8)) }

// number reads a varint that is at most limit.
func (f *fields) number(limit int64) int64 {
	value, n := binary.Uvarint(f.data)
	if n <= 0 || value > uint64(limit) {
		*f = fields{err: ErrDamaged}
		return 0
	}
	f.data = f.data[n:]
	return int64(value)
}

func appendNumbers(out []byte, numbers ...int64) []byte {
	for _, n := range numbers {
		out = binary.AppendUvarint(out, uint64(n))
	}
	return out
}
