package engine

import (
	"context"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/tailbatch/tailbatch/internal/backend"
	"github.com/tailbatch/tailbatch/internal/live/export"
	"github.com/tailbatch/tailbatch/internal/overheard"
	"github.com/tailbatch/tailbatch/internal/secret"
)

// sender gives each attempt at the pipeline a goroutine.
type sender struct {
	engine  *Engine
	ctx     context.Context
	abort   context.CancelFunc
	out     sync.WaitGroup
	answers chan answer
	// paused is guarded by the engine's lock.
	paused bool
}

type answer struct {
	request *export.Request
	err     error
}

func newSender(e *Engine) *sender {
	s := &sender{engine: e, answers: make(chan answer, export.MaxRequests)}
	e.core.Exports.Retrying = func(within time.Duration) error {
		if heard := overheard.Last(); time.Since(heard.Retried) < within {
			return heard.Retry
		}
		return nil
	}
	s.ctx, s.abort = context.WithCancel(context.Background())
	return s
}

// dispatch is called with the engine's lock held.
func (s *sender) dispatch() {
	e := s.engine
	defer e.Stages.Select.Since(time.Now())
	for !s.paused {
		r := e.core.Exports.Next(e.now())
		if r == nil {
			return
		}
		s.out.Add(1)
		go s.send(r)
	}
}

func (s *sender) send(r *export.Request) {
	e, began := s.engine, time.Now()
	err := r.Send(s.ctx, e.config.Next, e.config.Route)
	e.Stages.Export.Since(began)
	s.answers <- answer{r, err}
}

// finish is for the engine's own goroutine, so that no attempt waits for the lock.
func (s *sender) finish(a answer) {
	defer s.out.Done()
	e, tenant := s.engine, a.request.Tenant
	e.mu.Lock()
	lost := e.core.Exports.Done(e.now(), a.request, a.err)
	s.dispatch()
	e.mu.Unlock()
	switch refusal := backend.RefusalOf(a.err); {
	case lost > 0:
		e.config.Logger.Error("The backend rejected kept spans for good", zap.Int("spans", lost), zap.Error(secret.Error(a.err, tenant.Values()...)))
	case refusal != nil && s.ctx.Err() == nil:
		e.config.Logger.Warn("The backend refused kept spans; they will be sent again", zap.Error(secret.Error(refusal, tenant.Values()...)))
	}
}

// stop exports what is queued. It begins attempts for tryFor, and aborts those under way after abortAfter, or when ctx ends.
func (s *sender) stop(ctx context.Context, tryFor, abortAfter time.Duration) {
	e := s.engine
	ctx, cancel := context.WithTimeout(ctx, abortAfter)
	defer cancel()
	defer context.AfterFunc(ctx, s.abort)()
	e.await(ctx, tryFor, func() bool {
		s.dispatch()
		return e.core.Exports.Stats().Waiting == 0
	})
	e.mu.Lock()
	s.paused = true
	e.mu.Unlock()
	stuck := time.AfterFunc(abortAfter+time.Second, func() {
		e.config.Logger.Warn("Still waiting for the pipeline, which does not give up its requests; a batch processor holds them until its backend is back")
	})
	defer stuck.Stop()
	s.out.Wait()
	s.abort()
}
