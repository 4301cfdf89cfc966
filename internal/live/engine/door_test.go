package engine

import (
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tailbatch/tailbatch/internal/live/core"
	"github.com/tailbatch/tailbatch/internal/live/intake"
	"github.com/tailbatch/tailbatch/internal/memory"
)

const mib = 1 << 20

// withDoor runs on a virtual clock. The door's core is an account of 64 MiB, and has no window to release.
func withDoor(t *testing.T, test func(*testing.T, *Door)) {
	synctest.Test(t, func(t *testing.T) {
		d := &Door{engine: &Engine{core: &core.Core{Account: memory.NewAccount(64 * mib)}, config: Config{Config: core.Config{Started: time.Now()}}}}
		test(t, d)
		assert.Zero(t, d.inFlight.Load())
	})
}

// upload takes 800 ms over 4 MiB, and reports whether it got to the end.
func upload(t *testing.T, d *Door, seen bool) bool {
	var aborted atomic.Bool
	ticket := d.Enter(t.Context(), func() { aborted.Store(true) })
	defer ticket.Close()
	if ticket.Grow(4*mib) != nil {
		return false
	}
	for i := 0; i < 16 && !aborted.Load(); i++ {
		if seen {
			ticket.Progress()
		}
		time.Sleep(50 * time.Millisecond)
	}
	return ticket.Read() == nil
}

func TestSlowSendersDoNotAllCutEachOtherOff(t *testing.T) {
	// In 10 s, each of the four that fit can finish 12 times.
	for seen, least := range map[bool]int64{true: 48, false: 12} {
		withDoor(t, func(t *testing.T, d *Door) {
			var senders sync.WaitGroup
			var done atomic.Int64
			for range 8 {
				senders.Go(func() {
					for d.engine.now() < 10*time.Second {
						if upload(t, d, seen) {
							done.Add(1)
						}
					}
				})
			}
			senders.Wait()
			assert.GreaterOrEqual(t, done.Load(), least, "progress is seen: %t", seen)
		})
	}
}

func TestRequestsThatHoldMemoryDoNotWaitForEachOther(t *testing.T) {
	withDoor(t, func(t *testing.T, d *Door) {
		var requests sync.WaitGroup
		tickets := []*Ticket{d.Enter(t.Context(), nil), d.Enter(t.Context(), nil)}
		for _, ticket := range tickets {
			require.NoError(t, ticket.Grow(4*mib))
		}
		for _, ticket := range tickets {
			requests.Go(func() {
				defer ticket.Close()
				assert.NoError(t, ticket.Grow(9*mib))
			})
		}
		requests.Wait()
		assert.Less(t, d.engine.now(), stallAfter)
	})
}

func TestRequestPastTheShareReleasesNoSpansAndIsCountedOnce(t *testing.T) {
	withDoor(t, func(t *testing.T, d *Door) {
		require.True(t, d.engine.core.Account.Reserve(40*mib))
		ticket := d.Enter(t.Context(), nil)
		defer ticket.Close()
		for range 2 {
			require.ErrorIs(t, ticket.Grow(32*mib), intake.ErrFull)
		}
		assert.EqualValues(t, 1, d.engine.refusals.uncounted.Load())
	})
}

func TestClosedDoorLetsNothingReachTheCore(t *testing.T) {
	withDoor(t, func(t *testing.T, d *Door) {
		d.engine.Door = d
		ticket := d.Enter(t.Context(), nil)
		defer ticket.Close()
		require.NoError(t, ticket.Grow(mib))
		d.Close()
		require.ErrorIs(t, ticket.Grow(mib), ErrTooLate)
		// This core has no gate, so a request that reached it would panic.
		require.ErrorIs(t, d.engine.Consume(t.Context(), &intake.Request{}, 0), ErrTooLate)
		assert.EqualValues(t, 2, d.engine.refusals.byReason[Stopping].requests.Load())
		assert.Zero(t, d.engine.refusals.uncounted.Load())
	})
}
