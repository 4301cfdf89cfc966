// Package export takes kept spans to the next consumer: in order, with a fair share for each tenant, and again
// for as long as an error is not permanent. It does not know why they were kept, and has no goroutine or clock.
package export

import (
	"bytes"
	"fmt"
	"slices"
	"time"

	"go.opentelemetry.io/collector/consumer/consumererror"
	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/tailbatch/tailbatch/internal/live/budget"
	"github.com/tailbatch/tailbatch/internal/live/buffer"
	"github.com/tailbatch/tailbatch/internal/live/tenant"
	"github.com/tailbatch/tailbatch/internal/otlp"
	"github.com/tailbatch/tailbatch/internal/secret"
)

const (
	// RequestBytes keeps a request well under gRPC's 4 MiB, and pieceWeight one of tiny spans small once it is decoded.
	RequestBytes = 1 << 20
	pieceWeight  = 6 << 20
	// One tenant has fewer requests out than the ten consumers of a stock exporter's queue, so that it cannot take them all.
	tenantRequests = 8
	// lastResort is weight beyond the allowance, for the first small request of each tenant.
	lastResort = 4 << 20
	// MaxRequests is the most that are out at once.
	MaxRequests = 64

	firstPause, lastPause = 50 * time.Millisecond, time.Second
	// An exporter that retries by itself returns no error, so one that takes this long counts as failing.
	unansweredAfter = 3 * time.Second
)

// Source has kept spans, compressed.
type Source interface {
	// Size is the most that Take adds to the load's OTLP.
	Size() int
	// Take adds them to a load. It returns the bytes that Add was told of, and how many spans were too damaged
	// to add. After an error it has changed nothing, and is asked again.
	Take(*Load) (bytes, damaged int, err error)
}

// Stats counts spans, but for Bytes and Weight. Every span added is waiting, exported or lost.
type Stats struct {
	Waiting, Exported int64
	// These are lost.
	Rejected, Damaged int64
	// Bytes is about what the waiting spans take, compressed.
	Bytes int64
	// Weight is about what the requests under way take, outside the account.
	Weight int
	// Failure is why an attempt failed, until that tenant's next one succeeds, or that one is long unanswered.
	Failure error
	// Rejection is why spans were last rejected.
	Rejection error
}

// Lost is told of spans that the pipeline has rejected for good, with the trace id of each.
type Lost func(tenant uint64, ids []pcommon.TraceID, cause error)

// Queue is not safe for concurrent use.
//
// Invariant: spans stay in their Source until a request is free for them. The weight of those that are cut
// out is at most the allowance and the last resort, and one Source more.
type Queue struct {
	// Retrying, if set, is why the exporter has had to retry within so long, or nil.
	Retrying func(within time.Duration) error

	account *budget.Account
	lost    Lost
	// shared says that there can be several tenants, so that none may have all of the allowance.
	shared bool
	// allowance is the weight that requests under way may have.
	allowance int

	tenants map[uint64]*share
	// turns has the same tenants. The first is asked first.
	turns []*share
	// out has the requests that the pipeline has, oldest first.
	out []*Request
	now time.Duration
	// patience is 1 while the backend rejects everything.
	patience int
	stats    Stats
}

// share is one tenant's part of the queue.
type share struct {
	tenant  tenant.Tenant
	sources []Source
	// resting requests are not out, and not done.
	resting                 []*Request
	requests, weight, bytes int
	notBefore, pause        time.Duration
	failure                 error
}

// New returns an empty queue. Requests under way take an eighth of the account's limit on top of it, and 16 to 64 MiB.
func New(account *budget.Account, shared bool, lost Lost) *Queue {
	allowance := min(max(account.Limit()/8, 16<<20), 64<<20)
	return &Queue{account: account, lost: lost, shared: shared, allowance: allowance, tenants: map[uint64]*share{}, patience: patience}
}

// Add says that there are more kept spans. from is nil if their Source is in the queue already.
func (q *Queue) Add(who tenant.Tenant, from Source, spans, bytes int) {
	s := q.tenants[who.ID]
	if s == nil {
		s = &share{tenant: who}
		q.tenants[who.ID], q.turns = s, append(q.turns, s)
	}
	if from != nil {
		s.sources = append(s.sources, from)
	}
	q.stats.Waiting += int64(spans)
	q.owe(s, bytes)
}

func (q *Queue) owe(s *share, bytes int) {
	s.bytes, q.stats.Bytes = s.bytes+bytes, q.stats.Bytes+int64(bytes)
}

func (q *Queue) weigh(s *share, weight int) {
	s.weight, q.stats.Weight = s.weight+weight, q.stats.Weight+weight
}

// Next returns a request to send, or nil. The caller must give it back to Done.
func (q *Queue) Next(now time.Duration) *Request {
	q.now = now
	for asked := len(q.turns); asked > 0 && len(q.out) < MaxRequests; asked-- {
		s := q.turns[0]
		q.turns[0], q.turns = nil, q.turns[1:]
		r := q.pick(now, s)
		if s.requests+len(s.sources) == 0 {
			delete(q.tenants, s.tenant.ID)
			continue
		}
		if q.turns = append(q.turns, s); r != nil {
			r.sent, q.out = now, append(q.out, r)
			return r
		}
	}
	return nil
}

// pick returns a tenant's next request, if it may have one. A tenant that is failing gets one at a time, and
// a new one first, so that a request that always fails holds up no other.
func (q *Queue) pick(now time.Duration, s *share) (r *Request) {
	if now < s.notBefore || s.requests-len(s.resting) > (MaxRequests-len(q.out))/2 {
		return nil
	}
	if s.failure == nil {
		r = q.resume(s)
	}
	for r == nil && len(s.sources) > 0 && s.requests < tenantRequests && now >= s.notBefore && q.room(s) > 0 {
		r = q.fill(now, s)
	}
	if r == nil {
		r = q.resume(s)
	}
	if r != nil && s.failure != nil {
		s.notBefore = now + s.pause
	}
	return r
}

// room is how much more weight a tenant may take. Each leaves as much free as it has, so that one whose backend hangs stops no other.
func (q *Queue) room(s *share) int {
	free := q.allowance - q.stats.Weight
	switch {
	case !q.shared:
		return free
	case s.weight == 0 && free > -lastResort:
		return max(free/2, lastResort/16)
	}
	return (free - s.weight) / 2
}

func (q *Queue) resume(s *share) *Request {
	i := slices.IndexFunc(s.resting, func(r *Request) bool { return r.packed == nil || q.room(s) > 0 })
	if i < 0 {
		return nil
	}
	r := s.resting[i]
	if s.resting = slices.Delete(s.resting, i, i+1); r.packed != nil {
		q.weigh(s, r.weight)
		q.account.Release(r.restingBytes())
		r.load.OTLP, r.packed = r.spans(), nil
	}
	return r
}

func (r *Request) restingBytes() int {
	const requestCost, markCost = 256, 8
	return requestCost + cap(r.packed) + markCost*cap(r.load.Marks)
}

// fill returns nil if the spans could not be read.
func (q *Queue) fill(now time.Duration, s *share) *Request {
	r, weight, room := &Request{Tenant: s.tenant}, 0, q.room(s)
	for ; len(s.sources) > 0 && weight < room; s.sources[0], s.sources = nil, s.sources[1:] {
		size := len(r.load.OTLP)
		if size > 0 && size+s.sources[0].Size() > RequestBytes {
			break
		}
		bytes, damaged, err := s.sources[0].Take(&r.load)
		if err != nil {
			s.failure, s.notBefore = err, now+lastPause
			break
		}
		r.bytes, weight = r.bytes+bytes, weight+otlp.Weight(r.load.OTLP[size:])
		q.stats.Waiting, q.stats.Damaged = q.stats.Waiting-int64(damaged), q.stats.Damaged+int64(damaged)
	}
	s.requests++
	if len(r.load.Marks) == 0 {
		q.finish(s, r)
		return nil
	}
	pieces := min(1+weight/min(max(room, lastResort/16), pieceWeight), len(r.load.Marks))
	r.halves, r.weight = newHalves(len(r.load.Marks), pieces, q.patience), cap(r.load.OTLP)+weight/pieces
	q.weigh(s, r.weight)
	return r
}

// Done takes what the pipeline answered to the request's Traces, and returns how many spans are lost.
func (q *Queue) Done(now time.Duration, r *Request, err error) (lost int) {
	s, exported := q.tenants[r.Tenant.ID], r.narrow(err)
	q.out = slices.DeleteFunc(q.out, func(other *Request) bool { return other == r })
	switch s.failure = nil; {
	case err == nil:
		exported, s.pause, s.notBefore, q.patience = r.halves.current.spans(), 0, 0, patience
		r.halves.accepted()
	case !consumererror.IsPermanent(err):
		s.failure, s.pause = err, min(max(2*s.pause, firstPause), lastPause)
		s.notBefore = now + s.pause
		q.pack(s, r)
	case isAboutTheSpans(err):
		if r.halves.rejected(); r.halves.misses >= patience {
			q.patience = 1
		}
	default:
		r.halves.lose()
	}
	if ids := r.traceIDs(r.halves.lost); len(ids) > 0 {
		lost, r.halves.lost, q.stats.Rejection = len(ids), nil, err
		q.lost(r.Tenant.ID, ids, err)
	}
	q.stats.Waiting -= int64(exported + lost)
	q.stats.Exported += int64(exported)
	q.stats.Rejected += int64(lost)
	if r.halves.isDone() {
		q.finish(s, r)
	} else {
		s.resting = append(s.resting, r)
	}
	return lost
}

// pack lets a request wait compressed, and leaves its weight to other tenants.
func (q *Queue) pack(s *share, r *Request) {
	if r.packed = buffer.Compress(r.load.OTLP); !q.account.Spare(r.restingBytes()) {
		r.packed = nil
		return
	}
	q.account.Force(r.restingBytes())
	q.weigh(s, -r.weight)
	q.owe(s, r.restingBytes()-r.bytes)
	r.load.OTLP, r.bytes = nil, r.restingBytes()
}

func (q *Queue) finish(s *share, r *Request) {
	s.requests--
	q.weigh(s, -r.weight)
	q.owe(s, -r.bytes)
	for _, done := range r.load.Done {
		done()
	}
}

// Backlogged returns the tenants whose waiting spans take over twice the memory that is left for anyone. It is nil if there are none.
func (q *Queue) Backlogged() (tenants map[uint64]bool) {
	left := max(q.account.InputLimit()-q.account.Used(), q.account.Limit()/8)
	for _, s := range q.turns {
		if q.shared && s.bytes > 2*left {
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
		requests = append(requests, s.resting...)
	}
	for _, r := range requests {
		if !bytes.Contains(r.spans(), id[:]) {
			continue
		}
		if ids := slices.DeleteFunc(r.traceIDs(r.halves.pending()), func(other pcommon.TraceID) bool { return other != id }); len(ids) > 0 {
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
	if q.Retrying != nil {
		if err := q.Retrying(waited); err != nil {
			var values []string
			for _, s := range q.turns {
				values = append(values, s.tenant.Values()...)
			}
			return secret.Error(err, values...)
		}
	}
	if waited > unansweredAfter {
		return fmt.Errorf("it has had a request for %v; the backend hangs, or else the collector's log has the cause", waited.Round(time.Second))
	}
	return nil
}

// Stats returns the counts so far.
func (q *Queue) Stats() Stats {
	stats := q.stats
	if i := slices.IndexFunc(q.turns, func(s *share) bool { return s.failure != nil }); i >= 0 {
		stats.Failure = q.turns[i].failure
	} else if len(q.out) > 0 {
		stats.Failure = q.Failure(q.out[0].Tenant.ID)
	}
	return stats
}
