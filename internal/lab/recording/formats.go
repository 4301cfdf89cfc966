package recording

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/klauspost/compress/s2"
	"github.com/klauspost/compress/zstd"
	"github.com/zeebo/xxh3"
	"go.opentelemetry.io/collector/pdata/ptrace"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/tailbatch/tailbatch/internal/live/journal"
	"github.com/tailbatch/tailbatch/internal/live/journal/migrate"
	"github.com/tailbatch/tailbatch/internal/otlp"
)

var lineFeed = []byte("\n")

// readJSON takes any number of requests, on a line each or spread over many.
func (d decoder) readJSON(r io.Reader) error {
	lines, limited := 1, &io.LimitedReader{R: r}
	values := json.NewDecoder(observedReader{limited, func(p []byte) { lines += bytes.Count(p, lineFeed) }})
	for {
		limited.N = maxRequest
		var value json.RawMessage
		err := values.Decode(&value)
		switch {
		case err != nil && limited.N == 0:
			err = errTooLarge
		case errors.Is(err, io.EOF):
			return nil
		case err == nil:
			err = d.takeJSON(value)
		}
		if err == nil {
			continue
		}
		ahead, _ := io.ReadAll(values.Buffered()) // It reads from memory.
		if value == nil {
			ahead = bytes.TrimLeft(ahead, " \t\r\n")
		}
		if _, isSyntax := errors.AsType[*json.SyntaxError](err); isSyntax {
			err = fmt.Errorf("it is not JSON, or is cut short: %w", err)
		}
		return fmt.Errorf("the request at line %d: %w", lines-bytes.Count(ahead, lineFeed)-bytes.Count(value, lineFeed), explainEOF(err))
	}
}

// takeJSON passes over metrics and logs, which the file exporter may write to the same file.
func (d decoder) takeJSON(value []byte) error {
	if bytes.HasPrefix(value, []byte("[")) {
		return d.takeDownload(value)
	}
	td, err := readOTLP(value)
	if err != nil {
		return err
	}
	if td.ResourceSpans().Len() > 0 {
		return d.each(Request{Traces: td})
	}
	var fields map[string]json.RawMessage
	if json.Unmarshal(value, &fields) != nil || len(fields) > 0 && !slices.ContainsFunc(slices.Collect(maps.Keys(fields)), func(key string) bool {
		return key != "resource" && strings.HasPrefix(key, "resource")
	}) {
		return d.takeDownload(value)
	}
	return nil
}

func readOTLP(text []byte) (ptrace.Traces, error) {
	td, err := new(ptrace.JSONUnmarshaler).UnmarshalTraces(text)
	if err != nil {
		// The error goes on to quote the file, which may have secrets.
		cause, _, _ := strings.Cut(err.Error(), ", error found in")
		return td, fmt.Errorf("it is not OTLP traces: %s", cause)
	}
	return td, nil
}

func (d decoder) takeProto(data []byte, tenant uint64) error {
	td, err := new(ptrace.ProtoUnmarshaler).UnmarshalTraces(data)
	if err != nil {
		return fmt.Errorf("it is not OTLP traces in protobuf: %w", err)
	}
	return d.each(Request{td, tenant})
}

// readBare takes one request, as it is sent over HTTP.
func (d decoder) readBare(r io.Reader) error {
	data, err := io.ReadAll(io.LimitReader(r, maxRequest+1))
	if err != nil {
		return d.at(int64(len(data)), err)
	}
	if len(data) > maxRequest {
		return d.at(0, errTooLarge)
	}
	for rest := data; len(rest) > 0; {
		_, _, n := protowire.ConsumeField(rest)
		if n < 0 {
			return d.at(int64(len(data)-len(rest)), errors.New("it is cut short, or is not OTLP traces in protobuf"))
		}
		rest = rest[n:]
	}
	return d.at(0, d.takeProto(data, 0))
}

// readFramed takes requests that each follow their length. The file exporter compresses them one by one.
func (d decoder) readFramed(r io.Reader) error {
	z, err := newZstd(nil)
	if err != nil {
		return err
	}
	defer z.Close()
	for offset := int64(0); ; {
		var size uint32
		var frame bytes.Buffer // It grows only as far as the file goes, whatever the size says.
		err := binary.Read(r, binary.BigEndian, &size)
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case err == nil && size > maxRequest:
			err = fmt.Errorf("%w, or %w", errTooLarge, errNotOTLP)
		case err == nil:
			_, err = io.CopyN(&frame, r, int64(size))
			if err == nil {
				err = d.takeFrame(frame.Bytes(), z)
			}
		}
		if err != nil {
			return d.at(offset, err)
		}
		offset += 4 + int64(size)
	}
}

func (d decoder) takeFrame(data []byte, z *zstd.Decoder) (err error) {
	if bytes.HasPrefix(data, zstdMagic) {
		data, err = z.DecodeAll(data, nil)
		if errors.Is(err, zstd.ErrDecoderSizeExceeded) || len(data) > maxRequest {
			return errTooLarge
		} else if err != nil {
			return fmt.Errorf("its zstd data is damaged: %w", err)
		}
	}
	if bytes.HasPrefix(data, []byte("{")) {
		return d.takeJSON(data)
	}
	return d.takeProto(data, 0)
}

// readSegment takes a journal's. It leaves out a torn tail, which no sender was told had arrived.
func (d decoder) readSegment(from io.Reader) error {
	var read int64
	from = observedReader{from, func(p []byte) { read += int64(len(p)) }}
	for r, err := range journal.ReadSegment(from) {
		if journal.IsTornTail(err) {
			// It may be a layer around the segment that is cut short.
			_, err = io.Copy(io.Discard, from)
			return d.at(read, err)
		}
		if err == nil {
			err = d.takeRecord(r)
		}
		if err != nil {
			return d.inSegment(err)
		}
	}
	return nil
}

func (d decoder) takeRecord(r journal.Record) error {
	if size, _ := s2.DecodedLen(r.Packed); size > maxRequest {
		return errTooLarge
	}
	data, err := otlp.Decompress(nil, r.Packed)
	if err != nil {
		return err
	}
	var tenant uint64
	if len(r.Metadata) > 0 {
		tenant = xxh3.Hash(otlp.AppendMetadata(nil, r.Metadata))
	}
	return d.takeProto(data, tenant)
}

// readRecallSegment takes one that the release 3ed6df7 wrote, which has only dropped spans.
func (d decoder) readRecallSegment(from io.Reader) error {
	for r, err := range migrate.ReadRecallSegment(from) {
		if err == nil {
			err = d.takeProto(r.Dropped(), r.Tenant.ID)
		}
		if err != nil {
			return d.inSegment(err)
		}
	}
	return nil
}

// inSegment is at for an error that may know its offset. One that does not is about a record whose checksum is right.
func (d decoder) inSegment(err error) error {
	if e, ok := errors.AsType[journal.ReadError](err); ok {
		return d.at(e.Offset, e.Err)
	}
	return fmt.Errorf("one of its records: %w", err)
}
