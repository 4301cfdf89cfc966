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

	"github.com/tailbatch/tailbatch/internal/backend"
	"github.com/tailbatch/tailbatch/internal/live/buffer"
	"github.com/tailbatch/tailbatch/internal/live/tenant"
	"github.com/tailbatch/tailbatch/internal/otlp"
)

func TestOutageLosesNothingWhateverItsStatus(t *testing.T) {
	answers := map[string]error{
		"a web page":        &backend.Refusal{Status: backend.WebPage, Detail: errors.New("<html>")},
		"a timeout":         backend.Unanswered(context.DeadlineExceeded),
		"a permanent error": consumererror.NewPermanent(errors.New("no")),
	}
	for _, code := range []int{302, 400, 401, 403, 404, 408, 413, 429, 500, 503, 520} {
		answers[strconv.Itoa(code)] = status(code)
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
			assert.Equal(t, backend.RefusalOf(answer).Status, stats.Outage.Status)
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
			r.refuse(status(400), func(a attempt) bool {
				if len(a.numbers) == 1 {
					alone[a.numbers[0]]++
				}
				return hasSpan(c.bad)(a)
			})
			r.add(0, 0, 2000, 10)
			r.run(tick)
			for r.Stats().Waiting > 0 && r.now < 5*time.Minute {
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
	r.refuse(status(400), hasSpan(func(i int) bool { return i < firstOther }))
	for i := range 200 {
		r.add(0, 5*i, 5*i+5, 10)
	}
	r.run(time.Minute)
	assert.Empty(t, r.lost)
	r.trickle(4*time.Second, 1, 10)
	assert.NotEmpty(t, r.arrived)
	r.trickle(2*time.Minute, 1, 10)
	r.requireEmpty(r.others, 1000)
}

func TestSpanIsNotBlamedForAnotherTenantsSuccess(t *testing.T) {
	r := newRig(t)
	r.refuse(status(401), func(a attempt) bool { return a.tenant == 1 })
	r.add(1, 0, 100, 10)
	r.trickle(2*time.Minute, 1, 10)
	assert.Len(t, r.arrived, r.others)
	assert.Empty(t, r.lost)
	assert.NoError(t, r.Failure(0))
	assert.ErrorContains(t, r.Failure(1), "401")
}

func TestRetryableStatusNeverCostsASpan(t *testing.T) {
	for _, answer := range []error{status(429), status(503), status(408), backend.Unanswered(context.DeadlineExceeded), errors.New("not permanent")} {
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
		r.refuse(status(500), func(attempt) bool { return random.Float64() < failing })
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
			r.refuse(status(code), func(a attempt) bool { return a.bytes > 200_000 })
			r.trickle(40*time.Second, perTick, 4000)
			assert.Less(t, r.Stats().Waiting, int64(80*perTick), "it keeps up")
			r.run(30 * time.Second)
			r.requireEmpty(r.others, 0)
		})
	}
}

func TestLimitOnTheRateOfRequestsDoesNotShrinkThem(t *testing.T) {
	const perTick = 20 // under half of what two full requests a second hold
	r, next := newRig(t), time.Duration(0)
	r.refuse(status(429), func(attempt) bool {
		if r.now < next {
			return true
		}
		next = r.now + 500*time.Millisecond
		return false
	})
	r.trickle(2*time.Minute, perTick, 4000)
	assert.Less(t, r.Stats().Waiting, int64(50*perTick))
}

func TestRetryAfterIsObeyed(t *testing.T) {
	r := newRig(t)
	r.refuse(backend.FromHTTP(429, 20*time.Second, errors.New("slow down")), always)
	r.trickle(20*time.Second, 1, 10)
	assert.Equal(t, 1, r.refusals)
	r.answer = nil
	r.run(2 * tick)
	r.requireEmpty(r.others, 0)
}

func TestPartialSuccessIsCountedAndNotSentAgain(t *testing.T) {
	for rejected, lost := range map[int64]int{3: 3, 10: 10, 99: 10, -1: 0} {
		r := newRig(t)
		r.refuse(&backend.PartialSuccess{Rejected: rejected, Message: "too old"}, always)
		r.add(0, 0, 10, 10)
		r.run(time.Minute)
		assert.Equal(t, 1, r.refusals)
		assert.Equal(t, lost == 3, r.doubted == 10)
		assert.Len(t, r.lost, lost/10*10, "the spans are named only if all were rejected")
		r.requireEmpty(10-lost, lost)
	}
}

func TestLongOutageTakesFewSpansOutOfTheirSources(t *testing.T) {
	r, random := newRig(t), rand.NewChaCha8([32]byte{})
	r.refuse(status(500), always)
	for i := range 400 {
		noise := make([]byte, 100_000)
		_, _ = random.Read(noise)
		r.addNamed(0, 2*i, 2*i+2, string(noise))
	}
	r.run(time.Hour)
	assert.Less(t, r.account.Used(), r.account.Limit()/6)
}

func TestSaveHasEverySpanThatWaitsOnce(t *testing.T) {
	r := newRig(t)
	r.refuse(status(400), hasSpan(func(i int) bool { return i%100 == 0 }))
	for i := range 20 {
		r.add(uint64(i%2), 50*i, 50*i+50, 10)
		r.run(tick)
	}
	r.add(0, 1000, 1050, 10)
	var saved []int
	require.True(t, r.Save(func(_ tenant.Tenant, packed []byte) bool {
		data, err := buffer.Decompress(packed)
		saved = append(saved, numbersOf(otlp.TraceIDs(data))...)
		return err == nil
	}))
	assert.Equal(t, 1050, len(r.arrived)+len(saved))
	assert.False(t, slices.ContainsFunc(saved, func(number int) bool { return r.arrived[number] }))
	assert.Equal(t, 21, r.done)
	assert.Zero(t, r.account.Used())
}
