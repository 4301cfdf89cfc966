package export

import (
	"time"
)

const (
	// A span is given up at this many strikes. A status that is not about the spans, such as 500, needs more, which outlast the
	// restart of one shard. A backend that has lately taken what it had refused may be failing at random, and then it takes far more.
	strikesForContent, strikesOtherwise, strikesWhileErratic = 5, 10, 100
	erraticFor                                               = time.Minute
	// A span waits twice as long each time that it is refused while others are taken.
	firstDelay, lastDelay = 500 * time.Millisecond, 16 * time.Second
	// A request that may just have been unlucky becomes a suspect once it has been refused this often, for this long.
	persistentRefusals, persistentFor = 3, 3 * time.Second
)

// refusalHistory is how a backend has treated one request.
type refusalHistory struct {
	// refusals counts those of these very spans. The first was at firstRefused. forGood says that one was not retryable.
	refusals     int
	firstRefused time.Duration
	forGood      bool
	// takenBefore is how many of its tenant's requests had been taken at its last refusal, or at that of the request that it is half of.
	takenBefore uint64
	// othersTaken says that the backend took other spans of its tenant between that refusal and the attempt that is out.
	othersTaken bool
	// pardoned says that it, or the request that it is half of, has been a suspect before.
	pardoned bool

	// These are for a single span. delays counts the times that it was refused although others were taken, and strikes
	// those whose status was not retryable. Its first refusal counts too. due is when it may be tried again.
	delays, strikes int
	due             time.Duration
}

func (r *refusalHistory) forHalves() refusalHistory {
	return refusalHistory{takenBefore: r.takenBefore, pardoned: r.pardoned}
}

func (r *refusalHistory) noteRefusal(now time.Duration, refusal *Refusal, spans int, taken uint64) {
	if r.refusals == 0 {
		r.firstRefused = now
	}
	if spans == 1 {
		// Each Retry-After stops the whole tenant, so a span that brings one about must come ever more rarely.
		r.due = max(r.due, now+min(min(refusal.RetryAfter, longestRetryAfter)<<min(max(r.delays, 1), 16), longestRetryAfter))
	}
	if spans == 1 && (r.othersTaken || r.refusals == 0) {
		r.due = max(r.due, now+min(firstDelay<<min(r.delays, 16), lastDelay))
		r.delays++
		if !refusal.Retryable {
			r.strikes++
		}
	}
	r.refusals++
	r.takenBefore, r.forGood = taken, r.forGood || !refusal.Retryable
}

// blameJudge decides which spans are to blame for being refused. It reads a record after noteRefusal.
type blameJudge struct{ erraticUntil time.Duration }

func (j *blameJudge) noteTaken(now time.Duration, r *refusalHistory) {
	if r.forGood {
		j.erraticUntil = now + erraticFor
	}
}

// isFinal reports whether the backend would most likely refuse the same request again.
func (j *blameJudge) isFinal(now time.Duration, refusal *Refusal) bool {
	return !refusal.Retryable && now >= j.erraticUntil
}

// suspects reports whether the cause is likely to be in the request, so that sending it again as it is would not help.
// It takes less if the tenant has suspects already.
func (j *blameJudge) suspects(now time.Duration, r *refusalHistory, refusal *Refusal, hasSuspects bool) bool {
	switch {
	case refusal.IsAboutContent():
		return true
	case hasSuspects && j.isFinal(now, refusal):
		return r.refusals > 1
	}
	return r.refusals >= persistentRefusals && now-r.firstRefused >= persistentFor
}

// blames is true only after a refusal that was itself a strike.
func (j *blameJudge) blames(now time.Duration, r *refusalHistory, refusal *Refusal) bool {
	enough := strikesOtherwise
	switch {
	case now < j.erraticUntil:
		enough = strikesWhileErratic
	case refusal.IsAboutContent():
		enough = strikesForContent
	}
	return r.strikes >= enough && r.othersTaken && !refusal.Retryable
}
