package tailbatch

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"testing"

	"github.com/open-telemetry/opentelemetry-collector-contrib/extension/storage/filestorage"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/consumer/consumererror"
	"go.opentelemetry.io/collector/extension/extensiontest"

	"github.com/tailbatch/tailbatch/internal/job/jobtest"
)

func expired() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}

func TestAcknowledgedSpansSurviveACrash(t *testing.T) {
	disk := newFakeDisk()
	first := startDiskNode(t, disk, onDisk+onErrors)
	first.down.Store(true)
	first.send("a1", "b1", "c1")
	first.send("b2!")

	second := startDiskNode(t, disk.crashed(), onDisk+onErrors)
	second.send("a2!")
	second.await("x/a1", "x/a2!", "x/b1", "x/b2!")
}

func TestVerdictOutlivesTheSpanThatCausedIt(t *testing.T) {
	disk := newFakeDisk()
	first := startDiskNode(t, disk, onDisk+onErrors)
	first.send("a1!")
	first.await("x/a1!")
	first.until(func() bool { return disk.crashed().values["record/0000000000000001"] == nil })
	first.down.Store(true)
	first.send("a2")

	startDiskNode(t, disk.crashed(), onDisk+onErrors).await("x/a2")
}

func TestRestartOnFileStorageRepeatsNothing(t *testing.T) {
	factory := filestorage.NewFactory()
	config := jobtest.Config(t, factory, fmt.Sprintf("directory: %q, compaction: {directory: %[1]q}", t.TempDir()))
	disk, err := factory.Create(t.Context(), extensiontest.NewNopSettings(factory.Type()), config)
	require.NoError(t, err)

	first := startDiskNode(t, disk, onDisk+onErrors)
	first.send("a1", "b1!", "c1", "d1")
	first.await("x/b1!")
	first.down.Store(true)
	first.send("c2!")
	first.until(func() bool { return first.engine.Stats().Kept == 3 })
	first.stop(expired())

	second := startDiskNode(t, disk, onDisk+onErrors)
	second.send("a2!", "b2")
	want := []string{"x/a1", "x/a2!", "x/b2", "x/c1", "x/c2!"}
	second.await(want...)
	second.stop(t.Context())
	assert.Equal(t, want, second.exported())

	third := startDiskNode(t, disk, onDisk+onErrors)
	third.send("d2!")
	third.await("x/d1", "x/d2!")
	third.stop(t.Context())
	assert.Len(t, third.exported(), 2)
}

func TestWindowExceedsMemoryUpToTheDiskBound(t *testing.T) {
	n := startDiskNode(t, newFakeDisk(), onDisk+"max_memory_mib: 1, max_disk_mib: 4, "+onErrors)
	var want []string
	var err error
	for trace := '0'; trace < 'z' && err == nil; trace++ {
		if err = n.offer(100<<10, string(trace)+"1"); err == nil {
			want = append(want, "x/"+string(trace)+"1", "x/"+string(trace)+"2!")
		}
	}
	require.ErrorContains(t, err, "max_disk_mib")
	assert.False(t, consumererror.IsPermanent(err))
	assert.Len(t, want, 2*40)
	assert.LessOrEqual(t, n.engine.Stats().Bytes, int64(1<<20))

	for i := 1; i < len(want); i += 2 {
		n.until(func() bool { return n.offer(0, want[i][2:]) == nil })
	}
	n.await(want...)
	n.until(func() bool { return n.offer(100<<10, "z1") == nil })
}

func TestFullDiskIsARetryableRefusal(t *testing.T) {
	disk := newFakeDisk()
	n := startDiskNode(t, disk, onDisk+onErrors)
	disk.full.Store(true)
	err := n.offer(0, "a1!")
	require.Error(t, err)
	assert.False(t, consumererror.IsPermanent(err))
	assert.EqualValues(t, 1, n.engine.Stats().Refused)
	disk.full.Store(false)
	n.send("a1!")
	n.await("x/a1!")
}

func TestTornRecordCostsOnlyItsSpans(t *testing.T) {
	disk := newFakeDisk()
	first := startDiskNode(t, disk, onDisk+onErrors)
	for _, name := range []string{"a1", "a2", "a3"} {
		first.send(name)
	}
	left := disk.crashed()
	const second = "record/0000000000000002"
	left.values[second] = left.values[second][:20]

	n := startDiskNode(t, left, onDisk+onErrors)
	n.send("a4!")
	n.await("x/a1", "x/a3", "x/a4!")
	assert.EqualValues(t, 1, n.engine.Stats().DamagedRecords)
	n.until(func() bool { return left.crashed().values[second] == nil })
}

// The sample has a record of each kind: an undecided a1, the verdict that kept
// b, and c1! waiting for the exporter. Never write it again: every later
// release must open it.
func TestStoredSampleOfVersion1Opens(t *testing.T) {
	text, err := os.ReadFile("testdata/window-v1.json")
	require.NoError(t, err)
	disk := newFakeDisk()
	require.NoError(t, json.Unmarshal(text, &disk.values))
	n := startDiskNode(t, disk, onDisk+onErrors)
	n.send("a2!", "b2")
	n.await("x/a1", "x/a2!", "x/b2", "x/c1!")
	assert.Zero(t, n.engine.Stats().DamagedRecords)
}

func TestReloadHandsTheWindowToNewPolicies(t *testing.T) {
	const byName = `policies: [{name: named, type: ottl_condition, ottl_condition: {span: ['span.name == "a1"']}}]`
	for name, storage := range map[string][2]string{
		"in memory": {diskTenants, diskTenants}, "on disk": {onDisk, onDisk}, "storage added": {diskTenants, onDisk},
	} {
		t.Run(name, func(t *testing.T) {
			disk := newFakeDisk()
			first := startDiskNode(t, disk, storage[0]+onErrors)
			first.send("a1", "b1!", "c1", "d1")
			first.await("x/b1!")
			first.down.Store(true)
			first.send("c2!")
			first.until(func() bool { return first.engine.Stats().Kept == 3 })
			first.reload()

			second := startDiskNode(t, disk, storage[1]+byName)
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
