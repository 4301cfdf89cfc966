package window

import (
	"errors"
	"slices"
)

// ErrWindowTooLarge means that the lines which the job must hold do not fit.
var ErrWindowTooLarge = errors.New("the window does not fit in max_memory_mib; raise that, narrow the window, or set window::whole, which needs none")

// pace is how many bytes a node's streams may read ahead, and how many messages of evidence each one's share makes.
type pace struct{ readAhead, messages int }

// The read-ahead rides out the exchange's round trip and the scheduler. It is small, since
// blocks that go round in a larger ring fall out of the cache, but not so small that messages cost more.
var (
	networkPace = pace{readAhead: 14 << 20, messages: 3}
	// localPace is for a job in one process, whose messages cost little.
	localPace = pace{readAhead: 8 << 20, messages: 4}
)

// streamReadAhead is what a stream gets at least, if max_memory_mib allows.
const streamReadAhead = 64 << 10

// Admission counts the bytes of a window's payloads, decides when a stream may add more, and knows which streams wait.
type Admission struct {
	// limit includes aside, which others use.
	limit, aside int
	// held includes ready, which may be released, and leaving, which was released but is not yet freed.
	held, ready, leaving int
	// claimed is how many streams this node reads.
	claimed int
	pace    pace
	// slowest is the lowest watermark in the job.
	slowest int64
	leads   map[uint64]*lead

	// A waiting stream is in ahead, under the watermark that the slowest must reach, or else in stalled.
	ahead          Heap[uint64]
	stalled, woken []uint64
}

// lead is the payloads that took a stream past the slowest one.
type lead struct {
	payloads queue[payload]
	bytes    int
}

type payload struct {
	watermark int64
	bytes     int
}

func newAdmission(limit int) *Admission {
	return &Admission{limit: limit, pace: networkPace, slowest: Beginning, leads: map[uint64]*lead{}}
}

func (a *Admission) room() int      { return a.limit - a.aside }
func (a *Admission) readAhead() int { return max(min(a.room()/4, a.pace.readAhead), 0) }
func (a *Admission) outgoing() int  { return a.ready + a.leaving }
func (a *Admission) streams() int   { return max(a.claimed, len(a.leads), 1) }

// isDraining reports whether lines leave about as fast as they may. If not, reading on would only take more memory.
func (a *Admission) isDraining() bool { return a.outgoing() <= a.readAhead()/a.pace.messages }

// share is each stream's part of the read-ahead.
func (a *Admission) share() int           { return a.readAhead() / a.streams() }
func (a *Admission) bytesPerMessage() int { return a.share() / a.pace.messages }

// Claim says how many streams this node reads, so that those which open first
// leave the others their share, and whether the whole job is in this process.
func (a *Admission) Claim(streams int, inOneProcess bool) {
	if inOneProcess {
		a.pace = localPace
	}
	a.claimed = streams
	a.pace.readAhead = max(a.pace.readAhead, streams*streamReadAhead)
}

// Bytes is the memory that payloads hold, and how much of that has been released but not yet freed.
func (a *Admission) Bytes() (held, leaving int) { return a.held, a.leaving }

// Admit reports whether a stream may add that many bytes now. If not, it must
// publish its evidence, and ask again once Woken has named it.
//
// A stream may run only its share ahead of the slowest. The slowest is ahead of
// nobody, so it waits only for memory that is on its way out: the job cannot
// deadlock, and a fast stream cannot starve the one that it waits for.
func (a *Admission) Admit(id uint64, bytes int) (bool, error) {
	lead := a.leadOf(id)
	// Memory that went to reading ahead cannot be taken back, so leave the others enough to catch up.
	catchUp := 0
	if lead.bytes > 0 {
		catchUp = (a.streams() - 1) * (lead.bytes + bytes)
	}
	switch {
	case a.held+bytes+catchUp <= a.room() && lead.bytes <= a.share() && a.isDraining():
		return true, nil
	case lead.bytes > 0:
		a.ahead.Push(lead.payloads.items[0].watermark, id)
		return false, nil
	case a.outgoing() == 0:
		return false, ErrWindowTooLarge
	}
	a.stall(id)
	return false, nil
}

// leadOf returns how far a stream is ahead now.
func (a *Admission) leadOf(id uint64) *lead {
	l := a.leads[id]
	if l == nil {
		l = new(lead)
		a.leads[id] = l
	}
	for p := range l.payloads.popWhile(func(p payload) bool { return p.watermark <= a.slowest }) {
		l.bytes -= p.bytes
	}
	return l
}

// hold counts a payload that has taken its stream to a watermark.
func (a *Admission) hold(id uint64, watermark int64, bytes int) {
	a.held += bytes
	l := a.leadOf(id)
	l.payloads.push(payload{watermark, bytes})
	l.bytes += bytes
}

// Free says that released payloads are no longer in memory.
func (a *Admission) Free(bytes int) {
	a.held -= bytes
	a.leaving -= bytes
	if bytes > 0 && a.isDraining() {
		a.wakeStalled()
	}
}

func (a *Admission) stall(id uint64) { a.stalled = append(a.stalled, id) }

func (a *Admission) wakeStalled() {
	a.woken = append(a.woken, a.stalled...)
	a.stalled = a.stalled[:0]
}

// Woken returns the waiting streams that should ask again. Call it after Free, and after the window's Begin and Hear.
func (a *Admission) Woken() []uint64 {
	woken := slices.AppendSeq(a.woken, a.ahead.PopThrough(a.slowest))
	a.woken = nil
	return woken
}
