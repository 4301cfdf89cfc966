package garbage

import (
	"runtime/debug"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

const usual = 123

func setUp(t *testing.T, gogc string) {
	t.Setenv("GOGC", gogc)
	before := debug.SetGCPercent(usual)
	t.Cleanup(func() { debug.SetGCPercent(before) })
}

func percent() int {
	now := debug.SetGCPercent(usual)
	debug.SetGCPercent(now)
	return now
}

func TestItIsTightUntilTenSecondsAfterTheWindowWasNearlyFull(t *testing.T) {
	setUp(t, "")
	var g Guard
	for _, step := range []struct{ second, used, want int }{
		{0, 0, usual}, {1, 500, usual}, {2, 501, tightPercent}, {5, 800, tightPercent}, {15, 0, tightPercent}, {16, 500, usual},
	} {
		g.Follow(time.Unix(int64(step.second), 0), step.used, 800)
		assert.Equal(t, step.want, percent(), "second %d", step.second)
	}
}

func TestTheLastFullWindowRestoresTheSetting(t *testing.T) {
	setUp(t, "")
	var first, second, empty Guard
	first.Follow(time.Now(), 800, 800)
	second.Follow(time.Now(), 800, 800)
	empty.Follow(time.Now(), 0, 800)
	first.Ease()
	first.Ease()
	assert.Equal(t, tightPercent, percent())
	second.Ease()
	assert.Equal(t, usual, percent())
}

func TestTheOperatorsSettingStands(t *testing.T) {
	setUp(t, "123")
	var g Guard
	g.Follow(time.Now(), 800, 800)
	assert.Equal(t, usual, percent())
}
