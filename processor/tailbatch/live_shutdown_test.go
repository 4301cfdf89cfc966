package tailbatch

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestStopInAnOutageLeavesTheWindowInTheJournal(t *testing.T) {
	const yaml = "coordinator: coordinator, decision_wait: 1s, peer_timeout: 1h, " + onErrors
	onDisk := journalIn(t.TempDir())
	f := newLiveFleet(t)
	stopNATS := f.startNATS()
	a, b := f.add(yaml), f.add(onDisk+yaml)
	f.until(func(n *liveNode) bool { return n.peers() == 1 })
	stopNATS()
	a.send("a1!")
	b.send("a2")
	b.stopped = true
	require.NoError(t, b.shutdown(t.Context(), false))

	f.add(onDisk + yaml)
	f.startNATS()
	f.await("a1!", "a2")
}

func TestReloadLetsASlowExportFinish(t *testing.T) {
	first := startDiskNode(t, "", onErrors)
	slow := func(ctx context.Context) error {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(1500 * time.Millisecond):
			return nil
		}
	}
	first.answering.Store(&slow)
	first.send("a1!")
	first.await("x/a1!")
	first.reload()

	second := startDiskNode(t, "", onErrors)
	second.stop(t.Context())
	assert.Empty(t, second.exported())
}
