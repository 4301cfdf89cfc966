package window

import (
	"encoding/binary"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tailbatch/tailbatch/internal/evidence"
)

func TestTempListGivesBackEveryItemWithOrWithoutItsFile(t *testing.T) {
	const items = 100_000
	for name, hasFolder := range map[string]bool{"in a file": true, "with no folder for one": false} {
		t.Run(name, func(t *testing.T) {
			folder := t.TempDir()
			t.Setenv("TMPDIR", map[bool]string{true: folder, false: filepath.Join(folder, "missing")}[hasFolder])
			var list tempList[[3]int64]
			defer list.close()
			for i := range int64(items) {
				list.append([3]int64{i, -i, 7})
			}
			next := int64(0)
			require.NoError(t, list.each(func(item *[3]int64) {
				if *item == [3]int64{next, -next, 7} {
					next++
				}
			}))
			require.EqualValues(t, items, next)
			require.Equal(t, hasFolder, list.bytes() < 4*tempListBytes)
			require.Equal(t, !hasFolder, strings.Contains(list.explain(errors.New("full")).Error(), "TMPDIR"))
			left, err := os.ReadDir(folder)
			require.NoError(t, err)
			require.Empty(t, left, "a kill must leave nothing behind")
		})
	}
}

func TestSplitTracesAreFoundInLittleMemory(t *testing.T) {
	v := &Verdicts{kept: NewIDTable[keep](), whole: NewIDTable[evidence.Summary](), revised: NewIDTable[revision]()}
	defer v.decisions.close()
	const traces, repeated = 50_000, 100
	for i := range traces + repeated {
		var d decision
		binary.BigEndian.PutUint64(d.id[8:], uint64(i%traces))
		v.decisions.append(d)
	}
	most := 0
	split, err := v.findSplit(0, func(bytes int) error {
		most = max(most, bytes-v.bytes())
		return nil
	})
	require.NoError(t, err)
	require.Equal(t, repeated, split.Len())
	require.Less(t, most, 2*tempListBytes)
}
