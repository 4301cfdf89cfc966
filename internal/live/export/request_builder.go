package export

import (
	"slices"
	"time"

	"github.com/tailbatch/tailbatch/internal/otlp"
)

const (
	// heaviestRequest keeps one of tiny spans small once it is decoded.
	heaviestRequest = 6 << 20
	// requestsAhead is how many are read from a disk at a time.
	requestsAhead = 3
)

// Source has kept spans, in memory or on disk. It may get more until it is first fetched.
type Source interface {
	// Size is about what Take returns, in bytes.
	Size() int
	// Fetch says whether Take may be called. If not, the source sets about reading its spans.
	Fetch() Readiness
	Take() Payload
}

// Readiness is how near a Source's spans are.
type Readiness uint8

const (
	// Ready spans are in memory.
	Ready Readiness = iota
	// Loading spans will soon be ready.
	Loading
	// Stuck spans are on a disk that does not give them, so others should go first.
	Stuck
)

// Payload is the spans of a Source, encoded and marked.
type Payload struct {
	OTLP  []byte
	Spans int
	// Backlog is the bytes that Add was told of.
	Backlog int
	// IsOnDisk says that they stay there until Done.
	IsOnDisk bool
	// Done is called once each span is exported or lost.
	Done func()
}

// requestBuilder turns what waits in a lane into requests that fit the backend's size limit, and the memory that is left.
type requestBuilder struct {
	memory *requestMemory
	// encoded says that the exporter takes requests as bytes, so that none is decoded.
	encoded bool
}

// next returns a request that has its weight, or nil if its spans are yet to be read.
func (m *requestBuilder) next(now time.Duration, s *tenantQueue, in *pacedLane, room int) *Request {
	r := m.take(now, s, in, room)
	if r == nil {
		return nil
	}
	weight := m.weightOf(r.OTLP)
	for r.Spans > 1 && (len(r.OTLP) > s.sizeLimit.at(now) || weight > min(max(room, smallRequest), heaviestRequest)) {
		rest := r.halve()
		m.memory.pack(&s.memoryUse, rest)
		in.waiting = slices.Insert(in.waiting, 0, rest)
		weight = m.weightOf(r.OTLP)
	}
	m.memory.weigh(&s.memoryUse, r, cap(r.OTLP)+weight)
	return r
}

// take is like next, but the request may be of any size.
func (m *requestBuilder) take(now time.Duration, s *tenantQueue, in *pacedLane, room int) *Request {
	if in == &s.main && s.wantsProbe(now) {
		last := len(s.sources) - 1
		switch s.sources[last].Fetch() {
		case Ready:
			s.putFirst(last)
			return m.fill(now, s, 1)
		case Loading:
			return nil
		}
	}
	if len(in.waiting) == 0 {
		return m.fill(now, s, min(room, heaviestRequest))
	}
	r := popFirst(&in.waiting)
	m.memory.unpack(&s.memoryUse, r)
	for in == &s.main && len(in.waiting) > 0 && r.mayJoin(in.waiting[0], s.sizeLimit.at(now)) {
		m.memory.unpack(&s.memoryUse, in.waiting[0])
		r.join(popFirst(&in.waiting))
	}
	return r
}

// weightOf is what the pipeline takes for some spans, beside their bytes.
func (m *requestBuilder) weightOf(spans []byte) int {
	if m.encoded {
		return len(spans) // for a compressed copy
	}
	return otlp.Weight(spans)
}

// fill makes a request of the first Source, and of more until it has that weight.
func (m *requestBuilder) fill(now time.Duration, s *tenantQueue, most int) *Request {
	r, use := &Request{Tenant: s.tenant, isOnDisk: true}, &payloadUse{requests: 1}
	r.origins = []*payloadUse{use}
	for weight := 0; r.Spans == 0 || weight < most; {
		room := s.sizeLimit.at(now) - len(r.OTLP)
		if len(s.sources) == 0 || r.Spans > 0 && s.sources[0].Size() > room || !s.fetchFirst(requestsAhead*min(room, most)) {
			break
		}
		p := popFirst(&s.sources).Take()
		if r.OTLP == nil {
			r.OTLP = p.OTLP
		} else {
			r.OTLP = append(r.OTLP, p.OTLP...)
		}
		r.Spans, r.bytes, weight = r.Spans+p.Spans, r.bytes+p.Backlog, weight+m.weightOf(p.OTLP)
		use.done = append(use.done, p.Done)
		s.lastSource, r.isOnDisk = now, r.isOnDisk && p.IsOnDisk
	}
	if r.Spans == 0 {
		m.memory.release(&s.memoryUse, r)
		return nil
	}
	return r
}
