package journal

import (
	"fmt"
	"sync"
	"time"

	"github.com/tailbatch/tailbatch/internal/otlp"
)

// Appender adds records to the newest segment. Those that come while it is writing share the next write.
//
// The write has a goroutine of its own, so that a disk which hangs holds up a request only for Patience.
type Appender struct {
	*folder
	segments *segments
	isLogs   bool

	// filling waits for the write that is under way, if isWriting. queued is the bytes of both.
	filling   *group
	isWriting bool
	queued    int64
}

// group is the records of one write.
type group struct {
	frames *[]byte
	spans  int
	// digests belong to those who wait for done.
	digests []*otlp.Digest
	// at is where the first lies. It and err are set before done is closed.
	at    Position
	err   error
	ended bool
	done  chan struct{}
}

var buffers = sync.Pool{New: func() any { return new([]byte) }}

func recycle(buffer *[]byte) {
	if cap(*buffer) <= 1<<20 {
		*buffer = (*buffer)[:0]
		buffers.Put(buffer)
	}
}

// IsWorking reports whether Append is worth a try.
func (a *Appender) IsWorking() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.failure == nil
}

// Append returns once all the records would outlast the process, or none of them will. ErrFull and ErrTooLarge are for the sender.
// After any other error the caller should keep the records in memory. With a nil digest, every search reads them.
func (a *Appender) Append(records []Record, digest *otlp.Digest) ([]Position, error) {
	frames, positions, spans := buffers.Get().(*[]byte), make([]Position, len(records)), 0
	for i := range records {
		positions[i].Offset = uint32(len(*frames))
		*frames = appendFrame(*frames, records[i].head(), records[i].Packed)
		spans += records[i].Spans
	}
	g, offset, isFirst, err := a.join(frames, spans, digest)
	switch {
	case err != nil:
		return nil, err
	case isFirst && a.inline:
		a.writeAll()
	case isFirst:
		go a.writeAll()
	}
	<-g.done
	for i := range positions {
		positions[i] = Position{g.at.Segment, g.at.Offset + offset + positions[i].Offset}
	}
	return positions, g.err
}

// join adds frames to the next write, and says where in it they are. With isFirst, the caller must begin that write.
func (a *Appender) join(frames *[]byte, spans int, digest *otlp.Digest) (g *group, offset uint32, isFirst bool, err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if err := a.admit(int64(len(*frames))); err != nil {
		recycle(frames)
		return nil, 0, false, err
	}
	a.queued += int64(len(*frames))
	if a.filling == nil {
		a.filling = &group{frames: frames, done: make(chan struct{})}
	} else {
		offset = uint32(len(*a.filling.frames))
		*a.filling.frames = append(*a.filling.frames, *frames...)
		recycle(frames)
	}
	a.filling.spans += spans
	a.filling.digests = append(a.filling.digests, digest)
	isFirst = !a.isWriting
	a.isWriting = true
	return a.filling, offset, isFirst, nil
}

func (a *Appender) admit(bytes int64) error {
	switch {
	case bytes > min(a.MaxBytes/2, mostBodyBytes):
		return fmt.Errorf("%w: it takes %d bytes", ErrTooLarge, bytes)
	case a.failure != nil:
		return a.failure
	case a.isLogs && a.openLogs+a.queued+bytes > a.quota/LogShare:
		return ErrFull
	case a.pinned()+a.queued+bytes <= a.inputQuota() && a.queued < mostBodyBytes:
		return nil
	case a.quota < a.MaxBytes && a.owed <= a.quota/2:
		// It is not an outage that has filled the journal, but others that have filled the disk.
		a.failure, a.failedAt = errNoSpace, a.now()
		return errNoSpace
	}
	return ErrFull
}

// writeAll goes on until no group waits.
func (a *Appender) writeAll() {
	for g := a.next(); g != nil; g = a.next() {
		watchdog := time.AfterFunc(Patience, func() { a.end(g, Position{}, ErrHangs) })
		at, err := a.segments.write(*g.frames, g.spans, a.isLogs)
		watchdog.Stop()
		if !a.end(g, at, err) && err == nil {
			a.segments.takeBack(at, len(*g.frames), g.spans) // its spans are in memory by now
		}
		recycle(g.frames)
	}
}

func (a *Appender) next() *group {
	a.mu.Lock()
	defer a.mu.Unlock()
	g := a.filling
	a.filling, a.isWriting = nil, g != nil
	return g
}

// end answers a group, and reports whether it was the first to. After an error it also answers the group that waits.
func (a *Appender) end(g *group, at Position, err error) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	if g.ended {
		return false
	}
	ending := []*group{g}
	if err == nil {
		a.segments.summarize(at, len(*g.frames), g.digests)
	} else {
		a.failure, a.failedAt = err, a.now()
		if a.filling != nil {
			ending, a.filling = append(ending, a.filling), nil
		}
	}
	for _, g := range ending {
		a.queued -= int64(len(*g.frames))
		g.at, g.err, g.ended = at, err, true
		close(g.done)
	}
	return true
}
