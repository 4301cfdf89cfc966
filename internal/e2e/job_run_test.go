//go:build unix

package e2e

import (
	"context"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tailbatch/tailbatch/internal/lab/gen"
	"github.com/tailbatch/tailbatch/internal/lab/scorer"
	"github.com/tailbatch/tailbatch/internal/lab/testbed"
)

// filesSpec is preset:files on sources, with settings as for config.
func filesSpec(sources []string, settings ...string) testbed.ProcessSpec {
	return testbed.ProcessSpec{
		Args: slices.Concat([]string{"--config", "preset:files"}, config(settings...)),
		Env:  []string{"TRACE_FILES=" + strings.Join(sources, ",")},
	}
}

func runFiles(t *testing.T, sources []string, settings ...string) testbed.Exit {
	t.Helper()
	return wait(t, start(t, filesSpec(sources, settings...)))
}

// reportOf checks for status 0, and for a report alone on standard output.
func reportOf(t *testing.T, exit testbed.Exit) gen.Answers {
	t.Helper()
	require.NoError(t, exit.Failure())
	report, err := gen.ParseAnswers([]byte(exit.Stdout))
	require.NoError(t, err)
	return report
}

func requireReport(t *testing.T, exit testbed.Exit, want gen.Answers) {
	t.Helper()
	require.NoError(t, scorer.Compare(want, reportOf(t, exit)).Err())
}

// contestOn describes the three processes on d.
func contestOn(t *testing.T, d data) scorer.Config {
	t.Helper()
	return scorer.Config{Dir: d.dir(), Want: d.want, Collector: collector(t), ReadyTimeout: patience, ExitTimeout: patience}
}

// begin starts a contest. Its finish waits for the end, as scorer.Contest's Wait does.
func begin(t *testing.T, cfg scorer.Config) (contest *scorer.Contest, finish func() (scorer.Result, error)) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	contest, err := scorer.Start(ctx, cfg)
	require.NoError(t, err)
	finish = sync.OnceValues(func() (scorer.Result, error) { return contest.Wait(ctx) })
	t.Cleanup(func() { _, _ = finish() }) // stops the processes of a test that failed early
	return contest, finish
}

// win checks for one exact report, and three clean exits.
func win(t *testing.T, cfg scorer.Config) scorer.Result {
	t.Helper()
	_, finish := begin(t, cfg)
	result, err := finish()
	require.NoError(t, err)
	return result
}

// lose checks that no report arrives, and that every process fails and says why.
func lose(t *testing.T, cfg scorer.Config, parts ...string) {
	t.Helper()
	_, finish := begin(t, cfg)
	result, err := finish()
	require.ErrorIs(t, err, scorer.ErrNoReport)
	for _, exit := range result.Exits {
		requireFailure(t, exit, parts...)
	}
}

// solveBothWays checks d through preset:files and over three processes. The settings are the readers'.
func solveBothWays(t *testing.T, d data, settings ...string) {
	t.Helper()
	requireReport(t, runFiles(t, d.files, settings...), d.want)
	cfg := contestOn(t, d)
	cfg.FilterArgs = config(settings...)
	win(t, cfg)
}

// backendArgs adds settings to the backend alone.
func backendArgs(settings ...string) func(scorer.Role, *testbed.ProcessSpec) {
	return func(role scorer.Role, spec *testbed.ProcessSpec) {
		if role == scorer.Backend {
			spec.Args = append(spec.Args, config(settings...)...)
		}
	}
}

// waitForSource lets a source stall for as long as a test likes.
const waitForSource = "receivers::tracefile::http::stall_timeout: 0s"

// gate holds back the requests for one path until open is closed.
type gate struct {
	path          string
	reached, open chan struct{}
	once          sync.Once
}

func newGate(path string) *gate {
	return &gate{path: path, reached: make(chan struct{}), open: make(chan struct{})}
}

func (g *gate) wrap(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == g.path {
			g.once.Do(func() { close(g.reached) })
			select {
			case <-g.open:
			case <-r.Context().Done():
				return
			}
		}
		next.ServeHTTP(w, r)
	})
}
