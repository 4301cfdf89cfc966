package export

import (
	"cmp"
	"slices"
	"time"

	"github.com/tailbatch/tailbatch/internal/backend"
	"github.com/tailbatch/tailbatch/internal/live/tenant"
)

const (
	// One tenant has fewer requests out than the ten consumers of a stock exporter's queue, so that it cannot take them all.
	tenantRequests = 8
	// mostRetries leaves the others to new spans.
	mostRetries = tenantRequests / 2
)

// share is one tenant's part of the queue: what it sends next, and when.
//
// Spans that have been refused have a lane of their own, so they hold up no others. In an outage
// both lanes probe, and a request that is taken in either ends the pauses of both.
type share struct {
	tenant tenant.Tenant
	// sources have yet to be made into requests, which then go in the fresh lane.
	sources        []Source
	fresh, retries lane
	// delayed are requests that are not yet due for the retries, soonest first.
	delayed []*Request
	// notBefore is the backend's Retry-After.
	notBefore time.Duration
	sizeLimit sizeLimit

	// taken counts the requests that the backend took, of which the largest had largestTaken bytes.
	taken        uint64
	largestTaken int
	// failure is the last refusal, for as long as any refused spans wait.
	failure error
	// outage is the last refusal too, but only until a request is taken. The first since then was at outageBegan.
	outage      *backend.Refusal
	outageBegan time.Duration
	// halving says that a request has been halved in this outage, for being refused again and again.
	halving bool

	memoryUse
}

func (s *share) out() int { return s.fresh.out + s.retries.out }

func (s *share) hasRefused() bool { return s.retries.out+len(s.retries.waiting)+len(s.delayed) > 0 }

func (s *share) isIdle() bool {
	return !s.hasRefused() && s.fresh.out+len(s.fresh.waiting)+len(s.sources) == 0
}

// waiting lists the requests that are not out.
func (s *share) waiting() []*Request {
	return slices.Concat(s.retries.waiting, s.delayed, s.fresh.waiting)
}

// nextLane returns nil if nothing may be sent now.
func (s *share) nextLane(now time.Duration, accountLimit int) *lane {
	for len(s.delayed) > 0 && s.delayed[0].due <= now {
		s.retries.waiting = append(s.retries.waiting, popFirst(&s.delayed))
	}
	switch {
	case now < s.notBefore || s.out() >= tenantRequests:
		return nil
	case len(s.retries.waiting) > 0 && now >= s.retries.notBefore && s.retries.out < mostRetries:
		return &s.retries
	case len(s.fresh.waiting)+len(s.sources) > 0 && now >= max(s.fresh.notBefore, s.fresh.lastSent+s.pauseForMemory(accountLimit)):
		return &s.fresh
	}
	return nil
}

// pauseForMemory doubles as refused spans mount up, since each probe with new spans may take more from storage into memory.
func (s *share) pauseForMemory(accountLimit int) time.Duration {
	if !s.fresh.isProbing() && s.unreserved == 0 {
		return 0
	}
	doublings := min(s.packed/max(accountLimit/64, RequestBytes/2), 16)
	return longestPause<<doublings - longestPause
}

func popFirst[T any](list *[]T) T {
	var none T
	first := (*list)[0]
	(*list)[0], *list = none, (*list)[1:]
	return first
}

func (s *share) noteSent(now time.Duration, r *Request, in *lane) {
	r.lane, r.sent, r.round = in, now, in.failures
	r.othersTaken = in == &s.retries && s.taken > r.takenBefore
	in.out++
	in.lastSent, in.notBefore = now, now+in.pause
}

// recover follows a success, even one that rejects every span.
func (s *share) recover() {
	s.outage, s.halving = nil, false
	s.fresh.recover()
	s.retries.recover()
}

// noteRefusal sets the pace.
func (s *share) noteRefusal(now time.Duration, r *Request, refusal *backend.Refusal) {
	if s.outage == nil {
		s.outageBegan = r.sent
	}
	s.outage = refusal
	s.notBefore = max(s.notBefore, now+min(refusal.RetryAfter, longestRetryAfter))
	if r.lane == &s.fresh && s.fresh.failures == 0 {
		// Bad spans may have slowed the retries down while there was nothing else to send. That says nothing about new spans.
		s.retries.recover()
	}
	if refusal.Retryable || !r.othersTaken {
		r.lane.fail(now, r, refusal.Retryable)
	}
	if refusal.Retryable && r.lane == &s.fresh {
		// A backend that limits the rate of requests should give its next turn to this one, or it would seem too large.
		s.fresh.slowTo(now, longestPause)
		s.retries.slowTo(now, max(s.retries.pause, pauseStep))
	}
	r.noteRefusal(now, refusal, r.Spans, s.taken)
}

// shouldHalve reports whether a request that was just refused is to be tried smaller, and learns from its size.
func (s *share) shouldHalve(now time.Duration, r *Request, refusal *backend.Refusal) bool {
	switch {
	case r.Spans == 1:
		return false
	case refusal.TooLarge:
		s.sizeLimit.lower(now, max(len(r.OTLP)/2, smallestGuess/4))
	case !refusal.Retryable && len(r.OTLP) > s.largestTaken:
		s.sizeLimit.guess(now, len(r.OTLP))
	case !refusal.Retryable || s.halving:
	case r.keepsBeingRefused(now):
		s.halving = true
		s.sizeLimit.guess(now, len(r.OTLP))
	default:
		return false
	}
	return true
}

// retry lets a refused request wait. While the retries fail, the same one stays first, so that
// halving goes straight down to what the backend will take. A single span gives way to the others.
func (s *share) retry(r *Request) {
	switch {
	case r.delays > 0 && (r.Spans == 1 || r.round == 0):
		s.delay(r)
	case r.lane == &s.retries || r.round == 0:
		s.retries.waiting = slices.Insert(s.retries.waiting, 0, r)
	default:
		s.retries.waiting = append(s.retries.waiting, r)
	}
}

func (s *share) delay(r *Request) {
	later, _ := slices.BinarySearchFunc(s.delayed, r.due+1, func(other *Request, due time.Duration) int { return cmp.Compare(other.due, due) })
	s.delayed = slices.Insert(s.delayed, later, r)
}
