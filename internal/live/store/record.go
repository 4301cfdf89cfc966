package store

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"

	"github.com/tailbatch/tailbatch/internal/otlp"
)

// version is the format of every value. docs/formats.md describes it.
const version = 1

const (
	kindHeader = iota + 1
	kindBatch
	kindVerdicts
	kindKept
)

var (
	// ErrDamaged is a record that is torn, corrupt or missing.
	ErrDamaged = errors.New("damaged")
	// ErrLaterFormat is a value that only a later release can read.
	ErrLaterFormat = errors.New("stored by a later release")
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Record is a batch of spans or, if Verdicts is set, a list of verdicts.
type Record struct {
	// Metadata is the tenant's, and Spans is an S2 block of OTLP.
	Metadata map[string][]string
	Spans    []byte
	// Kept says that the spans have their verdict, and only wait for the exporter.
	Kept bool
	// Verdicts is a message of the exchange.
	Verdicts []byte
}

func frame(value []byte) []byte {
	return binary.LittleEndian.AppendUint32(value, crc32.Checksum(value, castagnoli))
}

func unframe(value []byte) (kind byte, body []byte, err error) {
	end := len(value) - crc32.Size
	switch {
	case end < 2 || crc32.Checksum(value[:end], castagnoli) != binary.LittleEndian.Uint32(value[end:]):
		return 0, nil, fmt.Errorf("%w: its %d bytes fail their checksum", ErrDamaged, len(value))
	case value[0] != version:
		return 0, nil, fmt.Errorf("%w: format version %d", ErrLaterFormat, value[0])
	}
	return value[1], value[2:end], nil
}

func (r Record) encode() []byte {
	if r.Verdicts != nil {
		return frame(append([]byte{version, kindVerdicts}, r.Verdicts...))
	}
	value := otlp.AppendMetadata(append(make([]byte, 0, len(r.Spans)+256), version, kindBatch), r.Metadata)
	if r.Kept {
		value[1] = kindKept
	}
	return frame(append(value, r.Spans...))
}

func decodeRecord(value []byte) (Record, error) {
	kind, body, err := unframe(value)
	switch {
	case err != nil:
		return Record{}, err
	case kind == kindVerdicts:
		return Record{Verdicts: body}, nil
	}
	metadata, spans, ok := otlp.ConsumeMetadata(body)
	if kind != kindBatch && kind != kindKept || !ok {
		return Record{}, fmt.Errorf("%w: it is no batch", ErrDamaged)
	}
	return Record{Metadata: metadata, Spans: spans, Kept: kind == kindKept}, nil
}

// header says whose records these are, and that all lie in [First, Next).
type header struct{ Identity, Starts, First, Next uint64 }

func (h header) encode() []byte {
	value, _ := binary.Append([]byte{version, kindHeader}, binary.LittleEndian, h) // h has a fixed size
	return frame(value)
}

func decodeHeader(value []byte) (header, error) {
	var h header
	kind, body, err := unframe(value)
	if err != nil {
		return h, err
	}
	if _, err := binary.Decode(body, binary.LittleEndian, &h); err != nil || kind != kindHeader || h.First > h.Next {
		return h, fmt.Errorf("%w: it is no header", ErrDamaged)
	}
	return h, nil
}
