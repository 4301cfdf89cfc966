package journal_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/tailbatch/tailbatch/internal/evidence"
	"github.com/tailbatch/tailbatch/internal/live/journal"
)

func TestStartReadsBackOnlyWhatHasNoFate(t *testing.T) {
	for name, next := range map[string]func(*rig) []string{"crash": (*rig).restart, "reload": func(r *rig) []string { return r.readBack(true) }} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.drop("a", 0)
			waiting := r.append("b", 0)
			r.post(fate(r.append("c", 0), pcommon.TraceID{'c'}, journal.Kept))
			r.Notes.Post([][]byte{[]byte("verdict")}, new(journal.Fates))
			r.run(time.Second)
			r.append("d", 0)
			require.Equal(t, []string{"verdict", "b", "d"}, next(r))

			r.post(fate(waiting, pcommon.TraceID{'b'}, journal.Dropped))
			r.run(time.Second)
			assert.Equal(t, []string{"d"}, next(r), "a run posts again the ticks that it needs")
			assert.Equal(t, []string{"a"}, r.recall('a'))
			assert.EqualValues(t, 2, r.Stats().Dropped)
			assert.Zero(t, r.Stats().Damaged)
		})
	}
}

func TestRecordComesBackWithTheTracesThatAreSettled(t *testing.T) {
	r, three := newRig(t), record("abc", 0)
	three.Spans = 3
	at, err := r.Appender.Append([]journal.Record{three}, nil)
	require.NoError(t, err)
	r.post(fate(at[0], pcommon.TraceID{'c'}, journal.Kept), fate(at[0], pcommon.TraceID{'a'}, journal.Vetoed), fate(at[0], pcommon.TraceID{'a'}, journal.Recalled))
	r.run(time.Second)
	require.NoError(t, r.open(r.disk))
	var items []journal.Item
	for item, err := range r.Begin(r.limits, false).All() {
		require.NoError(t, err)
		items = append(items, item)
	}
	three.Spans = 1
	assert.Equal(t, []journal.Item{{Record: three, At: at[0], Settled: []pcommon.TraceID{{'a'}, {'c'}}}}, items)
}

func TestTicksAreKeptOnlyWhileTheyAreNeeded(t *testing.T) {
	r := newRig(t)
	r.Notes.Post([][]byte{[]byte("old")}, new(journal.Fates))
	r.run(40 * time.Second)
	r.Notes.Post([][]byte{[]byte("new")}, new(journal.Fates))
	r.run(30 * time.Second)
	r.append("a", 0)
	r.run(time.Second)
	assert.Equal(t, []string{"new", "a"}, r.restart())

	r.Notes.Post([][]byte{[]byte("some")}, new(journal.Fates))
	r.Notes.ReplaceTicks([][]byte{[]byte("all")})
	require.NoError(t, r.Save(time.Second))
	assert.Equal(t, []string{"all", "a"}, r.restart())
}

func TestEachRunIsTheSameMember(t *testing.T) {
	r := newRig(t)
	first := r.Begin(r.limits, true).Identity
	r.run(time.Second)
	require.NoError(t, r.open(r.disk))
	assert.Equal(t, journal.Identity{ID: first.ID, Runs: 3}, r.Begin(r.limits, false).Identity)
}

func TestClockThatGoesBackReordersNothing(t *testing.T) {
	r := newRig(t)
	r.append("a", 0)
	r.now = r.now.Add(-24 * time.Hour)
	r.restart()
	r.drop("b", 0)
	r.append("c", 0)
	r.run(time.Second)
	assert.Equal(t, []string{"a", "c"}, r.restart())
	r.drop("d", 0)
	r.run(r.limits.KeepFor + 2*time.Minute)
	assert.Empty(t, r.recall('d'), "it expires in time all the same")
}

func TestDroppedSpansStayForKeepFor(t *testing.T) {
	for _, keepFor := range []time.Duration{0, time.Minute} {
		r := newRig(t, func(l *journal.Limits) { l.KeepFor = keepFor })
		r.drop("a", 0)
		r.run(keepFor - time.Second)
		assert.Equal(t, keepFor > 0, len(r.recall('a')) == 1)
		r.run(keepFor/16 + 3*time.Second)
		assert.Empty(t, r.recall('a'))
		assert.Empty(t, append(r.files(".spans"), r.files(".open")...))
		r.run(2 * time.Minute)
		assert.Len(t, r.disk.Files, 1, "only the identity is left")
		assert.Zero(t, r.Stats().Bytes)
	}
}

func TestDroppedSpansGiveWayBeforeInputIsRefused(t *testing.T) {
	const quota, size = 4 << 20, 32<<10 - 100
	r := newRig(t, func(l *journal.Limits) { l.MaxBytes = quota })
	for i := range 3 * quota / size {
		r.drop(fmt.Sprint("a", i), size)
		r.run(time.Second)
		require.LessOrEqual(t, r.disk.Size(), quota)
	}
	assert.InDelta(t, quota/size*15/16, len(r.recall('a')), 8)

	var owed []journal.Owed
	var err error
	for err == nil {
		var at []journal.Position
		if at, err = r.Appender.Append([]journal.Record{record("b", size)}, nil); err == nil {
			file, err := r.Owed.Put(0, record("b", size))
			require.NoError(t, err)
			owed = append(owed, file)
			r.post(fate(at[0], pcommon.TraceID{'b'}, journal.Kept))
			r.run(time.Second)
		}
		require.LessOrEqual(t, r.disk.Size(), quota)
	}
	require.ErrorIs(t, err, journal.ErrFull)
	assert.Greater(t, len(owed)*size, quota*7/8)
	assert.Empty(t, r.recall('a'))
	assert.NoError(t, r.Stats().Failure)

	r.Owed.Discard(owed[3])
	r.Owed.Discard(owed[0])
	r.run(time.Second)
	r.append("c", size)
	assert.Len(t, r.restart(), len(owed)-2+1)
	assert.Zero(t, r.Stats().Damaged)
}

func TestRequestOverHalfTheQuotaIsRefusedForGood(t *testing.T) {
	r := newRig(t, func(l *journal.Limits) { l.MaxBytes = 1 << 20 })
	_, err := r.Appender.Append([]journal.Record{record("a", 300<<10), record("b", 300<<10)}, nil)
	require.ErrorIs(t, err, journal.ErrTooLarge)
	assert.Empty(t, r.restart())
}

func TestJournalTakesHalfOfTheFreeSpace(t *testing.T) {
	r := newRig(t)
	r.disk.Capacity, r.disk.TellsFree = 8<<20, true
	r.run(time.Second)
	for range 200 {
		r.drop("a", 50<<10)
		r.run(time.Second)
		require.LessOrEqual(t, r.disk.Size(), 4<<20)
	}
	assert.Greater(t, r.disk.Size(), 3<<20)
	r.disk.Capacity = 4 << 20 // others have taken the rest
	r.run(2 * time.Second)
	assert.LessOrEqual(t, r.disk.Size(), 2<<20)
	assert.NoError(t, r.Stats().Failure)
}

// It is compared with a list. One trace has fates in many notes, which fills buckets of the index.
func TestFindGivesEveryFateOfATrace(t *testing.T) {
	r, random := newRig(t, func(l *journal.Limits) { l.FilterBytes = 58 << 10 }), rand.New(rand.NewPCG(1, 1))
	want, long := map[pcommon.TraceID][]journal.Fate{}, randomID(random)
	var ids []pcommon.TraceID
	for second := range 400 {
		at := r.append("x", 0)
		for i := range 100 {
			f := journal.Fate{
				At: at, Key: evidence.TraceKey{Tenant: random.Uint64N(3), ID: randomID(random)}, Spans: 1 + random.IntN(300),
				Outcome: journal.Outcome(random.IntN(5)), Cause: uint16(random.IntN(3)) - 1, Policies: uint64(second / 100), Owed: random.Int64N(2),
			}
			if i == 0 {
				f.Key.ID = long
			}
			r.post(f)
			want[f.Key.ID], ids = append(want[f.Key.ID], f), append(ids, f.Key.ID)
		}
		r.run(time.Second)
	}
	require.Greater(t, len(r.files(".index")), 5)
	check := func() {
		for i := 0; i < len(ids); i += 37 {
			found, err := r.Notes.Find(ids[i], true)
			require.NoError(t, err)
			require.Equal(t, want[ids[i]], found)
		}
		old, _ := r.Notes.Find(ids[1], false)
		recent, _ := r.Notes.Find(ids[len(ids)-12_001], false)
		assert.Empty(t, old, "it is beyond the filters")
		assert.NotEmpty(t, recent)
		assert.LessOrEqual(t, r.Stats().MemoryBytes, int64(2*r.limits.TableBytes+r.limits.FilterBytes))
	}
	check()
	r.restart()
	r.run(time.Second)
	check()
}

func TestMissWithinTheFiltersSeldomReadsTheDisk(t *testing.T) {
	r, random := newRig(t), rand.New(rand.NewPCG(1, 1))
	for range 200 {
		at := r.append("x", 0)
		for range 100 {
			r.post(fate(at, randomID(random), journal.Dropped))
		}
		r.run(time.Second)
	}
	r.disk.Err = assert.AnError
	reads := 0
	for range 10_000 {
		if _, err := r.Notes.Find(randomID(random), false); err != nil {
			reads++
		}
	}
	assert.Less(t, reads, 100)
}

var writeSample = flag.String("sample", "", "write a sample of today's format into this folder")

// The sample has each kind of file. Never write it again: every later release must open it.
func TestVersion1IsRead(t *testing.T) {
	r := newRig(t)
	if *writeSample != "" {
		r.drop("a1", 0)
		r.run(2 * time.Minute)
		r.drop("a2", 0)
		r.append("b", 0)
		_, err := r.Owed.Put(7, record("c", 0))
		require.NoError(t, err)
		r.Notes.Post([][]byte{[]byte("tick")}, new(journal.Fates))
		r.run(time.Second)
		require.NoError(t, os.MkdirAll(*writeSample, 0o700))
		for name, file := range r.disk.Files {
			require.NoError(t, os.WriteFile(filepath.Join(*writeSample, name), file.Data, 0o600))
		}
	}
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(dir, os.DirFS("testdata/v1")))
	directory, err := journal.OpenDirectory(dir)
	require.NoError(t, err)
	require.NoError(t, r.open(directory))
	defer r.Close(time.Second)
	assert.Equal(t, []string{"tick", "owed", "b"}, r.readBack(false))
	assert.Equal(t, []string{"a1", "a2"}, r.recall('a'))
	assert.Zero(t, r.Stats().Damaged)
}
