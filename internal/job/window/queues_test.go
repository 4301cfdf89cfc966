package window_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/tailbatch/tailbatch/internal/job/window"
)

func TestHeapAgreesWithASortedList(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var h window.Heap[int64]
		var sorted []int64
		keys := rapid.Int64Range(-20, 20)
		for range 5 {
			for _, key := range rapid.SliceOf(keys).Draw(t, "pushed") {
				h.Push(key, key)
				sorted = append(sorted, key)
			}
			slices.Sort(sorted)
			through := keys.Draw(t, "through")
			n, _ := slices.BinarySearch(sorted, through+1)
			require.True(t, slices.Equal(sorted[:n], slices.Collect(h.PopThrough(through))))
			sorted = sorted[n:]
			require.Equal(t, len(sorted), h.Len())
		}
	})
}
