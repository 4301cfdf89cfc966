package migrate

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"time"

	"github.com/gofrs/flock"
	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.uber.org/zap"

	"github.com/tailbatch/tailbatch/internal/evidence"
	"github.com/tailbatch/tailbatch/internal/live/journal"
	"github.com/tailbatch/tailbatch/internal/otlp"
)

var recallName = regexp.MustCompile(`^([0-9a-f]{16})\.spans$`)

// moveRecall takes one segment at a time, so it needs little more disk. isInWindow is asked about a record's origin.
func (m *migration) moveRecall(dir string, isInWindow func(origin uint64) bool) error {
	entries, err := os.ReadDir(dir)
	if dir == "" || errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	var numbers []string
	for _, entry := range entries {
		if found := recallName.FindStringSubmatch(entry.Name()); found != nil {
			numbers = append(numbers, found[1])
		}
	}
	if numbers == nil {
		return nil
	}
	lock := flock.New(filepath.Join(dir, "lock"))
	if locked, err := lock.TryLock(); err != nil {
		return err
	} else if !locked {
		return fmt.Errorf("%s: %w", dir, journal.ErrInUse)
	}
	defer lock.Close()

	m.logger.Info("Moving an earlier release's dropped spans into the journal", zap.String("from", dir), zap.Int("segments", len(numbers)))
	if gap, _ := os.ReadFile(filepath.Join(dir, "gap")); len(gap) == 8 {
		m.Gap = time.UnixMilli(int64(le.Uint64(gap)))
	}
	numbers, err = m.deleteWhatCannotFit(dir, numbers)
	if err != nil {
		return err
	}
	for _, number := range numbers {
		began, _ := strconv.ParseInt(number, 16, 64) // the largest will do
		path := filepath.Join(dir, number)
		err := m.moveSegment(path+".spans", time.UnixMilli(began), isInWindow)
		if errors.Is(err, errOtherFormat) {
			m.Damage = append(m.Damage, fmt.Errorf("%s.spans: %w", path, err))
			continue
		}
		if err == nil {
			err = removeAll(path+".index", path+".spans")
		}
		if err != nil {
			return fmt.Errorf("moving %s.spans: %w", path, err)
		}
	}
	return removeAll(filepath.Join(dir, "gap"))
}

// deleteWhatCannotFit lets the oldest segments go, as the journal would, and returns the rest. The journal may be on a smaller disk than they are,
// and filling that would stop every start. An eighth of it is left for the window.
func (m *migration) deleteWhatCannotFit(dir string, numbers []string) ([]string, error) {
	sizes, total := make([]int64, len(numbers)), int64(0)
	for i, number := range numbers {
		info, err := os.Stat(filepath.Join(dir, number+".spans"))
		if err != nil {
			return nil, err
		}
		sizes[i] = info.Size()
		total += info.Size()
	}
	deleted := 0
	for ; deleted < len(numbers); deleted++ {
		// On one disk, each deletion adds to the room.
		if free, err := m.to.Free(); err != nil || total <= free-free/8 {
			break
		}
		path := filepath.Join(dir, numbers[deleted])
		if err := removeAll(path+".index", path+".spans"); err != nil {
			return nil, err
		}
		total -= sizes[deleted]
	}
	if deleted > 0 {
		m.logger.Warn("The journal's disk has no room for all of an earlier release's dropped spans, so the oldest cannot be recalled", zap.Int("segments", deleted))
	}
	return numbers[deleted:], nil
}

func removeAll(paths ...string) error {
	for _, path := range paths {
		if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

func (m *migration) moveSegment(path string, began time.Time, isInWindow func(uint64) bool) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	out := &journal.Import{Began: began}
	for r, err := range ReadRecallSegment(file) {
		if errors.Is(err, errDamaged) || errors.Is(err, io.ErrUnexpectedEOF) {
			m.Damage = append(m.Damage, fmt.Errorf("%s: a record is %w", path, errDamaged))
			continue
		} else if err != nil {
			return err
		}
		out.SettledAt = time.UnixMilli(max(r.written, 1))
		// After a crash, the window has these spans too.
		if !isInWindow(r.origin) {
			addSpans(out, r, available)
		}
		addSpans(out, r, exported)
		if out, err = m.flushIfLarge(out); err != nil {
			return err
		}
	}
	return out.Write(m.to)
}

// addSpans makes a record of the spans that are in one state, since one trace may have spans in both.
func addSpans(out *journal.Import, r *RecallRecord, state byte) {
	var fates []journal.Fate
	index, spans := map[pcommon.TraceID]int{}, 0
	data := r.cut(func(t *recallTrace) bool {
		if t.state != state {
			return false
		}
		i, found := index[t.id]
		if !found {
			i, index[t.id] = len(fates), len(fates)
			fates = append(fates, journal.Fate{Key: evidence.TraceKey{Tenant: r.Tenant.ID, ID: t.id}, Cause: evidence.NoPolicy, Policies: r.policies})
		}
		if t.veto != 0 {
			fates[i].Outcome, fates[i].Cause = journal.Vetoed, uint16(t.veto-1)
		}
		fates[i].Spans++
		spans++
		return true
	})
	for i := 0; state == exported && i < len(index); i++ {
		fates = append(fates, fates[i])
		fates[len(fates)-1].Outcome = journal.Recalled
	}
	if spans > 0 {
		out.Add(journal.Record{Metadata: r.Tenant.Metadata, Spans: spans, Packed: otlp.Compress(data)}, fates...)
	}
}
