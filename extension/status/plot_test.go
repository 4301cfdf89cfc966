package status

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestKeepRateRidesOutBurstsOfDrops(t *testing.T) {
	var points []point
	for i := range 50 {
		p := point{At: time.UnixMilli(int64(200 * i)), Kept: 10}
		if i%5 == 0 {
			p.Dropped = 4950
		}
		if points = append(points, p); i >= 20 {
			assert.InDelta(t, 1, keepRate(points), 1e-9, "at point %d", i)
		}
	}
}

func TestKeepRateOfEverythingAndOfNothing(t *testing.T) {
	assert.InDelta(t, 100, roundUp(keepRate([]point{{Kept: 0.07}})), 0)
	assert.Zero(t, keepRate([]point{{}}))
}
