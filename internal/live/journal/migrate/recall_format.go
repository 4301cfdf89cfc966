package migrate

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"iter"
	"math"

	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/tailbatch/tailbatch/internal/live/journal"
	"github.com/tailbatch/tailbatch/internal/otlp"
)

const (
	recallMagic = "TBRS\x01"
	// A record's frame has the count of its traces, the lengths of its head and body, and two checksums.
	frameBytes = 20
	// A head begins with four numbers of 8 bytes. It has 18 bytes for a trace, and a record at most half a MiB of spans or one.
	fixedHeadBytes, mostHeadBytes = 32, 2 << 20
	mostBodyBytes                 = 256 << 20
)

// These are the states of a trace in a record. One is void once storage had put its spans back in the window.
const available, exported, void = 0x00, 0x0f, 0xf0

var (
	le             = binary.LittleEndian
	errOtherFormat = errors.New("it is damaged, or a later release wrote it")
)

// RecallRecord is spans of one tenant, of which 3ed6df7 had dropped some.
type RecallRecord struct {
	Tenant otlp.Tenant
	// written is in Unix milliseconds. origin is its record in the stored window, or 0.
	written          int64
	origin, policies uint64
	traces           []recallTrace
	// owners has, for each span, one more than the index of its trace, or 0 if it was not dropped.
	owners []uint64
	otlp   []byte
}

type recallTrace struct {
	id pcommon.TraceID
	// veto is 0, or one more than the index of the drop that matched.
	veto  uint64
	state byte
}

// cut returns the spans of the traces that are wanted. wanted is asked for each span.
func (r *RecallRecord) cut(wanted func(*recallTrace) bool) []byte {
	return otlp.Cut(nil, r.otlp, func(span int) bool {
		return span < len(r.owners) && r.owners[span]-1 < uint64(len(r.traces)) && wanted(&r.traces[r.owners[span]-1])
	})
}

// Dropped returns those spans, in OTLP. The ones that went back into the window are in a later record, if they were dropped again.
func (r *RecallRecord) Dropped() []byte {
	return r.cut(func(t *recallTrace) bool { return t.state != void })
}

// IsRecallSegment reports whether a file that begins with these bytes is one.
func IsRecallSegment(start []byte) bool {
	return bytes.HasPrefix(start, []byte(recallMagic[:len(recallMagic)-1]))
}

// ReadRecallSegment yields the records, and a journal.ReadError for each stretch of damage, after which it goes on.
// A last record that is cut short is io.ErrUnexpectedEOF.
func ReadRecallSegment(file io.Reader) iter.Seq2[*RecallRecord, error] {
	return func(yield func(*RecallRecord, error) bool) {
		counted := &io.LimitedReader{R: file, N: math.MaxInt64}
		r := bufio.NewReaderSize(counted, frameBytes+mostHeadBytes)
		var offset int64
		fail := func(err error) bool { return yield(nil, journal.ReadError{Offset: offset, Err: err}) }
		magic, err := r.Peek(len(recallMagic))
		if err == nil && IsRecallSegment(magic) && string(magic) != recallMagic {
			err = errOtherFormat
		}
		if err != nil {
			_ = errors.Is(err, io.EOF) || fail(err)
			return
		}
		_, _ = r.Discard(len(recallMagic)) // it has been peeked at
		for isLost := false; ; {
			offset = math.MaxInt64 - counted.N - int64(r.Buffered())
			frame, err := r.Peek(frameBytes)
			if errors.Is(err, io.EOF) && len(frame) > 0 && !isLost {
				err = io.ErrUnexpectedEOF
			}
			if err != nil {
				_ = errors.Is(err, io.EOF) || fail(err)
				return
			}
			record, err := readRecallRecord(r, frame)
			if errors.Is(err, errNoFrame) {
				_, _ = r.Discard(1) // it has been peeked at
				if !isLost && !fail(errDamaged) {
					return
				}
				isLost = true
				continue
			}
			isLost = false
			if err == nil && !yield(record, nil) || err != nil && (!fail(err) || !errors.Is(err, errDamaged)) {
				return
			}
		}
	}
}

var errNoFrame = errors.New("no record begins here")

// readRecallRecord has taken nothing from r if the error is errNoFrame.
func readRecallRecord(r *bufio.Reader, frame []byte) (*RecallRecord, error) {
	traces, headBytes, bodyBytes, bodySum := int(le.Uint32(frame)), int(le.Uint32(frame[4:])), int(le.Uint32(frame[8:])), le.Uint32(frame[12:])
	if headBytes < fixedHeadBytes || headBytes > mostHeadBytes || traces < 1 || traces > headBytes/18 || bodyBytes < 0 || bodyBytes > mostBodyBytes {
		return nil, errNoFrame
	}
	start, err := r.Peek(frameBytes + headBytes)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	if len(start) < frameBytes+headBytes || crc32.Update(crc32.Checksum(start[:frameBytes-4], castagnoli), castagnoli, start[frameBytes:]) != le.Uint32(start[frameBytes-4:]) {
		return nil, errNoFrame
	}
	var whole bytes.Buffer
	if _, err := io.CopyN(&whole, r, int64(len(start)+traces+bodyBytes)); errors.Is(err, io.EOF) {
		return nil, io.ErrUnexpectedEOF
	} else if err != nil {
		return nil, err
	}
	data := whole.Bytes()[frameBytes:]
	if crc32.Checksum(data[headBytes+traces:], castagnoli) != bodySum {
		return nil, errDamaged
	}
	return decodeRecallRecord(data[:headBytes], data[headBytes:][:traces], data[headBytes+traces:])
}

func decodeRecallRecord(head, states, body []byte) (*RecallRecord, error) {
	r := &RecallRecord{written: int64(le.Uint64(head)), origin: le.Uint64(head[8:]), policies: le.Uint64(head[16:]), Tenant: otlp.Tenant{ID: le.Uint64(head[24:])}}
	var ok bool
	r.Tenant.Metadata, head, ok = otlp.ConsumeMetadata(head[fixedHeadBytes:])
	number := func(from *[]byte) uint64 {
		value, n := binary.Uvarint(*from)
		ok = ok && n > 0 && value <= math.MaxUint32
		*from = (*from)[max(n, 0):]
		return value
	}
	for i := 0; ok && i < len(states); i++ {
		t := recallTrace{state: states[i]}
		head = head[copy(t.id[:], head):]
		number(&head) // the count of its spans, which the owners give too
		t.veto = number(&head)
		r.traces = append(r.traces, t)
	}
	for spans := number(&body); ok && spans > 0; spans-- {
		r.owners = append(r.owners, number(&body))
	}
	var err error
	if r.otlp, err = otlp.Decompress(nil, body); !ok || err != nil {
		return nil, errDamaged
	}
	return r, nil
}
