package export

import "time"

const (
	// After each failure in a row a lane pauses one step longer.
	pauseStep, longestPause = 200 * time.Millisecond, 3 * time.Second
	// Halving meets a few refusals in a row on its way to a bad span, which are no sign of an outage.
	refusalsWithoutPause = 2
	// longestRetryAfter keeps a mistaken header from stopping a tenant for days.
	longestRetryAfter = time.Hour

	// RequestBytes keeps a request well under gRPC's 4 MiB.
	RequestBytes = 1 << 20
	// A size limit that is only guessed at goes no lower than smallestGuess. Any limit doubles after sizeLimitLasts.
	smallestGuess  = 64 << 10
	sizeLimitLasts = 30 * time.Second
)

// lane is requests that wait their turn, at one pace.
type lane struct {
	// waiting has the next one first.
	waiting []*Request
	out     int
	// failures counts the rounds in a row that were refused. While there are any, attempts are a pause apart.
	failures         int
	pause, notBefore time.Duration
	lastSent         time.Duration
}

// fail counts the requests that were out together as one round.
func (l *lane) fail(now time.Duration, r *Request, retryable bool) {
	l.failures = max(l.failures, min(r.round, l.failures)+1)
	steps := l.failures
	if !retryable {
		steps = max(steps-refusalsWithoutPause, 0)
	}
	l.slowTo(now, min(time.Duration(steps)*pauseStep, longestPause))
}

func (l *lane) slowTo(now, pause time.Duration) { l.pause, l.notBefore = pause, now+pause }

// isProbing reports whether so many requests were refused that it may be an outage.
func (l *lane) isProbing() bool { return l.failures > refusalsWithoutPause }

func (l *lane) recover() { l.failures, l.pause, l.notBefore = 0, 0, 0 }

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
