// Package export takes kept spans to the next consumer: in order, with a fair share for each tenant, and again
// for as long as an error is not permanent. It does not know why they were kept, and has no goroutine or clock.
package export

import (
	"slices"
	"time"

	"go.opentelemetry.io/collector/consumer/consumererror"

	"github.com/tailbatch/tailbatch/internal/live/budget"
	"github.com/tailbatch/tailbatch/internal/live/buffer"
	"github.com/tailbatch/tailbatch/internal/live/tenant"
)

const (
	// RequestBytes keeps a request well under gRPC's 4 MiB, and pieceWeight one of tiny spans small once it is decoded.
	RequestBytes = 1 << 20
	pieceWeight  = 6 << 20
	// One tenant has fewer requests out than the ten consumers of a stock exporter's queue, so that it cannot take them all.
	tenantRequests = 8
	// MaxRequests is the most that are out at once.
	MaxRequests = 64

	firstPause, lastPause = 50 * time.Millisecond, time.Second
)

// Source has kept spans, compressed.
type Source interface {
	// Size is the most that Take adds to the load's OTLP.
	Size() int
	// Take adds them to a load. It returns the bytes that Add was told of, and how many spans were too damaged
	// to add. After an error it has changed nothing, and is asked again.
	Take(*Load) (bytes, damaged int, err error)
}

// Stats counts spans, but for Bytes. Every span added is waiting, exported or lost.
type Stats struct {
	Waiting, Exported int64
	// These are lost.
	Rejected, Damaged int64
	// Bytes is about what the waiting spans take, compressed.
	Bytes int64
	// Failure is why an attempt failed, until that tenant's next one succeeds.
	Failure error
}

// Queue is not safe for concurrent use.
//
// Invariant: spans stay in their Source until a request is free for them. The weight of those that are cut
// out is at most the allowance, and one Source more.
type Queue struct {
	account *budget.Account
	// shared says that there can be several tenants, so that none may have all of the allowance.
	shared bool
	// free is what is left of the allowance.
	free int

	tenants map[uint64]*share
	// turns has the same tenants. The first is asked first.
	turns []*share
	out   int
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
	notBefore               time.Duration
	failure                 error
}

// New returns an empty queue. Requests under way take an eighth of the account's limit on top of it, and 16 to 64 MiB.
func New(account *budget.Account, shared bool) *Queue {
	allowance := min(max(account.Limit()/8, 16<<20), 64<<20)
	return &Queue{account: account, shared: shared, free: allowance, tenants: map[uint64]*share{}, patience: patience}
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

func (q *Queue) weigh(s *share, weight int) { s.weight, q.free = s.weight+weight, q.free-weight }

// Next returns a request to send, or nil. The caller must give it back to Done.
func (q *Queue) Next(now time.Duration) *Request {
	for asked := len(q.turns); asked > 0 && q.out < MaxRequests; asked-- {
		s := q.turns[0]
		q.turns[0], q.turns = nil, q.turns[1:]
		r := q.resume(now, s)
		for r == nil && len(s.sources) > 0 && s.requests < tenantRequests && now >= s.notBefore && q.room(s) > 0 {
			r = q.fill(now, s)
		}
		if s.requests+len(s.sources) == 0 {
			delete(q.tenants, s.tenant.ID)
			continue
		}
		if q.turns = append(q.turns, s); r != nil {
			q.out++
			return r
		}
	}
	return nil
}

// room is how much more weight a tenant may take. Each leaves as much free as it has, so that one whose backend hangs stops no other.
func (q *Queue) room(s *share) int {
	if q.shared {
		return (q.free - s.weight) / 2
	}
	return q.free
}

func (q *Queue) resume(now time.Duration, s *share) *Request {
	i := slices.IndexFunc(s.resting, func(r *Request) bool { return now >= r.notBefore && (r.packed == nil || q.room(s) > 0) })
	if i < 0 {
		return nil
	}
	r := s.resting[i]
	if s.resting = slices.Delete(s.resting, i, i+1); r.packed != nil {
		q.weigh(s, r.weight)
		q.account.Release(r.restingBytes())
		r.load.OTLP, _ = buffer.Decompress(r.packed) // these bytes have never left memory
		r.packed = nil
	}
	return r
}

func (r *Request) restingBytes() int {
	const requestCost, markCost = 256, 8
	return requestCost + cap(r.packed) + markCost*cap(r.load.Marks)
}

// fill returns nil if the spans could not be read.
func (q *Queue) fill(now time.Duration, s *share) *Request {
	r, weight := &Request{Tenant: s.tenant}, 0
	for room := q.room(s); len(s.sources) > 0 && weight < room; s.sources[0], s.sources = nil, s.sources[1:] {
		size := len(r.load.OTLP)
		if size > 0 && size+s.sources[0].Size() > RequestBytes {
			break
		}
		bytes, damaged, err := s.sources[0].Take(&r.load)
		if err != nil {
			s.failure, s.notBefore = err, now+lastPause
			break
		}
		r.bytes, weight = r.bytes+bytes, weight+buffer.Weight(r.load.OTLP[size:])
		q.stats.Waiting, q.stats.Damaged = q.stats.Waiting-int64(damaged), q.stats.Damaged+int64(damaged)
	}
	s.requests++
	if len(r.load.Marks) == 0 {
		q.finish(s, r)
		return nil
	}
	pieces := min(1+weight/pieceWeight, len(r.load.Marks))
	r.halves, r.weight = newHalves(len(r.load.Marks), pieces, q.patience), cap(r.load.OTLP)+weight/pieces
	q.weigh(s, r.weight)
	return r
}

// Done takes what the pipeline answered to the request's Traces, and returns how many spans are lost.
func (q *Queue) Done(now time.Duration, r *Request, err error) (lost int) {
	s, exported := q.tenants[r.Tenant.ID], r.narrow(err)
	q.out--
	switch s.failure = nil; {
	case err == nil:
		exported, r.pause, q.patience = r.halves.current.spans(), 0, patience
		r.halves.accepted()
	case !consumererror.IsPermanent(err):
		s.failure, r.pause = err, min(max(2*r.pause, firstPause), lastPause)
		r.notBefore = now + r.pause
		q.pack(s, r)
	case isAboutTheSpans(err):
		if lost = r.halves.rejected(); r.halves.misses >= patience {
			q.patience = 1
		}
	default:
		lost = r.halves.current.spans()
		lost += r.halves.next()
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
	r.load.OTLP = nil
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

// Stats returns the counts so far.
func (q *Queue) Stats() Stats {
	stats := q.stats
	if i := slices.IndexFunc(q.turns, func(s *share) bool { return s.failure != nil }); i >= 0 {
		stats.Failure = q.turns[i].failure
	}
	return stats
}
