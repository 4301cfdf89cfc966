package source

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/component/componenttest"
	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var text = func() (data []byte) {
	for i := range 10000 {
		data = fmt.Appendf(data, "%x|%d|span\n", i*2654435761, i)
	}
	return data
}()

func newOpener(t *testing.T, cfg Config) *Opener {
	o, err := NewOpener(t.Context(), cfg, componenttest.NewNopHost(), componenttest.NewNopTelemetrySettings())
	require.NoError(t, err)
	t.Cleanup(o.Close)
	return o
}

func writeFile(t *testing.T, name string, data []byte) string {
	path := filepath.Join(t.TempDir(), name)
	require.NoError(t, os.WriteFile(path, data, 0o600))
	return path
}

// serveFile returns the URL of a server that sends data under every name.
func serveFile(t *testing.T, data []byte, coding string) string {
	s := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("ETag", `"1"`)
		w.Header().Set("Content-Encoding", coding)
		http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(data))
	}))
	t.Cleanup(s.Close)
	return s.URL
}

func expandOne(t *testing.T, pattern string) Source {
	sources, err := Expand([]string{pattern})
	require.NoError(t, err)
	require.Len(t, sources, 1)
	return sources[0]
}

func open(ctx context.Context, t *testing.T, o *Opener, pattern string) *Reader {
	r, err := o.Open(ctx, expandOne(t, pattern))
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, r.Close()) })
	return r
}

// copySource returns the error from Open or from Read, whichever fails.
func copySource(t *testing.T, w io.Writer, cfg Config, pattern string) error {
	r, err := newOpener(t, cfg).Open(t.Context(), expandOne(t, pattern))
	if err != nil {
		return err
	}
	defer r.Close()
	_, err = io.Copy(w, r)
	return err
}

func requireReads(t *testing.T, want []byte, r io.Reader) {
	t.Helper()
	got, err := io.ReadAll(r)
	require.NoError(t, err)
	require.True(t, bytes.Equal(want, got), "wrong bytes: got %d, want %d", len(got), len(want))
}

func requireFailure(t *testing.T, err error, message string) {
	t.Helper()
	require.ErrorContains(t, err, message)
	require.NotErrorIs(t, err, io.EOF)
	require.NotErrorIs(t, err, io.ErrUnexpectedEOF)
}

func TestFileReadDoesNotAllocate(t *testing.T) {
	r := open(t.Context(), t, newOpener(t, DefaultConfig()), writeFile(t, "a", text))
	buf := make([]byte, 100)
	assert.Zero(t, testing.AllocsPerRun(99, func() { _, _ = r.Read(buf) }))
	read, total := r.Progress()
	assert.Equal(t, [2]int64{100 * 100, int64(len(text))}, [2]int64{read, total})
}

func TestProgressFromAnotherGoroutine(t *testing.T) {
	r := open(t.Context(), t, newOpener(t, DefaultConfig()), serveFile(t, text, ""))
	done := make(chan error, 1)
	go func() {
		_, err := io.Copy(io.Discard, r)
		done <- err
	}()
	require.Eventually(t, func() bool {
		read, total := r.Progress()
		return read == total
	}, time.Minute, time.Millisecond)
	require.NoError(t, <-done)
}

func TestFileChangesWhileRead(t *testing.T) {
	for name, change := range map[string]func(string) error{
		"shrinks":      func(path string) error { return os.Truncate(path, 10) },
		"grows":        func(path string) error { return os.Truncate(path, 1<<20) },
		"is rewritten": func(path string) error { return os.Chtimes(path, time.Time{}, time.Unix(1, 0)) },
	} {
		t.Run(name, func(t *testing.T) {
			path := writeFile(t, "a", text)
			r := open(t.Context(), t, newOpener(t, DefaultConfig()), path)
			require.NoError(t, change(path))
			_, err := io.ReadAll(r)
			require.ErrorIs(t, err, errFileChanged)
		})
	}
}

func TestFileVanishesBeforeOpen(t *testing.T) {
	s := expandOne(t, writeFile(t, "a", text))
	require.NoError(t, os.Remove(s.Key))
	_, err := newOpener(t, DefaultConfig()).Open(t.Context(), s)
	require.ErrorIs(t, err, fs.ErrNotExist)
}

func TestReadAfterCancelOrClose(t *testing.T) {
	ctx, cancel := context.WithCancelCause(t.Context())
	r := open(ctx, t, newOpener(t, DefaultConfig()), writeFile(t, "a", text))
	cancel(fmt.Errorf("peer lost: %w", io.EOF))
	_, err := r.Read(make([]byte, 1))
	requireFailure(t, err, "peer lost")

	require.NoError(t, r.Close())
	_, err = r.Read(make([]byte, 1))
	require.ErrorIs(t, err, fs.ErrClosed)
}
