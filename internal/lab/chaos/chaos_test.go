package chaos

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestEachScenarioThatFailsIsNamedAndTheOthersStillRun(t *testing.T) {
	var out strings.Builder
	missing := filepath.Join(t.TempDir(), "missing")
	err := Run(t.Context(), Config{Collector: missing, NATS: missing, Only: []string{"kill-in-memory", "embedded-empty"}, Parallel: 1, Out: &out})
	require.EqualError(t, err, "these scenarios failed: embedded-empty, kill-in-memory")
	assert.Regexp(t, `\nembedded-empty .* FAILED: starting node a.*\nkill-in-memory .* FAILED: starting nats-0`, out.String())
}
