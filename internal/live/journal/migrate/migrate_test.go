package migrate_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.etcd.io/bbolt"
	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/ptrace"
	"go.uber.org/zap"

	"github.com/tailbatch/tailbatch/internal/lab/replay"
	"github.com/tailbatch/tailbatch/internal/live/journal"
	"github.com/tailbatch/tailbatch/internal/live/journal/journaltest"
	"github.com/tailbatch/tailbatch/internal/live/journal/migrate"
	"github.com/tailbatch/tailbatch/internal/otlp"
)

// The samples were written by released code. Never write them again: every later release must open them.
//
// The window has an undecided a1, two ticks with verdicts, and c1! waiting for the exporter.
// Recall has a sealed segment with a1, b1, c1 and a2, of which b1 has been exported, and one with a3 that a crash left open.
const firstSegment = "000001a3185c5000.spans"

var (
	sampleTime = time.UnixMilli(1_800_000_000_000)
	whole      = contents{ticks: 2, waiting: []string{"x/a1"}, owed: []string{"x/c1!"}, dropped: []string{"x/a1", "x/a2", "x/a3", "x/c1"}, recalled: []string{"x/b1"}}
)

// released lays the samples out as a released collector left them. change may be nil.
func released(t *testing.T, change func(values map[string][]byte)) migrate.Sources {
	dir := t.TempDir()
	from := migrate.Sources{WindowFile: migrate.WindowPath(dir, component.MustNewID("tailbatch")), RecallDir: dir}
	require.NoError(t, os.CopyFS(dir, os.DirFS("testdata/recall-v1")))
	text, err := os.ReadFile("testdata/window-v1.json")
	require.NoError(t, err)
	var values map[string][]byte
	require.NoError(t, json.Unmarshal(text, &values))
	if change != nil {
		change(values)
	}
	db, err := bbolt.Open(from.WindowFile, 0o600, &bbolt.Options{NoSync: true})
	require.NoError(t, err)
	require.NoError(t, db.Update(func(tx *bbolt.Tx) error {
		b, err := tx.CreateBucket([]byte("default"))
		for key, value := range values {
			require.NoError(t, b.Put([]byte(key), value))
		}
		return err
	}))
	require.NoError(t, db.Close())
	require.NoError(t, os.Chtimes(from.WindowFile, sampleTime, sampleTime)) // when a segment of recall began, too
	return from
}

// contents has spans as "tenant/name".
type contents struct {
	ticks                            int
	waiting, owed, dropped, recalled []string
}

func read(t *testing.T, disk journal.Disk) (c contents) {
	limits := journal.Limits{KeepFor: time.Hour, MaxBytes: 1 << 30}
	j, err := journal.Open(disk, journal.Options{Limits: limits, Clock: func() time.Time { return sampleTime.Add(time.Minute) }, Simulated: true})
	require.NoError(t, err)
	names := func(r journal.Record, only pcommon.TraceID) (names []string) {
		data, err := otlp.Decompress(nil, r.Packed)
		require.NoError(t, err)
		td, err := new(ptrace.ProtoUnmarshaler).UnmarshalTraces(data)
		require.NoError(t, err)
		require.Equal(t, r.Spans, td.SpanCount())
		for span := range replay.Spans(td) {
			if only.IsEmpty() || span.TraceID() == only {
				names = append(names, r.Metadata["tenant"][0]+"/"+span.Name())
			}
		}
		return names
	}
	for item, err := range j.Begin(limits, false).All() {
		require.NoError(t, err)
		switch {
		case item.Tick != nil:
			c.ticks++
		case item.Owed.Number != 0:
			r, err := j.Owed.Read(item.Owed)
			require.NoError(t, err)
			c.owed = append(c.owed, names(r, pcommon.TraceID{})...)
		default:
			c.waiting = append(c.waiting, names(item.Record, pcommon.TraceID{})...)
		}
	}
	for _, id := range []byte("abcKL") {
		fates, err := j.Notes.Find(pcommon.TraceID{id}, true)
		require.NoError(t, err)
		for _, f := range fates {
			r, err := j.Read(f.At)
			require.NoError(t, err)
			if found := names(r, f.Key.ID); f.Outcome == journal.Recalled {
				c.dropped, c.recalled = c.dropped[:len(c.dropped)-len(found)], append(c.recalled, found...)
			} else {
				c.dropped = append(c.dropped, found...)
			}
		}
	}
	require.Zero(t, j.Stats().Damaged)
	return c
}

func TestReleasedFilesOpenWholeAndAreThenDeleted(t *testing.T) {
	from, disk := released(t, nil), new(journaltest.Disk)
	stranger := filepath.Join(from.RecallDir, "notes.spans")
	require.NoError(t, os.WriteFile(stranger, nil, 0o600))
	losses, err := migrate.Run(from, disk, zap.NewNop())
	require.NoError(t, err)
	assert.Zero(t, losses)
	assert.Equal(t, whole, read(t, disk))
	left, err := filepath.Glob(filepath.Join(from.RecallDir, "*"))
	require.NoError(t, err)
	assert.Equal(t, []string{filepath.Join(from.RecallDir, "lock"), stranger}, left)
}

func TestMigrationThatIsKilledAtAnyChangeIsRunAgain(t *testing.T) {
	at := 1
	for crashed := true; crashed; at++ {
		from, disk := released(t, nil), &journaltest.Disk{CrashAt: at}
		func() {
			defer func() { _, crashed = recover().(journaltest.Crash) }()
			_, err := migrate.Run(from, disk, zap.NewNop())
			require.NoError(t, err)
		}()
		disk.CrashAt = 0
		for _, file := range disk.Files {
			file.Data = file.Data[:file.Synced]
		}
		_, err := migrate.Run(from, disk, zap.NewNop())
		require.NoError(t, err)
		require.Equal(t, whole, read(t, disk), "change %d", at)
	}
	assert.Greater(t, at, 20)
}

func TestDamagedRecordsCostOnlyTheirSpans(t *testing.T) {
	from := released(t, func(values map[string][]byte) {
		last := slices.Max(slices.Collect(maps.Keys(values)))
		values[last] = values[last][:20]
		values["header/b"][5] ^= 1
	})
	path := filepath.Join(from.RecallDir, firstSegment)
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	data[10] ^= 1
	require.NoError(t, os.WriteFile(path, data, 0o600))
	disk := new(journaltest.Disk)
	losses, err := migrate.Run(from, disk, zap.NewNop())
	require.NoError(t, err)
	assert.Len(t, losses.Damage, 2)
	got := read(t, disk)
	assert.Equal(t, []string{"x/a2", "x/a3"}, got.dropped)
	assert.Len(t, slices.Concat(got.waiting, got.owed), 1)
}

func TestDamagedWindowFileIsRefusedUnlessRecreateIsSet(t *testing.T) {
	from := released(t, nil)
	require.NoError(t, os.Truncate(from.WindowFile, int64(3*os.Getpagesize())))
	disk := new(journaltest.Disk)
	_, err := migrate.Run(from, disk, zap.NewNop())
	require.ErrorContains(t, err, from.WindowFile)
	require.ErrorContains(t, err, "delete it or move it away")

	from.Recreate = true
	_, err = migrate.Run(from, disk, zap.NewNop())
	require.NoError(t, err)
	assert.Equal(t, contents{dropped: whole.dropped, recalled: whole.recalled}, read(t, disk))
	aside, _ := filepath.Glob(from.WindowFile + ".*.backup")
	assert.Len(t, aside, 1)
}

func TestWindowWhoseBucketIsDamagedDoesNotPassForEmpty(t *testing.T) {
	for name, damage := range map[string]func(*bbolt.Tx) error{
		"gone": func(tx *bbolt.Tx) error { return tx.DeleteBucket([]byte("default")) },
		"empty": func(tx *bbolt.Tx) error {
			require.NoError(t, tx.DeleteBucket([]byte("default")))
			_, err := tx.CreateBucket([]byte("default"))
			return err
		},
	} {
		from := released(t, nil)
		db, err := bbolt.Open(from.WindowFile, 0o600, nil)
		require.NoError(t, err)
		require.NoError(t, errors.Join(db.Update(damage), db.Close()))
		_, err = migrate.Run(from, new(journaltest.Disk), zap.NewNop())
		require.ErrorContains(t, err, "it is damaged", name)
		assert.FileExists(t, from.WindowFile, name)
	}
}

func TestWindowThatWasNeverWrittenOpens(t *testing.T) {
	from := released(t, func(values map[string][]byte) { clear(values) })
	_, err := migrate.Run(from, new(journaltest.Disk), zap.NewNop())
	require.NoError(t, err)
}

func TestRecordUnderADamagedKeyIsMovedAllTheSame(t *testing.T) {
	from := released(t, func(values map[string][]byte) {
		for key, value := range maps.Clone(values) {
			delete(values, key)
			values[strings.Replace(key, "record/", "recore/", 1)] = value
		}
	})
	disk := new(journaltest.Disk)
	_, err := migrate.Run(from, disk, zap.NewNop())
	require.NoError(t, err)
	assert.Equal(t, whole, read(t, disk))
}

func TestFilesThatAnEarlierReleaseStillUsesAreRefused(t *testing.T) {
	from := released(t, nil)
	db, err := bbolt.Open(from.WindowFile, 0o600, nil)
	require.NoError(t, err)
	_, err = migrate.Run(from, new(journaltest.Disk), zap.NewNop())
	require.ErrorIs(t, err, journal.ErrInUse)
	require.NoError(t, db.Close())

	locked, err := journal.OpenDirectory(from.RecallDir) // it has a lock of the same name
	require.NoError(t, err)
	defer locked.Close()
	_, err = migrate.Run(from, new(journaltest.Disk), zap.NewNop())
	require.ErrorIs(t, err, journal.ErrInUse)
}

func FuzzRecallSegment(f *testing.F) {
	sample, err := os.ReadFile(filepath.Join("testdata/recall-v1", firstSegment))
	require.NoError(f, err)
	f.Add(sample)
	f.Fuzz(func(t *testing.T, data []byte) {
		records := 0
		for r, err := range migrate.ReadRecallSegment(bytes.NewReader(data)) {
			if err == nil {
				r.Dropped()
			}
			records++
		}
		require.LessOrEqual(t, records, len(data))
	})
}
