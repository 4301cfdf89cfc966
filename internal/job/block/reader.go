package block

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/tailbatch/tailbatch/internal/job/line"
)

// LineError is a fault of one line.
type LineError struct {
	// Line counts from 1, as editors do.
	Line int64
	Err  error
}

func (e *LineError) Error() string { return fmt.Sprintf("line %d: %v", e.Line, e.Err) }
func (e *LineError) Unwrap() error { return e.Err }

// LineOf returns the number, in its file, of the ith span line. It is slow.
func (b *Block) LineOf(i int) int64 {
	return b.FirstLine + int64(bytes.Count(b.data()[:b.Extents[i].Start], []byte{'\n'}))
}

// Reader cuts a stream into scanned blocks. It always fills a block, so the
// cuts depend on the bytes alone, not on how they arrive.
type Reader struct {
	// Scanning is how much of the last call of Next went to the scan.
	Scanning time.Duration

	source  io.Reader
	pool    *Pool
	scanner *line.Scanner
	maxLine int

	carry []byte // the start of the line that the last block did not finish
	lines int64
	ended bool
}

// NewReader returns a Reader that refuses lines of more than maxLine bytes.
func NewReader(source io.Reader, pool *Pool, rule line.Rule, maxLine int) *Reader {
	return &Reader{source: source, pool: pool, scanner: line.NewScanner(rule), maxLine: maxLine}
}

// Next returns the next block, whose one reference is the caller's, or io.EOF.
func (r *Reader) Next() (*Block, error) {
	r.Scanning = 0
	for !r.ended {
		b := r.pool.get(2 * len(r.carry))
		n, err := r.fill(b.data())
		if err == nil && n > 0 {
			if err = r.scan(b, n); err == nil {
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

// fill reads into data, and returns how many of its bytes are whole lines.
func (r *Reader) fill(data []byte) (int, error) {
	// slack is what may surround a line of the greatest length: a mark and a CR.
	const slack = 4
	if len(r.carry) > r.maxLine+slack {
		return 0, r.tooLong(r.lines+1, r.carry)
	}
	n := copy(data, r.carry)
	// The last byte is kept for a final newline that the stream may lack.
	for room := data[:len(data)-1]; n < len(room) && !r.ended; {
		got, err := r.source.Read(room[n:])
		n += got
		if r.ended = errors.Is(err, io.EOF); err != nil && !r.ended {
			return 0, err
		}
	}
	if r.ended && n > 0 && data[n-1] != '\n' {
		data[n] = '\n'
		n++
	}
	whole := bytes.LastIndexByte(data[:n], '\n') + 1
	r.carry = append(r.carry[:0], data[whole:n]...)
	return whole, nil
}

func (r *Reader) scan(b *Block, n int) error {
	began := time.Now()
	r.scanner.Scan(b.buf, n, &b.Index)
	r.Scanning = time.Since(began)
	b.FirstLine = r.lines + 1
	r.lines += int64(b.Lines)
	if n > r.maxLine {
		for i := range b.Extents {
			if text := b.Text(i); len(text) > r.maxLine {
				return r.tooLong(b.LineOf(i), text)
			}
		}
	}
	return nil
}

func (r *Reader) tooLong(number int64, text []byte) error {
	err := fmt.Errorf("longer than max_line_bytes (%d)", r.maxLine)
	if cause := line.Diagnose(text); cause != nil {
		err = fmt.Errorf("%w: %w", err, cause)
	}
	return &LineError{Line: number, Err: err}
}
