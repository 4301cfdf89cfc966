package bench

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tailbatch/tailbatch/internal/lab/testbed"
)

// spyListener counts the bytes that reach a TCP connection as a file, which is what makes Go use sendfile.
type spyListener struct {
	net.Listener
	fileBytes atomic.Int64
}

type spyConn struct {
	*net.TCPConn
	fileBytes *atomic.Int64
}

func (l *spyListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return spyConn{conn.(*net.TCPConn), &l.fileBytes}, nil
}

func (c spyConn) ReadFrom(r io.Reader) (int64, error) {
	if limited, ok := r.(*io.LimitedReader); ok {
		if _, ok := limited.R.(*os.File); ok {
			c.fileBytes.Add(limited.N)
		}
	}
	return c.TCPConn.ReadFrom(r)
}

func TestBodiesReachTheSocketAsFiles(t *testing.T) {
	content, dir := strings.Repeat("0123456789", 10_000), t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "a.data"), []byte(content), 0o600))
	server := httptest.NewUnstartedServer(new(staller).wrap(testbed.FileServer(dir)))
	spy := &spyListener{Listener: server.Listener}
	server.Listener = spy
	server.Start()
	defer server.Close()

	for header, want := range map[string]string{"": content, "bytes=50000-": content[50_000:]} {
		request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, server.URL+"/a.data", nil)
		require.NoError(t, err)
		request.Header.Set("Range", header)
		response, err := http.DefaultClient.Do(request)
		require.NoError(t, err)
		body, err := io.ReadAll(response.Body)
		require.NoError(t, errors.Join(err, response.Body.Close()))
		assert.Equal(t, want, string(body))
	}
	assert.InDelta(t, 150_000, spy.fileBytes.Load(), 1024, "net/http copies the first 512 bytes of each body")
}

func TestStallsDoNotDependOnOrder(t *testing.T) {
	const reads = 10_000
	forward, backward := &staller{seed: 1, share: 0.01}, &staller{seed: 1, share: 0.01}
	var first, second [reads]bool
	for i := range reads {
		first[i] = forward.stalls(fmt.Sprint(i))
		second[reads-1-i] = backward.stalls(fmt.Sprint(reads - 1 - i))
	}
	assert.Equal(t, first, second)
	assert.EqualValues(t, reads, forward.requests.Load())
	assert.InDelta(t, 100, forward.stalled.Load(), 30)

	again := 0
	for i, stalled := range first {
		if stalled && forward.stalls(fmt.Sprint(i)) {
			again++
		}
	}
	assert.Less(t, again, 10, "a repeated read gets a fresh chance")
}
