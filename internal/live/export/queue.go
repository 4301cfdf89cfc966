// Package export takes kept spans to the next consumer, with a fair share for each tenant, until the backend has them.
// It does not know why they were kept, and has no goroutine or clock.
//
// It gives a span up only if the backend has refused it alone several times, with a status that is not retryable, and has taken
// other spans of its tenant each time in between. OTLP assumes that a 400 or a 500 is the request's fault, but when everything is
// refused it is not: an expired key, a wrong path and a proxy with nothing behind it are all outages.
package export

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.opentelemetry.io/collector/consumer/consumererror"
	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/tailbatch/tailbatch/internal/memory"
	"github.com/tailbatch/tailbatch/internal/otlp"
	"github.com/tailbatch/tailbatch/internal/secret"
)

const (
	// MaxRequests is the most that are out at once.
	MaxRequests = 64
	// An exporter that retries by itself returns no error, so one that takes this long counts as failing.
	unansweredAfter = 3 * time.Second
	// giveBackAfter is longer than halving takes to find the size that a backend will take.
	giveBackAfter = time.Minute
)

// Config describes a Queue.
type Config struct {
	// Tenants says that there can be several.
	Tenants bool
	// Encoded says that the exporter takes requests as bytes, so that none is decoded.
	Encoded bool
	// Allowance, unless it is 0, is the memory for the requests under way.
	Allowance int
	Keeper    Keeper
}

// Keeper has the Sources.
type Keeper interface {
	Lost(Loss)
	// HasRoom reports whether spans that it takes back would soon be on disk.
	HasRoom() bool
	// TakeBack adds a Source with a request's spans, which are counted already. It calls Done once it no longer needs their older copy.
	TakeBack(otlp.Tenant, Payload)
}

// Loss is spans that will never arrive.
type Loss struct {
	Tenant uint64
	// IDs has the trace id of each span. Unless it is Certain, only some of them are lost: a partial success does not say which.
	IDs     []pcommon.TraceID
	Certain bool
	Cause   error
}

// Stats counts spans, but for Bytes and Weight. Every span added is waiting, exported or lost.
type Stats struct {
	Waiting, Exported int64
	// These are lost.
	Rejected, Damaged int64
	// Bytes is about what the waiting spans take, compressed.
	Bytes int64
	// Weight is about what requests take outside the account.
	Weight int
	// Failure is why some spans wait: they were refused, or a request is long unanswered.
	Failure error
	// Outage is the last refusal of the tenant that has longest had nothing taken, which has lasted OutageFor.
	Outage    *Refusal
	OutageFor time.Duration
	// Rejection is why spans were last rejected.
	Rejection error
}

// Queue is not safe for concurrent use.
//
// Invariant: spans stay in their Source until a request is free for them. The weight of the requests that
// are out is at most the allowance and the last resort, and one Source more.
type Queue struct {
	config  Config
	memory  *requestMemory
	builder requestBuilder
	judge   blameJudge

	tenants map[uint64]*tenantQueue
	// turns has the same tenants. The first is asked first.
	turns []*tenantQueue
	// out has the requests that the pipeline has, oldest first.
	out []*Request
	now time.Duration

	added, exported, rejected, damaged int64
	rejection                          error
}

// New returns an empty queue. Requests under way take an eighth of the account's limit on top of it, and 8 to 64 MiB.
func New(account *memory.Account, c Config) *Queue {
	allowance := cmp.Or(c.Allowance, min(max(account.Limit()/8, 8<<20), 64<<20))
	m := &requestMemory{account: account, allowance: allowance, shared: c.Tenants}
	return &Queue{config: c, memory: m, builder: requestBuilder{memory: m, encoded: c.Encoded}, tenants: map[uint64]*tenantQueue{}}
}

// Add says that there are more kept spans. from is nil if their Source is in the queue already.
func (q *Queue) Add(who otlp.Tenant, from Source, spans, bytes int) {
	s := q.tenants[who.ID]
	if s == nil {
		s = &tenantQueue{tenant: who}
		q.tenants[who.ID], q.turns = s, append(q.turns, s)
	}
	if from != nil {
		s.sources = append(s.sources, from)
	}
	q.added += int64(spans)
	q.memory.owe(&s.memoryUse, bytes)
}

// Next returns a request to send, or nil. The caller must give it back to Done.
func (q *Queue) Next(now time.Duration) *Request {
	q.now = now
	for asked := len(q.turns); asked > 0 && len(q.out) < MaxRequests; asked-- {
		s := popFirst(&q.turns)
		r := q.pick(s)
		// A tenant whose backend limits the size of requests is remembered until that has been tried again.
		if s.isIdle() && now >= s.sizeLimit.until {
			delete(q.tenants, s.tenant.ID)
			continue
		}
		q.turns = append(q.turns, s)
		if r != nil {
			q.out = append(q.out, r)
			return r
		}
	}
	return nil
}

// pick returns a tenant's next request, if it may have one.
func (q *Queue) pick(s *tenantQueue) *Request {
	room := q.memory.room(&s.memoryUse)
	if room <= 0 || s.out() > (MaxRequests-len(q.out))/2 {
		return nil
	}
	for in := s.nextLane(q.now, false); in != nil; in = s.nextLane(q.now, true) {
		if r := q.builder.next(q.now, s, in, room); r != nil {
			s.noteSent(q.now, r, in)
			return r
		}
	}
	return nil
}

// Done takes the pipeline's answer, and returns how many spans are lost. A *PartialSuccess says that the others arrived.
func (q *Queue) Done(now time.Duration, r *Request, answer error) (lost int) {
	s := q.tenants[r.Tenant.ID]
	q.now, q.out = now, slices.DeleteFunc(q.out, func(other *Request) bool { return other == r })
	r.lane.out--
	q.memory.weigh(&s.memoryUse, r, 0)
	if partial, ok := errors.AsType[*PartialSuccess](answer); ok {
		lost = int(min(max(partial.Rejected, 0), int64(r.Spans)))
		q.taken(s, r, lost, answer)
	} else if refusal := RefusalOf(answer); refusal == nil {
		q.taken(s, r, 0, nil)
	} else {
		lost = q.refused(s, r, refusal, answer)
		q.relieve(s)
		if lost == 0 {
			return 0
		}
	}
	if !s.hasRefused() {
		s.failure, s.outage, s.isCrowded = nil, nil, false
	}
	return lost
}

func (q *Queue) taken(s *tenantQueue, r *Request, rejected int, why error) {
	s.noteSuccess(q.now, r)
	if rejected > 0 {
		q.noteLoss(s, r, rejected, secret.Error(why, s.tenant.Values()...))
	}
	if rejected < r.Spans {
		q.judge.noteTaken(q.now, &r.refusalHistory)
		s.taken, s.largestTaken = s.taken+1, max(s.largestTaken, len(r.OTLP))
	}
	q.finish(s, r, rejected)
}

func (q *Queue) refused(s *tenantQueue, r *Request, refusal *Refusal, answer error) (lost int) {
	if some, ok := errors.AsType[consumererror.Traces](answer); ok {
		q.exported += int64(r.narrow(some.Data()))
	}
	s.failure = secret.Error(refusal, s.tenant.Values()...)
	// A backend that has lately been erratic makes a span harder to blame, but the search for it goes no slower.
	forSpans := refusal.IsAboutContent() || r.lane == &s.suspects && !refusal.Retryable
	s.noteRefusal(q.now, r, refusal, forSpans, q.memory.isPressed(&s.memoryUse))
	if q.judge.blames(q.now, &r.refusalHistory, refusal) {
		q.noteLoss(s, r, r.Spans, s.failure)
		q.finish(s, r, r.Spans)
		return r.Spans
	}
	if r.lane == &s.main && !q.judge.suspects(q.now, &r.refusalHistory, refusal, s.hasSuspects()) {
		q.memory.pack(&s.memoryUse, r)
		s.retry(r)
		return 0
	}
	var secondHalf *Request
	if r.Spans > 1 {
		s.learnSize(q.now, r, refusal)
		secondHalf = r.halve()
		q.memory.pack(&s.memoryUse, secondHalf)
	}
	q.memory.pack(&s.memoryUse, r)
	s.suspect(r, secondHalf)
	return 0
}

func (q *Queue) noteLoss(s *tenantQueue, r *Request, lost int, why error) {
	q.rejection = why
	q.config.Keeper.Lost(Loss{Tenant: s.tenant.ID, IDs: otlp.TraceIDs(r.OTLP), Certain: lost == r.Spans, Cause: why})
}

// finish ends a request, of whose spans some are lost and the rest exported.
func (q *Queue) finish(s *tenantQueue, r *Request, lost int) {
	q.exported, q.rejected = q.exported+int64(r.Spans-lost), q.rejected+int64(lost)
	q.memory.release(&s.memoryUse, r)
}

// Lose says that spans of a Source could not be read, and that its Payload will lack them.
func (q *Queue) Lose(spans int) { q.damaged += int64(spans) }

// GiveBack hands every request that waits to the Keeper. No request may be out, and none may follow.
func (q *Queue) GiveBack() {
	for _, s := range q.turns {
		q.giveBack(s)
	}
}

// relieve is for a long outage, in which each probe leaves one more request in memory. Nothing can be blamed meanwhile, so little is lost with their history.
func (q *Queue) relieve(s *tenantQueue) {
	hasRoom := q.config.Keeper.HasRoom()
	s.isCrowded = hasRoom && s.main.isProbing() && q.memory.isCrowded()
	isDue := hasRoom && q.now-max(s.outageBegan, s.gaveBack) >= giveBackAfter
	if isDue && (s.isCrowded || len(s.waiting()) > tenantRequests || slices.ContainsFunc(s.waiting(), func(r *Request) bool { return !r.isOnDisk })) {
		s.gaveBack, s.isCrowded = q.now, false
		q.giveBack(s)
	}
}

// giveBack joins the requests that are small. They come back as the oldest Sources.
func (q *Queue) giveBack(s *tenantQueue) {
	requests, before := s.waiting(), len(s.sources)
	s.main.waiting, s.suspects.waiting, s.delayed = nil, nil, nil
	for len(requests) > 0 {
		r := popFirst(&requests)
		q.memory.unpack(&s.memoryUse, r)
		for len(requests) > 0 && requests[0].isOnDisk == r.isOnDisk && len(r.OTLP)+requests[0].size <= RequestBytes {
			q.memory.unpack(&s.memoryUse, requests[0])
			r.join(popFirst(&requests))
		}
		q.config.Keeper.TakeBack(s.tenant, Payload{OTLP: r.OTLP, Spans: r.Spans, IsOnDisk: r.isOnDisk, Done: r.releaseOrigins})
		q.memory.owe(&s.memoryUse, -r.bytes)
		r.OTLP = nil
	}
	s.sources = slices.Concat(s.sources[before:], s.sources[:before])
}

// Backlogged returns the tenants whose waiting spans take over twice the room that is left for anyone. It is nil if there are none.
func (q *Queue) Backlogged(room int) (tenants map[uint64]bool) {
	for _, s := range q.turns {
		if q.config.Tenants && s.backlog > 2*room {
			if tenants == nil {
				tenants = map[uint64]bool{}
			}
			tenants[s.tenant.ID] = true
		}
	}
	return tenants
}

// Find calls each with how many spans of a trace a request has yet to deliver. Those that are still in their Source are not counted.
func (q *Queue) Find(id pcommon.TraceID, each func(tenant uint64, spans int)) {
	requests := slices.Clone(q.out)
	for _, s := range q.turns {
		requests = append(requests, s.waiting()...)
	}
	for _, r := range requests {
		spans := r.spans()
		if !bytes.Contains(spans, id[:]) {
			continue
		}
		if ids := slices.DeleteFunc(otlp.TraceIDs(spans), func(other pcommon.TraceID) bool { return other != id }); len(ids) > 0 {
			each(r.Tenant.ID, len(ids))
		}
	}
}

// Failure is as in Stats, for one tenant.
func (q *Queue) Failure(tenant uint64) error {
	if s := q.tenants[tenant]; s != nil && s.failure != nil {
		return s.failure
	}
	i := slices.IndexFunc(q.out, func(r *Request) bool { return r.Tenant.ID == tenant })
	if i < 0 {
		return nil
	}
	waited := q.now - q.out[i].sent
	if waited > unansweredAfter {
		return &Refusal{Status: Timeout, Retryable: true, Detail: fmt.Errorf("the exporter has had a request for %v", waited.Round(time.Second))}
	}
	return nil
}

// Stats returns the counts so far.
func (q *Queue) Stats() Stats {
	stats := Stats{Exported: q.exported, Rejected: q.rejected, Damaged: q.damaged, Rejection: q.rejection}
	stats.Waiting = q.added - stats.Exported - stats.Rejected - stats.Damaged
	stats.Bytes, stats.Weight = int64(q.memory.all.backlog), q.memory.all.weight+q.memory.all.unreserved
	for _, s := range q.turns {
		if lasted := q.now - s.outageBegan; s.outage != nil && lasted >= stats.OutageFor {
			stats.Failure, stats.Outage, stats.OutageFor = s.failure, s.outage, lasted
		} else if stats.Failure == nil {
			stats.Failure = s.failure
		}
	}
	if len(q.out) == 0 {
		return stats
	}
	oldest := q.out[0]
	if stats.Failure == nil {
		stats.Failure = q.Failure(oldest.Tenant.ID)
	}
	if waited := q.now - oldest.sent; stats.Outage == nil && waited > unansweredAfter {
		stats.Outage, stats.OutageFor = RefusalOf(stats.Failure), waited
	}
	return stats
}
