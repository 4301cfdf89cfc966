package tailbatch

import (
	"bytes"
	"context"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/consumer/consumererror"
)

func expired() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}

func TestAcknowledgedSpansSurviveACrash(t *testing.T) {
	disk := t.TempDir()
	first := startDiskNode(t, disk, onErrors)
	first.down.Store(true)
	first.send("a1", "b1", "c1")
	first.send("b2!")

	second := startDiskNode(t, crashed(t, disk), onErrors)
	second.send("a2!")
	second.await("x/a1", "x/a2!", "x/b1", "x/b2!")
}

func TestVerdictOutlivesTheSpanThatCausedIt(t *testing.T) {
	disk := t.TempDir()
	first := startDiskNode(t, disk, onErrors)
	first.send("a1!")
	first.await("x/a1!")
	first.until(func() bool { return len(segmentsIn(disk)) == 0 })
	first.down.Store(true)
	first.send("a2")

	startDiskNode(t, crashed(t, disk), onErrors).await("x/a2")
}

func TestRestartRepeatsNothing(t *testing.T) {
	disk := t.TempDir()
	first := startDiskNode(t, disk, onErrors)
	first.send("a1", "b1!", "c1", "d1")
	first.await("x/b1!")
	first.down.Store(true)
	first.send("c2!")
	first.until(func() bool { return first.engine.Stats().Kept == 3 })
	first.stop(expired())

	second := startDiskNode(t, disk, onErrors)
	second.send("a2!", "b2")
	want := []string{"x/a1", "x/a2!", "x/b2", "x/c1", "x/c2!"}
	second.await(want...)
	second.stop(t.Context())
	assert.Equal(t, want, second.exported())

	third := startDiskNode(t, disk, onErrors)
	third.send("d2!")
	third.await("x/d1", "x/d2!")
	third.stop(t.Context())
	assert.Len(t, third.exported(), 2)
}

func TestWindowExceedsMemoryUpToTheDiskBound(t *testing.T) {
	n := startDiskNode(t, t.TempDir(), "max_memory_mib: 1, max_disk_mib: 3, "+onErrors)
	var want []string
	var err error
	for trace := '0'; trace < 'z' && err == nil; trace++ {
		if err = n.offer(100<<10, string(trace)+"1"); err == nil {
			want = append(want, "x/"+string(trace)+"1", "x/"+string(trace)+"2!")
		}
	}
	require.ErrorContains(t, err, "max_disk_mib")
	assert.False(t, consumererror.IsPermanent(err))
	assert.Len(t, want, 2*38, "a sixteenth of the 4 MiB is for notes and copies")
	assert.LessOrEqual(t, n.engine.Stats().Bytes, int64(1<<20))

	for i := 1; i < len(want); i += 2 {
		n.until(func() bool { return n.offer(0, want[i][2:]) == nil })
	}
	n.await(want...)
	n.until(func() bool { return n.offer(100<<10, "z1") == nil })
}

func TestDamagedRecordCostsOnlyItsSpans(t *testing.T) {
	disk := t.TempDir()
	first := startDiskNode(t, disk, onErrors)
	for _, name := range []string{"a1", "a2", "a3"} {
		first.send(name)
	}
	left := crashed(t, disk)
	var data []byte
	var segment string
	for _, segment = range segmentsIn(left) {
		var err error
		data, err = os.ReadFile(segment)
		require.NoError(t, err)
		if bytes.Contains(data, []byte("a2")) {
			break
		}
	}
	require.NoError(t, os.WriteFile(segment, bytes.ReplaceAll(data, []byte("a2"), []byte("zz")), 0o600))

	n := startDiskNode(t, left, onErrors)
	n.send("a4!")
	n.await("x/a1", "x/a3", "x/a4!")
	assert.EqualValues(t, 1, n.engine.Stats().DamagedRecords)
	n.until(func() bool { return len(segmentsIn(left)) == 0 })
}

func TestReloadHandsTheWindowToNewPolicies(t *testing.T) {
	const byName = `policies: [{name: named, type: ottl_condition, ottl_condition: {span: ['span.name == "a1"']}}]`
	disk := t.TempDir()
	for name, storage := range map[string][2]string{"in memory": {}, "on disk": {disk, disk}, "journal added": {"", t.TempDir()}} {
		t.Run(name, func(t *testing.T) {
			first := startDiskNode(t, storage[0], onErrors)
			first.send("a1", "b1!", "c1", "d1")
			first.await("x/b1!")
			first.down.Store(true)
			first.send("c2!")
			first.until(func() bool { return first.engine.Stats().Kept == 3 })
			first.reload()

			second := startDiskNode(t, storage[1], byName)
			second.send("a2", "b2")
			want := []string{"x/a1", "x/a2", "x/b2", "x/c1", "x/c2!"}
			second.await(want...)
			second.stop(t.Context())
			assert.Equal(t, want, second.exported())
			if storage[0] == storage[1] {
				assert.Equal(t, first.engine.Stats().Members[0].ID, second.engine.Stats().Members[0].ID, "peers keep waiting for the same member")
			}
		})
	}
}
