package recall

import (
	"bytes"
	"errors"
	"io"

	"github.com/tailbatch/tailbatch/internal/live/buffer"
	"github.com/tailbatch/tailbatch/internal/otlp"
)

// IsSegment reports whether a file that begins with these bytes is one, of any version.
func IsSegment(start []byte) bool {
	return bytes.HasPrefix(start, []byte(segmentMagic[:len(segmentMagic)-1]))
}

// BeginSegment reads what comes before the first record.
func BeginSegment(r io.Reader) error {
	magic := make([]byte, len(segmentMagic))
	if _, err := io.ReadFull(r, magic); err != nil {
		return err
	}
	if string(magic) != segmentMagic {
		return errOtherFormat
	}
	return nil
}

// ReadRecord returns the next record's dropped spans, in OTLP, for a tool that reads a whole segment. After the last it returns io.EOF.
func ReadRecord(r io.Reader) (_ otlp.Tenant, spans []byte, err error) {
	var data bytes.Buffer
	if n, err := io.CopyN(&data, r, frameBytes); err != nil {
		return otlp.Tenant{}, nil, cutShort(err, n > 0)
	}
	f := decodeFrame(data.Bytes())
	if f.size() > mostSpanBytes {
		return otlp.Tenant{}, nil, errDamaged
	}
	if _, err := io.CopyN(&data, r, f.size()-frameBytes); err != nil {
		return otlp.Tenant{}, nil, cutShort(err, true)
	}
	h, err := decodeHead(data.Bytes()[:f.bodyAt()])
	if err != nil {
		return otlp.Tenant{}, nil, err
	}
	b, err := decodeBody(data.Bytes()[f.bodyAt():], f.BodySum)
	// Spans that went back into the window are in a later record, if they were dropped again.
	return h.tenant, buffer.Cut(nil, b.otlp, func(span int) bool {
		return span < len(b.owners) && b.owners[span] != 0 && int(b.owners[span]) <= len(h.states) && h.states[b.owners[span]-1] != void
	}), err
}

func cutShort(err error, begun bool) error {
	if begun && errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	}
	return err
}
