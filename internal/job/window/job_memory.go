package window

import "errors"

// ErrWindowTooLarge means that the lines which the rule must hold do not fit.
var ErrWindowTooLarge = errors.New("the window does not fit in max_memory_mib; raise that, or narrow the window")

// maxReadAhead is enough to ride out the exchange's round trip and the
// scheduler at full speed. With half as much, the
// faster of two readers on a busy machine waits for a tenth of the time.
const maxReadAhead = 48 << 20

// jobMemory counts the bytes of payloads.
type jobMemory struct {
	limit, readAhead int
	// held includes leaving: what was released, but not yet freed.
	held, leaving int
	// streams is how many share the read-ahead.
	streams int
}

func newJobMemory(limit int) jobMemory {
	return jobMemory{limit: limit, readAhead: min(limit/4, maxReadAhead)}
}

// share is each local stream's part of the read-ahead.
func (j *Job[P]) share() int { return j.memory.readAhead / max(j.memory.streams, len(j.local)) }

// Bytes is the memory that payloads hold, and how much of that has been released but not yet freed.
func (j *Job[P]) Bytes() (held, leaving int) { return j.memory.held, j.memory.leaving }

// Free says that released payloads are no longer in memory.
func (j *Job[P]) Free(bytes int) {
	j.memory.held -= bytes
	j.memory.leaving -= bytes
}

// Admit reports whether a stream may Add that many bytes now. If not, it must
// publish its evidence and ask again after the next Hear or Free.
//
// A stream may run only its share ahead of the slowest. The slowest is ahead of
// nobody, so it waits only for memory that is on its way out: the job cannot
// deadlock, and a fast stream cannot starve the one that it waits for.
func (j *Job[P]) Admit(id uint64, bytes int) (bool, error) {
	s := j.stream(id)
	ahead, due := 0, j.memory.leaving
	for i := len(s.batches.items) - 1; i >= 0 && s.batches.items[i].watermark > j.rule.least; i-- {
		ahead += s.batches.items[i].bytes
	}
	for _, other := range j.local {
		for _, b := range other.batches.items {
			if !j.rule.passed(b.end) {
				break
			}
			due += b.bytes
		}
	}
	if j.memory.held+bytes <= j.memory.limit {
		// Memory that went to reading ahead cannot be taken back, so leave the others enough to catch up.
		catchUp := (max(j.memory.streams, len(j.local)) - 1) * (ahead + bytes)
		spare := ahead == 0 || j.memory.held+bytes+catchUp <= j.memory.limit
		return spare && ahead <= j.share() && due <= j.memory.readAhead, nil
	}
	if ahead == 0 && due == 0 {
		return false, ErrWindowTooLarge
	}
	return false, nil
}

// Claim says how many streams this node reads, so that those which open first
// leave the others their share.
func (j *Job[P]) Claim(streams int) { j.memory.streams = streams }
