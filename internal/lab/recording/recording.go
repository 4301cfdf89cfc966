// Package recording reads recorded OTLP traffic as a stream of requests. It tells formats by their bytes, not by a file's name:
// the file exporter's JSON and protobuf, one bare request, recall's segments, and any of these in gzip, zstd or tar.
package recording

import (
	"errors"
	"fmt"
	"io"
	"iter"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"go.opentelemetry.io/collector/pdata/ptrace"
)

// Request is one that a collector received, or sent.
type Request struct {
	ptrace.Traces
	// Tenant is 0 except in the segments of a node with metadata_keys.
	Tenant uint64
}

// Files replaces each folder with the files in it. It leaves out those that recall keeps beside its segments.
func Files(paths ...string) (files []string, err error) {
	for _, path := range paths {
		info, err := os.Stat(path)
		if err != nil {
			return nil, err
		}
		if !info.IsDir() {
			files = append(files, filepath.Clean(path))
			continue
		}
		entries, err := os.ReadDir(path)
		if err != nil {
			return nil, err
		}
		for _, entry := range entries {
			if !entry.IsDir() && !strings.HasPrefix(entry.Name(), ".") {
				files = append(files, filepath.Join(path, entry.Name()))
			}
		}
	}
	files = slices.DeleteFunc(files, isBesideSegments)
	seen := make(map[string]bool, len(files))
	for _, file := range files {
		if seen[file] {
			return nil, fmt.Errorf("%s is given twice, so its spans would count twice", file)
		}
		seen[file] = true
	}
	return files, nil
}

func isBesideSegments(path string) bool {
	name := filepath.Base(path)
	return name == "gap" || name == "lock" || filepath.Ext(name) == ".index"
}

// File yields the requests of one that have spans, and ends with the first error, which has its name. read is told of the bytes as they are stored.
func File(path string, read func(bytes int)) iter.Seq2[Request, error] {
	return func(yield func(Request, error) bool) {
		f, err := os.Open(path)
		if err != nil {
			yield(Request{}, err)
			return
		}
		defer f.Close()
		if err := Read(watched{f, func(p []byte) { read(len(p)) }}, func(r Request) bool { return yield(r, nil) }); err != nil {
			yield(Request{}, fmt.Errorf("%s: %w", path, err))
		}
	}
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

// Load reads whole files into memory.
func Load(paths ...string) (all []ptrace.Traces, err error) {
	files, err := Files(paths...)
	for _, path := range files {
		for r, err := range File(path, func(int) {}) {
			if err != nil {
				return nil, err
			}
			all = append(all, r.Traces)
		}
	}
	return all, err
}

// watched shows what is read to a function.
type watched struct {
	io.Reader
	saw func([]byte)
}

func (w watched) Read(p []byte) (int, error) {
	n, err := w.Reader.Read(p)
	w.saw(p[:n])
	return n, err
}
