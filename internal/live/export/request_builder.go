package export

import (
	"slices"
	"time"

	"github.com/tailbatch/tailbatch/internal/live/buffer"
	"github.com/tailbatch/tailbatch/internal/otlp"
)

// heaviestRequest keeps one of tiny spans small once it is decoded.
const heaviestRequest = 6 << 20

// Source has kept spans, compressed.
type Source interface {
	// Size is the most that Take adds to the load's OTLP.
	Size() int
	// Take adds them to a load. It returns the bytes that Add was told of, and how many spans were too damaged
	// to add. After an error it has changed nothing, and is asked again.
	Take(*Payload) (bytes, damaged int, err error)
}

// Payload is encoded spans, as Sources fill it.
type Payload struct {
	OTLP []byte
	// Marks has one for each span, which may be nil.
	Marks []*buffer.Mark
	// Done are called once each span is exported or lost.
	Done []func()
}

// requestBuilder turns what waits in a lane into requests that fit the backend's size limit, and the memory that is left.
type requestBuilder struct {
	memory *requestMemory
	// encoded says that the exporter takes requests as bytes, so that none is decoded.
	encoded bool
	// scratch is where spans are cut out, before they are marked.
	scratch []byte
	// damaged counts the spans that a Source could not give.
	damaged int64
}

// next returns a request that has its weight, or nil if the spans could not be read.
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
		s.sources = slices.Insert(s.sources[:last], 0, s.sources[last])
		return m.fill(now, s, 1)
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
	load, r := Payload{OTLP: m.scratch[:0]}, &Request{Tenant: s.tenant}
	s.lastSource = now
	for weight := 0; len(s.sources) > 0 && weight < most; {
		size := len(load.OTLP)
		if size > 0 && size+s.sources[0].Size() > s.sizeLimit.at(now) {
			break
		}
		bytes, damaged, err := s.sources[0].Take(&load)
		if err != nil {
			s.failure, s.main.notBefore = err, now+time.Second
			break
		}
		popFirst(&s.sources)
		r.bytes, weight = r.bytes+bytes, weight+m.weightOf(load.OTLP[size:])
		m.damaged += int64(damaged)
	}
	if cap(load.OTLP) <= 2*RequestBytes {
		m.scratch = load.OTLP
	}
	r.Spans, r.origins = len(load.Marks), []*payloadUse{{requests: 1, done: load.Done}}
	if r.Spans == 0 {
		m.memory.release(&s.memoryUse, r)
		return nil
	}
	const usualMark = 24
	r.OTLP = buffer.AppendMarked(make([]byte, 0, len(load.OTLP)+usualMark*r.Spans), load.OTLP, load.Marks)
	return r
}
