package line

import (
	"encoding/binary"
	"errors"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/ptrace"
)

// BundleKey holds many kept lines of one stream: for each, its number and its length as uvarints, and its bytes.
// Building, encoding and decoding a span for each line costs several times as much as hashing it.
const BundleKey = "tailbatch.bundle"

// Bundler collects kept lines into one request, with a span for each run of one stream's lines.
type Bundler struct {
	traces ptrace.Traces
	spans  ptrace.SpanSlice
	// bundle is the last span's, and stream is whose lines it has.
	bundle pcommon.ByteSlice
	stream uint64
	weight int
}

// NewBundler returns an empty Bundler.
func NewBundler() *Bundler {
	traces := ptrace.NewTraces()
	return &Bundler{traces: traces, spans: traces.ResourceSpans().AppendEmpty().ScopeSpans().AppendEmpty().Spans()}
}

// Fits reports whether the request has room for text.
func (b *Bundler) Fits(text []byte) bool { return b.weight == 0 || b.weight+len(text) <= fullWeight }

// Traces returns the request.
func (b *Bundler) Traces() ptrace.Traces { return b.traces }

// Add copies a line.
func (b *Bundler) Add(stream uint64, number int64, text []byte) {
	if b.weight == 0 || stream != b.stream {
		span := b.spans.AppendEmpty()
		span.SetName(BundleKey)
		span.Attributes().PutInt(StreamKey, int64(stream))
		b.bundle = span.Attributes().PutEmptyBytes(BundleKey)
		b.stream = stream
		if b.weight == 0 {
			b.bundle.EnsureCapacity(fullWeight + 2*binary.MaxVarintLen64)
		}
		b.weight += spanWeight
	}
	var room [2 * binary.MaxVarintLen64]byte
	head := binary.AppendUvarint(binary.AppendUvarint(room[:0], uint64(number)), uint64(len(text)))
	b.bundle.Append(head...)
	b.bundle.Append(text...)
	b.weight += len(head) + len(text)
}

var errBundle = errors.New("a bundle of lines was changed on its way here")

// Unbundle passes each line to visit, as a slice of bundle.
func Unbundle(bundle []byte, visit func(number int64, text []byte) error) error {
	for len(bundle) > 0 {
		var head [2]uint64
		for i := range head {
			var n int
			head[i], n = binary.Uvarint(bundle)
			if n <= 0 {
				return errBundle
			}
			bundle = bundle[n:]
		}
		number, length := int64(head[0]), head[1]
		if number < 1 || length > uint64(len(bundle)) {
			return errBundle
		}
		if err := visit(number, bundle[:length:length]); err != nil {
			return err
		}
		bundle = bundle[length:]
	}
	return nil
}
