// Package recording reads recorded OTLP traffic as a stream of requests. It tells formats by their bytes, not by a file's name:
// the file exporter's JSON and protobuf, one bare request, a journal's segments, backends' downloads, and any of these in gzip, zstd or tar.
package recording

import (
	"errors"
	"io"

	"go.opentelemetry.io/collector/pdata/ptrace"
)

// Request is an OTLP request that a collector received, or sent.
type Request struct {
	ptrace.Traces
	// Tenant is 0 except in the segments of a node with metadata_keys.
	Tenant uint64
}

var errStopped = errors.New("no more are wanted")

// Read calls each with every request that has spans, until it returns false.
func Read(r io.Reader, each func(Request) bool) error {
	err := decoder{each: func(r Request) error {
		if r.SpanCount() == 0 || each(r) {
			return nil
		}
		return errStopped
	}}.read(r)
	if errors.Is(err, errStopped) {
		return nil
	}
	return err
}

// observedReader calls saw with all that is read from it.
type observedReader struct {
	io.Reader
	saw func([]byte)
}

func (w observedReader) Read(p []byte) (int, error) {
	n, err := w.Reader.Read(p)
	w.saw(p[:n])
	return n, err
}
