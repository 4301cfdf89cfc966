package journal

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"iter"
	"math"

	"github.com/tailbatch/tailbatch/internal/otlp"
)

// Position is where a Record lies. The zero value is nowhere.
type Position struct {
	Segment int64
	Offset  uint32
}

// Record is spans of one tenant.
type Record struct {
	Metadata map[string][]string
	Spans    int
	// Packed is their OTLP, as otlp.Compress gives it.
	Packed []byte
}

func (r *Record) head() []byte {
	return otlp.AppendMetadata(appendNumbers(nil, int64(r.Spans)), r.Metadata)
}

func decodeRecord(body []byte) (r Record, err error) {
	f, ok := fields{data: body}, false
	r.Spans = int(f.number(math.MaxInt32))
	r.Metadata, r.Packed, ok = otlp.ConsumeMetadata(f.data)
	if !ok || r.Spans == 0 {
		return Record{}, ErrDamaged
	}
	return r, nil
}

func readRecord(file io.ReaderAt, offset int64) (Record, error) {
	body, err := readFrame(file, offset)
	if err != nil {
		return Record{}, err
	}
	return decodeRecord(body)
}

// IsJournalFile reports whether a file that begins with these bytes is one of a journal's, of any version.
func IsJournalFile(start []byte) bool { return bytes.HasPrefix(start, []byte(magic[:len(magic)-1])) }

// ReadError is an error at a place in a file.
type ReadError struct {
	Offset int64
	Err    error
}

func (e ReadError) Error() string { return fmt.Sprintf("at byte %d: %v", e.Offset, e.Err) }
func (e ReadError) Unwrap() error { return e.Err }

// IsTornTail reports whether err is a file's last record, of which a crash or a write that is under way has left only a part.
func IsTornTail(err error) bool { return errors.Is(err, errCutShort) }

// ReadSegment is for a tool that reads a segment by itself. It yields every record, whatever became of its spans, and a ReadError for each that is damaged.
func ReadSegment(r io.Reader) iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) {
		start := make([]byte, len(magic))
		_, err := io.ReadFull(r, start)
		if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			err = errCutShort
		} else if err == nil && string(start) != magic {
			err = ErrLaterFormat
		}
		if err != nil {
			yield(Record{}, ReadError{0, err})
			return
		}
		for f, err := range frames(io.MultiReader(bytes.NewReader(start), r)) {
			var record Record
			if err == nil {
				record, err = decodeRecord(f.body)
			}
			if err != nil {
				err = ReadError{f.offset, err}
			}
			if !yield(record, err) {
				return
			}
		}
	}
}
