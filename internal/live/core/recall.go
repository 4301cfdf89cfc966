package core

import (
	"time"

	"go.uber.org/zap"

	"github.com/tailbatch/tailbatch/internal/live/decide"
	"github.com/tailbatch/tailbatch/internal/live/peers"
	"github.com/tailbatch/tailbatch/internal/live/recall"
	"github.com/tailbatch/tailbatch/internal/wire"
)

// Recall serves requests for traces, from the window and from the disk.
type Recall struct {
	// Queue is nil unless dropped spans are kept.
	Queue    *recall.Queue
	Requests *peers.Questions[*wire.Recall, *wire.Answer]

	batches *Batches
	decider *decide.Decider
}

func newRecall(n *Core) *Recall {
	return &Recall{batches: n.Batches, decider: n.Decider, Queue: n.Batches.recall, Requests: peers.NewQuestions(n.config.Member.ID,
		func(r *wire.Recall) (uint64, wire.Changes) { return r.ID, wire.Changes{Recall: r} },
		func(_ uint64, a *wire.Answer) wire.Changes { return wire.Changes{Answer: a} },
	)}
}

// hear takes what a member wrote, which was age old when this node connected.
func (r *Recall) hear(now time.Duration, from uint64, c wire.Changes, age time.Duration) {
	if c.Answer != nil {
		r.Requests.HearAnswer(from, c.Answer.Recall, c.Answer)
	}
	if c.Recall != nil {
		r.Requests.HearQuestion(now, c.Recall, age > 0)
	}
}

// Flush lets the disk have what has been dropped so far.
func (r *Recall) Flush(now time.Duration) {
	if r.Queue != nil {
		r.batches.endDropping()
		r.Queue.Flush(now)
	}
}

// shed reports whether it has given the window some memory.
func (r *Recall) shed(now time.Duration) bool {
	r.Flush(now)
	return r.Queue != nil && r.Queue.Shed()
}

// serve takes a replayed request only to the disk: an earlier run may have served it, and a crash may have put those very spans back in the window.
func (r *Recall) serve(now time.Duration) {
	r.Requests.Serve(now, func(request *wire.Recall, replayed bool, answer func(*wire.Answer)) {
		r.Flush(now)
		ids := request.Traces
		waiting := make([]uint64, len(ids))
		if !replayed {
			waiting = r.decider.Recall.Keep(now, ids)
		}
		if r.Queue == nil {
			answer(&wire.Answer{Recall: request.ID, Spans: waiting, Earlier: make([]uint64, len(ids)), Off: true})
			return
		}
		r.Queue.Request(ids, func(spans, earlier []uint64) {
			for i := range spans {
				spans[i] += waiting[i]
			}
			answer(&wire.Answer{Recall: request.ID, Spans: spans, Earlier: earlier})
		})
	})
}

// isSettled reports whether it is no use for a run that ends to wait any longer for the disk.
func (r *Recall) isSettled() bool {
	q := r.Queue
	return q == nil || q.Hangs() || q.Idle() && (q.Returns.Waiting() == 0 || r.batches.exports.Stats().Failure != nil)
}

func (r *Recall) stop(logger *zap.Logger) {
	if r.Queue == nil {
		return
	}
	if spans := r.Queue.Stop(); spans > 0 {
		logger.Warn("Leaving recalled spans on disk, since the exporter is behind; ask for their traces again", zap.Int("spans", spans))
	}
}
