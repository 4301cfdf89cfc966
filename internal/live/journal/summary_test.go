package journal

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tailbatch/tailbatch/internal/otlp"
)

// summaryOf returns the body of a summary's file, for records of 100 KiB with these hashes.
func summaryOf(hashes ...[]uint64) []byte {
	var b summaryBuilder
	for i, own := range hashes {
		d := &otlp.Digest{IsWhole: true, Extent: otlp.Extent{HasSpans: true}, Hashes: own, Operations: []otlp.Operation{{Service: "shop", Name: "pay"}}}
		b.add(Position{Offset: uint32(len(magic) + i*100<<10)}, 100<<10, []*otlp.Digest{d})
	}
	b.endBlock()
	return b.encode()[len(magic)+headBytes:]
}

func TestAFilterHasAllItsValuesAndFewOthers(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for _, values := range []int{1, 100, 5000} {
		hashes := make([]uint64, values)
		for i := range hashes {
			hashes[i] = random.Uint64()
		}
		s, err := decodeSummary(1, summaryOf(hashes))
		require.NoError(t, err)
		require.Len(t, s.blocks, 1)
		for _, hash := range hashes {
			require.True(t, s.blocks[0].MayHave(hash))
		}
		wrong := 0
		for range 10_000 {
			if s.blocks[0].MayHave(random.Uint64()) {
				wrong++
			}
		}
		assert.Less(t, wrong, 250)
		assert.LessOrEqual(t, len(s.blocks[0].filter), max(4*values, 8))
	}
}

// Whatever a summary says, a search still comes to every byte of the segment, once.
func FuzzSummary(f *testing.F) {
	f.Add(summaryOf([]uint64{1}, []uint64{2}, []uint64{3}, []uint64{4}), uint32(350<<10))
	f.Fuzz(func(t *testing.T, body []byte, written uint32) {
		s, err := decodeSummary(1, body)
		if err != nil {
			return
		}
		end := int64(written) + int64(len(magic))
		for _, b := range (viewedSegment{written: end}).cover(s.blocks) {
			require.Equal(t, end, b.To)
			b.MayHave(uint64(written))
			end = b.From
		}
		assert.LessOrEqual(t, end, int64(len(magic)))
	})
}
