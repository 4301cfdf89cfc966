package fetch

import (
	"context"
	"slices"
	"sync"
	"time"
)

const (
	// readsPerHedge keeps hedges to 5% of reads, at every moment.
	readsPerHedge = 20
	// maxSavedHedges bounds the burst that a long healthy spell can pay for.
	maxSavedHedges = 10
	// recentReads is how many reads the percentile is taken over.
	recentReads = 200
	// recheck is how often a read that is due a hedge asks again when none can be afforded.
	recheck = 10 * time.Millisecond
)

// fetchHedged reads one range, as in Dean and Barroso's "The Tail at Scale": if the read is
// slow it makes a second, takes the first to finish, and cancels the other.
func (r *ranges) fetchHedged(start, end int64) result {
	ctx, cancel := context.WithCancel(r.ctx)
	defer cancel()
	began := time.Now()
	r.hedger.started()

	// The first read stays on this goroutine, so a range that is on time pays only for a timer.
	won := make(chan result, 1)
	r.workers.Add(1)
	timer := time.AfterFunc(r.hedger.floor, func() {
		defer r.workers.Done()
		if !r.awaitHedge(ctx, began) {
			return
		}
		// A hedge that fails costs nothing: the first read is still under way.
		if got := r.fetch(ctx, start, end, true); got.err == nil {
			won <- got
			cancel()
		}
	})
	got := r.fetch(ctx, start, end, false)
	if timer.Stop() {
		r.workers.Done()
	}
	r.hedger.finished(time.Since(began))
	if got.err != nil && len(won) > 0 {
		return <-won
	}
	return got
}

// awaitHedge reports whether a read was granted a hedge before ctx ended.
func (r *ranges) awaitHedge(ctx context.Context, began time.Time) bool {
	for ctx.Err() == nil {
		wait := r.hedger.claim(time.Since(began))
		if wait == 0 {
			return true
		}
		select {
		case <-time.After(wait):
		case <-ctx.Done():
		}
	}
	return false
}

// hedger decides which of a source's reads get a second request. It has no clock of its own,
// and is safe for concurrent use.
type hedger struct {
	floor time.Duration

	mu     sync.Mutex
	credit int // reads that have not paid for a hedge yet
	took   [recentReads]time.Duration
	reads  int // finished; the next goes in took[reads%recentReads]
}

func (h *hedger) started() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.credit = min(h.credit+1, maxSavedHedges*readsPerHedge)
}

func (h *hedger) finished(took time.Duration) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.took[h.reads%recentReads] = took
	h.reads++
}

// claim asks for a hedge for a read of the given age. It returns zero to grant it, or how long
// to wait before asking again.
func (h *hedger) claim(age time.Duration) time.Duration {
	h.mu.Lock()
	defer h.mu.Unlock()
	if due := max(h.floor, h.percentile95()); age < due {
		return due - age
	}
	if h.credit < readsPerHedge {
		return recheck
	}
	h.credit -= readsPerHedge
	return 0
}

func (h *hedger) percentile95() time.Duration {
	if h.reads == 0 {
		return 0
	}
	took := h.took
	recent := took[:min(h.reads, recentReads)]
	slices.Sort(recent)
	return recent[(len(recent)-1)*95/100]
}
