package export

import (
	"time"

	"github.com/tailbatch/tailbatch/internal/backend"
)

const (
	// A span is given up at this many strikes. A backend that has lately taken a span after refusing it may be
	// failing at random, as behind a balancer with a broken replica, and then it takes far more.
	strikes, strikesWhileErratic = 5, 100
	erraticFor                   = time.Minute
	// A request waits twice as long each time that it is refused while others are taken.
	firstDelay, lastDelay = 500 * time.Millisecond, 16 * time.Second
	// A request that may be retried as it is, is halved once it has been refused this often, for this long.
	persistentRefusals, persistentFor = 3, 3 * time.Second
)

// record is how a backend has treated one request.
type record struct {
	// refusals counts those of these very spans. The first was at firstRefused.
	refusals     int
	firstRefused time.Duration
	// takenBefore is how many of its tenant's requests had been taken at its last refusal, or at that of the request that it is half of.
	takenBefore uint64
	// othersTaken says that the backend took other spans of its tenant between that refusal and the attempt that is out.
	othersTaken bool
	// delays counts the times that it was refused although others were taken, and due is when it may be tried again.
	delays int
	due    time.Duration
	// strikes counts those times for a single span, and its first refusal, if their status was not retryable.
	strikes int
}

func (r *record) forHalves() record {
	return record{takenBefore: r.takenBefore, othersTaken: r.othersTaken}
}

func (r *record) noteRefusal(now time.Duration, refusal *backend.Refusal, spans int, taken uint64) {
	if r.refusals == 0 {
		r.firstRefused = now
	}
	if r.othersTaken || spans == 1 && r.refusals == 0 {
		r.due = now + min(firstDelay<<min(r.delays, 16), lastDelay)
		r.delays++
		if spans == 1 && !refusal.Retryable {
			r.strikes++
		}
	}
	r.refusals++
	r.takenBefore = taken
}

func (r *record) keepsBeingRefused(now time.Duration) bool {
	return r.refusals >= persistentRefusals && now-r.firstRefused >= persistentFor
}

// judge decides which spans are to blame for being refused.
type judge struct{ erraticUntil time.Duration }

func (j *judge) noteTaken(now time.Duration, r *record) {
	if r.strikes > 0 {
		j.erraticUntil = now + erraticFor
	}
}

// blames is asked after noteRefusal. Only a refusal that was itself a strike can be the last.
func (j *judge) blames(now time.Duration, r *record, refusal *backend.Refusal) bool {
	enough := strikes
	if now < j.erraticUntil {
		enough = strikesWhileErratic
	}
	return r.strikes >= enough && r.othersTaken && !refusal.Retryable
}
