package testbed

import (
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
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
