package testbed

import (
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
)

var content = strings.Repeat("0123456789", 10_000)

func folder(t *testing.T) string {
	t.Helper()
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "a.data"), []byte(content), 0o600))
	return dir
}

type reply struct {
	status int
	header http.Header
	body   string
}

func fetch(t *testing.T, method, url string, header http.Header) reply {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), method, url, nil)
	require.NoError(t, err)
	request.Header = header
	response, err := http.DefaultClient.Do(request)
	require.NoError(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	return reply{response.StatusCode, response.Header, string(body)}
}

func TestFilesServesHeadAndRanges(t *testing.T) {
	dir := folder(t)
	server, err := Serve(0, FileServer(dir))
	require.NoError(t, err)
	defer server.Close()
	url := server.URL("a.data")

	head := fetch(t, http.MethodHead, url, nil)
	assert.Equal(t, "100000", head.header.Get("Content-Length"))
	assert.NotEmpty(t, head.header.Get("Last-Modified"))

	ranged := http.Header{"Range": {"bytes=3-6"}, "If-Range": {head.header.Get("ETag")}}
	assert.Equal(t, "3456", fetch(t, http.MethodGet, url, ranged).body)
	require.NoError(t, os.WriteFile(filepath.Join(dir, "a.data"), []byte("changed since"), 0o600))
	assert.Equal(t, "changed since", fetch(t, http.MethodGet, url, ranged).body)

	assert.Equal(t, http.StatusNotFound, fetch(t, http.MethodGet, server.URL("b.data"), nil).status)
}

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
	server := httptest.NewUnstartedServer(new(Staller).Wrap(FileServer(folder(t))))
	spy := &spyListener{Listener: server.Listener}
	server.Listener = spy
	server.Start()
	defer server.Close()

	assert.Equal(t, content, fetch(t, http.MethodGet, server.URL+"/a.data", nil).body)
	assert.Equal(t, content[50_000:], fetch(t, http.MethodGet, server.URL+"/a.data", http.Header{"Range": {"bytes=50000-"}}).body)
	assert.InDelta(t, 150_000, spy.fileBytes.Load(), 1024, "net/http copies the first 512 bytes of each body")
}

func TestStallsDoNotDependOnOrder(t *testing.T) {
	const reads = 10_000
	forward, backward := &Staller{Seed: 1, Share: 0.01}, &Staller{Seed: 1, Share: 0.01}
	var first, second [reads]bool
	for i := range reads {
		first[i] = forward.stalls(fmt.Sprint(i))
		second[reads-1-i] = backward.stalls(fmt.Sprint(reads - 1 - i))
	}
	assert.Equal(t, first, second)
	requests, stalled := forward.Counts()
	assert.Equal(t, reads, requests)
	assert.InDelta(t, 100, stalled, 30)

	again := 0
	for i, stalled := range first {
		if stalled && forward.stalls(fmt.Sprint(i)) {
			again++
		}
	}
	assert.Less(t, again, 10, "a repeated read gets a fresh chance")
}
