//go:build unix

package source

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// blockingPipe is a pipe as a shell makes it.
func blockingPipe(t *testing.T) (r, w *os.File) {
	var fds [2]int
	require.NoError(t, unix.Pipe(fds[:]))
	r, w = os.NewFile(uintptr(fds[0]), "r"), os.NewFile(uintptr(fds[1]), "w")
	t.Cleanup(func() {
		w.Close()
		assert.NoError(t, r.Close(), "the pipe should have been left open")
	})
	return r, w
}

func makeFIFO(t *testing.T, name string) string {
	path := filepath.Join(t.TempDir(), name)
	require.NoError(t, unix.Mkfifo(path, 0o600))
	return path
}

func TestStdinAndShellSubstitution(t *testing.T) {
	for _, viaPath := range []bool{false, true} {
		in, w := blockingPipe(t)
		o := newOpener(t, DefaultConfig())
		o.stdin = in
		pattern := "-"
		if viaPath {
			pattern = fmt.Sprint("/dev/fd/", in.Fd())
		}
		r := open(t.Context(), t, o, pattern)
		go func() {
			defer w.Close()
			_, _ = w.Write(text)
		}()
		requireReads(t, text, r)
		read, total := r.Progress()
		assert.Equal(t, [2]int64{int64(len(text)), -1}, [2]int64{read, total})
	}
}

func TestFIFOWaitsForItsWriter(t *testing.T) {
	path := makeFIFO(t, "a")
	r := open(t.Context(), t, newOpener(t, DefaultConfig()), path)
	done := make(chan error, 1)
	go func() { done <- os.WriteFile(path, text, 0o600) }()
	requireReads(t, text, r)
	require.NoError(t, <-done)
}

func TestCancelUnblocksASilentPipe(t *testing.T) {
	in, _ := blockingPipe(t)
	o := newOpener(t, DefaultConfig())
	o.stdin = in
	fifo := makeFIFO(t, "a")
	for _, pattern := range []string{"-", fifo} {
		ctx, cancel := context.WithCancel(t.Context())
		r := open(ctx, t, o, pattern)
		go cancel()
		_, err := io.ReadAll(r.stored.body) // below Reader's own look at ctx
		require.ErrorIs(t, err, context.Canceled)
	}
	// Where a goroutine does the waiting, a writer lets it go.
	w, err := os.OpenFile(fifo, os.O_WRONLY, 0)
	require.NoError(t, err)
	require.NoError(t, w.Close())
}
