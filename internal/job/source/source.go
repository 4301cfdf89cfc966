// Package source turns a path, glob, URL or "-" into an exact stream of bytes: all of one
// version of the data, unpacked, or an error. It knows nothing of lines.
package source

import (
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/tailbatch/tailbatch/internal/secret"
)

// stdinName stands for standard input, as a pattern, a name and a key.
const stdinName = "-"

// Source is one file, URL or standard input. Only Expand makes usable ones.
type Source struct {
	// Name is for messages: what the user wrote, less a URL's password and query.
	Name string
	// Key is the identity: an absolute path with symlinks resolved, the whole URL with any
	// secrets in it, or "-".
	Key string
	// Local reports that Key means something only on this host.
	Local bool
	// Once reports that it cannot be read again, as with a pipe.
	Once bool

	remote bool   // Key is a URL
	path   string // the file to open, or the URL's path; its extension tells the format
}

// Expand resolves patterns to sources, in order, with each glob's matches sorted by name.
// It opens nothing. A pattern that gives no file, a directory, and a source that comes up
// twice are errors.
func Expand(patterns []string) ([]Source, error) {
	all := list{byKey: map[string]int{}, byStamp: map[fileStamp][]int{}}
	for _, pattern := range patterns {
		if err := all.addPattern(pattern); err != nil {
			return nil, err
		}
	}
	return all.sources, nil
}

// list holds distinct sources.
type list struct {
	sources []Source
	files   []fs.FileInfo // beside sources; nil for what is not a file
	// These index them, since there may be many thousands.
	byKey   map[string]int
	byStamp map[fileStamp][]int
}

// fileStamp is the same for all links to one file.
type fileStamp struct{ size, modified int64 }

var schemePrefix = regexp.MustCompile(`^[A-Za-z][A-Za-z0-9+.-]+://`)

func (l *list) addPattern(pattern string) error {
	switch {
	case pattern == "":
		return errors.New("a source's name is empty")
	case pattern == stdinName:
		return l.add(Source{Name: stdinName, Key: stdinName, Local: true, Once: true}, nil)
	case schemePrefix.MatchString(pattern):
		s, err := urlSource(pattern)
		if err != nil {
			return err
		}
		return l.add(s, nil)
	}
	paths, err := match(pattern)
	if err != nil {
		return fmt.Errorf("%s: %w", pattern, err)
	}
	for _, path := range paths {
		s, info, err := fileSource(path)
		if err != nil {
			return fmt.Errorf("%s: %w", path, withoutPath(err))
		}
		if err := l.add(s, info); err != nil {
			return err
		}
	}
	return nil
}

func (l *list) add(s Source, info fs.FileInfo) error {
	i, twice := l.byKey[s.Key]
	l.byKey[s.Key] = len(l.sources)
	if info != nil && !twice {
		same := fileStamp{info.Size(), info.ModTime().UnixNano()}
		if at := slices.IndexFunc(l.byStamp[same], func(i int) bool { return os.SameFile(l.files[i], info) }); at >= 0 {
			i, twice = l.byStamp[same][at], true
		}
		l.byStamp[same] = append(l.byStamp[same], len(l.sources))
	}
	if twice && l.sources[i].Name == s.Name {
		return fmt.Errorf("%s: listed twice", s.Name)
	}
	if twice {
		return fmt.Errorf("%s: listed twice, also as %s", s.Name, l.sources[i].Name)
	}
	l.sources = append(l.sources, s)
	l.files = append(l.files, info)
	return nil
}

// match returns the paths that pattern stands for. As in a shell, a wildcard does not match
// the dot that starts a hidden file's name.
func match(pattern string) ([]string, error) {
	if _, err := os.Lstat(pattern); err == nil || !strings.ContainsAny(pattern, "*?[") {
		return []string{pattern}, nil
	}
	matches, err := filepath.Glob(pattern)
	if err != nil {
		return nil, err
	}
	var paths []string
	for _, path := range matches {
		if hidden(pattern) || !hidden(path) {
			paths = append(paths, path)
		}
	}
	if len(paths) == 0 {
		return nil, errors.New("no file matches")
	}
	return paths, nil
}

func hidden(path string) bool { return strings.HasPrefix(filepath.Base(path), ".") }

func fileSource(path string) (Source, fs.FileInfo, error) {
	info, err := os.Stat(path)
	if err != nil {
		return Source{}, nil, err
	}
	if info.IsDir() {
		return Source{}, nil, fmt.Errorf("is a directory; to read its files, write %s", filepath.Join(path, "*"))
	}
	absolute := path
	if !filepath.IsAbs(path) {
		dir, err := os.Getwd()
		if err != nil {
			return Source{}, nil, err
		}
		// filepath.Abs would drop "link/.." without following the link.
		absolute = dir + string(filepath.Separator) + path
	}
	key, err := filepath.EvalSymlinks(absolute)
	if err != nil {
		// The file exists, so this is a link to something with no path, such as a shell's <(...).
		key = filepath.Clean(absolute)
	}
	return Source{Name: path, Key: key, Local: true, Once: !info.Mode().IsRegular(), path: absolute}, info, nil
}

func urlSource(raw string) (Source, error) {
	u, err := url.Parse(raw)
	if err != nil {
		// The parser's message quotes the URL, secrets and all.
		return Source{}, fmt.Errorf("%s: not a valid URL", secret.URL(raw))
	}
	u.Fragment = ""
	name := secret.URL(raw)
	if u.Scheme != "http" && u.Scheme != "https" {
		return Source{}, fmt.Errorf("%s: only http and https URLs can be read", name)
	}
	if u.Hostname() == "" {
		return Source{}, fmt.Errorf("%s: the URL has no host", name)
	}
	u.Host = strings.ToLower(u.Host)
	return Source{Name: name, Key: u.String(), Local: isLoopback(u.Hostname()), remote: true, path: u.Path}, nil
}

func isLoopback(host string) bool {
	if addr, err := netip.ParseAddr(host); err == nil {
		return addr.IsLoopback() || addr.IsUnspecified()
	}
	host = strings.TrimSuffix(host, ".")
	return host == "localhost" || strings.HasSuffix(host, ".localhost")
}

// withoutPath strips the path from a file error, for messages that already start with it.
func withoutPath(err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return pathErr.Err
	}
	return err
}
