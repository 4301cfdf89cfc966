package engine

import (
	"context"
	"time"

	"go.uber.org/zap"

	"github.com/tailbatch/tailbatch/internal/live/export"
	"github.com/tailbatch/tailbatch/internal/secret"
)

// A request has a cost of its own, and so has each time that a batch is unpacked for it. So after
// one, kept spans gather for gatherFor, unless there are as many as gatherSpans, or gatherBytes.
const (
	gatherFor   = 500 * time.Millisecond
	gatherSpans = 1000
	gatherBytes = 2 << 20
)

// sender gives each attempt at the pipeline a goroutine.
type sender struct {
	engine  *Engine
	ctx     context.Context
	abort   context.CancelFunc
	answers chan answer
	// The engine's lock guards the rest. out counts the attempts that have had no answer.
	out    int
	paused bool
	// gatherUntil is when the next few kept spans may go.
	gatherUntil time.Duration
}

type answer struct {
	request *export.Request
	err     error
}

func newSender(e *Engine) *sender {
	s := &sender{engine: e, answers: make(chan answer, export.MaxRequests)}
	s.ctx, s.abort = context.WithCancel(context.Background())
	return s
}

// tick is dispatch, once enough has gathered. It does not hold up spans that are being tried again.
func (s *sender) tick() {
	e := s.engine
	if waiting := e.core.Exports.Stats(); e.now() >= s.gatherUntil || waiting.Waiting >= gatherSpans || waiting.Bytes >= gatherBytes || waiting.Failure != nil {
		s.dispatch()
	}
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
		s.out, s.gatherUntil = s.out+1, e.now()+gatherFor
		go s.send(r)
	}
}

func (s *sender) send(r *export.Request) {
	e, began := s.engine, time.Now()
	err := r.Send(s.ctx, e.config.Next, e.config.Route)
	if err == nil {
		e.Input.Traffic.NoteExported(r.OTLP, time.Now())
	}
	e.Stages.Export.Since(began)
	s.answers <- answer{r, err}
}

// finish is for the engine's own goroutine, so that no attempt waits for the lock.
func (s *sender) finish(a answer) {
	e, tenant := s.engine, a.request.Tenant
	e.mu.Lock()
	s.out--
	lost := e.core.Exports.Done(e.now(), a.request, a.err)
	s.dispatch()
	e.mu.Unlock()
	switch refusal := export.RefusalOf(a.err); {
	case lost > 0:
		e.config.Logger.Error("The backend rejected kept spans for good", zap.Int("spans", lost), zap.Error(secret.Error(a.err, tenant.Values()...)))
	case refusal != nil && s.ctx.Err() == nil:
		e.config.Logger.Warn("The backend refused kept spans; they will be sent again", zap.Error(secret.Error(refusal, tenant.Values()...)))
	}
}
