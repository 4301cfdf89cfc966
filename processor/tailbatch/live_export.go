package tailbatch

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v7"
	"go.opentelemetry.io/collector/consumer/consumererror"
	"go.opentelemetry.io/collector/pdata/ptrace"
	"go.uber.org/zap"

	"github.com/tailbatch/tailbatch/internal/evidence"
	"github.com/tailbatch/tailbatch/internal/packed"
	"github.com/tailbatch/tailbatch/internal/status"
)

// verdictAttribute is "keep" or "drop" on each span of a dry run.
const verdictAttribute = "tailbatch.verdict"

// request is encoded spans of one tenant, on their way to the exporter.
type request struct {
	tenant tenant
	parts  []part
	bytes  int
	// records hold the spans in storage until they are exported.
	records []*record
}

// part stays encoded, so that each attempt gets pdata of its own.
type part struct {
	packed.Piece
	// verdicts is nil if the spans have had them written on already.
	verdicts outcomes
}

// exportQueue retries for as long as an error is not permanent. Its bytes count
// against the window's, so a long outage ends in refusals, not in losses.
type exportQueue struct {
	*liveShell
	annotates bool
	work      chan struct{}
	closing   chan struct{}
	// quit ends the attempts, and abort the one under way too.
	quit, abort context.CancelFunc
	done        chan struct{}

	queueMu sync.Mutex
	queue   []*request
	// filling is each tenant's last request, while it is queued and untried.
	filling map[uint64]*request
	bytes   int
	// failure is why the last attempt failed, if it is to be repeated.
	failure error
}

func startExports(s *liveShell) *exportQueue {
	q := &exportQueue{
		liveShell: s,
		annotates: s.policies.Stamps() || s.config.DryRun,
		work:      make(chan struct{}, 1),
		closing:   make(chan struct{}),
		done:      make(chan struct{}),
		filling:   map[uint64]*request{},
	}
	var attempt, trying context.Context
	attempt, q.abort = context.WithCancel(context.Background())
	trying, q.quit = context.WithCancel(attempt)
	go q.run(trying, attempt)
	return q
}

func (q *exportQueue) add(who tenant, pieces []packed.Piece, verdicts outcomes, from *record) {
	const partCost = 512
	added := 0
	q.queueMu.Lock()
	for _, piece := range pieces {
		bytes := cap(piece.OTLP) + partCost
		r := q.filling[who.id]
		if r == nil || r.bytes+bytes > requestBytes {
			r = &request{tenant: who}
			q.queue, q.filling[who.id] = append(q.queue, r), r
		}
		r.parts, r.bytes = append(r.parts, part{Piece: piece, verdicts: verdicts}), r.bytes+bytes
		added += bytes
		if from != nil {
			from.retain()
			r.records = append(r.records, from)
		}
	}
	q.bytes += added
	q.queueMu.Unlock()
	q.charge(added)
}

func (q *exportQueue) wake() { nudge(q.work) }

func (q *exportQueue) backlog() int {
	q.queueMu.Lock()
	defer q.queueMu.Unlock()
	return q.bytes
}

func (q *exportQueue) status() status.Export {
	q.queueMu.Lock()
	defer q.queueMu.Unlock()
	export := status.Export{Bytes: int64(q.bytes)}
	if q.failure != nil {
		export.Error = q.failure.Error()
	}
	return export
}

func (q *exportQueue) pop() *request {
	q.queueMu.Lock()
	defer q.queueMu.Unlock()
	if len(q.queue) == 0 {
		return nil
	}
	r := q.queue[0]
	q.queue[0], q.queue = nil, q.queue[1:]
	if q.filling[r.tenant.id] == r {
		delete(q.filling, r.tenant.id)
	}
	return r
}

func (q *exportQueue) run(ctx, attempt context.Context) {
	defer close(q.done)
	pause := backoff.NewExponentialBackOff()
	pause.InitialInterval, pause.MaxInterval = 10*time.Millisecond, time.Second
	for closing := false; ctx.Err() == nil; {
		r := q.pop()
		switch {
		case r == nil && closing:
			return
		case r == nil:
			select {
			case <-q.work:
			case <-q.closing:
				closing = true
			}
		case q.export(attempt, r):
			pause.Reset()
			r.release()
			q.queueMu.Lock()
			q.bytes, q.failure = q.bytes-r.bytes, nil
			q.queueMu.Unlock()
			q.charge(-r.bytes)
		default:
			// To the back, so that one tenant's trouble does not stop the others.
			q.queueMu.Lock()
			q.queue = append(q.queue, r)
			q.queueMu.Unlock()
			select {
			case <-time.After(pause.NextBackOff()):
			case <-ctx.Done():
			}
		}
	}
}

// export reports whether r is done with.
func (q *exportQueue) export(ctx context.Context, r *request) bool {
	defer q.counts.exporting.Since(time.Now())
	td, err := q.decode(r)
	if err == nil {
		err = q.next.ConsumeTraces(r.tenant.context(ctx), td)
	}
	if err == nil {
		return true
	}
	if partial, ok := errors.AsType[consumererror.Traces](err); ok {
		if otlp, err := new(ptrace.ProtoMarshaler).MarshalTraces(partial.Data()); err == nil {
			r.parts = []part{{Piece: packed.Piece{OTLP: otlp, Spans: partial.Data().SpanCount()}}}
		}
	}
	if !consumererror.IsPermanent(err) {
		q.logger.Warn("The pipeline refused kept spans; they will be sent again", zap.Error(err))
		q.queueMu.Lock()
		defer q.queueMu.Unlock()
		q.failure = err
		return false
	}
	q.counts.lost.Add(r.spans())
	q.logger.Error("The pipeline rejected kept spans for good", zap.Int64("spans", r.spans()), zap.Error(err))
	return true
}

func (r *request) release() {
	for _, from := range r.records {
		from.release()
	}
}

func (r *request) spans() (n int64) {
	for _, p := range r.parts {
		n += int64(p.Spans)
	}
	return n
}

func spansOf(requests []*request) (n int64) {
	for _, r := range requests {
		n += r.spans()
	}
	return n
}

func (q *exportQueue) decode(r *request) (ptrace.Traces, error) {
	all := ptrace.NewTraces()
	for i, p := range r.parts {
		td, err := new(ptrace.ProtoUnmarshaler).UnmarshalTraces(p.OTLP)
		if err != nil {
			return all, consumererror.NewPermanent(err)
		}
		if p.verdicts != nil {
			// A piece has one resource and one scope.
			rs := td.ResourceSpans().At(0)
			spans := rs.ScopeSpans().At(0).Spans()
			if first := spans.At(0); len(r.parts)-i <= status.RecentTraces {
				q.noteKept(rs.Resource(), first, p.verdicts[first.TraceID()])
			}
			for j := 0; q.annotates && j < spans.Len(); j++ {
				q.annotate(spans.At(j), p.verdicts[spans.At(j).TraceID()].Verdict)
			}
		}
		td.ResourceSpans().MoveAndAppendTo(all.ResourceSpans())
	}
	return all, nil
}

// annotate writes the verdict on a span.
func (q *exportQueue) annotate(span ptrace.Span, verdict *evidence.Verdict) {
	if verdict == nil {
		span.Attributes().PutStr(verdictAttribute, "drop")
		return
	}
	if q.config.DryRun {
		span.Attributes().PutStr(verdictAttribute, "keep")
		// Every span goes on, so no count needs adjusting.
		defer span.TraceState().FromRaw(span.TraceState().AsRaw())
	}
	q.policies.Stamp(span, *verdict)
}

// stop exports what is queued, and returns what is left. It begins attempts for tryFor, and aborts when ctx ends.
func (q *exportQueue) stop(ctx context.Context, tryFor time.Duration) []*request {
	close(q.closing)
	defer time.AfterFunc(tryFor, q.quit).Stop()
	defer context.AfterFunc(ctx, q.abort)()
	<-q.done
	q.abort()
	return q.queue
}
