package export

import (
	"cmp"
	"slices"
	"time"

	"github.com/tailbatch/tailbatch/internal/otlp"
)

const (
	// One tenant has fewer requests out than the ten consumers of a stock exporter's queue, so that it cannot take them all.
	tenantRequests = 8
	// mostSuspects leaves the others to the main lane.
	mostSuspects = tenantRequests / 2
	// probeEvery is how often new spans are tried in an outage.
	probeEvery = longestPause
)

// tenantQueue is one tenant's part of the queue: what it sends next, and when.
//
// A refused request is tried again as it is, in the main lane, until it becomes a suspect. Suspects are halved
// at each refusal, in a lane of their own, so they hold up no others. A success in either lane speeds up both.
type tenantQueue struct {
	tenant otlp.Tenant
	// sources have yet to be made into requests, which then go in the main lane. The last was taken at lastSource.
	sources        []Source
	lastSource     time.Duration
	main, suspects pacedLane
	// delayed are suspects of one span that are not yet due, soonest first.
	delayed []*Request
	// mayPardon says that some suspect has never been pardoned.
	mayPardon bool
	// notBefore is the backend's Retry-After.
	notBefore time.Duration
	sizeLimit sizeLimit

	// taken counts the requests that the backend took, of which the largest had largestTaken bytes.
	taken        uint64
	largestTaken int
	// takenAtRestart is what taken was when the suspects' lane last began afresh, which it does once in an outage.
	takenAtRestart uint64
	// failure is the last refusal, for as long as any refused spans wait.
	failure error
	// outage is the last refusal too, but only until a request is taken. The first since then was sent at outageBegan.
	outage      *Refusal
	outageBegan time.Duration
	// gaveBack is when its refused requests last went back to their Keeper. Until the next time, isCrowded stops it from making more.
	gaveBack  time.Duration
	isCrowded bool
	// guessed says that the size limit has been lowered in this outage.
	guessed bool

	memoryUse
}

func (s *tenantQueue) out() int { return s.main.out + s.suspects.out }

func (s *tenantQueue) hasSuspects() bool {
	return s.suspects.out+len(s.suspects.waiting)+len(s.delayed) > 0
}

func (s *tenantQueue) hasRefused() bool {
	return s.hasSuspects() || len(s.main.waiting) > 0 && s.main.waiting[0].refusals > 0
}

func (s *tenantQueue) isIdle() bool {
	return !s.hasSuspects() && s.main.out+len(s.main.waiting)+len(s.sources) == 0
}

// waiting lists the requests that are not out.
func (s *tenantQueue) waiting() []*Request {
	return slices.Concat(s.main.waiting, s.suspects.waiting, s.delayed)
}

// nextLane returns nil if nothing may be sent now. With skipMain, the main lane has had its turn.
func (s *tenantQueue) nextLane(now time.Duration, skipMain bool) *pacedLane {
	// Until other spans are taken, one that was refused alone cannot be blamed. So it lets the untried halves go first.
	for len(s.delayed) > 0 && s.delayed[0].due <= now && (len(s.suspects.waiting) == 0 || s.taken > s.delayed[0].takenBefore) {
		s.suspects.waiting = append(s.suspects.waiting, popFirst(&s.delayed))
	}
	switch {
	case now < s.notBefore || s.out() >= tenantRequests:
		return nil
	case !skipMain && now >= s.main.notBefore && (len(s.main.waiting) > 0 || s.mayTakeSource(now)):
		return &s.main
	case now >= s.suspects.notBefore && len(s.suspects.waiting) > 0 && s.suspects.out < mostSuspects:
		return &s.suspects
	}
	return nil
}

// mayTakeSource is ever more rarely true while refused spans lie outside the account, since a Source may bring more from disk into memory.
func (s *tenantQueue) mayTakeSource(now time.Duration) bool {
	doublings := min(s.unreserved/RequestBytes, 7)
	return len(s.sources) > 0 && !s.isCrowded && now >= s.lastSource+probeEvery<<doublings-probeEvery
}

// fetchFirst reports whether the first Source is ready. If it is loading, so are then as many of the next as fit in bytes.
// If it is stuck, the newest that is ready takes its place.
func (s *tenantQueue) fetchFirst(bytes int) bool {
	switch s.sources[0].Fetch() {
	case Ready:
		return true
	case Loading:
		for i, size := 1, s.sources[0].Size(); i < len(s.sources) && size+s.sources[i].Size() <= bytes; i++ {
			s.sources[i].Fetch()
			size += s.sources[i].Size()
		}
	case Stuck:
		for i, source := range slices.Backward(s.sources) {
			if readiness := source.Fetch(); readiness == Ready {
				s.putFirst(i)
				return true
			} else if readiness == Loading {
				break
			}
		}
	}
	return false
}

func (s *tenantQueue) putFirst(i int) {
	source := s.sources[i]
	copy(s.sources[1:], s.sources[:i])
	s.sources[0] = source
}

// wantsProbe reports whether the newest spans are to go next. The oldest are most like those that were refused.
func (s *tenantQueue) wantsProbe(now time.Duration) bool {
	return s.main.isProbing() && s.mayTakeSource(now) && (len(s.main.waiting) == 0 || now >= s.lastSource+2*probeEvery)
}

func popFirst[T any](list *[]T) T {
	var none T
	first := (*list)[0]
	(*list)[0], *list = none, (*list)[1:]
	return first
}

func (s *tenantQueue) noteSent(now time.Duration, r *Request, in *pacedLane) {
	r.lane, r.sent, r.round = in, now, in.failures
	r.othersTaken = (r.refusals > 0 || in == &s.suspects) && s.taken > r.takenBefore
	in.out++
	if in.pause > 0 {
		in.notBefore = now + in.pause
	}
}

// noteSuccess follows any success, even one that rejects every span.
func (s *tenantQueue) noteSuccess(now time.Duration, r *Request) {
	if r.lane == &s.suspects && s.outage != nil && !s.outage.Retryable {
		s.suspects.endPause(now) // halving has found a good part, so the refusals on its way were for bad spans
	}
	s.outage, s.guessed, s.isCrowded = nil, false, false
	s.main.speedUp(now)
	s.suspects.speedUp(now)
	if r.refusals > 0 && s.mayPardon {
		s.pardon()
	}
}

// pardon is for when the backend takes what it had refused. The suspects were then most likely caught in an outage.
// They return to the main lane, where they are joined again, but only once, so that a bad span is found in the end.
func (s *tenantQueue) pardon() {
	isPardoned := func(r *Request) bool {
		if r.pardoned {
			return false
		}
		s.main.waiting = append(s.main.waiting, r)
		return true
	}
	s.suspects.waiting, s.delayed = slices.DeleteFunc(s.suspects.waiting, isPardoned), slices.DeleteFunc(s.delayed, isPardoned)
	for _, r := range s.main.waiting {
		r.refusalHistory = refusalHistory{pardoned: true}
	}
	s.mayPardon = false
}

// noteRefusal sets the pace. forSpans says that the spans are the likely cause, and not the backend's load.
// pressed says that refused spans take so much memory that they must be settled quickly.
func (s *tenantQueue) noteRefusal(now time.Duration, r *Request, refusal *Refusal, forSpans, pressed bool) {
	if s.outage == nil {
		s.outageBegan = r.sent
	}
	s.outage = refusal
	retryAfter := min(refusal.RetryAfter, longestRetryAfter)
	s.notBefore = max(s.notBefore, now+retryAfter)
	singledOut := r.lane == &s.suspects && r.othersTaken
	switch {
	case !forSpans:
		r.lane.slowDown(now, r, 0)
	case !singledOut:
		r.lane.slowDown(now, r, freeRefusals)
	}
	if r.lane == &s.suspects && !pressed {
		s.suspects.notBefore = max(s.suspects.notBefore, now-time.Second) + refusalCost
	}
	if singledOut {
		s.suspects.notBefore = max(s.suspects.notBefore, now+2*retryAfter) // which leaves the main lane as long as it was stopped
	}
	r.noteRefusal(now, refusal, r.Spans, s.taken)
}

// learnSize is for a suspect that has just been refused.
func (s *tenantQueue) learnSize(now time.Duration, r *Request, refusal *Refusal) {
	switch size := len(r.OTLP); {
	case refusal.TooLarge:
		s.sizeLimit.lower(now, max(size/2, smallestGuess/4))
	case refusal.IsAboutContent() && size > s.largestTaken:
		s.sizeLimit.guess(now, size)
	case !refusal.IsAboutContent() && r.lane == &s.main && !s.guessed:
		s.sizeLimit.guess(now, size)
		s.guessed = true
	}
}

// retry keeps a request first in the main lane once it is there, until it is taken or becomes a suspect.
func (s *tenantQueue) retry(r *Request) {
	if r.refusals == 1 && !r.pardoned {
		s.main.waiting = append(s.main.waiting, r)
	} else {
		s.main.waiting = slices.Insert(s.main.waiting, 0, r)
	}
}

// suspect takes one span, or the halves of a request. The first half of a suspect stays first, so that halving goes straight down to what the backend will take.
func (s *tenantQueue) suspect(r, secondHalf *Request) {
	s.mayPardon = s.mayPardon || !r.pardoned
	switch {
	case secondHalf == nil:
		later, _ := slices.BinarySearchFunc(s.delayed, r.due+1, func(other *Request, due time.Duration) int { return cmp.Compare(other.due, due) })
		s.delayed = slices.Insert(s.delayed, later, r)
	case r.lane == &s.suspects:
		s.suspects.waiting = append(slices.Insert(s.suspects.waiting, 0, r), secondHalf)
	case r.round <= 1 || s.taken > s.takenAtRestart:
		// Bad spans may have slowed the lane down while there was nothing else to send. That says nothing about these.
		s.takenAtRestart = s.taken
		s.suspects.failures, s.suspects.pause, s.suspects.notBefore = 0, 0, 0
		s.suspects.waiting = slices.Insert(s.suspects.waiting, 0, r, secondHalf)
	default:
		s.suspects.waiting = append(s.suspects.waiting, r, secondHalf)
	}
}
