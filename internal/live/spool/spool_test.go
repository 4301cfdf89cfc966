package spool_test

import (
	"bytes"
	"errors"
	"maps"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/ptrace"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/tailbatch/tailbatch/internal/live/decide"
	"github.com/tailbatch/tailbatch/internal/live/export"
	"github.com/tailbatch/tailbatch/internal/live/intake"
	"github.com/tailbatch/tailbatch/internal/live/journal"
	"github.com/tailbatch/tailbatch/internal/live/journal/journaltest"
	"github.com/tailbatch/tailbatch/internal/live/spool"
	"github.com/tailbatch/tailbatch/internal/memory"
	"github.com/tailbatch/tailbatch/internal/otlp"
	"github.com/tailbatch/tailbatch/internal/policy"
	"github.com/tailbatch/tailbatch/internal/policy/example"
)

// rig is a spool with no window: a test gives the verdicts. The simulator has whole nodes.
type rig struct {
	*spool.Spool
	t        *testing.T
	disk     *journaltest.Disk
	admitter *intake.Admitter
	scanner  *intake.Scanner
	now      time.Duration
	tasks    []spool.Task
	// refusal is the backend's answer. exported and lost have the first byte of each span's trace id.
	refusal        error
	exported, lost []byte
}

func newRig(t *testing.T, hasDisk bool) *rig {
	policies := example.Compile(t, policy.Options{}, example.IsError)
	r := &rig{t: t, disk: new(journaltest.Disk), scanner: &intake.Scanner{Policies: policies, MaxWeight: 1 << 20}}
	r.admitter = &intake.Admitter{Account: memory.NewAccount(64 << 20), Decide: &decide.Config{Policies: policies}}
	c := spool.Config{
		Account: r.admitter.Account, Observer: observer{r}, MarkRecalled: func(decide.Outcome) *otlp.Mark { return nil },
		Go: func(task spool.Task) { r.tasks = append(r.tasks, task) }, Ticks: func() [][]byte { return nil },
	}
	c.Logs = spool.LogsConfig{Account: c.Account}
	if hasDisk {
		var err error
		c.KeepFor = time.Hour
		c.Journal, err = journal.Open(r.disk, journal.Options{
			Limits: journal.Limits{KeepFor: c.KeepFor, MaxBytes: 1 << 30}, Clock: func() time.Time { return time.Unix(1e9, 0).Add(r.now) }, Simulated: true,
		})
		require.NoError(t, err)
		r.admitter.Journal = c.Journal.Appender
	}
	r.Spool = spool.New(c)
	t.Cleanup(r.End)
	return r
}

type observer struct{ *rig }

func (observer) Cut([]otlp.Share)                              {}
func (observer) Recalled(uint64, decide.Outcome, int64, int64) {}

func (o observer) Lost(loss export.Loss) {
	for _, id := range loss.IDs {
		o.lost = append(o.lost, id[0])
	}
}

// give makes one record with a span of 100 kB for each byte, which is its trace. It keeps those in capitals, and drops the others.
func (r *rig) give(traces string) {
	td, random := ptrace.NewTraces(), rand.NewChaCha8([32]byte{})
	spans := td.ResourceSpans().AppendEmpty().ScopeSpans().AppendEmpty().Spans()
	for _, id := range []byte(traces) {
		span, noise := spans.AppendEmpty(), make([]byte, 100_000)
		_, _ = random.Read(noise)
		span.SetTraceID(pcommon.TraceID{id})
		span.Attributes().PutEmptyBytes("noise").FromRaw(noise)
	}
	r.enter(r.scanner.Scan(r.t.Context(), td))
}

func (r *rig) enter(request *intake.Request) *intake.Batch {
	b, err := r.admitter.Store(request)
	require.NoError(r.t, err)
	r.Enter(b)
	r.Account.Release(b.ForBatch + b.ForTables)
	for _, part := range b.Parts {
		if part.ID[0] < 'a' {
			r.Outbox.Keep(b.Tenant, spool.Part{Record: &b.Records[0], ID: part.ID, Spans: part.Spans}, int(part.Size), 0)
		} else {
			r.Drop(otlp.Tenant{}, &b.Records[0], int(part.Spans), &decide.Outcome{ID: part.ID})
		}
	}
	return b
}

func (r *rig) run(d time.Duration, exports bool) {
	for end := r.now + d; r.now < end; r.now += 100 * time.Millisecond {
		r.Tick(r.now)
		for more := true; more; {
			for ; len(r.tasks) > 0; r.tasks = r.tasks[1:] {
				r.tasks[0]()()
			}
			more = exports && (r.export() || len(r.tasks) > 0)
		}
	}
}

func (r *rig) export() bool {
	request := r.Outbox.Exports.Next(r.now)
	if request == nil {
		return false
	}
	for _, id := range otlp.TraceIDs(request.OTLP) {
		if r.refusal == nil {
			r.exported = append(r.exported, id[0])
		}
	}
	r.Outbox.Exports.Done(r.now, request, r.refusal)
	return true
}

func (r *rig) files(suffix string) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(r.disk.Files)), func(name string) bool { return filepath.Ext(name) != suffix })
}

func TestHealthyBackendGetsSpansWithNoCopyOnDisk(t *testing.T) {
	r := newRig(t, true)
	r.give("AbAc")
	assert.Less(t, r.Account.Used(), 1000)
	size := r.disk.Size()
	r.run(time.Minute, true)
	assert.Equal(t, "AA", string(r.exported))
	assert.Less(t, r.disk.Size(), size+1000)
	assert.Zero(t, r.Account.Used())
}

func TestSpansAreFoundWhereverTheirIDsLie(t *testing.T) {
	field := func(number protowire.Number, parts ...[]byte) []byte {
		return protowire.AppendBytes(protowire.AppendTag(nil, number, protowire.BytesType), slices.Concat(parts...))
	}
	id := func(first byte) []byte { return field(1, bytes.Repeat([]byte{first}, 16)) }
	// A span's name looks like the id of the other trace.
	first := func(own, other byte) []byte { return field(2, id(own), field(5, id(other))) }
	last := func(own, other byte) []byte { return field(2, field(5, id(other)), id(own)) }
	for name, spans := range map[string][][]byte{
		"last":  {last('a', 'B'), last('B', 'a')},
		"first": {first('a', 'B'), first('B', 'a')},
		"mixed": {first('a', 'B'), last('B', 'a')},
	} {
		r := newRig(t, true)
		request, err := r.scanner.ScanEncoded(t.Context(), field(1, field(2, spans...)), func(int) error { return nil })
		require.NoError(t, err)
		assert.Equal(t, name == "last", r.enter(request).Records[0].EndsInIDs(), name)
		r.run(time.Second, true)
		assert.Equal(t, "B", string(r.exported), name)
	}
}

func TestSpansThatWaitAreCopiedForwardOnce(t *testing.T) {
	r := newRig(t, true)
	r.give("Abcd")
	r.give("Efgh")
	r.run(spool.FileAfter+time.Second, false)
	owed := r.files(".owed")
	require.Len(t, owed, 1)
	assert.InDelta(t, 200_000, r.Stats().OwedBytes, 5000)
	r.run(2*time.Minute, false)
	assert.Equal(t, owed, r.files(".owed"))
	assert.Empty(t, r.files(".open"))

	r.run(time.Second, true)
	assert.Equal(t, "AE", string(r.exported))
	r.run(time.Second, true)
	assert.Empty(t, r.files(".owed"))
	assert.Zero(t, r.Account.Used())
}

func TestSpansThatWaitInMemoryHoldOnToNoOthers(t *testing.T) {
	before, r := memory.Mapped(), newRig(t, false)
	r.give("Abcd")
	assert.InDelta(t, 400_000, memory.Mapped()-before, 10_000)
	assert.GreaterOrEqual(t, int64(r.Account.Used()), memory.Mapped()-before)
	r.run(time.Second, false)
	assert.Equal(t, before, memory.Mapped(), "it has gone back without a collection")
	assert.InDelta(t, 100_000, r.Account.Used(), 10_000)
	r.run(time.Second, true)
	assert.Equal(t, "A", string(r.exported))
	assert.Zero(t, r.Account.Used())
}

func TestDamageCostsOnlyItsRecordAndIsCounted(t *testing.T) {
	for _, wait := range []time.Duration{0, time.Minute} {
		r := newRig(t, true)
		r.give("AAb")
		r.give("Cd")
		r.disk.Files[r.files(".open")[0]].Data[1000] ^= 1
		r.run(wait, false)
		r.run(time.Second, true)
		assert.Equal(t, "C", string(r.exported))
		assert.Equal(t, "AA", string(r.lost))
		assert.Equal(t, export.Stats{Exported: 1, Damaged: 2}, r.Outbox.Exports.Stats())
		assert.Zero(t, r.Account.Used())
	}
}

func TestReadThatFailsIsTriedAgain(t *testing.T) {
	r := newRig(t, true)
	r.give("A")
	r.disk.Err = errors.New("too many open files")
	r.run(10*time.Minute, true)
	r.disk.Err = nil
	r.run(5*time.Second, true)
	assert.Equal(t, "A", string(r.exported))
}

func TestPlaceIsGivenOutOnce(t *testing.T) {
	r := newRig(t, true)
	r.give("aab")
	r.refusal = errors.New("503")
	var answers [][2]uint64
	for _, wait := range []time.Duration{time.Second, time.Minute, time.Minute, time.Second} {
		for range 2 {
			r.Recall.Request([]pcommon.TraceID{{'a'}}, func(spans, earlier []uint64) { answers = append(answers, [2]uint64{spans[0], earlier[0]}) })
		}
		r.run(wait, true)
		if len(answers) == 4 {
			r.refusal = nil
		}
	}
	assert.Equal(t, append([][2]uint64{{2, 0}}, slices.Repeat([][2]uint64{{0, 2}}, 7)...), answers)
	assert.Equal(t, "aa", string(r.exported))
}
