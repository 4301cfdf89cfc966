package gen

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
)

// ContestFiles returns the paths of the contest's two files in dir.
func ContestFiles(dir string) []string {
	return []string{filepath.Join(dir, "trace1.data"), filepath.Join(dir, "trace2.data")}
}

// setFile matches the name of every file that a set can have.
var setFile = regexp.MustCompile(`^(answers\.json|trace[12]\.data|host\d{3}\.data)$`)

// output is the open data files of a set.
type output struct {
	paths   []string
	files   []*os.File
	writers []*bufio.Writer
	bytes   int64
	// err is the first failure to write. A bufio.Writer reports its own again at each later call.
	err error
}

func createOutput(dir string, hosts int) (*output, error) {
	if err := clearSet(dir); err != nil {
		return nil, err
	}
	out := &output{}
	if hosts == 0 {
		out.paths = ContestFiles(dir)
	}
	for host := range hosts {
		out.paths = append(out.paths, filepath.Join(dir, fmt.Sprintf("host%03d.data", host+1)))
	}
	for _, path := range out.paths {
		file, err := os.Create(path)
		if err != nil {
			return nil, errors.Join(err, out.close())
		}
		out.files = append(out.files, file)
		out.writers = append(out.writers, bufio.NewWriterSize(file, (4<<20)/len(out.paths)))
	}
	return out, nil
}

// clearSet makes dir a folder with no set in it, so that a glob cannot mix an old set with the new.
func clearSet(dir string) error {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if setFile.MatchString(entry.Name()) {
			if err := os.Remove(filepath.Join(dir, entry.Name())); err != nil {
				return err
			}
		}
	}
	return nil
}

func (o *output) writeLine(file int, line []byte) {
	o.bytes += int64(len(line)) + 1
	_, err := o.writers[file].Write(line)
	o.err = cmp.Or(o.err, err, o.writers[file].WriteByte('\n'))
}

func (o *output) close() error {
	var err error
	for i, file := range o.files {
		err = errors.Join(err, o.writers[i].Flush(), file.Close())
	}
	return err
}
