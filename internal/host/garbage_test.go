package host

import (
	"runtime/debug"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

const usual = 123

func withGOGC(t *testing.T, gogc string, test func(*testing.T)) {
	t.Setenv("GOGC", gogc)
	defer debug.SetGCPercent(debug.SetGCPercent(usual))
	synctest.Test(t, test)
}

func percentAfter(wait time.Duration) int {
	time.Sleep(wait)
	synctest.Wait()
	now := debug.SetGCPercent(usual)
	debug.SetGCPercent(now)
	return now
}

func always() bool { return true }

func TestGarbageIsLimitedUntilTenSecondsAfterTheWindowWasNearlyFull(t *testing.T) {
	withGOGC(t, "", func(t *testing.T) {
		var full atomic.Bool
		defer LimitGarbage(full.Load)()
		assert.Equal(t, usual, percentAfter(time.Second))
		full.Store(true)
		assert.Equal(t, tightPercent, percentAfter(lookEvery))
		full.Store(false)
		assert.Equal(t, tightPercent, percentAfter(easeAfter))
		assert.Equal(t, usual, percentAfter(lookEvery))
	})
}

func TestTheLastFullWindowRestoresTheSetting(t *testing.T) {
	withGOGC(t, "", func(t *testing.T) {
		stopFirst, stopSecond := LimitGarbage(always), LimitGarbage(always)
		defer LimitGarbage(func() bool { return false })()
		assert.Equal(t, tightPercent, percentAfter(time.Second))
		stopFirst()
		stopFirst()
		assert.Equal(t, tightPercent, percentAfter(time.Second))
		stopSecond()
		assert.Equal(t, usual, percentAfter(0))
	})
}

func TestTheOperatorsGOGCStands(t *testing.T) {
	withGOGC(t, "123", func(t *testing.T) {
		defer LimitGarbage(always)()
		assert.Equal(t, usual, percentAfter(time.Second))
	})
}
