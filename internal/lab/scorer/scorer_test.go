package scorer_test

import (
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tailbatch/tailbatch/internal/lab/gen"
	"github.com/tailbatch/tailbatch/internal/lab/scorer"
	"github.com/tailbatch/tailbatch/internal/lab/scorer/scorertest"
	"github.com/tailbatch/tailbatch/internal/lab/testbed"
)

func TestMain(m *testing.M) {
	scorertest.RunIfCollector()
	os.Exit(m.Run())
}

// contest returns a contest among fakes that get it right.
func contest(t *testing.T) scorer.Config {
	t.Helper()
	dir := t.TempDir()
	set, err := gen.Generate(t.Context(), dir, gen.Options{Lines: 100, Keep: 0.5})
	require.NoError(t, err)
	report, err := json.Marshal(set.Answers)
	require.NoError(t, err)
	return scorer.Config{
		Dir: dir, Collector: os.Args[0],
		Env: []string{scorertest.ReportEnv + "=" + string(report), "GORACE=atexit_sleep_ms=0"},
	}
}

func fault(faulty scorer.Role, name string) func(scorer.Role, *testbed.ProcessSpec) {
	return func(role scorer.Role, spec *testbed.ProcessSpec) {
		if role == faulty {
			spec.Env = append(spec.Env, scorertest.FaultEnv+"="+name)
		}
	}
}

func TestRightContestantPasses(t *testing.T) {
	cfg := contest(t)
	cfg.Order = []scorer.Role{scorer.Filter2, scorer.Backend, scorer.Filter1}
	var started []scorer.Role
	cfg.Customize = func(role scorer.Role, _ *testbed.ProcessSpec) { started = append(started, role) }
	paths := make(chan string, 3)
	cfg.Wrap = func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			paths <- r.URL.Path
			next.ServeHTTP(w, r)
		})
	}
	result, err := scorer.Play(t.Context(), cfg)
	require.NoError(t, err)
	assert.Equal(t, cfg.Order, started)
	assert.ElementsMatch(t, []string{"/trace1.data", "/trace2.data", "/api/finished"}, []string{<-paths, <-paths, <-paths})
	assert.Positive(t, result.Score.Right)
	assert.Positive(t, result.Elapsed)
	assert.Equal(t, "backend", result.Exits[scorer.Backend].Name)
}

func TestWrongReportIsScored(t *testing.T) {
	cfg := contest(t)
	cfg.Want = gen.Answers{"a": "A", "b": "B", "c": "C", "d": "D"}
	cfg.Env = append(cfg.Env, scorertest.ReportEnv+`={"a":"A","b":"B","c":"c","e":"E"}`)
	result, err := scorer.Play(t.Context(), cfg)
	require.ErrorIs(t, err, scorer.ErrNotExact)
	assert.ErrorContains(t, err, "2 right, 1 wrong (c), 1 missing (d), 1 extra (e)")
	assert.InDelta(t, 0.5, result.Score.F1(), 1e-9)
}

func TestOnlyAnEmptyObjectReportsNoTraces(t *testing.T) {
	for report, exact := range map[string]bool{"{}": true, "null": false, "": false} {
		cfg := contest(t)
		cfg.Want = gen.Answers{}
		cfg.Env = append(cfg.Env, scorertest.ReportEnv+"="+report)
		_, err := scorer.Play(t.Context(), cfg)
		assert.Equal(t, exact, err == nil, "report %q: %v", report, err)
	}
}

func TestFaultsAreNamed(t *testing.T) {
	for _, test := range []struct {
		role        scorer.Role
		fault, want string
	}{
		{scorer.Filter2, "refuse", "filter 2: exit status 1\n    the fake refuses to start"},
		{scorer.Filter1, "crash", "filter 1: exit status 1\n    the fake crashed"},
		{scorer.Backend, "crash", "no report arrived"},
		{scorer.Backend, "silent", "no report arrived"},
		{scorer.Backend, "twice", "2 reports arrived"},
	} {
		t.Run(fmt.Sprint(test.role, " ", test.fault), func(t *testing.T) {
			cfg := contest(t)
			cfg.Customize = fault(test.role, test.fault)
			_, err := scorer.Play(t.Context(), cfg)
			assert.ErrorContains(t, err, test.want)
		})
	}
}

func TestLingeringProcessIsKilled(t *testing.T) {
	cfg := contest(t)
	cfg.Customize, cfg.ExitTimeout = fault(scorer.Backend, "linger"), time.Millisecond
	result, err := scorer.Play(t.Context(), cfg)
	require.ErrorContains(t, err, "backend: killed: timed out after 1ms")
	assert.Equal(t, -1, result.Exits[scorer.Backend].Code)
}

func TestBusyPortIsRefused(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer listener.Close()
	cfg := contest(t)
	cfg.Ports.NATS = listener.Addr().(*net.TCPAddr).Port
	_, err = scorer.Play(t.Context(), cfg)
	assert.ErrorContains(t, err, fmt.Sprintf("port %d is not free", cfg.Ports.NATS))
}

func TestExternalContestantWithAHugeReport(t *testing.T) {
	huge := strings.Repeat("A", 11<<20)
	cfg := scorer.Config{Dir: t.TempDir(), External: true, Want: gen.Answers{"a": huge}}
	errs := make(chan error, len(cfg.Ports.HTTP))
	for role := range cfg.Ports.HTTP {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		require.NoError(t, err)
		cfg.Ports.HTTP[role] = listener.Addr().(*net.TCPAddr).Port
		go func() {
			errs <- scorertest.Serve(listener, func(source string) error {
				if scorer.Role(role) != scorer.Backend {
					return nil
				}
				return scorertest.Report(source, `{"a":"`+huge+`"}`)
			})
		}()
	}
	result, err := scorer.Play(t.Context(), cfg)
	require.NoError(t, err)
	assert.Equal(t, 1, result.Score.Right)
	assert.Empty(t, result.Exits)
	for range cfg.Ports.HTTP {
		assert.NoError(t, <-errs)
	}
}
