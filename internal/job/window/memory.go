package window

import (
	"errors"
	"slices"
)

// ErrWindowTooLarge means that the lines which the job must hold do not fit.
var ErrWindowTooLarge = errors.New("the window does not fit in max_memory_mib; raise that, narrow the window, or set window::whole, which needs none")

// The read-ahead rides out the exchange's round trip and the scheduler. It is small, since
// blocks that go round in a larger ring fall out of the cache, but not so small that messages cost more.
var (
	shared = pace{readAhead: 12 << 20, messages: 2}
	// alone is for a job in one process, whose messages cost little.
	alone = pace{readAhead: 8 << 20, messages: 4}
)

// pace is how many bytes a node's streams may read ahead, and how many messages of evidence each one's share makes.
type pace struct{ readAhead, messages int }

// streamReadAhead is what a stream gets at least, if max_memory_mib allows.
const streamReadAhead = 64 << 10

// jobMemory counts the bytes of payloads, and knows who waits for room.
type jobMemory struct {
	// limit includes aside, which others use.
	limit, aside int
	// held includes passed, which may be released, and leaving, which was released but not yet freed.
	held, passed, leaving int
	// streams is how many share the read-ahead.
	streams int
	pace    pace

	// A waiting stream is in ahead, under the watermark that the slowest must reach, or else in stalled.
	ahead          Heap[uint64]
	stalled, woken []uint64
}

func (m *jobMemory) room() int      { return m.limit - m.aside }
func (m *jobMemory) readAhead() int { return max(min(m.room()/4, m.pace.readAhead), 0) }
func (m *jobMemory) due() int       { return m.passed + m.leaving }

// ease lets the stalled streams ask again.
func (m *jobMemory) ease() { m.woken, m.stalled = append(m.woken, m.stalled...), m.stalled[:0] }

// readAhead is the payloads that took a stream past the slowest.
type readAhead struct {
	loads queue[load]
	bytes int
}

type load struct {
	watermark int64
	bytes     int
}

func (r *readAhead) add(watermark int64, bytes int) {
	r.loads.push(load{watermark, bytes})
	r.bytes += bytes
}

// beyond returns the bytes that lie past the slowest stream's watermark.
func (r *readAhead) beyond(least int64) int {
	for l := range r.loads.popWhile(func(l load) bool { return l.watermark <= least }) {
		r.bytes -= l.bytes
	}
	return r.bytes
}

func (j *Window[P]) streams() int { return max(j.memory.streams, len(j.local)) }

// share is each local stream's part of the read-ahead.
func (j *Window[P]) share() int { return j.memory.readAhead() / j.streams() }

// Bytes is the memory that payloads hold, and how much of that has been released but not yet freed.
func (j *Window[P]) Bytes() (held, leaving int) { return j.memory.held, j.memory.leaving }

// SetAside says how much of the limit goes to other things than payloads.
func (j *Window[P]) SetAside(bytes int) { j.memory.aside = bytes }

// Free says that released payloads are no longer in memory.
func (j *Window[P]) Free(bytes int) {
	m := &j.memory
	m.held -= bytes
	m.leaving -= bytes
	if bytes > 0 && m.due() <= m.readAhead() {
		m.ease()
	}
}

// Admit reports whether a stream may Add that many bytes now. If not, it must
// publish its evidence, and ask again once Woken has named it.
//
// A stream may run only its share ahead of the slowest. The slowest is ahead of
// nobody, so it waits only for memory that is on its way out: the job cannot
// deadlock, and a fast stream cannot starve the one that it waits for.
func (j *Window[P]) Admit(id uint64, bytes int) (bool, error) {
	s, m, least := j.stream(id), &j.memory, j.marks.Least()
	ahead := s.ahead.beyond(least)
	// Memory that went to reading ahead cannot be taken back, so leave the others enough to catch up.
	catchUp := 0
	if ahead > 0 {
		catchUp = (j.streams() - 1) * (ahead + bytes)
	}
	switch {
	case j.clock.Whole && least != End:
	case m.held+bytes+catchUp <= m.room() && ahead <= j.share() && m.due() <= m.readAhead():
		return true, nil
	case ahead > 0:
		m.ahead.Push(s.ahead.loads.items[0].watermark, id)
		return false, nil
	case m.due() == 0:
		return false, ErrWindowTooLarge
	}
	m.stalled = append(m.stalled, id)
	return false, nil
}

// Woken returns the waiting streams that should ask again. Call it after Begin, Hear and Free.
func (j *Window[P]) Woken() []uint64 {
	woken := slices.AppendSeq(j.memory.woken, j.memory.ahead.PopThrough(j.marks.Least()))
	j.memory.woken = nil
	return woken
}

// Claim says how many streams this node reads, so that those which open first
// leave the others their share, and whether the whole job is in this process.
func (j *Window[P]) Claim(streams int, inOneProcess bool) {
	m := &j.memory
	if inOneProcess {
		m.pace = alone
	}
	m.streams, m.pace.readAhead = streams, max(m.pace.readAhead, streams*streamReadAhead)
}
