//go:build unix

package e2e

import (
	"net/http"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tailbatch/tailbatch/internal/lab/gen"
)

// inbox takes reports, and answers each with status, or with 200 if that is zero.
type inbox struct {
	status  int
	mu      sync.Mutex
	reports []string
}

func (in *inbox) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.reports = append(in.reports, r.PostFormValue("result"))
	if in.status != 0 {
		w.WriteHeader(in.status)
	}
}

func (in *inbox) count() int {
	in.mu.Lock()
	defer in.mu.Unlock()
	return len(in.reports)
}

func TestReportIsRetriedUntilItIsTakenOnce(t *testing.T) {
	waits(t)
	var posts atomic.Int64
	cfg := contestOn(t, small(t))
	cfg.Wrap = func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Method == http.MethodPost {
				switch posts.Add(1) {
				case 1:
					w.WriteHeader(http.StatusServiceUnavailable)
					return
				case 2:
					panic(http.ErrAbortHandler)
				case 3:
					w.WriteHeader(http.StatusTooManyRequests)
					return
				}
			}
			next.ServeHTTP(w, r)
		})
	}
	win(t, cfg)
	require.EqualValues(t, 4, posts.Load())
}

func TestRefusedReportFailsTheJob(t *testing.T) {
	computes(t)
	d := small(t)
	t.Run("for good", func(t *testing.T) {
		in := &inbox{status: http.StatusForbidden}
		exit := runFiles(t, d.files, "exporters::checksum::endpoint: "+serve(t, 0, in).URL(""))
		requireFailure(t, exit, "send the report", "403 Forbidden")
		require.Equal(t, 1, in.count())
	})
	t.Run("until the retries run out", func(t *testing.T) {
		in := &inbox{status: http.StatusBadGateway}
		exit := runFiles(t, d.files, "exporters::checksum::endpoint: "+serve(t, 0, in).URL(""),
			"exporters::checksum::retry_on_failure: {initial_interval: 10ms, max_interval: 10ms, max_elapsed_time: 100ms}")
		requireFailure(t, exit, "send the report", "502 Bad Gateway")
	})
}

func TestReportFileAppearsOnlyOnSuccess(t *testing.T) {
	computes(t)
	d, dir := small(t), t.TempDir()
	path := filepath.Join(dir, gen.AnswersFile)
	toFile := "exporters::checksum::path: " + path

	requireFailure(t, runFiles(t, written(t, nil, readFile(t, d.files[0])+"oops\n").files, toFile), "line 3001")
	left, err := os.ReadDir(dir)
	require.NoError(t, err)
	require.Empty(t, left)

	exit := runFiles(t, d.files, toFile)
	require.NoError(t, exit.Failure())
	require.Empty(t, exit.Stdout)
	report, err := gen.ReadAnswers(dir)
	require.NoError(t, err)
	require.Equal(t, d.want, report)
}
