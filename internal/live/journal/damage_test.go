package journal_test

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/tailbatch/tailbatch/internal/live/journal"
	"github.com/tailbatch/tailbatch/internal/live/journal/journaltest"
)

// withThreeWaiting returns a rig, and the bytes of its open segment.
func withThreeWaiting(t *testing.T) (*rig, *[]byte) {
	r := newRig(t)
	for _, name := range []string{"a", "b", "c"} {
		r.append(name, 100)
	}
	r.run(time.Second)
	return r, &r.disk.Files[r.files(".open")[0]].Data
}

func TestTornTailCostsOnlyTheLastRecord(t *testing.T) {
	_, whole := withThreeWaiting(t)
	for missing := 1; missing <= len(*whole)/3-2; missing++ {
		r, data := withThreeWaiting(t)
		*data = (*data)[:len(*data)-missing]
		require.Equal(t, []string{"a", "b"}, r.restart())
		require.EqualValues(t, 1, r.Stats().Damaged, "%d bytes are missing", missing)
	}
}

func TestSegmentThatIsCutBetweenRecordsIsCounted(t *testing.T) {
	r, data := withThreeWaiting(t)
	*data = (*data)[:len(*data)-(len(*data)-4)/3]
	assert.Equal(t, []string{"a", "b"}, r.restart())
	assert.EqualValues(t, 1, r.Stats().Damaged)
}

func TestHoleInASegmentCostsOnlyItsRecord(t *testing.T) {
	r, data := withThreeWaiting(t)
	copy((*data)[len(*data)/3+3:], bytes.Repeat([]byte{0xff}, 50))
	assert.Equal(t, []string{"a", "c"}, r.restart())
	assert.EqualValues(t, 1, r.Stats().Damaged)
}

// A sender can put a whole frame inside a span.
func TestRecordInsideADamagedOneIsNotRead(t *testing.T) {
	_, other := withThreeWaiting(t)
	r := newRig(t)
	r.append("x"+string(*other), 0)
	r.append("d", 0)
	r.disk.Files[r.files(".open")[0]].Data[4] ^= 1
	assert.Equal(t, []string{"d"}, r.restart())
}

func TestFilesThatAreDeletedBetweenRunsAreCounted(t *testing.T) {
	r, _ := withThreeWaiting(t)
	for range 3 {
		_, err := r.Owed.Put(0, record("o", 0))
		require.NoError(t, err)
	}
	r.restart()
	r.append("d", 0)
	r.run(time.Second)
	for _, name := range []string{r.files(".open")[0], r.files(".owed")[0], r.files(".owed")[2]} {
		delete(r.disk.Files, name)
	}
	assert.Equal(t, []string{"owed", "d"}, r.restart())
	assert.EqualValues(t, 3, r.Stats().Damaged)
}

func TestDeletedSegmentCostsOnlyItsDroppedSpans(t *testing.T) {
	r := newRig(t)
	for i := range 3 {
		r.drop(fmt.Sprint("a", i), 0)
		r.run(2 * time.Minute)
	}
	delete(r.disk.Files, r.files(".spans")[1])
	assert.Equal(t, []string{"a0", "a2"}, r.recall('a'))
	assert.EqualValues(t, 1, r.Stats().Damaged)
	assert.InDelta(t, 4*time.Minute, r.Stats().SinceGap, float64(2*time.Second))
}

func TestClearedDiskLosesNothingThatWaits(t *testing.T) {
	r := newRig(t)
	r.drop("a", 0)
	at := r.append("b", 0)
	r.run(time.Second)
	clear(r.disk.Files)
	r.run(time.Second)
	assert.EqualValues(t, 2, r.Stats().Damaged)
	found, err := r.Read(at)
	require.NoError(t, err)
	assert.Equal(t, "b", nameOf(found))

	r.post(fate(at, pcommon.TraceID{'b'}, journal.Kept))
	r.append("c", 0)
	r.run(2 * time.Second)
	assert.NoError(t, r.Stats().Failure)
	assert.Equal(t, []string{"c"}, r.restart())
}

func TestDamagedIndexIsMadeAgain(t *testing.T) {
	for name, harm := range map[string]func(r *rig, index string){
		"deleted":   func(r *rig, index string) { delete(r.disk.Files, index) },
		"cut short": func(r *rig, index string) { r.disk.Files[index].Data = r.disk.Files[index].Data[:600] },
		"changed":   func(r *rig, index string) { r.disk.Files[index].Data[517] ^= 1 },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.drop("a", 0)
			r.run(2 * time.Minute)
			harm(r, r.files(".index")[0])
			assert.Equal(t, []string{"a"}, r.recall('a'))
			harm(r, r.files(".index")[0])
			r.restart()
			assert.Equal(t, []string{"a"}, r.recall('a'))
			assert.EqualValues(t, r.disk.Size()-len(r.disk.Files["identity"].Data), r.Stats().Bytes)
		})
	}
}

func TestFullDiskIsMadeRoomOnByDroppedSpans(t *testing.T) {
	r := newRig(t)
	for i := range 3 {
		r.drop(fmt.Sprint("a", i), 10_000)
		r.run(2 * time.Minute)
	}
	r.disk.Fill()
	r.append("b", 5000)
	r.run(time.Second)
	assert.Equal(t, []string{"a1", "a2"}, r.recall('a'))
	assert.NoError(t, r.Stats().Failure)
}

func TestFullDiskFailsUntilThereIsRoom(t *testing.T) {
	r := newRig(t)
	at := r.append("a", 0)
	r.append("w", 0)
	r.disk.Capacity = r.disk.Size() + 40
	_, err := r.Appender.Append([]journal.Record{record("b", 0), record("c", 100)}, nil)
	require.ErrorIs(t, err, syscall.ENOSPC)
	r.post(fate(at, pcommon.TraceID{'a'}, journal.Dropped))
	r.run(5 * time.Second)
	assert.False(t, r.Appender.IsWorking())
	assert.Equal(t, []string{"a"}, r.recall('a'), "its fate waits in memory")
	assert.Equal(t, []string{"w"}, r.readBack(true), "and outlasts a reload")

	r.disk.Capacity = 0
	r.run(2 * time.Second)
	r.append("d", 0)
	assert.Equal(t, []string{"w", "d"}, r.restart())
	assert.Zero(t, r.Stats().Damaged)
}

func TestTornNoteIsCountedOnceOnAFullDisk(t *testing.T) {
	r := newRig(t)
	r.drop("a", 0)
	r.append("w", 0)
	r.run(time.Second)
	notes := r.disk.Files[r.files(".notes")[0]]
	notes.Data = notes.Data[:len(notes.Data)-1]
	r.disk.Fill()
	r.restart()
	for range 3 {
		assert.Equal(t, []string{"a"}, r.recall('a'))
	}
	assert.EqualValues(t, 1, r.Stats().Damaged)
}

func TestNoteThatHalfFitsIsNoDamage(t *testing.T) {
	r := newRig(t)
	at := r.append("a", 0)
	r.append("w", 0)
	r.run(time.Second)
	r.disk.Capacity = r.disk.Size() + 60
	r.post(fate(at, pcommon.TraceID{'a'}, journal.Dropped))
	r.run(time.Second)
	require.ErrorIs(t, r.Stats().Failure, syscall.ENOSPC)
	r.disk.Capacity = 0
	assert.Equal(t, []string{"w"}, r.restart(), "the note that did fit counts")
	r.run(time.Second)
	assert.Zero(t, r.Stats().Damaged)
}

func TestDiskThatOthersHaveFilledIsNoReasonToRefuse(t *testing.T) {
	r := newRig(t)
	r.disk.Capacity, r.disk.TellsFree = 10_000, true
	r.run(time.Second)
	_, err := r.Appender.Append([]journal.Record{record("a", 6000)}, nil)
	require.ErrorContains(t, err, "free space")
	require.NotErrorIs(t, err, journal.ErrFull)
	r.run(5 * time.Second)
	assert.False(t, r.Appender.IsWorking())
	r.disk.Capacity = 1 << 30
	r.run(2 * time.Second)
	assert.True(t, r.Appender.IsWorking())
}

func TestStartFailsOnADiskThatCannotBeWrittenButNotOnAFullOne(t *testing.T) {
	r, _ := withThreeWaiting(t)
	first := r.Begin(r.limits, false).Identity
	r.disk.Fill()
	require.NoError(t, r.open(r.disk))
	assert.NotEqual(t, first.ID, r.Begin(r.limits, false).Identity.ID, "it could not note that it has run")
	assert.Equal(t, []string{"a", "b", "c"}, r.readBack(false))
	assert.ErrorIs(t, r.Stats().Failure, syscall.ENOSPC)
	r.disk.Err = syscall.EROFS
	assert.ErrorIs(t, r.open(r.disk), syscall.EROFS)
}

// crashes reports whether the disk has crashed under use.
func crashes(use func()) (crashed bool) {
	defer func() {
		cause := recover()
		_, crashed = cause.(journaltest.Crash)
		if cause != nil && !crashed {
			panic(cause)
		}
	}()
	use()
	return false
}

// A span is owed until the backend has it. A power cut loses every byte that was not synced, which may be the last second's.
func TestCrashAtAnyChangeLosesNoSpan(t *testing.T) {
	for _, isPowerCut := range []bool{false, true} {
		for at, crashed := 1, true; crashed; at++ {
			r := newRig(t, func(l *journal.Limits) { l.KeepFor = 20 * time.Second })
			r.disk.CrashAt = at
			var owed, dropped []string
			crashed = crashes(func() {
				for i := range 12 {
					name := fmt.Sprint("k", i)
					position := r.append(name, 0)
					if isPowerCut {
						r.run(time.Second)
					}
					owed = append(owed, name)
					r.drop(fmt.Sprint("a", i), 0)
					file, err := r.Owed.Put(0, record(name, 0))
					require.NoError(t, err)
					r.post(fate(position, pcommon.TraceID{'k'}, journal.Kept))
					r.run(time.Second)
					dropped = append(dropped, fmt.Sprint("a", i))
					if i%2 == 0 {
						owed = owed[:len(owed)-1]
						r.Owed.Discard(file)
					}
				}
			})
			for _, file := range r.disk.Files {
				if isPowerCut {
					file.Data = file.Data[:file.Synced]
				}
			}
			r.disk.CrashAt = 0
			require.NoError(t, r.open(r.disk))
			var back []string
			for item, err := range r.Begin(r.limits, false).All() {
				if item.Owed.Number != 0 {
					item.Record, err = r.Owed.Read(item.Owed)
				}
				require.NoError(t, err)
				back = append(back, nameOf(item.Record))
			}
			require.Subset(t, back, owed, "change %d", at)
			require.LessOrEqual(t, len(back), len(owed)+3, "change %d: %v", at, back)
			require.Subset(t, r.recall('a'), dropped[max(len(dropped)-5, 0):], "change %d", at)
		}
	}
}

// The input replaces each file in turn, and with its checksums put right, it is a record of each kind of note too.
func FuzzReader(f *testing.F) {
	r := &rig{disk: new(journaltest.Disk), limits: usualLimits, now: time.Unix(1_800_000_000, 0)}
	sound := sampleDisk(f)
	for _, file := range sound.Files {
		f.Add(file.Data)
		f.Add(file.Data[min(16, len(file.Data)):])
	}
	names := slices.Sorted(maps.Keys(sound.Files))
	f.Fuzz(func(t *testing.T, data []byte) {
		r.t = t
		for _, name := range names {
			for _, content := range [][]byte{data, journal.WholeFile(data)} {
				r.disk.Restore(sound)
				r.disk.Files[name].Data = bytes.Clone(content)
				err := r.open(r.disk)
				if errors.Is(err, journal.ErrLaterFormat) {
					continue
				}
				require.NoError(t, err)
				r.readBack(false)
				r.append("z", 0)
				r.run(time.Second)
				r.recall('a')
				require.Contains(t, r.restart(), "z")
			}
		}
	})
}

func sampleDisk(f *testing.F) *journaltest.Disk {
	disk := &journaltest.Disk{Files: map[string]*journaltest.File{}}
	entries, err := os.ReadDir("testdata/v1")
	require.NoError(f, err)
	for _, entry := range entries {
		data, err := os.ReadFile(filepath.Join("testdata/v1", entry.Name()))
		require.NoError(f, err)
		disk.Files[entry.Name()] = &journaltest.File{Data: data}
	}
	return disk
}

func TestLaterFormatIsLeftAlone(t *testing.T) {
	r, _ := withThreeWaiting(t)
	r.disk.Files["identity"].Data = journal.WholeFile([]byte("\x02 of a later release"))
	before := r.disk.Clone()
	require.ErrorIs(t, r.open(r.disk), journal.ErrLaterFormat)
	assert.Equal(t, before.Size(), r.disk.Size())
}
