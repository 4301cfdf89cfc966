package job

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestMemoryAccountHoldsTheSumOfItsUsesToTheLimit(t *testing.T) {
	a := NewMemoryAccount(4 << 20)
	require.NoError(t, a.Set(ForLines, 3<<20))
	require.NoError(t, a.Set(ForChecksums, 1<<20), "the limit itself fits")
	require.Equal(t, 1<<20, a.Except(ForLines))
	require.EqualError(t, a.Set(ForSources, 1), "the job needs more than max_memory_mib (4), with 1 B for open sources, 3.0 MiB for the window's lines, "+
		"1.0 MiB for the checksum exporter's lines and results; raise that, or keep fewer traces")
	require.NoError(t, a.Set(ForLines, 2<<20), "a use's new size replaces its old one")
}
