package line

import (
	"bytes"
	"encoding/binary"
	"errors"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"
)

// BundleKey holds many kept lines of one stream: for each, its number and its length as uvarints, and its bytes.
// Building, encoding and decoding a span for each line costs several times as much as hashing it.
const BundleKey = "tailbatch.bundle"

// bundlesBytes is when a request of bundles is full. It leaves the otlp_raw receiver room in its largest pooled buffer.
const bundlesBytes = 1<<20 - 1<<10

// Bundle is a run of one stream's kept lines.
type Bundle struct {
	Stream uint64
	// Reread is set if the lines come from a second reading.
	Reread bool
	Lines  []byte
}

var errBundle = errors.New("a bundle of lines was changed on its way here")

// Each passes each line to visit, as a slice of the bundle.
func (b Bundle) Each(visit func(number int64, text []byte) error) error {
	for rest := b.Lines; len(rest) > 0; {
		var head [2]uint64
		for i := range head {
			var n int
			head[i], n = binary.Uvarint(rest)
			if n <= 0 {
				return errBundle
			}
			rest = rest[n:]
		}
		number, length := int64(head[0]), head[1]
		if number < 1 || length > uint64(len(rest)) {
			return errBundle
		}
		if err := visit(number, rest[:length:length]); err != nil {
			return err
		}
		rest = rest[length:]
	}
	return nil
}

// Bundler writes kept lines straight into an encoded OTLP request, in which each Bundle is a span under a resource of its own.
type Bundler struct {
	otlp  []byte
	lines int
	// last is the bundle that is being filled, whose head is at otlp[headAt:linesAt].
	last            Bundle
	headAt, linesAt int
}

// NewBundler returns an empty Bundler. It writes over buffer, which may be nil.
func NewBundler(buffer []byte) *Bundler { return &Bundler{otlp: slices.Grow(buffer[:0], 1<<20)} }

// Len is the number of lines added.
func (b *Bundler) Len() int { return b.lines }

// Fits reports whether the request has room for text.
func (b *Bundler) Fits(text []byte) bool {
	return b.lines == 0 || len(b.otlp)+len(text) <= bundlesBytes
}

// Add copies a line.
func (b *Bundler) Add(stream uint64, reread bool, number int64, text []byte) {
	if b.lines == 0 || stream != b.last.Stream || reread != b.last.Reread {
		b.otlp = b.OTLP()
		b.last = Bundle{Stream: stream, Reread: reread}
		b.headAt = len(b.otlp)
		b.otlp = b.last.appendHead(b.otlp, 0)
		b.linesAt = len(b.otlp)
	}
	b.otlp = append(binary.AppendUvarint(binary.AppendUvarint(b.otlp, uint64(number)), uint64(len(text))), text...)
	b.lines++
	PrefetchAfter(b.otlp[len(b.otlp):cap(b.otlp)], len(text))
}

// OTLP returns the request so far.
func (b *Bundler) OTLP() []byte {
	if b.lines > 0 {
		b.last.appendHead(b.otlp[:b.headAt], len(b.otlp)-b.linesAt)
	}
	return b.otlp
}

// Every varint in a head is padded, so that the head has one length whatever its numbers are.
const lengthBytes, streamBytes = 5, binary.MaxVarintLen64

func appendPadded(to []byte, value uint64, size int) []byte {
	for range size - 1 {
		to = append(to, byte(value)|0x80)
		value >>= 7
	}
	return append(to, byte(value))
}

// appendHead appends all of a bundle's encoding that comes before its lines, which take size bytes.
func (b Bundle) appendHead(to []byte, size int) []byte {
	// The numbers are those of the fields in OTLP's trace.proto and common.proto.
	const resourceSpans, scopeSpans, span, name, attribute, key, value, boolValue, intValue, bytesValue = 1, 2, 2, 5, 9, 1, 2, 2, 3, 7
	text := func(field protowire.Number, s string) {
		to = protowire.AppendString(protowire.AppendTag(to, field, protowire.BytesType), s)
	}
	number := func(k string, field protowire.Number, n uint64) {
		to = append(protowire.AppendTag(to, attribute, protowire.BytesType), byte(2+len(k)+3+streamBytes))
		text(key, k)
		to = append(protowire.AppendTag(to, value, protowire.BytesType), 1+streamBytes)
		to = appendPadded(protowire.AppendTag(to, field, protowire.VarintType), n, streamBytes)
	}
	bodies := make([]int, 0, 6)
	open := func(fields ...protowire.Number) {
		for _, field := range fields {
			to = appendPadded(protowire.AppendTag(to, field, protowire.BytesType), 0, lengthBytes)
			bodies = append(bodies, len(to))
		}
	}
	open(resourceSpans, scopeSpans, span)
	text(name, BundleKey)
	number(StreamKey, intValue, b.Stream)
	if b.Reread {
		number(RereadKey, boolValue, 1)
	}
	open(attribute)
	text(key, BundleKey)
	open(value, bytesValue)
	for _, at := range bodies {
		appendPadded(to[:at-lengthBytes], uint64(len(to)-at+size), lengthBytes)
	}
	return to
}

// streamAt is where a head has its stream.
var streamAt = bytes.Index(Bundle{}.appendHead(nil, 0), []byte(StreamKey)) + len(StreamKey) + 3

// ReadBundles returns the bundles of a request, as slices of it. It returns nil unless every byte is as a Bundler writes it.
// Any other request has to be decoded, even one of bundles that another collector has encoded anew.
func ReadBundles(otlp []byte) (bundles []Bundle) {
	for head := make([]byte, 0, 256); len(otlp) > 0; {
		if len(otlp) < streamAt+streamBytes {
			return nil
		}
		size, _ := binary.Uvarint(otlp[1:][:lengthBytes]) // what is wrong with either number, the comparison finds
		stream, _ := binary.Uvarint(otlp[streamAt:])
		end := 1 + lengthBytes + int(size)
		b := Bundle{Stream: stream, Reread: bytes.HasPrefix(otlp[min(streamAt+streamBytes+4, len(otlp)):], []byte(RereadKey))}
		linesAt := len(b.appendHead(head, 0))
		if linesAt > end || end > len(otlp) || !bytes.Equal(otlp[:linesAt], b.appendHead(head, end-linesAt)) {
			return nil
		}
		b.Lines = otlp[linesAt:end]
		bundles = append(bundles, b)
		otlp = otlp[end:]
	}
	return bundles
}
