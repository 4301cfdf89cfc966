package export_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/consumer/consumererror"

	"github.com/tailbatch/tailbatch/internal/live/export"
)

func TestOutageLosesNothingWhateverItsStatus(t *testing.T) {
	answers := map[string]error{
		"a web page":        &export.Refusal{Status: export.WebPage, Detail: errors.New("<html>")},
		"a timeout":         export.Unanswered(context.DeadlineExceeded),
		"a permanent error": consumererror.NewPermanent(errors.New("no")),
	}
	for _, code := range []int{302, 400, 401, 403, 404, 408, 413, 429, 500, 503, 520} {
		answers[strconv.Itoa(code)] = httpStatus(code)
	}
	for name, answer := range answers {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.trickle(time.Second, 5, 10)
			r.refuse(answer, always)
			r.add(0, 0, 500, 10)
			r.trickle(5*time.Second, 5, 10)
			assert.LessOrEqual(t, r.refusals, 25, "probes in the first 5 s")
			r.trickle(time.Minute, 1, 10)
			r.refusals = 0
			r.trickle(time.Minute, 1, 10)
			assert.LessOrEqual(t, r.refusals, 40, "probes in a minute")
			stats := r.Stats()
			assert.Equal(t, export.RefusalOf(answer).Status, stats.Outage.Status)
			assert.InDelta(t, 125, stats.OutageFor.Seconds(), 1)
			assert.ErrorIs(t, stats.Failure, answer)

			r.answer = nil
			r.run(3*time.Second + tick)
			r.requireEmpty(500+r.others, 0)
		})
	}
}

func TestOnlyTheSpansThatAreToBlameAreGivenUp(t *testing.T) {
	for name, c := range map[string]struct {
		bad            func(number int) bool
		lost, refusals int
	}{
		"one span":       {func(i int) bool { return i == 700 }, 1, 20},
		"every tenth":    {func(i int) bool { return i < 2000 && i%10 == 0 }, 200, 2000},
		"the first half": {func(i int) bool { return i < 1000 }, 1000, 6500},
		"all of them":    {func(i int) bool { return i < 2000 }, 2000, 13_000},
	} {
		t.Run(name, func(t *testing.T) {
			r, alone := newRig(t), map[int]int{}
			r.refuse(httpStatus(400), func(a attempt) bool {
				if len(a.numbers) == 1 {
					alone[a.numbers[0]]++
				}
				return hasSpan(c.bad)(a)
			})
			r.add(0, 0, 2000, 10)
			r.run(tick)
			for r.Stats().Waiting > 0 && r.now < 15*time.Minute {
				r.trickle(tick, 1, 10)
				require.True(t, r.arrived[firstOther+r.others-1], "bad spans hold up no others")
			}
			r.requireEmpty(2000-c.lost+r.others, c.lost)
			assert.LessOrEqual(t, r.refusals, c.refusals)
			assert.Equal(t, 1+r.others, r.done)
			for _, number := range r.lost {
				require.True(t, c.bad(number))
				require.GreaterOrEqual(t, alone[number], 5)
			}
		})
	}
}

// After a long outage, a backend may refuse all that is too old.
func TestNewSpansGetPastABacklogThatIsRefused(t *testing.T) {
	r := newRig(t)
	r.refuse(httpStatus(503), always)
	for i := range 100 {
		r.addNamed(0, 2*i, 2*i+2, noise())
	}
	r.run(30 * time.Minute)
	r.refuse(httpStatus(400), hasSpan(isOld))
	r.run(time.Minute)
	assert.Empty(t, r.lost)
	r.trickle(7*time.Second, 1, 10)
	assert.NotEmpty(t, r.arrived)
	r.trickle(2*time.Minute, 1, 10)
	r.requireEmpty(r.others, 200)
}

func TestLongOutageLeavesFewRefusedSpansInMemory(t *testing.T) {
	r := newRig(t)
	r.hasDisk = true
	r.refuse(httpStatus(503), always)
	for i := range 100 {
		r.addNamed(0, 2*i, 2*i+2, noise())
	}
	for range 30 {
		r.run(20 * time.Second)
		require.Less(t, r.account.Used(), 5<<20, "of 20 MB")
	}
	r.answer = nil
	r.run(time.Minute)
	r.requireEmpty(200, 0)
}

func TestSpanIsNotBlamedForAnotherTenantsSuccess(t *testing.T) {
	r := newRig(t)
	r.refuse(httpStatus(401), func(a attempt) bool { return a.tenant == 1 })
	r.add(1, 0, 100, 10)
	r.trickle(2*time.Minute, 1, 10)
	assert.Len(t, r.arrived, r.others)
	assert.Empty(t, r.lost)
	assert.NoError(t, r.Failure(0))
	assert.ErrorContains(t, r.Failure(1), "401")
}

func TestRetryableStatusNeverCostsASpan(t *testing.T) {
	for _, answer := range []error{httpStatus(429), httpStatus(503), httpStatus(408), export.Unanswered(context.DeadlineExceeded), errors.New("not permanent")} {
		r := newRig(t)
		r.refuse(answer, hasSpan(func(i int) bool { return i == 70 }))
		r.add(0, 0, 100, 10)
		r.trickle(5*time.Minute, 1, 10)
		assert.Len(t, r.arrived, r.others+99, "%v", answer)
		assert.Less(t, r.refusals, 70)
		assert.Error(t, r.Stats().Failure, "the page shows the span that waits")
		r.answer = nil
		r.run(20 * time.Second)
		r.requireEmpty(r.others+100, 0)
	}
}

func TestBackendThatFailsAtRandomCostsNoSpan(t *testing.T) {
	for seed := range uint64(300) {
		r, random := newRig(t), rand.New(rand.NewPCG(seed, 0))
		failing := []float64{0.3, 0.5, 0.8}[seed%3]
		r.refuse(httpStatus(500), func(attempt) bool { return random.Float64() < failing })
		for range 30 {
			r.trickle(tick, 1+int(seed%5), 10)
			r.run(time.Duration(seed%7) * 8 * tick)
		}
		r.answer = nil
		r.run(20 * time.Second)
		assert.Empty(t, r.lost, "seed %d", seed)
	}
}

func TestRequestsShrinkToWhatTheBackendTakes(t *testing.T) {
	for _, code := range []int{400, 413, 429, 503} {
		t.Run(strconv.Itoa(code), func(t *testing.T) {
			const perTick = 100
			r := newRig(t)
			r.latency = tick
			r.refuse(httpStatus(code), func(a attempt) bool { return a.bytes > 200_000 })
			r.trickle(40*time.Second, perTick, 4000)
			assert.Less(t, r.Stats().Waiting, int64(80*perTick), "it keeps up")
			r.run(30 * time.Second)
			r.requireEmpty(r.others, 0)
		})
	}
}

// limitRate has the backend take so many requests a second, of any size, and some more after a lull.
func (r *rig) limitRate(answer error, perSecond, burst float64) {
	tokens, last := burst, r.now
	r.refuse(answer, func(attempt) bool {
		tokens, last = min(burst, tokens+(r.now-last).Seconds()*perSecond), r.now
		if tokens < 0.999 {
			return true
		}
		tokens--
		return false
	})
}

func TestLimitOnTheRateOfRequestsGetsFewFullOnes(t *testing.T) {
	answers := []error{httpStatus(429), export.FromHTTP(429, time.Second, errors.New("slow down")), httpStatus(403), httpStatus(500)}
	for _, c := range []struct {
		perSecond, burst float64
		latency          time.Duration
		perTick, name    int
	}{{2, 1, 0, 10, 4000}, {2, 1, tick, 10, 4000}, {2, 10, 2 * tick, 5, 100}, {5, 5, tick, 1, 100}, {9, 9, tick, 5, 100}, {0.5, 1, tick, 5, 100}} {
		for _, answer := range answers {
			for _, outage := range []time.Duration{0, 5 * time.Minute} {
				r := newRig(t)
				r.latency = c.latency
				r.refuse(answer, always)
				r.trickle(outage, 1, 10)
				r.limitRate(answer, c.perSecond, c.burst)
				r.refusals = 0
				r.trickle(90*time.Second, c.perTick, c.name)
				assert.Less(t, r.Stats().Waiting, int64(150*c.perTick), "it keeps up: %+v, %v, %v", c, outage, answer)
				assert.Less(t, r.refusals, 3*90, "%+v, %v, %v", c, outage, answer)
				assert.Empty(t, r.lost, "%+v, %v, %v", c, outage, answer)
			}
		}
	}
}

func TestShardThatRestartsCostsNoSpan(t *testing.T) {
	r := newRig(t)
	r.refuse(httpStatus(500), hasSpan(func(i int) bool { return i%10 == 0 }))
	r.trickle(time.Minute, 1, 10)
	assert.Greater(t, len(r.arrived), r.others*3/4)
	r.answer = nil
	r.run(20 * time.Second)
	r.requireEmpty(r.others, 0)
}

func TestSpanThatBringsARetryAfterDoesNotStopItsTenant(t *testing.T) {
	r := newRig(t)
	r.latency = tick
	r.refuse(export.FromHTTP(429, 30*time.Second, errors.New("slow down")), hasSpan(isOld))
	r.add(0, 0, 1, 10)
	r.run(tick)
	r.trickle(time.Hour, 1, 10)
	assert.Less(t, r.refusals, 20, "each stops the tenant for 30 s")
	assert.Less(t, r.Stats().Waiting, int64(310))
}

func TestBacklogThatIsRefusedDoesNotFloodTheBackend(t *testing.T) {
	r := newRig(t)
	r.refuse(httpStatus(400), hasSpan(isOld))
	r.add(0, 0, 2000, 10)
	r.trickle(time.Minute, 1, 10)
	assert.Less(t, r.refusals, 21*60)
}

func TestLargeSourceLeavesAFullWindowAtOnce(t *testing.T) {
	r := newRig(t)
	r.account.Force(r.account.Limit())
	r.addNamed(0, 0, 100, noise())
	r.run(tick)
	r.account.Release(r.account.Limit())
	r.requireEmpty(100, 0)
}

func TestRetryAfterIsObeyed(t *testing.T) {
	r := newRig(t)
	r.refuse(export.FromHTTP(429, 20*time.Second, errors.New("slow down")), always)
	r.trickle(20*time.Second, 1, 10)
	assert.Equal(t, 1, r.refusals)
	r.answer = nil
	r.run(time.Second)
	r.requireEmpty(r.others, 0)
}

func TestPartialSuccessIsCountedAndNotSentAgain(t *testing.T) {
	for rejected, lost := range map[int64]int{3: 3, 10: 10, 99: 10, -1: 0} {
		r := newRig(t)
		r.refuse(&export.PartialSuccess{Rejected: rejected, Message: "too old"}, always)
		r.add(0, 0, 10, 10)
		r.run(time.Minute)
		assert.Equal(t, 1, r.refusals)
		assert.Equal(t, lost == 3, r.doubted == 10)
		assert.Len(t, r.lost, lost/10*10, "the spans are named only if all were rejected")
		r.requireEmpty(10-lost, lost)
	}
}

// A Source may be in storage, and so take no memory until it is made into a request.
func TestLongOutageTakesFewSpansPastAFullAccount(t *testing.T) {
	r := newRig(t)
	r.account.Force(r.account.Limit())
	r.refuse(httpStatus(500), always)
	for i := range 400 {
		r.addNamed(0, 2*i, 2*i+2, noise())
	}
	r.run(time.Hour)
	assert.Less(t, r.Stats().Weight, 12<<20)
}

func TestSaveHasEverySpanThatWaitsOnce(t *testing.T) {
	r := newRig(t)
	r.refuse(httpStatus(400), hasSpan(func(i int) bool { return i%100 == 0 }))
	for i := range 20 {
		r.add(uint64(i%2), 50*i, 50*i+50, 10)
		r.run(tick)
	}
	r.GiveBack()
	saved := r.takenBack
	assert.Equal(t, 1000, len(r.arrived)+len(saved))
	assert.False(t, slices.ContainsFunc(saved, func(number int) bool { return r.arrived[number] }))
	assert.Equal(t, 20, r.done)
	assert.Zero(t, r.account.Used())
}
