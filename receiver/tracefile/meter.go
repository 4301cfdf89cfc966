package tracefile

import (
	"context"
	"errors"
	"io"

	"github.com/tailbatch/tailbatch/internal/job"
	"github.com/tailbatch/tailbatch/internal/job/source"
)

// meter reads a source, and keeps the job's progress up to date with each read, however long a block takes to fill.
type meter struct {
	progress *job.Progress
	wait     *job.SourceWait
	// twice is set if it is known beforehand that the whole source is read again.
	twice bool

	data *source.Reader
	// counted is how many bytes of data are in the progress. sized is set once the source's size is.
	counted          int64
	sized, rereading bool
}

// open begins a reading. The caller must close data.
func (m *meter) open(ctx context.Context, opener *source.Opener, from source.Source) (err error) {
	m.wait.Begin()
	defer m.wait.End()
	m.rereading = m.data != nil
	m.counted = 0
	m.data, err = opener.Open(ctx, from)
	return err
}

func (m *meter) Read(p []byte) (int, error) {
	m.wait.Begin()
	defer m.wait.End()
	n, err := m.data.Read(p)
	read, total := m.data.Progress()
	if m.rereading && !m.twice {
		m.progress.TotalBytes.Add(read - m.counted)
	}
	m.progress.Bytes.Add(read - m.counted)
	m.counted = read
	if !m.sized && (total >= 0 || errors.Is(err, io.EOF)) {
		m.sized = true
		total = max(total, read)
		if m.twice {
			total *= 2
		}
		m.progress.TotalBytes.Add(total)
		m.progress.Unsized.Add(-1)
	}
	return n, err
}

func (m *meter) skip(bytes int64) error {
	m.wait.Begin()
	defer m.wait.End()
	return m.data.Skip(bytes)
}
