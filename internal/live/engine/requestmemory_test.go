package engine

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tailbatch/tailbatch/internal/live/intake"
	"github.com/tailbatch/tailbatch/internal/memory"
)

const mib = 1 << 20

// withMemory runs on a virtual clock. The account has 64 MiB, and asking the window for room fails the test.
func withMemory(t *testing.T, test func(*testing.T, *RequestMemory)) {
	synctest.Test(t, func(t *testing.T) {
		m := &RequestMemory{account: memory.NewAccount(64 * mib), refusals: new(Refusals), makeRoom: func(try func() error) error {
			err := try()
			assert.NoError(t, err, "the window would have released spans")
			return err
		}}
		test(t, m)
		assert.Zero(t, m.inFlight)
		assert.Zero(t, m.reading.Len())
	})
}

// upload takes 800 ms over 4 MiB, and reports whether it got to the end.
func upload(t *testing.T, m *RequestMemory, seen bool) bool {
	var aborted atomic.Bool
	r := m.Reserve(t.Context(), func() { aborted.Store(true) })
	defer r.Close()
	if r.Grow(4*mib) != nil {
		return false
	}
	for i := 0; i < 16 && !aborted.Load(); i++ {
		if seen {
			r.Progress()
		}
		time.Sleep(50 * time.Millisecond)
	}
	return r.EndReading() == nil
}

func TestSlowSendersDoNotAllCutEachOtherOff(t *testing.T) {
	// In 10 s, each of the four that fit can finish 12 times.
	for seen, least := range map[bool]int64{true: 48, false: 12} {
		withMemory(t, func(t *testing.T, m *RequestMemory) {
			began := time.Now()
			var senders sync.WaitGroup
			var done atomic.Int64
			for range 8 {
				senders.Go(func() {
					for time.Since(began) < 10*time.Second {
						if upload(t, m, seen) {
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
	withMemory(t, func(t *testing.T, m *RequestMemory) {
		began := time.Now()
		var requests sync.WaitGroup
		all := []*Reservation{m.Reserve(t.Context(), nil), m.Reserve(t.Context(), nil)}
		for _, r := range all {
			require.NoError(t, r.Grow(4*mib))
		}
		for _, r := range all {
			requests.Go(func() {
				defer r.Close()
				assert.NoError(t, r.Grow(9*mib))
			})
		}
		requests.Wait()
		assert.Less(t, time.Since(began), stallAfter)
	})
}

func TestRequestPastTheShareReleasesNoSpansAndIsCountedOnce(t *testing.T) {
	withMemory(t, func(t *testing.T, m *RequestMemory) {
		require.True(t, m.account.Reserve(40*mib))
		r := m.Reserve(t.Context(), nil)
		defer r.Close()
		for range 2 {
			require.ErrorIs(t, r.Grow(32*mib), intake.ErrFull)
		}
		assert.EqualValues(t, 1, m.refusals.uncounted.Load())
	})
}

func TestWaiterGoesOnTheMomentThatThereIsRoomAndTheNewestFirst(t *testing.T) {
	withMemory(t, func(t *testing.T, m *RequestMemory) {
		holder, began := m.Reserve(t.Context(), nil), time.Now()
		require.NoError(t, holder.Grow(16*mib))
		var requests sync.WaitGroup
		for _, waits := range []time.Duration{2 * time.Millisecond, time.Millisecond} {
			requests.Go(func() {
				r := m.Reserve(t.Context(), nil)
				defer r.Close()
				assert.NoError(t, r.Grow(16*mib))
				assert.Equal(t, waits, time.Since(began))
				time.Sleep(time.Millisecond)
			})
			synctest.Wait()
		}
		time.Sleep(time.Millisecond)
		holder.Close()
		requests.Wait()
	})
}

func TestStalledRequestGivesWayAndOneThatIsReadDoesNot(t *testing.T) {
	withMemory(t, func(t *testing.T, m *RequestMemory) {
		ctx, abort := context.WithCancel(t.Context())
		defer abort()
		stalled, began := m.Reserve(ctx, abort), time.Now()
		require.NoError(t, stalled.Grow(16*mib))
		stalled.Progress()
		context.AfterFunc(ctx, stalled.Close)

		second := m.Reserve(t.Context(), func() { t.Error("it was aborted after its reading") })
		defer second.Close()
		require.NoError(t, second.Grow(16*mib))
		assert.Equal(t, stallAfter, time.Since(began))
		second.Progress()
		require.NoError(t, second.EndReading())

		require.ErrorIs(t, m.Reserve(t.Context(), nil).Grow(16*mib), ErrBusy)
		assert.Equal(t, stallAfter+waitFor, time.Since(began))
		assert.EqualValues(t, 2, m.refusals.byReason[Busy].requests.Load())
	})
}

// BenchmarkReservation is what a small request asks of the memory.
func BenchmarkReservation(b *testing.B) {
	m := UnlimitedMemory(nil)
	b.RunParallel(func(pb *testing.PB) {
		for pb.Next() {
			r := m.Reserve(b.Context(), func() {})
			r.Progress()
			_ = r.Grow(4096)
			r.Progress()
			_ = r.EndReading()
			r.Shrink(4096)
			r.Close()
		}
	})
}
