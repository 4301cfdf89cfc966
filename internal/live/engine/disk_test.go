package engine

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/consumer"
	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/ptrace"
	"go.uber.org/zap"

	"github.com/tailbatch/tailbatch/internal/live/core"
	"github.com/tailbatch/tailbatch/internal/live/decide"
	"github.com/tailbatch/tailbatch/internal/live/journal"
	"github.com/tailbatch/tailbatch/internal/live/peers"
	"github.com/tailbatch/tailbatch/internal/otlp"
	"github.com/tailbatch/tailbatch/internal/policy"
	"github.com/tailbatch/tailbatch/internal/policy/example"
)

// These tests have a disk on which only some calls fail, under the engine's real goroutines. The simulator's disk fails as a whole. Their time is synctest's.

// fault is asked before each read, write and sync of a file. It may wait.
type fault func(call, name string) error

// on is a fault of one call, on the files with a suffix.
func on(call, suffix string, answer func() error) fault {
	return func(made, name string) error {
		if made == call && strings.HasSuffix(name, suffix) {
			return answer()
		}
		return nil
	}
}

func until(done <-chan struct{}) func() error {
	return func() error {
		<-done
		return nil
	}
}

type faultyDisk struct {
	journal.Disk
	fault atomic.Pointer[fault]
}

type faultyFile struct {
	journal.File
	disk *faultyDisk
	name string
}

func (d *faultyDisk) ask(call, name string) error {
	if f := *d.fault.Load(); f != nil {
		return f(call, name)
	}
	return nil
}

func (d *faultyDisk) Create(name string) (journal.File, error) {
	file, err := d.Disk.Create(name)
	return faultyFile{file, d, name}, err
}

func (d *faultyDisk) Open(name string) (journal.File, error) {
	file, err := d.Disk.Open(name)
	return faultyFile{file, d, name}, err
}

func (d *faultyDisk) Sync() error        { return d.ask("sync", "") }
func (*faultyDisk) Free() (int64, error) { return 1 << 40, nil }
func (f faultyFile) Sync() error         { return f.disk.ask("sync", f.name) }

func (f faultyFile) ReadAt(into []byte, offset int64) (int, error) {
	if err := f.disk.ask("read", f.name); err != nil {
		return 0, err
	}
	return f.File.ReadAt(into, offset)
}

func (f faultyFile) WriteAt(data []byte, offset int64) (int, error) {
	if err := f.disk.ask("write", f.name); err != nil {
		return 0, err
	}
	return f.File.WriteAt(data, offset)
}

// diskNode is a lone node that keeps errors.
type diskNode struct {
	*Engine
	t         *testing.T
	dir       string
	disk      *faultyDisk
	isDown    atomic.Bool
	delivered atomic.Int64
	// traces counts those that were sent. Each span has the name.
	traces uint64
	name   string
}

func withDiskNode(t *testing.T, test func(*testing.T, *diskNode)) {
	synctest.Test(t, func(t *testing.T) {
		n := &diskNode{t: t, dir: t.TempDir()}
		n.start(nil)
		defer func() {
			n.set(nil)
			n.isDown.Store(false)
			assert.NoError(t, n.Stop(context.Background()))
			time.Sleep(time.Minute)
		}()
		test(t, n)
	})
}

func (n *diskNode) set(f fault) { n.disk.fault.Store(&f) }

func (n *diskNode) start(f fault) {
	directory, err := journal.OpenDirectory(n.dir)
	require.NoError(n.t, err)
	n.disk = &faultyDisk{Disk: directory}
	n.set(f)
	c := core.Config{
		Config: decide.Config{Policies: example.Compile(n.t, policy.Options{}, example.IsError), Wait: 5 * time.Second, TTL: time.Minute},
		Member: peers.FleetConfig{Heartbeat: Tick, Timeout: time.Minute}, MaxBytes: 64 << 20, Logger: zap.NewNop(), KeepFor: time.Minute, DiskBytes: 1 << 30, TenantKeys: []string{"tenant"},
	}
	c.Journal, err = journal.Open(n.disk, journal.Options{Limits: c.JournalLimits(), Clock: time.Now})
	require.NoError(n.t, err)
	next, err := consumer.NewTraces(func(_ context.Context, td ptrace.Traces) error {
		if n.isDown.Load() {
			return errors.New("connection refused")
		}
		n.delivered.Add(int64(td.SpanCount()))
		return nil
	})
	require.NoError(n.t, err)
	n.Engine = Start(Config{Next: next, Config: c})
}

func (n *diskNode) restart(f fault) {
	require.NoError(n.t, n.Stop(context.Background()))
	n.start(f)
}

func (n *diskNode) send(tenant int, trace uint64, code ptrace.StatusCode) {
	td := ptrace.NewTraces()
	span := td.ResourceSpans().AppendEmpty().ScopeSpans().AppendEmpty().Spans().AppendEmpty()
	span.SetTraceID(pcommon.TraceID(binary.BigEndian.AppendUint64([]byte("numbered"), trace)))
	span.SetName(n.name)
	span.Status().SetCode(code)
	require.NoError(n.t, n.Input.ConsumeTraces(otlp.Tenant{Metadata: map[string][]string{"tenant": {fmt.Sprint(tenant)}}}.Context(context.Background()), td))
}

// traffic sends a new trace at each tick.
func (n *diskNode) traffic(d time.Duration, code ptrace.StatusCode) {
	for range d / Tick {
		n.traces++
		n.send(0, n.traces, code)
		time.Sleep(Tick)
	}
}

func TestExportGoesOnWhileOnlySyncHangs(t *testing.T) {
	withDiskNode(t, func(t *testing.T, n *diskNode) {
		n.traffic(5*time.Second, ptrace.StatusCodeError)
		done := make(chan struct{})
		defer close(done)
		n.set(on("sync", "", until(done)))
		n.traffic(2*time.Minute, ptrace.StatusCodeError)
		time.Sleep(time.Second)
		assert.EqualValues(t, n.traces, n.delivered.Load())
		assert.ErrorIs(t, n.Stats().Journal.Failure, journal.ErrHangs)
		assert.Greater(t, n.Stats().Unwritten, int64(1000))
	})
}

func TestBacklogDrainsUnderTrafficOnASlowDisk(t *testing.T) {
	withDiskNode(t, func(t *testing.T, n *diskNode) {
		n.name = strings.Repeat("x", 600_000)
		n.set(on("sync", "", func() error {
			time.Sleep(60 * time.Millisecond)
			return nil
		}))
		n.isDown.Store(true)
		n.traffic(15*time.Second, ptrace.StatusCodeError)
		n.isDown.Store(false)
		n.traffic(10*time.Second, ptrace.StatusCodeError)
		assert.InDelta(t, n.traces, n.delivered.Load(), 10)
	})
}

func TestReadThatFailsAtAStartCostsOnlyWhatStaysUnreadable(t *testing.T) {
	for failures, inherited := range map[int64]int64{1: 10, 50: 10, 1 << 60: 0} {
		withDiskNode(t, func(t *testing.T, n *diskNode) {
			n.traffic(time.Second, ptrace.StatusCodeOk)
			var reads atomic.Int64
			n.restart(on("read", ".open", func() error { return map[bool]error{true: syscall.EIO}[reads.Add(1) <= failures] }))
			n.traffic(30*time.Second, ptrace.StatusCodeOk)
			time.Sleep(5 * time.Minute)
			s := n.Stats()
			assert.Equal(t, inherited, s.Inherited)
			assert.Equal(t, inherited == 0, s.DamagedRecords > 0)
			assert.Zero(t, s.Journal.Bytes, "everything has expired")
		})
	}
}

func TestReadThatHangsAtAStartHoldsUpNoVerdictAndNoStop(t *testing.T) {
	withDiskNode(t, func(t *testing.T, n *diskNode) {
		n.traffic(time.Second, ptrace.StatusCodeOk)
		done := make(chan struct{})
		n.restart(on("read", ".open", until(done)))
		n.restart(on("read", ".open", until(done)))
		n.traffic(time.Minute, ptrace.StatusCodeOk)
		assert.Positive(t, n.Stats().Dropped)
		close(done)
		time.Sleep(time.Second)
		assert.EqualValues(t, 10, n.Stats().Inherited)
	})
}

func TestNotesThatTakeNoMoreAreGivenUp(t *testing.T) {
	withDiskNode(t, func(t *testing.T, n *diskNode) {
		n.traffic(3*time.Second, ptrace.StatusCodeError)
		notes, err := filepath.Glob(filepath.Join(n.dir, "*.notes"))
		require.NoError(t, err)
		n.set(on("write", filepath.Base(notes[0]), func() error { return syscall.ESTALE }))
		n.traffic(20*time.Second, ptrace.StatusCodeError)
		assert.NoError(t, n.Stats().Journal.Failure)
		assert.Less(t, n.Stats().Unwritten, int64(30))
		n.restart(nil)
		time.Sleep(10 * time.Second)
		assert.EqualValues(t, n.traces, n.delivered.Load())
		assert.Zero(t, n.Stats().DamagedRecords)
	})
}

func TestKeptSpanThatCannotBeCopiedForwardKeepsItsVerdict(t *testing.T) {
	withDiskNode(t, func(t *testing.T, n *diskNode) {
		n.send(0, 1, ptrace.StatusCodeError)
		time.Sleep(time.Second)
		n.isDown.Store(true)
		n.set(on("write", ".owed", func() error { return syscall.ENOSPC }))
		n.send(0, 1, ptrace.StatusCodeOk)
		time.Sleep(4 * time.Minute)
		n.restart(nil)
		n.isDown.Store(false)
		time.Sleep(30 * time.Second)
		assert.EqualValues(t, 2, n.delivered.Load())
	})
}

func TestManyTenantsMakeEverFewerFilesInAnOutage(t *testing.T) {
	withDiskNode(t, func(t *testing.T, n *diskNode) {
		n.isDown.Store(true)
		const tenants, rounds = 40, 60
		for range rounds {
			for tenant := range tenants {
				n.send(tenant, 1, ptrace.StatusCodeError)
			}
			time.Sleep(5 * time.Second)
		}
		assert.Less(t, n.Stats().Journal.OwedFiles, tenants*rounds/2)
		n.isDown.Store(false)
		time.Sleep(10 * time.Second)
		assert.EqualValues(t, tenants*rounds, n.delivered.Load())
	})
}
