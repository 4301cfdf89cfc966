package source

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"path"
	"strconv"
	"strings"
)

// maxNamedMembers bounds the list in the error for an archive of several data files.
const maxNamedMembers = 10

var errArchiveTruncated = errors.New("the tar archive is truncated")

// archive reads the one data file of a tar archive. A tar has no index, so a second data file
// comes to light only at the end of the first, and takes the place of io.EOF.
type archive struct {
	in   io.Reader
	tar  *tar.Reader
	name string
}

func openArchive(in io.Reader) (*archive, error) {
	a := &archive{in: in, tar: tar.NewReader(noEOFReader{in})}
	name, err := a.nextDataFile()
	if isEnd(err) {
		return nil, errors.New("the tar archive holds no data file")
	}
	if err != nil {
		return nil, err
	}
	a.name = name
	return a, nil
}

func (a *archive) Read(p []byte) (int, error) {
	n, err := a.tar.Read(p)
	if !isEnd(err) {
		return n, err
	}
	if err := a.refuseOtherFiles(); err != nil {
		return n, err
	}
	return n, a.readPadding()
}

// nextDataFile moves to the next data file and returns its name, or io.EOF at the end marker.
func (a *archive) nextDataFile() (string, error) {
	for {
		header, err := a.tar.Next()
		if errors.Is(err, tar.ErrHeader) {
			return "", fmt.Errorf("not a valid tar archive: %w", err)
		}
		if err != nil {
			return "", err
		}
		if isDataFile(header) {
			return header.Name, nil
		}
	}
}

// isDataFile rules out directories, links, and what macOS adds to an archive unasked.
func isDataFile(h *tar.Header) bool {
	if h.Typeflag != tar.TypeReg && h.Typeflag != tar.TypeGNUSparse && h.Typeflag != tar.TypeCont {
		return false
	}
	base := path.Base(h.Name)
	return base != ".DS_Store" && !strings.HasPrefix(base, "._")
}

func (a *archive) refuseOtherFiles() error {
	names := []string{strconv.Quote(a.name)}
	name, err := a.nextDataFile()
	if isEnd(err) {
		return nil
	}
	if err != nil {
		return err
	}
	for ; err == nil && len(names) < maxNamedMembers; name, err = a.nextDataFile() {
		names = append(names, strconv.Quote(name))
	}
	if !isEnd(err) {
		names = append(names, "...")
	}
	return fmt.Errorf("the tar archive holds several data files (%s); unpack it and list them", strings.Join(names, ", "))
}

// readPadding reads on to io.EOF, so that a decompressor below verifies its checksum.
func (a *archive) readPadding() error {
	buf := make([]byte, 4096)
	for {
		n, err := a.in.Read(buf)
		if len(bytes.TrimLeft(buf[:n], "\x00")) > 0 {
			return errors.New("there is more data after the end of the tar archive")
		}
		if err != nil {
			return err
		}
	}
}

// noEOFReader makes the end of its input an error. A whole archive stops at its end marker, but
// archive/tar also accepts one that was cut off between two members.
type noEOFReader struct{ r io.Reader }

func (e noEOFReader) Read(p []byte) (int, error) {
	n, err := e.r.Read(p)
	switch {
	case !isEnd(err):
		return n, err
	case n > 0:
		return n, nil
	}
	return 0, errArchiveTruncated
}
