package recording

import (
	"archive/tar"
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"path"
	"regexp"
	"strings"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/tailbatch/tailbatch/internal/live/journal"
	"github.com/tailbatch/tailbatch/internal/live/journal/migrate"
)

const (
	// maxLayers has room for a gzip in a tar in a gzip.
	maxLayers = 4
	// maxRequest bounds the memory. It is far above what any receiver takes by default.
	maxRequest = 64 << 20
	// maxZstdWindow is the most that the zstd tool itself decodes without being told to.
	maxZstdWindow = 128 << 20
)

var (
	gzipMagic, zstdMagic = []byte{0x1f, 0x8b}, []byte{0x28, 0xb5, 0x2f, 0xfd}
	// A request in protobuf begins with a line feed too, and its length may be a brace.
	startOfJSON = regexp.MustCompile(`^\s*(\{\s*("\w|\}|"?$)|\[[\s\[\]]*(\{\s*"\w|\]\s*$)|$)`)

	errTooLarge = fmt.Errorf("a request is over %d MiB", maxRequest>>20)
	errCutShort = errors.New("it is cut short")
	errNotOTLP  = errors.New("it is not OTLP traces in JSON or protobuf, nor a segment of a journal")
)

// decoder reads one layer of a file.
type decoder struct {
	each func(Request) error
	// member, if set, takes each file of a tar, which is otherwise read in its turn.
	member func(name string, r io.Reader) error
	// layers counts the layers of compression and tar around this one.
	layers int
}

func (d decoder) inner(r io.Reader) error {
	d.layers++
	if d.layers > maxLayers {
		return fmt.Errorf("it is packed over %d times", maxLayers)
	}
	return d.read(r)
}

func (d decoder) read(from io.Reader) error {
	r := bufio.NewReaderSize(from, 64<<10)
	start, err := r.Peek(512)
	switch {
	case len(start) == 0 && errors.Is(err, io.EOF):
		return nil
	case err != nil && !errors.Is(err, io.EOF):
		return d.at(0, err)
	case bytes.HasPrefix(start, gzipMagic):
		z, err := gzip.NewReader(r)
		if err != nil {
			return d.at(0, err)
		}
		return d.inner(z)
	case bytes.HasPrefix(start, zstdMagic):
		z, err := newZstd(r)
		if err != nil {
			return err
		}
		defer z.Close()
		return d.inner(z)
	case len(start) > 262 && string(start[257:262]) == "ustar":
		return d.readArchive(tar.NewReader(r))
	case journal.IsJournalFile(start):
		return d.readSegment(r)
	case migrate.IsRecallSegment(start):
		return d.readRecallSegment(r)
	case startOfJSON.Match(start) || start[0] >= 0xef: // A byte order mark begins with such a byte.
		return d.readJSON(transform.NewReader(r, unicode.BOMOverride(transform.Nop)))
	case start[0] == '\n':
		return d.readBare(r)
	case start[0] <= maxRequest>>24:
		return d.readFramed(r)
	}
	return d.at(0, errNotOTLP)
}

func newZstd(r io.Reader) (*zstd.Decoder, error) {
	return zstd.NewReader(r, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxMemory(maxZstdWindow))
}

func (d decoder) readArchive(archive *tar.Reader) error {
	for last := ""; ; {
		member, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return fmt.Errorf("after member %q: %w", last, explainEOF(err))
		}
		// macOS adds a hidden member for each file.
		last = member.Name
		if member.Typeflag != tar.TypeReg || strings.HasPrefix(path.Base(last), ".") || isBesideSegments(last) {
			continue
		}
		if d.member != nil {
			err = d.member(last, archive)
		} else {
			err = d.inner(archive)
		}
		if err != nil {
			return fmt.Errorf("member %q: %w", last, err)
		}
	}
}

// at adds an offset to an error, unless the error is nil.
func (d decoder) at(offset int64, err error) error {
	switch {
	case err == nil:
		return nil
	case d.layers > 0:
		return fmt.Errorf("at byte %d, unpacked: %w", offset, explainEOF(err))
	}
	return fmt.Errorf("at byte %d: %w", offset, explainEOF(err))
}

func explainEOF(err error) error {
	if errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, io.EOF) {
		return errCutShort
	}
	return err
}
