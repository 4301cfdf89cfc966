package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tailbatch/tailbatch/internal/lab/gen"
	"github.com/tailbatch/tailbatch/internal/lab/scorer"
	"github.com/tailbatch/tailbatch/internal/lab/scorer/scorertest"
)

// TestMain lets the test binary stand in for the collector, and for tracelab as the floor.
func TestMain(m *testing.M) {
	scorertest.RunIfCollector()
	if len(os.Args) > 1 && os.Args[1] == floorCommand {
		main()
		return
	}
	os.Exit(m.Run())
}

func tracelab(t *testing.T, args ...string) (string, error) {
	t.Helper()
	var out strings.Builder
	root := newRootCommand()
	root.SetArgs(args)
	root.SetOut(&out)
	err := root.ExecuteContext(t.Context())
	return out.String(), err
}

func TestCommandsPassOnlyExactReports(t *testing.T) {
	t.Setenv("GORACE", "atexit_sleep_ms=0")
	dir := t.TempDir()
	out, err := tracelab(t, "gen", "--dir", dir, "--size", "50kB", "--keep", "0.5", "--profile", "nasty")
	require.NoError(t, err)
	assert.Contains(t, out, "2 files")
	answers, err := os.ReadFile(filepath.Join(dir, gen.AnswersFile))
	require.NoError(t, err)

	for command, want := range map[string]string{
		"score --free-ports":       `(?s)F1 +1\.000000.*backend +peak RSS.*PASS`,
		"bench --runs 2":           `(?s)pair 2 .*tailbatch / floor = .*filter 2 +\d+ MB`,
		"bench --runs 1 --files":   `(?s)tailbatch / floor = .*collector +\d+ MB`,
		"bench --runs 1 --hedging": `(?s)2 ranges.*unhedged / hedged = .*healthy.*\nhedged / unhedged = `,
	} {
		t.Run(command, func(t *testing.T) {
			args := append(strings.Fields(command), "--dir", dir, "--collector", os.Args[0])
			t.Setenv(scorertest.ReportEnv, string(answers))
			out, err := tracelab(t, args...)
			require.NoError(t, err)
			assert.Regexp(t, want, out)

			t.Setenv(scorertest.ReportEnv, "{}")
			out, err = tracelab(t, args...)
			require.ErrorIs(t, err, scorer.ErrNotExact)
			assert.NotContains(t, out, "exact")
		})
	}
}

func TestMistakesAreNamed(t *testing.T) {
	for command, want := range map[string]string{
		"gen --size lots": `--size "lots"`,
		"score":           "tracelab gen writes them",
		"score data":      `unexpected argument "data"`,
		"bench --runs 0":  "runs is 0",
	} {
		_, err := tracelab(t, append(strings.Fields(command), "--dir", t.TempDir())...)
		assert.ErrorContains(t, err, want)
	}
	_, err := tracelab(t, "chaos", "--only", "kill,flood")
	assert.ErrorContains(t, err, `there is no scenario "flood"`)
}
