package journal_test

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/tailbatch/tailbatch/internal/live/journal"
)

// gatedDisk is a real directory whose writes wait while its gate is shut.
type gatedDisk struct {
	*journal.Directory
	gate   atomic.Pointer[chan struct{}]
	writes atomic.Int64
}

type gatedFile struct {
	journal.File
	disk *gatedDisk
}

func (d *gatedDisk) Create(name string) (journal.File, error) {
	file, err := d.Directory.Create(name)
	return gatedFile{file, d}, err
}

func (f gatedFile) WriteAt(data []byte, offset int64) (int, error) {
	if gate := f.disk.gate.Load(); gate != nil {
		<-*gate
	}
	f.disk.writes.Add(1)
	return f.File.WriteAt(data, offset)
}

// shut returns what opens the gate again.
func (d *gatedDisk) shut() func() {
	gate := make(chan struct{})
	d.gate.Store(&gate)
	return func() { close(gate) }
}

func onDirectory(t *testing.T, path string, limits journal.Limits) (*rig, *gatedDisk) {
	directory, err := journal.OpenDirectory(path)
	require.NoError(t, err)
	r, disk := &rig{t: t, limits: limits}, &gatedDisk{Directory: directory}
	r.Journal, err = journal.Open(disk, journal.Options{Limits: limits, Clock: time.Now})
	require.NoError(t, err)
	t.Cleanup(func() { _ = r.Close(time.Minute) })
	return r, disk
}

func TestAppendsThatArriveTogetherShareAWrite(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, disk := onDirectory(t, t.TempDir(), usualLimits)
		r.append("first", 0)
		open, before := disk.shut(), disk.writes.Load()
		var senders sync.WaitGroup
		for i := range 20 {
			senders.Go(func() {
				name := fmt.Sprint("a", i)
				found, err := r.Read(r.append(name, 10*i))
				assert.NoError(t, err)
				assert.Equal(t, name, nameOf(found))
			})
			synctest.Wait()
		}
		open()
		senders.Wait()
		assert.EqualValues(t, 2, disk.writes.Load()-before)
	})
}

func TestDiskThatHangsHoldsUpARequestOnlyForPatience(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, disk := onDirectory(t, t.TempDir(), usualLimits)
		r.append("a", 0)
		open, began := disk.shut(), time.Now()
		var senders sync.WaitGroup
		for _, name := range []string{"b", "c"} {
			senders.Go(func() {
				_, err := r.Appender.Append([]journal.Record{record(name, 0)}, nil)
				assert.ErrorIs(t, err, journal.ErrHangs)
			})
			synctest.Wait()
		}
		senders.Wait()
		_, err := r.Appender.Append([]journal.Record{record("d", 0)}, nil)
		require.ErrorIs(t, err, journal.ErrHangs)
		assert.Equal(t, journal.Patience, time.Since(began))
		require.ErrorIs(t, r.Save(time.Second), journal.ErrHangs)

		open()
		synctest.Wait()
		time.Sleep(time.Second)
		require.NoError(t, r.Flush())
		r.append("e", 0)
		assert.Equal(t, []string{"a", "e"}, r.readBack(true), "the write that came too late is taken back")
		assert.Zero(t, r.Stats().Damaged)
	})
}

// Segments are settled and deleted all the while.
func TestEverythingMayBeUsedAtOnce(t *testing.T) {
	limits := usualLimits
	limits.MaxBytes = 8 << 20
	r, _ := onDirectory(t, t.TempDir(), limits)
	r.readBack(false)
	var senders, others sync.WaitGroup
	var isDone atomic.Bool
	for _, work := range []func() error{r.Flush, r.Sync} {
		others.Go(func() {
			for !isDone.Load() && assert.NoError(t, work()) {
				runtime.Gosched()
			}
		})
	}
	for sender := range byte(4) {
		senders.Go(func() {
			for i := range 150 {
				name := fmt.Sprintf("%c%d", 'a'+sender, i)
				at := r.append(name, 8<<10)
				r.post(fate(at, pcommon.TraceID{name[0]}, journal.Dropped))
				found, err := r.Read(at)
				assert.NoError(t, err)
				assert.Equal(t, name, nameOf(found))
			}
		})
	}
	senders.Wait()
	isDone.Store(true)
	others.Wait()
	assert.Empty(t, r.readBack(true))
	assert.Len(t, r.recall('a'), 150)
	assert.Zero(t, r.Stats().Damaged)
}

func TestDirectoryIsPrivateAndHasOneUser(t *testing.T) {
	path := filepath.Join(t.TempDir(), "state", "journal-a")
	r, _ := onDirectory(t, path, usualLimits)
	r.append("a", 0)
	_, err := r.Owed.Put(0, record("b", 0))
	require.NoError(t, err)
	stranger := filepath.Join(path, "my.notes")
	require.NoError(t, os.WriteFile(stranger, nil, 0o600))
	require.NoError(t, filepath.Walk(filepath.Dir(path), func(name string, info os.FileInfo, err error) error {
		assert.Zero(t, info.Mode().Perm()&0o077, name)
		return err
	}))
	_, err = journal.OpenDirectory(path)
	require.ErrorIs(t, err, journal.ErrInUse)
	prefix := filepath.Join(filepath.Dir(path), "journal-")
	assert.Empty(t, journal.Abandoned(prefix))

	require.NoError(t, r.Close(time.Minute))
	assert.Equal(t, []string{path}, journal.Abandoned(prefix))
	next, _ := onDirectory(t, path, usualLimits)
	assert.Equal(t, []string{"owed", "a"}, next.readBack(false))
	assert.FileExists(t, stranger)
}
