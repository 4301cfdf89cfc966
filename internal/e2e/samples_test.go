//go:build unix

package e2e

import (
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tailbatch/tailbatch/internal/lab/gen"
)

func sample(name string) string { return filepath.Join(moduleRoot, "testdata", name) }

func TestJobSampleGivesItsReport(t *testing.T) {
	computes(t)
	want, err := gen.ParseAnswers([]byte(readFile(t, sample("jobs/shop.report.json"))))
	require.NoError(t, err)
	requireReport(t, runFiles(t, []string{sample("jobs/*.data")}), want)
}

func TestLiveSampleKeepsItsSpans(t *testing.T) {
	waits(t)
	r := newRig(t)
	n := r.alone(readFile(t, sample("live/policies.yaml")))
	response, err := http.Post(n.URL+"/v1/traces", "application/json", strings.NewReader(readFile(t, sample("live/shop.json"))))
	require.NoError(t, err)
	require.NoError(t, response.Body.Close())
	want := map[string]int{}
	for name := range strings.Lines(readFile(t, sample("live/shop.kept.txt"))) {
		want[strings.TrimSpace(name)]++
	}
	r.requireExported(want)
}
