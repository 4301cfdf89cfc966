package window

import (
	"slices"

	"github.com/tailbatch/tailbatch/internal/job"
	"github.com/tailbatch/tailbatch/internal/wire"
)

// maxUnheard bounds a member's findings that have not come back from the log, since no window need hold them back.
const maxUnheard = 8 * wire.MaxRecords

// relay carries one processor's evidence between the readers of a job. It is not safe for concurrent use.
//
// Each message goes straight to the other readers, which costs a quarter of what an entry in the log does, but may be lost.
// So the same evidence follows through the log, gathered into a few entries a second. A reader takes whichever comes first.
type relay struct {
	job *job.Job
	// begun is set once others, the other readers, are known.
	begun   bool
	others  []uint64
	streams map[uint64]*relayedStream
	// unlogged lists the streams that may have evidence for the log.
	unlogged []*relayedStream
	unheard  int
}

type relayedStream struct {
	isLocal bool
	// findings counts those that have been told or heard.
	findings int64
	// unlogged is a local stream's evidence that is yet to go to the log, or nil.
	unlogged *wire.Evidence
	// early has a peer's messages that came before one that they follow.
	early []*wire.Evidence
}

func (r *relay) stream(id uint64) *relayedStream {
	if r.streams[id] == nil {
		r.streams[id] = new(relayedStream)
	}
	return r.streams[id]
}

// hasRoom reports whether the log keeps up.
func (r *relay) hasRoom() bool { return r.unheard < maxUnheard }

// tell sends a local stream's next message.
func (r *relay) tell(e *wire.Evidence) {
	s := r.stream(e.Stream)
	s.isLocal = true
	e.Before = s.findings
	s.findings += int64(len(e.Findings))
	if r.begun && len(r.others) == 0 {
		return
	}
	r.job.Send(r.others, e)
	r.unheard += len(e.Findings)
	if s.unlogged != nil && len(s.unlogged.Findings)+len(e.Findings) > wire.MaxRecords {
		r.log(s)
	}
	if s.unlogged == nil {
		s.unlogged = &wire.Evidence{Channel: e.Channel, Policies: e.Policies, Stream: e.Stream, Before: e.Before}
		r.unlogged = append(r.unlogged, s)
	}
	s.unlogged.Watermark = e.Watermark
	s.unlogged.Findings = append(s.unlogged.Findings, e.Findings...)
	if !r.begun || e.Watermark == End || !r.hasRoom() {
		r.flush()
	}
}

func (r *relay) log(s *relayedStream) {
	if s.unlogged != nil {
		r.job.Publish(wire.Message{Evidence: s.unlogged})
		s.unlogged = nil
	}
}

// flush writes to the log all that has been told.
func (r *relay) flush() {
	for _, s := range r.unlogged {
		r.log(s)
	}
	r.unlogged = r.unlogged[:0]
}

// hear takes a message that came by either way, and passes on each finding once, in order.
func (r *relay) hear(e *wire.Evidence, learn func(*wire.Evidence)) {
	s := r.stream(e.Stream)
	if s.isLocal {
		r.unheard -= len(e.Findings)
		return
	}
	if e.Before > s.findings {
		s.early = append(s.early, e)
		return
	}
	s.take(e, learn)
	for len(s.early) > 0 && s.early[0].Before <= s.findings {
		s.take(s.early[0], learn)
		s.early = slices.Delete(s.early, 0, 1)
	}
}

func (s *relayedStream) take(e *wire.Evidence, learn func(*wire.Evidence)) {
	fresh := *e
	fresh.Findings = e.Findings[min(s.findings-e.Before, int64(len(e.Findings))):]
	s.findings += int64(len(fresh.Findings))
	learn(&fresh)
}
