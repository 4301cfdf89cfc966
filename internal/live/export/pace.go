package export

import "time"

const (
	// After each refusal a lane pauses one step longer.
	pauseStep, longestPause = 200 * time.Millisecond, 3 * time.Second
	// Halving meets a few refusals in a row on its way to a bad span, which are no sign of an outage.
	freeRefusals = 2
	// refusalCost spaces the refusals of suspects while other spans are taken, but for a burst of a second's worth.
	refusalCost = 50 * time.Millisecond
	// longestRetryAfter keeps a mistaken header from stopping a tenant for days.
	longestRetryAfter = time.Hour

	// RequestBytes keeps a request well under gRPC's 4 MiB.
	RequestBytes = 1 << 20
	// A size limit that is only guessed at goes no lower than smallestGuess. Any limit doubles after sizeLimitLasts.
	smallestGuess  = 64 << 10
	sizeLimitLasts = 30 * time.Second
)

// pacedLane is requests that wait their turn, at one pace.
type pacedLane struct {
	// waiting has the next one first.
	waiting []*Request
	out     int
	// failures counts the rounds in a row that were refused. Attempts are a pause apart.
	failures         int
	pause, notBefore time.Duration
}

// slowDown counts the requests that were out together as one round. The first few rounds in a row may be free.
func (l *pacedLane) slowDown(now time.Duration, r *Request, free int) {
	if r.round >= l.failures {
		l.failures++
		if l.failures > free {
			l.pause = min(l.pause+pauseStep, longestPause)
		}
	}
	l.notBefore = max(l.notBefore, now+l.pause)
}

// speedUp ends the pause of an outage at once. Any other shrinks bit by bit: a backend that limits the rate
// of requests would otherwise get a burst of small ones after each success, where it should get a few full ones.
func (l *pacedLane) speedUp(now time.Duration) {
	if l.isProbing() {
		l.endPause(now)
	}
	l.failures, l.pause = 0, max(l.pause*3/4-pauseStep/20, 0)
}

func (l *pacedLane) endPause(now time.Duration) {
	l.pause = min(l.pause, pauseStep)
	l.notBefore = min(l.notBefore, now+l.pause)
}

// isProbing reports whether so many requests were refused that it may be an outage.
func (l *pacedLane) isProbing() bool { return l.failures > freeRefusals }

// sizeLimit is the most bytes that a tenant's backend is thought to take in one request. The zero value is no limit.
type sizeLimit struct {
	bytes int
	until time.Duration
}

func (l *sizeLimit) at(now time.Duration) int {
	if l.bytes == 0 {
		return RequestBytes
	}
	if now >= l.until {
		l.bytes, l.until = min(2*l.bytes, RequestBytes), now+sizeLimitLasts
	}
	return l.bytes
}

func (l *sizeLimit) lower(now time.Duration, bytes int) {
	l.bytes, l.until = min(l.at(now), max(bytes, 1)), now+sizeLimitLasts
}

// guess halves the limit, if a request that may have been refused for its size was near it.
func (l *sizeLimit) guess(now time.Duration, refused int) {
	if limit := l.at(now); refused > limit/4 {
		l.lower(now, max(limit/2, smallestGuess))
	}
}
