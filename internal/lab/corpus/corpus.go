// Package corpus reads the public traces in the folder that TAILBATCH_CORPUS names. Only tests may import it.
package corpus

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/tailbatch/tailbatch/internal/lab/recording"
)

func corpusPath(tb testing.TB, name string) string {
	tb.Helper()
	dir := os.Getenv("TAILBATCH_CORPUS")
	if dir == "" {
		tb.Skip("TAILBATCH_CORPUS is not set")
	}
	return filepath.Join(dir, name)
}

// DemoRequests returns the OpenTelemetry demo's requests, or skips the test if TAILBATCH_CORPUS is unset.
func DemoRequests(tb testing.TB) []ptrace.Traces {
	tb.Helper()
	requests, err := recording.Load(corpusPath(tb, "oteldemo-otlp-requests.tar"))
	require.NoError(tb, err)
	return requests
}

// Demo returns their spans together.
func Demo(tb testing.TB) ptrace.Traces {
	tb.Helper()
	return joined(DemoRequests(tb))
}

// Hotel returns DeathStarBench's hotel traces, which have 64-bit ids, or skips the test if TAILBATCH_CORPUS is unset.
func Hotel(tb testing.TB) ptrace.Traces {
	tb.Helper()
	requests, err := recording.Load(corpusPath(tb, "dsb-hotel.jaeger.json.gz"))
	require.NoError(tb, err)
	return joined(requests)
}

func joined(requests []ptrace.Traces) ptrace.Traces {
	all := ptrace.NewTraces()
	for _, td := range requests {
		td.ResourceSpans().MoveAndAppendTo(all.ResourceSpans())
	}
	return all
}
