package fetch

import (
	"bytes"
	"context"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/component/componenttest"
	"go.uber.org/goleak"
	"go.uber.org/zap"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	testRange = 4 << 10
	longAgo   = "Wed, 01 Jan 2020 00:00:00 GMT"
)

// Two versions of a file, of one size, which is not a whole number of ranges.
var oldData, newData = noise(1, 100*testRange+123), noise(2, 100*testRange+123)

func noise(seed byte, n int) []byte {
	data := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data)
	return data
}

// server answers its nth request with the nth handler of a script, and the rest with the last.
type server struct {
	*httptest.Server
	mu   sync.Mutex
	seen []http.Header
}

func serve(t testing.TB, script ...http.HandlerFunc) *server {
	s := &server{}
	s.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.mu.Lock()
		handler := script[min(len(s.seen), len(script)-1)]
		s.seen = append(s.seen, r.Header.Clone())
		s.mu.Unlock()
		handler(w, r)
	}))
	t.Cleanup(s.Close)
	return s
}

func (s *server) requests() []http.Header {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.seen)
}

// file serves data with Range support, and with the given header names and values.
func file(data []byte, header ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		for pair := range slices.Chunk(header, 2) {
			w.Header().Set(pair[0], pair[1])
		}
		modified, _ := http.ParseTime(w.Header().Get("Last-Modified"))
		w.Header().Set("Content-Type", "text/plain")
		http.ServeContent(w, r, "", modified, bytes.NewReader(data))
	}
}

func tagged(data []byte, etag string) http.HandlerFunc { return file(data, "ETag", etag) }

// healthy is the server that nothing is wrong with.
var healthy = tagged(oldData, `"old"`)

// ignoring hides a request header from next.
func ignoring(name string, next http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		r.Header.Del(name)
		next(w, r)
	}
}

// reply sends just what it is given, and the body in chunks unless the header says otherwise.
func reply(status int, body []byte, header ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		for pair := range slices.Chunk(header, 2) {
			w.Header().Set(pair[0], pair[1])
		}
		w.WriteHeader(status)
		w.(http.Flusher).Flush()
		_, _ = w.Write(body)
	}
}

// unframed sends a body that only the closing of the connection ends.
func unframed(body []byte, header ...string) http.HandlerFunc {
	return reply(http.StatusOK, body, append(header, "Transfer-Encoding", "identity")...)
}

func hangUp(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }

// hang says nothing until the client gives up.
func hang(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }

// after lets next send n bytes of its body, and then calls fault and drops the connection.
func after(n int, fault, next http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		next(&faultyWriter{ResponseWriter: w, left: n, fault: func() { fault(w, r) }}, r)
	}
}

type faultyWriter struct {
	http.ResponseWriter
	left  int
	fault func()
}

func (w *faultyWriter) Flush() { w.ResponseWriter.(http.Flusher).Flush() }

func (w *faultyWriter) Write(p []byte) (int, error) {
	n, err := w.ResponseWriter.Write(p[:min(len(p), w.left)])
	w.left -= n
	if w.left == 0 {
		w.Flush()
		w.fault()
		panic(http.ErrAbortHandler)
	}
	return n, err
}

// testConfig retries at once, and has no timeout that a busy machine could trip.
func testConfig(mode RangeMode) Config {
	cfg := DefaultConfig()
	cfg.StallTimeout = time.Minute
	cfg.Retry.InitialInterval, cfg.Retry.MaxInterval, cfg.Retry.MaxElapsedTime = time.Millisecond, time.Millisecond, time.Minute
	cfg.Ranges.Mode, cfg.Ranges.Size = mode, testRange
	cfg.Hedge.Enabled = false
	return cfg
}

func newClient(t testing.TB, cfg Config) *Client {
	c, err := NewClient(t.Context(), cfg, componenttest.NewNopHost(), componenttest.NewNopTelemetrySettings())
	require.NoError(t, err)
	t.Cleanup(c.Close)
	return c
}

func open(ctx context.Context, t testing.TB, cfg Config, url string) *Body {
	body, err := newClient(t, cfg).Get(ctx, url, zap.NewNop())
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, body.Close()) })
	return body
}

func download(t testing.TB, cfg Config, url string) ([]byte, error) {
	body, err := newClient(t, cfg).Get(t.Context(), url, zap.NewNop())
	if err != nil {
		return nil, err
	}
	defer body.Close()
	return io.ReadAll(body)
}

func requireDownload(t testing.TB, cfg Config, url string, want []byte) {
	t.Helper()
	got, err := download(t, cfg, url)
	require.NoError(t, err)
	requireBytes(t, want, got)
}

func requireBytes(t testing.TB, want, got []byte) {
	t.Helper()
	require.True(t, bytes.Equal(want, got), "wrong bytes: got %d, want %d", len(got), len(want))
}

func requireFailure(t testing.TB, err error, message string) {
	t.Helper()
	require.ErrorContains(t, err, message)
	require.NotErrorIs(t, err, io.EOF)
	require.NotErrorIs(t, err, io.ErrUnexpectedEOF)
}

func inEachMode(t *testing.T, test func(*testing.T, Config)) {
	for _, mode := range []RangeMode{RangesAuto, RangesAlways, RangesNever} {
		t.Run(string(mode), func(t *testing.T) { test(t, testConfig(mode)) })
	}
}
