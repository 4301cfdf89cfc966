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
	engine *Engine
	queue  *export.Queue
	// items is what it sends, in words.
	items   string
	ctx     context.Context
	abort   context.CancelFunc
	answers chan answer
	// The engine's lock guards the rest. out counts the attempts that have had no answer.
	out    int
	paused bool
	// deliver is nil while there is no pipeline.
	deliver func(context.Context, *export.Request) error
	// gatherUntil is when the next few kept spans may go.
	gatherUntil time.Duration
}

type answer struct {
	request *export.Request
	err     error
}

func newSender(e *Engine, queue *export.Queue, items string) *sender {
	s := &sender{engine: e, queue: queue, items: items, answers: make(chan answer, export.MaxRequests)}
	s.ctx, s.abort = context.WithCancel(context.Background())
	return s
}

// tick is dispatch, once enough has gathered. It does not hold up spans that are being tried again.
func (s *sender) tick() {
	e := s.engine
	if waiting := s.queue.Stats(); e.now() >= s.gatherUntil || waiting.Waiting >= gatherSpans || waiting.Bytes >= gatherBytes || waiting.Failure != nil {
		s.dispatch()
	}
}

// dispatch is called with the engine's lock held.
func (s *sender) dispatch() {
	e := s.engine
	defer e.Stages.Select.Since(time.Now())
	for !s.paused && s.deliver != nil {
		r := s.queue.Next(e.now())
		if r == nil {
			return
		}
		s.out, s.gatherUntil = s.out+1, e.now()+gatherFor
		go s.send(r, s.deliver)
	}
}

func (s *sender) send(r *export.Request, deliver func(context.Context, *export.Request) error) {
	began := time.Now()
	err := deliver(s.ctx, r)
	s.engine.Stages.Export.Since(began)
	s.answers <- answer{r, err}
}

func (e *Engine) deliverSpans(ctx context.Context, r *export.Request) error {
	err := r.Send(ctx, e.config.Next, e.config.Route)
	if err == nil {
		e.Input.Traffic.NoteExported(r.OTLP, time.Now())
	}
	return err
}

// finish is for the engine's own goroutine, so that no attempt waits for the lock.
func (s *sender) finish(a answer) {
	e, tenant := s.engine, a.request.Tenant
	e.mu.Lock()
	s.out--
	lost := s.queue.Done(e.now(), a.request, a.err)
	s.dispatch()
	e.mu.Unlock()
	switch refusal := export.RefusalOf(a.err); {
	case lost > 0:
		e.config.Logger.Error("The backend rejected kept "+s.items+" for good", zap.Int(s.items, lost), zap.Error(secret.Error(a.err, tenant.Values()...)))
	case refusal != nil && s.ctx.Err() == nil:
		e.config.Logger.Warn("The backend refused kept "+s.items+"; they will be sent again", zap.Error(secret.Error(refusal, tenant.Values()...)))
	}
}
