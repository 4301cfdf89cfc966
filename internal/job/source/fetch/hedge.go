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
	// recheck is how soon to look again when no hedge can be afforded, or no read is under way.
	recheck = 10 * time.Millisecond
)

// rangeRead is the first read of a range, while it is under way.
type rangeRead struct {
	ctx        context.Context
	cancel     context.CancelFunc
	start, end int64
	began      time.Time
	won        chan result // from a hedge that finished first
}

// unhedgedReads lists the reads that have no hedge yet, oldest first.
type unhedgedReads struct {
	mu   sync.Mutex
	list []*rangeRead
}

func (u *unhedgedReads) add(f *rangeRead) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.list = append(u.list, f)
}

func (u *unhedgedReads) remove(f *rangeRead) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.list = slices.DeleteFunc(u.list, func(other *rangeRead) bool { return other == f })
}

// takeOverdue removes the oldest read if h grants it a hedge, or says when to ask again.
func (u *unhedgedReads) takeOverdue(h *hedger) (*rangeRead, time.Duration) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if len(u.list) == 0 {
		return nil, max(h.floor, recheck)
	}
	oldest := u.list[0]
	if wait := h.claim(time.Since(oldest.began)); wait > 0 {
		return nil, wait
	}
	u.list = slices.Delete(u.list, 0, 1)
	return oldest, 0
}

// fetchHedged reads one range, as in Dean and Barroso's "The Tail at Scale": a slow read gets
// a second, the first to finish is taken, and the other is cancelled.
func (r *ranges) fetchHedged(start, end int64) result {
	ctx, cancel := context.WithCancel(r.ctx)
	defer cancel()
	f := &rangeRead{ctx: ctx, cancel: cancel, start: start, end: end, began: time.Now(), won: make(chan result, 1)}
	r.hedger.started()
	r.unhedged.add(f)
	got := r.fetch(ctx, start, end, false)
	r.unhedged.remove(f)
	r.hedger.finished(time.Since(f.began))
	if got.err != nil && len(f.won) > 0 {
		return <-f.won
	}
	return got
}

// hedgeSlowReads starts hedges until r is closed. One sleeper serves every range, as a short
// timer for each measurably slows a fast source.
func (r *ranges) hedgeSlowReads() {
	for {
		f, wait := r.unhedged.takeOverdue(r.hedger)
		if f != nil {
			r.workers.Go(func() { r.hedge(f) })
			continue
		}
		select {
		case <-time.After(wait):
		case <-r.ctx.Done():
			return
		}
	}
}

// hedge reads f's range again. If it fails, nothing is lost: f is still under way.
func (r *ranges) hedge(f *rangeRead) {
	r.res.client.hedgesSent.Add(1)
	if got := r.fetch(f.ctx, f.start, f.end, true); got.err == nil {
		r.res.client.hedgesWon.Add(1)
		f.won <- got
		f.cancel()
	}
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
