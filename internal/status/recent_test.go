package status

import (
	"encoding/binary"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"go.opentelemetry.io/collector/pdata/pcommon"
)

// Each request has 900 traces of one policy, and then 100 of another. One rare trace comes in the middle of it all.
func TestRecentIsAFairSample(t *testing.T) {
	listed, number := map[string]int{}, uint64(0)
	for range 50 {
		var r Recent
		for second := range int64(10) {
			for i := range 1000 {
				var id pcommon.TraceID
				number++
				binary.BigEndian.PutUint64(id[:], number)
				policy := map[bool]string{true: "first", false: "last"}[i < 900]
				if second == 5 && i == 500 {
					policy = "rare"
				}
				r.Offer(id, policy, time.Unix(1_800_000_000+second, 0))
			}
		}
		for _, kept := range r.List() {
			listed[kept.Policy]++
		}
	}
	assert.InDelta(t, 900, listed["first"], 40)
	assert.InDelta(t, 105, listed["last"], 40)
	assert.Equal(t, 50, listed["rare"])
}
