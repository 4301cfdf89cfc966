package line

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/klauspost/cpuid/v2"
)

// fileReadSize is the most that is read of a file between scans. The bytes pass through L2 twice, as the system's and as ours.
var fileReadSize = max(cpuid.CPU.Cache.L2/2, 256<<10)

var errLongLines = errors.New("with this one, the long lines that are being read or held need more than max_memory_mib; raise that")

// Error is a fault of one line.
type Error struct {
	// Line counts from 1, as editors do.
	Line int64
	Err  error
}

func (e *Error) Error() string { return fmt.Sprintf("line %d: %v", e.Line, e.Err) }
func (e *Error) Unwrap() error { return e.Err }

// LineOf returns the number, in its file, of the ith span line. It is slow.
func (b *Block) LineOf(i int) int64 {
	return b.FirstLine + int64(bytes.Count(b.data()[:b.Extents[i].Start], []byte{'\n'}))
}

// BlockReader cuts a stream into scanned blocks. It always fills a block, so the
// cuts depend on the bytes alone, not on how they arrive.
type BlockReader struct {
	// Scanning is how much of the last call of Next went to the scan.
	Scanning time.Duration
	// FromSocket lets each read take as much as the block has room for. Each costs an acknowledgement, which outweighs the cache.
	FromSocket bool

	source  io.Reader
	pool    *BlockPool
	scanner *Scanner
	maxLine int

	carry []byte // the start of the line that the last block did not finish
	// lines and spans count those in the blocks so far.
	lines, spans int64
	ended        bool
}

// NewBlockReader returns a Reader that refuses lines of more than maxLine bytes.
func NewBlockReader(source io.Reader, pool *BlockPool, rule Rule, maxLine int) *BlockReader {
	return &BlockReader{source: source, pool: pool, scanner: NewScanner(rule), maxLine: maxLine}
}

// Resume has r read another part of the stream, which follows so many lines and span lines.
func (r *BlockReader) Resume(part io.Reader, lines, spans int64) {
	*r = BlockReader{FromSocket: r.FromSocket, source: part, pool: r.pool, scanner: r.scanner, maxLine: r.maxLine, carry: r.carry[:0], lines: lines, spans: spans}
}

// Next returns the next block, whose one reference is the caller's, or io.EOF.
func (r *BlockReader) Next() (*Block, error) {
	r.Scanning = 0
	for !r.ended {
		if !r.pool.hasRoom(2 * len(r.carry)) {
			return nil, &Error{Line: r.lines + 1, Err: errLongLines}
		}
		b := r.pool.get(2 * len(r.carry))
		err := r.fill(b)
		if err == nil && b.length > 0 {
			r.lines += int64(b.Lines)
			r.spans += int64(len(b.IDs))
			err = r.checkLengths(b)
			if err == nil {
				return b, nil
			}
		}
		b.Release()
		if err != nil {
			return nil, err
		}
	}
	return nil, io.EOF
}

// fill reads into b a piece at a time, and scans the whole lines of each while they are in cache.
func (r *BlockReader) fill(b *Block) error {
	// slack is what may surround a line of the greatest length: a mark and a CR.
	const slack = 4
	if len(r.carry) > r.maxLine+slack {
		return r.tooLong(r.lines+1, r.carry)
	}
	b.Reset()
	b.FirstLine = r.lines + 1
	b.SpansBefore = r.spans
	b.length = 0
	data := b.data()
	n, readSize := copy(data, r.carry), fileReadSize
	if r.FromSocket {
		readSize = len(data)
	}
	// The last byte is kept for a final newline that the stream may lack.
	for room := len(data) - 1; n < room && !r.ended; {
		before := n
		got, err := r.source.Read(data[n:min(n+readSize, room)])
		n += got
		r.ended = errors.Is(err, io.EOF)
		if err != nil && !r.ended {
			return err
		}
		if r.ended && n > 0 && data[n-1] != '\n' {
			data[n] = '\n'
			n++
		}
		if last := bytes.LastIndexByte(data[before:n], '\n'); last >= 0 {
			r.scan(b, before+last+1)
		}
	}
	// Without this, every stream that has met a long line would keep a buffer of its size.
	if cap(r.carry) > 2*r.pool.size {
		r.carry = nil
	}
	r.carry = append(r.carry[:0], data[b.length:n]...)
	return nil
}

func (r *BlockReader) scan(b *Block, to int) {
	began := time.Now()
	r.scanner.Scan(b.buf, b.length, to, &b.Index)
	b.length = to
	r.Scanning += time.Since(began)
}

func (r *BlockReader) checkLengths(b *Block) error {
	if b.length <= r.maxLine {
		return nil
	}
	for i := range b.Extents {
		if text := b.Line(i, SpanOptions{Padded: true}); len(text) > r.maxLine {
			return r.tooLong(b.LineOf(i), text)
		}
	}
	return nil
}

func (r *BlockReader) tooLong(number int64, text []byte) error {
	err := fmt.Errorf("longer than max_line_bytes (%d)", r.maxLine)
	if cause := Diagnose(text); cause != nil {
		err = fmt.Errorf("%w: %w", err, cause)
	}
	return &Error{Line: number, Err: err}
}
