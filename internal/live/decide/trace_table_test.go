package decide

import (
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/tailbatch/tailbatch/internal/evidence"
)

func TestTableAgreesWithAMapAsItGrowsAndShrinks(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	got, want := newTraceTable(), map[evidence.TraceKey]*trace{}
	for _, addShare := range []float64{0.9, 0.1, 0.5, 0} {
		for range 20_000 {
			key := evidence.TraceKey{Tenant: random.Uint64N(4), ID: pcommon.TraceID{15: byte(random.Uint32())}}
			found := got.get(key)
			require.Same(t, want[key], found)
			require.False(t, got.remove(&trace{key: key}), "an earlier trace with the same key")
			if adding := random.Float64() < addShare; adding && found == nil {
				want[key] = &trace{key: key}
				got.add(want[key])
			} else if !adding && found != nil {
				require.True(t, got.remove(found))
				delete(want, key)
			}
		}
		listed := map[evidence.TraceKey]*trace{}
		for each := range got.all() {
			listed[each.key] = each
		}
		require.True(t, maps.Equal(want, listed))
		require.Len(t, slices.Collect(got.all()), got.size)
		require.LessOrEqual(t, got.size, len(got.buckets))
	}
	require.Len(t, got.buckets, minBuckets)
}
