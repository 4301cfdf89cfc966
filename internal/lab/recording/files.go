package recording

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/tailbatch/tailbatch/internal/live/journal"
)

// File is a file of recorded traffic. Name is what messages call it, which for the member of a tar is not its path.
type File struct{ Path, Name string }

// Files replaces each folder with the files in it, and with those of the journals in it. Of a journal it takes only the segments.
func Files(paths ...string) (files []File, err error) {
	seen := map[string]bool{}
	for _, path := range paths {
		within, err := list(filepath.Clean(path))
		if err != nil {
			return nil, err
		}
		for _, file := range within {
			if seen[file] {
				return nil, fmt.Errorf("%s is given twice, so its spans would count twice", file)
			}
			seen[file] = true
			if !isBesideSegments(file) {
				files = append(files, File{file, file})
			}
		}
	}
	return files, nil
}

func list(path string) (files []string, err error) {
	if info, err := os.Stat(path); err != nil || !info.IsDir() {
		return []string{path}, err
	}
	entries, err := os.ReadDir(path)
	for _, entry := range entries {
		switch inner := filepath.Join(path, entry.Name()); {
		case entry.IsDir() && strings.HasPrefix(entry.Name(), "journal-"):
			segments, err := list(inner)
			if err != nil {
				return nil, err
			}
			files = append(files, segments...)
		case !entry.IsDir() && !strings.HasPrefix(entry.Name(), "."):
			files = append(files, inner)
		}
	}
	return files, err
}

// besideSegments matches the other files of a journal, and of 3ed6df7's recall.
var besideSegments = regexp.MustCompile(`^(gap|lock|(new-)?identity|.*\.(index|notes|owed|summary|(open-|owed-)?logs)|new-[0-9a-f-]+\.(open|spans|open-logs))$`)

func isBesideSegments(path string) bool { return besideSegments.MatchString(filepath.Base(path)) }

// Unpack replaces each tar with its members, which it writes into dir, so that they can be read side by side. It leaves a pipe as it is.
func Unpack(files []File, dir string) (all []File, err error) {
	for _, file := range files {
		before := len(all)
		d := decoder{each: func(Request) error { return errStopped }, member: func(name string, r io.Reader) error {
			all = append(all, File{filepath.Join(dir, fmt.Sprintf("member-%09d", len(all))), fmt.Sprintf("%s: member %q", file.Name, name)})
			to, err := os.Create(all[len(all)-1].Path)
			if err != nil {
				return err
			}
			_, err = io.Copy(to, r)
			return errors.Join(explainEOF(err), to.Close())
		}}
		if info, err := os.Stat(file.Path); err == nil && info.Mode().IsRegular() {
			if err := file.read(d.read); err != nil && !errors.Is(err, errStopped) {
				return nil, err
			}
		}
		if len(all) == before {
			all = append(all, file)
		}
	}
	return all, nil
}

// errExpired is a segment that its node has deleted since it was listed. It is read as an empty file.
var errExpired = errors.New("the segment has expired")

// follow calls use with the file's path. A running node renames a segment once it is settled, and only its number stays.
func follow[T any](f File, use func(path string) (T, error)) (T, error) {
	value, err := use(f.Path)
	dir, name := filepath.Split(f.Path)
	if !errors.Is(err, fs.ErrNotExist) || !journal.HasSpans(name) {
		return value, err
	}
	if settled, _ := fs.Glob(os.DirFS(filepath.Clean(dir)), strings.TrimSuffix(name, filepath.Ext(name))+"-*.spans"); len(settled) > 0 {
		return follow(File{Path: filepath.Join(dir, settled[0])}, use)
	}
	return value, errExpired
}

// Size reports whether it is known, which it is not for a pipe.
func (f File) Size() (bytes int64, isKnown bool, err error) {
	info, err := follow(f, os.Stat)
	if errors.Is(err, errExpired) {
		return 0, true, nil
	} else if err != nil {
		return 0, false, err
	}
	return info.Size(), info.Mode().IsRegular(), nil
}

func (f File) read(with func(io.Reader) error) error {
	opened, err := follow(f, os.Open)
	if errors.Is(err, errExpired) {
		return nil
	} else if err != nil {
		return err
	}
	defer opened.Close()
	if err := with(opened); err != nil {
		return fmt.Errorf("%s: %w", f.Name, err)
	}
	return nil
}

// Requests yields the requests that have spans, and ends with the first error, which names the file.
// It calls read with each number of bytes that it reads from the disk.
func (f File) Requests(read func(bytes int)) iter.Seq2[Request, error] {
	return func(yield func(Request, error) bool) {
		if err := f.read(func(r io.Reader) error {
			return Read(observedReader{r, func(p []byte) { read(len(p)) }}, func(r Request) bool { return yield(r, nil) })
		}); err != nil {
			yield(Request{}, err)
		}
	}
}

// Load reads whole files into memory.
func Load(paths ...string) (all []ptrace.Traces, err error) {
	files, err := Files(paths...)
	for _, file := range files {
		for r, err := range file.Requests(func(int) {}) {
			if err != nil {
				return nil, err
			}
			all = append(all, r.Traces)
		}
	}
	return all, err
}
