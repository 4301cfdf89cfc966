//go:build linux

package e2e

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestGatewayGoesOnInMemoryWhileItsDiskIsFull(t *testing.T) {
	waits(t)
	const size = 64 << 20
	dir := t.TempDir()
	if err := syscall.Mount("tmpfs", dir, "tmpfs", 0, "size=64m"); err != nil {
		t.Skipf("it needs to mount a small tmpfs: %v", err)
	}
	t.Cleanup(func() { assert.NoError(t, syscall.Unmount(dir, syscall.MNT_DETACH)) })
	r := newRig(t)
	n := r.add(asGateway(r.spec, "", "XDG_STATE_HOME="+dir))
	eventually(t, func() bool { return r.sum(n, "journal_limit") > 0 }, "a quota")
	assert.InDelta(t, size/2, r.sum(n, "journal_limit"), 1<<20, "half of the free space")

	filler := filepath.Join(dir, "filler")
	require.ErrorIs(t, os.WriteFile(filler, make([]byte, size), 0o600), syscall.ENOSPC)
	r.send(n, traces(0, 200, "root", 1000))
	r.send(n, traces(0, 100, "e!", 1000))
	r.requireExported(map[string]int{"root": 100, "e!": 100})
	r.awaitSum(n, 0, "journal_durable")
	assert.Equal(t, 300, r.sum(n, "unwritten_spans"))
	r.awaitProblem(n, "(?i)memory")

	// A start does not need room either.
	require.NoError(t, n.Stop(patiently(t)))
	r.start(n)
	r.send(n, traces(200, 300, "e!", 1000))
	r.requireExported(map[string]int{"root": 100, "e!": 200})

	require.NoError(t, os.Remove(filler))
	r.awaitSum(n, 1, "journal_durable")
	r.send(n, traces(300, 400, "durable", 1000))
	n.Kill()
	r.start(n)
	r.send(n, traces(300, 400, "late!", 0))
	r.requireExported(map[string]int{"root": 100, "e!": 200, "durable": 100, "late!": 100})
}
