package window_test

import (
	"encoding/binary"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/tailbatch/tailbatch/internal/job/window"
	"github.com/tailbatch/tailbatch/internal/memory"
)

func TestTableAgreesWithAMap(t *testing.T) {
	before := memory.Mapped()
	table, counts, random := window.NewIDTable[int64](), map[pcommon.TraceID]int64{}, rand.New(rand.NewPCG(1, 2))
	for range 100_000 {
		var id pcommon.TraceID
		binary.BigEndian.PutUint64(id[8*random.IntN(2):], random.Uint64N(30_000))
		if counts[id] == 0 && table.Find(id) != nil {
			t.Fatalf("found %v before it was added", id)
		}
		i, fresh := table.Add(id)
		counts[id]++
		if fresh != (counts[id] == 1) || table.At(i).ID != id {
			t.Fatalf("entry %d, for %v, is new: %t", i, id, fresh)
		}
		table.At(i).Value++
	}
	require.Equal(t, len(counts), table.Len())
	for id, count := range counts {
		require.Equal(t, count, *table.Find(id))
	}
	require.InDelta(t, 36, table.Bytes()/table.Len(), 8, "24 bytes an entry, and 8 to 16 of slots")
	table.Clear()
	require.Zero(t, table.Len())
	require.Equal(t, before, memory.Mapped())
}
