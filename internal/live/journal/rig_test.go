package journal_test

import (
	"maps"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/tailbatch/tailbatch/internal/evidence"
	"github.com/tailbatch/tailbatch/internal/live/journal"
	"github.com/tailbatch/tailbatch/internal/live/journal/journaltest"
)

var usualLimits = journal.Limits{KeepFor: 16 * time.Minute, MaxBytes: 1 << 30, TableBytes: 64 << 10, FilterBytes: 1 << 20}

// rig is a journal on a disk in memory, with a clock of its own. A record's bytes are a name, whose first byte is its trace.
type rig struct {
	*journal.Journal
	t      *testing.T
	disk   *journaltest.Disk
	limits journal.Limits
	now    time.Time
}

func newRig(t *testing.T, change ...func(*journal.Limits)) *rig {
	r := &rig{t: t, disk: new(journaltest.Disk), limits: usualLimits, now: time.Unix(1_800_000_000, 0)}
	for _, one := range change {
		one(&r.limits)
	}
	r.restart()
	return r
}

func (r *rig) open(disk journal.Disk) (err error) {
	r.Journal, err = journal.Open(disk, journal.Options{Limits: r.limits, Clock: func() time.Time { return r.now }, Simulated: true})
	return err
}

// restart is a start after kill -9. It returns what was read back: ticks and records by their names, and "owed" for each such file.
func (r *rig) restart() []string {
	r.t.Helper()
	require.NoError(r.t, r.open(r.disk))
	return r.readBack(false)
}

func (r *rig) readBack(isReload bool) (names []string) {
	r.t.Helper()
	replay := r.Begin(r.limits, isReload)
	for item, err := range replay.All() {
		require.NoError(r.t, err)
		switch {
		case item.Tick != nil:
			names = append(names, string(item.Tick))
		case item.Owed.Number != 0:
			names = append(names, "owed")
		default:
			names = append(names, nameOf(item.Record))
		}
	}
	replay.End()
	return names
}

// record pads a name to that many bytes.
func record(name string, size int) journal.Record {
	return journal.Record{Metadata: map[string][]string{"tenant": {"x"}}, Spans: 1, Packed: append([]byte(name), make([]byte, max(size-len(name), 0))...)}
}

func nameOf(r journal.Record) string { return strings.TrimRight(string(r.Packed), "\x00") }

func (r *rig) append(name string, size int) journal.Position {
	r.t.Helper()
	at, err := r.Appender.Append([]journal.Record{record(name, size)}, nil)
	require.NoError(r.t, err)
	return at[0]
}

func fate(at journal.Position, id pcommon.TraceID, outcome journal.Outcome) journal.Fate {
	return journal.Fate{At: at, Key: evidence.TraceKey{ID: id}, Spans: 1, Outcome: outcome, Cause: evidence.NoPolicy}
}

func (r *rig) post(all ...journal.Fate) {
	var fates journal.Fates
	for _, f := range all {
		fates.Add(f)
	}
	r.Notes.Post(nil, &fates)
}

// drop appends a record, and drops its span.
func (r *rig) drop(name string, size int) {
	r.t.Helper()
	r.post(fate(r.append(name, size), pcommon.TraceID{name[0]}, journal.Dropped))
}

// run flushes and syncs once a second, and lets ticks be forgotten after a minute.
func (r *rig) run(d time.Duration) {
	for range d / time.Second {
		r.now = r.now.Add(time.Second)
		r.Notes.ForgetTicks(time.Minute)
		_, _ = r.Flush(), r.Sync() // the Stats have the error
	}
}

// recall returns the names of a trace's records that can be read.
func (r *rig) recall(trace byte) (names []string) {
	r.t.Helper()
	fates, err := r.Notes.Find(pcommon.TraceID{trace}, true)
	require.NoError(r.t, err)
	for _, f := range fates {
		if found, err := r.Read(f.At); err == nil {
			names = append(names, nameOf(found))
		}
	}
	return names
}

// files lists those with a suffix, oldest first.
func (r *rig) files(suffix string) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(r.disk.Files)), func(name string) bool { return filepath.Ext(name) != suffix })
}

func randomID(random *rand.Rand) (id pcommon.TraceID) {
	for i := range id {
		id[i] = byte(random.Uint32())
	}
	return id
}
