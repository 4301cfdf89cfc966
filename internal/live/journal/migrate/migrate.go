// Package migrate moves what earlier releases stored into a journal: the window in file_storage's file, and recall's segments.
//
// What it writes has names that follow from what it reads, and an old file is deleted only once its new ones are
// synced. So a migration that is killed is simply run again. docs/contributing/formats.md describes the old bytes.
package migrate

import (
	"errors"
	"hash/crc32"
	"time"

	"go.uber.org/zap"

	"github.com/tailbatch/tailbatch/internal/live/journal"
)

// segmentBytes bounds the memory that a migration takes.
const segmentBytes = 8 << 20

var (
	errDamaged = errors.New("damaged")
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
)

// Sources are where an earlier release kept its files. Either may be empty, or have none.
type Sources struct {
	// WindowFile is as WindowPath gives it. With Recreate, one that is damaged is moved aside, as file_storage would do.
	WindowFile string
	Recreate   bool
	RecallDir  string
}

// Losses are what the old files lacked.
type Losses struct {
	// Damage has an error for each record that could not be read.
	Damage []error
	// Gap is when spans were last dropped that recall did not get, or zero.
	Gap time.Time
}

// Run must come before the journal is opened. An error names the file, and the remedy.
func Run(from Sources, to journal.Disk, logger *zap.Logger) (Losses, error) {
	m := &migration{to: to, logger: logger}
	window, err := openWindow(from.WindowFile, from.Recreate, logger)
	if err != nil {
		return Losses{}, err
	}
	defer window.close()
	if err := m.moveRecall(from.RecallDir, window.has); err != nil {
		return m.Losses, err
	}
	err = m.moveWindow(window)
	return m.Losses, err
}

type migration struct {
	Losses
	to     journal.Disk
	logger *zap.Logger
}

// flushIfLarge returns the import to go on with.
func (m *migration) flushIfLarge(i *journal.Import) (*journal.Import, error) {
	if i.Size() < segmentBytes {
		return i, nil
	}
	return &journal.Import{Began: i.Began.Add(time.Millisecond)}, i.Write(m.to)
}
