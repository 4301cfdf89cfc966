package migrate

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"

	"github.com/tailbatch/tailbatch/internal/live/journal/journaltest"
)

func TestOnlyTheNewestDroppedSpansMoveToASmallDisk(t *testing.T) {
	const newest = "01a3185c5001"
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(dir, os.DirFS("testdata/recall-v1")))
	disk := &journaltest.Disk{Capacity: 400, TellsFree: true}
	_, err := Run(Sources{RecallDir: dir}, disk, zap.NewNop())
	require.NoError(t, err)

	require.NotEmpty(t, disk.Files)
	for name := range disk.Files {
		assert.True(t, strings.HasPrefix(name, newest), name)
	}
	left, err := filepath.Glob(filepath.Join(dir, "*.spans"))
	require.NoError(t, err)
	assert.Empty(t, left)
}
