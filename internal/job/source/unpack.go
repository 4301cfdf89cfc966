package source

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"path"
	"strings"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
)

const (
	// maxZstdWindow is the most that the zstd tool itself decodes without being told to.
	maxZstdWindow = 128 << 20
	// expansionGrace is how much a source may unpack to before its expansion is judged.
	expansionGrace = 32 << 20
	// compressedBuffer is how much compressed input is read at a time.
	compressedBuffer = 64 << 10
	// gzipBytes and zstdBytes are a decompressor's tables and buffers. zstd also has its window.
	gzipBytes, zstdBytes = 48 << 10, 384 << 10
	// Of a packed file under smallFile, up to maxAtOnce is unpacked when it is opened. A job may have thousands.
	smallFile, maxAtOnce = 32 << 10, 256 << 10
)

// codec is a compression format, named as HTTP names it. The empty one is no compression.
type codec string

const (
	codecGzip codec = "gzip"
	codecZstd codec = "zstd"
)

var magic = map[codec][]byte{codecGzip: {0x1f, 0x8b}, codecZstd: {0x28, 0xb5, 0x2f, 0xfd}}

// format is what a name says about how its data is packed.
type format struct {
	codec codec
	tar   bool
}

func formatOf(name string) format {
	name = strings.ToLower(name)
	switch path.Ext(name) {
	case ".gz":
		return format{codec: codecGzip, tar: strings.HasSuffix(name, ".tar.gz")}
	case ".zst":
		return format{codec: codecZstd, tar: strings.HasSuffix(name, ".tar.zst")}
	case ".tgz":
		return format{codec: codecGzip, tar: true}
	case ".tar":
		return format{tar: true}
	}
	return format{}
}

// unpack stacks on r.stored the layers that undo its HTTP content coding and then its format.
func (r *Reader) unpack(coding string, f format, maxExpansion int64) error {
	r.unpacked = &r.stored
	if coding != "" {
		if err := r.decompress(codec(coding), maxExpansion); err != nil {
			return err
		}
	}
	if coding != "" && codec(coding) == f.codec {
		// Most such servers merely describe the file's own compression; a few add their own.
		peeker := bufio.NewReader(r.unpacked)
		r.unpacked = peeker
		head, err := peeker.Peek(len(magic[f.codec]))
		if err != nil && !isEnd(err) {
			return err
		}
		if !bytes.Equal(head, magic[f.codec]) {
			f.codec = ""
		}
	}
	if f.codec != "" {
		if err := r.decompress(f.codec, maxExpansion); err != nil {
			return err
		}
	}
	if f.tar {
		member, err := openArchive(r.unpacked)
		if err != nil {
			return err
		}
		// A sparse member expands with no compression at all.
		r.unpacked = &expansionGuard{r: member, stored: &r.stored, limit: maxExpansion}
	}
	return nil
}

// decompress adds one layer to r.unpacked.
func (r *Reader) decompress(c codec, maxExpansion int64) error {
	buffer := compressedBuffer
	if r.stored.size >= 0 {
		buffer = int(min(max(r.stored.size/16, 4<<10), compressedBuffer))
	}
	in := bufio.NewReaderSize(r.unpacked, buffer)
	r.bytes += buffer
	out := &decompressor{codec: c}
	// Both libraries take no input at all for a valid, empty stream.
	if _, err := in.Peek(1); err != nil {
		return out.explain(err)
	}
	switch c {
	case codecGzip:
		z, err := gzip.NewReader(in)
		if err != nil {
			return out.explain(err)
		}
		out.r = z
		r.bytes += gzipBytes
	case codecZstd:
		var frame zstd.Header
		if head, _ := in.Peek(zstd.HeaderMaxSize); frame.Decode(head) == nil { // or else the decompressor says what is wrong
			if frame.SingleSegment {
				frame.WindowSize = frame.FrameContentSize
			}
			r.bytes += zstdBytes + int(min(frame.WindowSize, maxZstdWindow))
		}
		z, err := zstd.NewReader(in, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxMemory(maxZstdWindow))
		if err != nil {
			return out.explain(err)
		}
		r.releases = append(r.releases, z.Close)
		out.r = z
	default:
		return fmt.Errorf("the server sent Content-Encoding %q; only gzip and zstd can be read", c)
	}
	r.unpacked = &expansionGuard{r: out, stored: &r.stored, limit: maxExpansion}
	return nil
}

// decompressor puts a codec's errors in words for the user.
type decompressor struct {
	codec codec
	r     io.Reader
}

func (d *decompressor) Read(p []byte) (int, error) {
	n, err := d.r.Read(p)
	if err != nil && !isEnd(err) {
		err = d.explain(err)
	}
	return n, err
}

func (d *decompressor) explain(err error) error {
	switch {
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		return fmt.Errorf("the %s data is truncated", d.codec)
	case errors.Is(err, zstd.ErrWindowSizeExceeded), errors.Is(err, zstd.ErrDecoderSizeExceeded):
		return fmt.Errorf("the zstd data needs a window of over %d MiB, or is damaged", maxZstdWindow>>20)
	case errors.Is(err, errExpansion):
		return err
	}
	return fmt.Errorf("not valid %s data: %w", d.codec, err)
}

var errExpansion = errors.New("refused as a compression bomb")

// expansionGuard fails once a layer has put out over limit times the stored bytes read.
type expansionGuard struct {
	r      io.Reader
	stored *storedReader
	limit  int64 // zero: none
	out    int64
}

func (g *expansionGuard) Read(p []byte) (int, error) {
	n, err := g.r.Read(p)
	g.out += int64(n)
	if in := g.stored.read.Load(); g.limit > 0 && g.out > expansionGrace && g.out/g.limit > in {
		return 0, fmt.Errorf("%w: %d bytes unpack to %d, over max_expansion (%d times)", errExpansion, in, g.out, g.limit)
	}
	return n, err
}
