package status

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tailbatch/tailbatch/internal/status"
)

func TestKeepRateIsOfSpansThatHaveHadTheirWindow(t *testing.T) {
	var h history
	// For ten seconds spans are kept, and none is settled. Then a thousand are each second, for ten. Then it is idle.
	for i := range int64(140) {
		seconds := min(max(i/5-10, 0), 10)
		h = h.add(sample{time.UnixMilli(200 * i), status.Spans{Received: 200 * min(i, 50), Kept: 2 * min(i, 50)}, 1000 * seconds, 10 * seconds}, time.Minute)
	}
	for _, p := range h.points() {
		if at := p.At.UnixMilli(); at < 11_000 || at >= 24_000 {
			assert.Nil(t, p.KeepRate, "at %d ms", at)
		} else if assert.NotNil(t, p.KeepRate, "at %d ms", at) {
			assert.InDelta(t, 1, *p.KeepRate, 1e-9)
		}
	}
	assert.Equal(t, noRate, report{Snapshot: status.Snapshot{Live: new(status.Live)}, History: h.points()}.Plots()[2].Now)
}

func TestALongHistoryShowsAtOnceAndStaysEvenlySpread(t *testing.T) {
	var h history
	for i := range int64(30 * time.Hour / sampleEvery) {
		h = h.add(sample{at: time.Unix(2*i, 0), Spans: status.Spans{Received: 14 * i}}, 24*time.Hour)
		if i == 3 {
			assert.Len(t, h.points(), 3)
		}
	}
	points := h.points()
	require.Len(t, points, historyPoints)
	assert.InDelta(t, 24, points[historyPoints-1].At.Sub(points[0].At).Hours(), 0.5)
	for i, p := range points[1:] {
		assert.InDelta(t, 7, p.Received, 1e-9)
		assert.Less(t, p.At.Sub(points[i].At), 2*24*time.Hour/historyPoints)
	}
}
