//go:build unix

package e2e

import (
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/tailbatch/tailbatch/internal/lab/testbed"
)

const briefRetries = "receivers::tracefile::http::retry_on_failure: {initial_interval: 10ms, max_interval: 10ms, max_elapsed_time: 200ms}"

// cutWriter calls cut, which does not return, once left bytes of the body have gone out.
type cutWriter struct {
	http.ResponseWriter
	left int
	cut  func()
}

func (w *cutWriter) Write(p []byte) (int, error) {
	n, err := w.ResponseWriter.Write(p[:min(len(p), w.left)])
	w.left -= n
	if w.left == 0 {
		_ = http.NewResponseController(w.ResponseWriter).Flush() // the connection is about to break anyway
		w.cut()
	}
	return n, err
}

func hangUp() { panic(http.ErrAbortHandler) }

func TestFaultySourceGivesTheSameAnswer(t *testing.T) {
	waits(t)
	var requests [2]atomic.Int64
	cfg := contestOn(t, small(t))
	cfg.FilterArgs = config("receivers::tracefile::http: {stall_timeout: 500ms, retry_on_failure: {max_elapsed_time: 0s}}")
	cfg.Wrap = func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Method != http.MethodGet {
				next.ServeHTTP(w, r)
				return
			}
			switch requests[strings.Count(r.URL.Path, "2")].Add(1) {
			case 1:
				w.WriteHeader(http.StatusInternalServerError)
			case 2:
				w.Header().Set("Retry-After", "0")
				w.WriteHeader(http.StatusTooManyRequests)
			case 3:
				next.ServeHTTP(&cutWriter{w, 100_003, func() { <-r.Context().Done(); hangUp() }}, r)
			default:
				next.ServeHTTP(&cutWriter{w, 300_007, hangUp}, r)
			}
		})
	}
	win(t, cfg)
	require.GreaterOrEqual(t, min(requests[0].Load(), requests[1].Load()), int64(6))
}

func TestSourceWithNoRangeOrLength(t *testing.T) {
	computes(t)
	d := small(t)
	text := readFile(t, d.files[0])
	server := serve(t, 0, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, text) }))
	requireReport(t, runFiles(t, []string{server.URL("a"), d.files[1]}, "receivers::tracefile::http::ranges::mode: always"), d.want)
}

// A stalled range is never answered, and never times out: only a hedge can get past it.
func TestHedgeGetsPastAStalledRange(t *testing.T) {
	waits(t)
	d := small(t)
	files := testbed.FileServer(d.dir())
	var requests atomic.Int64
	server := serve(t, 0, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if requests.Add(1) == 150 {
			<-r.Context().Done()
			return
		}
		files.ServeHTTP(w, r)
	}))
	exit := runFiles(t, []string{server.URL("trace1.data"), d.files[1]}, waitForSource,
		"receivers::tracefile::http: {ranges: {mode: always, size: 4096}, hedge: {floor: 1s}}")
	requireReport(t, exit, d.want)
	require.Greater(t, requests.Load(), int64(150))
}

func TestSourceThatChangesIsAnError(t *testing.T) {
	computes(t)
	text := filler(5000)
	var version atomic.Int64
	server := serve(t, 0, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("ETag", fmt.Sprintf(`"%d"`, version.Add(1)))
		http.ServeContent(&cutWriter{w, 100_000, hangUp}, r, "", time.Time{}, strings.NewReader(text))
	}))
	requireFailure(t, runFiles(t, []string{server.URL("a.data")}), server.URL("a.data"), "changed")
}

func TestUnreachableSourceIsNamed(t *testing.T) {
	computes(t)
	url := "http://" + loopback(freePort(t)) + "/a.data"
	requireFailure(t, runFiles(t, []string{small(t).files[0], url}, briefRetries), url, "connection refused")
}

func TestMissingFileStopsEveryMember(t *testing.T) {
	computes(t)
	d := written(t, small(t).want, readFile(t, small(t).files[0]))
	lose(t, contestOn(t, d), "/trace2.data", "404")
}

func TestSourceBehindTLSAndAHeader(t *testing.T) {
	computes(t)
	d := small(t)
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer sesame" {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		testbed.FileServer(d.dir()).ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	ca := writeFile(t, t.TempDir(), "ca.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})))
	sources, trust := []string{server.URL + "/trace1.data?key=hush", d.files[1]}, "receivers::tracefile::http::tls::ca_file: "+ca

	requireReport(t, runFiles(t, sources, trust, "receivers::tracefile::http::headers: {Authorization: Bearer sesame}"), d.want)
	exit := runFiles(t, sources, trust)
	requireFailure(t, exit, server.URL+"/trace1.data", "401")
	require.NotContains(t, exit.Stderr, "hush")
}
