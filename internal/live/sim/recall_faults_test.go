package sim_test

import (
	"encoding/binary"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/tailbatch/tailbatch/internal/lab/replay"
	"github.com/tailbatch/tailbatch/internal/live/core"
	"github.com/tailbatch/tailbatch/internal/live/journal/journaltest"
	"github.com/tailbatch/tailbatch/internal/live/sim"
)

// crowd gives the first node, each second, one span with that name of each of some further traces.
func (f fleet) crowd(tenant, name string, seconds, perSecond int) {
	for second := range seconds {
		td, number := named(slices.Repeat([]string{name}, perSecond)...), uint64(second*perSecond)
		for span := range replay.Spans(td) {
			number++
			span.SetTraceID(pcommon.TraceID(binary.BigEndian.AppendUint64(make([]byte, 8), number)))
		}
		require.NoError(f.t, f.Nodes[0].Give(tenant, td))
		f.Run(time.Second)
	}
}

func TestKeepsThatWaitForAHungDiskLeaveTheWindowItsRoom(t *testing.T) {
	f := fleetOf(t, 1, withRecall(with(keepErrors), func(c *core.Config) { c.MaxBytes = 4 << 20 }))
	f.Nodes[0].Disk.Hangs = true
	f.crowd("", "z!", 600, 50)
	f.forget()
	assert.Zero(t, f.Nodes[0].Account.Used())
	assert.Positive(t, f.disk().Unasked)
}

func TestTenantWhoseBackendIsDownHoldsUpNoRecallAndNoVeto(t *testing.T) {
	f := fleetOf(t, 1, withRecall(with(keepErrors, dropHealthPath), func(c *core.Config) { c.MaxBytes, c.TenantKeys = 16<<20, []string{sim.TenantKey} }))
	f.Backend = func(_ *sim.Node, e sim.Export) error { return map[string]error{"x": assert.AnError}[e.Tenant] }
	give := func(tenant, name string) { require.NoError(t, f.Nodes[0].Give(tenant, named(name))) }
	give("y", "a1")
	give("x", "b1h")
	f.crowd("x", "z", 24, 500)
	f.forget()
	f.crowd("x", "z!", 24, 500)
	f.forget()
	require.Zero(t, f.disk().Unasked)
	give("y", "a2!")
	give("x", "b2!")
	f.Run(2 * sim.Wait)
	assert.Equal(t, []string{"a1", "a2!"}, f.names())
	f.Backend = nil
	f.forget()
	assert.False(t, slices.ContainsFunc(f.spans(), func(s ptrace.Span) bool { return s.Name()[0] == 'b' }))
	assert.Len(t, f.spans(), 2+2*24*500)
}

func TestVetoThatComesTooLateIsCounted(t *testing.T) {
	f := fleetOf(t, 2, withRecall(with(keepErrors, dropHealthPath)))
	f.send(0, "a1h")
	f.forget()
	f.Nodes[0].Disk.Hangs = true
	f.send(1, "a2!")
	f.settle()
	f.Nodes[0].Disk.Hangs = false
	f.settle()
	assert.Equal(t, []string{"a2!"}, f.names())
	assert.EqualValues(t, 1, f.stats(0).Partial)
}

func TestDiskThatCannotBeReadGivesNoAnswer(t *testing.T) {
	f := fleetOf(t, 1, withRecall(with(keepErrors)))
	f.send(0, "a1")
	f.forget()
	f.Nodes[0].Disk.Err = syscall.EIO
	f.Nodes[0].Reload(withRecall(with(keepErrors)))
	answers := f.Nodes[0].Ask(pcommon.TraceID{'a'})
	f.send(0, "a2!")
	f.settle()
	assert.Empty(t, answers)
	assert.EqualValues(t, 2, f.disk().Unasked)
	f.Nodes[0].Disk.Err = nil
	f.ask(0, "a")
	assert.Equal(t, []string{"a1", "a2!"}, f.names())
}

func TestGapInTheReachOutlastsARestart(t *testing.T) {
	f := fleetOf(t, 1, withRecall(with(keepErrors)))
	f.send(0, "a1")
	f.forget()
	f.Nodes[0].Disk.Hangs = true
	f.send(0, "b1")
	f.Run(2 * sim.Wait)
	f.Nodes[0].Disk.Hangs = false
	f.Run(2 * time.Second)
	before := f.disk().Reach
	f.Nodes[0].Crash()
	f.Nodes[0].Start()
	f.Run(time.Second)
	assert.Less(t, before, 2*sim.Wait)
	assert.Equal(t, before+time.Second, f.disk().Reach)
}

// The simulator found this: with the note of its recall gone, a span looked as if it had only been dropped.
func TestDamagedNoteOfARecallRepeatsNoSpan(t *testing.T) {
	for name, wait := range map[string]time.Duration{"in the newest file": 0, "in a complete file": 2 * time.Minute} {
		t.Run(name, func(t *testing.T) {
			f := fleetOf(t, 1, withRecall(with(keepErrors)))
			f.send(0, "a1", "b1")
			f.Run(2 * sim.Wait)
			var notes *journaltest.File
			for name, file := range f.Nodes[0].Disk.Files {
				if filepath.Ext(name) == ".notes" {
					notes = file
				}
			}
			sound := len(notes.Data)
			f.ask(0, "a")
			f.send(0, "b2")
			f.Run(2*sim.Wait + wait)
			notes.Data = notes.Data[:sound]
			f.ask(0, "ab")
			assert.Equal(t, []string{"a1", "b1"}, f.names(), "a damaged note of a drop costs only its own spans")
			assert.Positive(t, f.disk().Damaged)
		})
	}
}

// The simulator found this: any span that had been dropped in memory lately made every recalled trace count as partial.
func TestOnlyTraceThatTheDiskMissedIsPartial(t *testing.T) {
	f := fleetOf(t, 1, withRecall(with(keepErrors)))
	f.Run(10 * sim.Wait)
	f.send(0, "a1", "b1")
	f.Nodes[0].Disk.Hangs = true
	f.send(0, "b2")
	f.Nodes[0].Disk.Hangs = false
	f.Run(2 * sim.Wait)
	f.send(0, "a2!")
	f.Run(time.Second)
	assert.Zero(t, f.stats(0).Partial)
	f.send(0, "b3!")
	f.settle()
	assert.Equal(t, []string{"a1", "a2!", "b1", "b3!"}, f.names())
	assert.EqualValues(t, 1, f.stats(0).Partial)
}
