package otlpraw

import (
	"io"
	"sync"

	"github.com/klauspost/compress/gzip"
)

// The Collector's clients use the standard library's gzip, whose default level takes five times the CPU for an eighth fewer bytes.
var gzipWriters = sync.Pool{New: func() any {
	w, _ := gzip.NewWriterLevel(nil, gzip.BestSpeed) // the level is valid
	return w
}}

// quickGzip is a grpc.Compressor.
type quickGzip struct{}

func (quickGzip) Type() string { return "gzip" }

func (quickGzip) Do(to io.Writer, data []byte) error {
	w := gzipWriters.Get().(*gzip.Writer)
	defer gzipWriters.Put(w)
	w.Reset(to)
	if _, err := w.Write(data); err != nil {
		return err
	}
	return w.Close()
}
