package window

import (
	"context"
	"fmt"
	"sync"

	"github.com/tailbatch/tailbatch/internal/job"
	"github.com/tailbatch/tailbatch/internal/job/line"
	"github.com/tailbatch/tailbatch/internal/wire"
)

// firstReading passes the streams through a Window. Their readers add blocks, the log's
// reader moves the watermarks, and the sampler takes out what may leave. It is safe for concurrent use.
type firstReading struct {
	ctx     context.Context
	job     *job.Job
	account *job.MemoryAccount
	clock   wire.Clock
	// blank has the fields that all its evidence shares.
	blank wire.Evidence
	// releasable is sent when the window may have something to release.
	releasable job.Signal

	mu      sync.Mutex
	window  *Window[*line.Block]
	relay   relay
	readers map[uint64]*reader
	// readerBytes adds up the readers' bytes.
	readerBytes int
	// releasing is set from when releasable is sent until blocks have been freed.
	releasing bool
	// waitingForLog lists the readers that wait for the relay, or for the job to begin.
	waitingForLog []*reader
}

// reader is the goroutine that delivers a stream.
type reader struct {
	name string
	// once is set if the stream cannot be read again.
	once bool
	// room is signalled when the window may admit more.
	room  sync.Cond
	bytes int
}

// add takes a delivery, and the lines of its block. They are nil at the end of a stream.
func (f *firstReading) add(d line.Delivery, lines *Lines[*line.Block]) error {
	id := d.Stream.ID
	f.mu.Lock()
	defer f.mu.Unlock()
	err := f.noteReader(d)
	if err == nil && lines != nil {
		err = f.awaitLog(id)
	}
	switch {
	case err != nil:
		return err
	case lines == nil:
		f.window.Finish(id)
	case f.clock.Whole:
		f.window.Survey(lines)
	default:
		err = f.hold(id, lines)
	}
	f.publish(id, lines == nil)
	return err
}

// noteReader registers the reader of a delivery if it is new, and charges the account for its memory.
func (f *firstReading) noteReader(d line.Delivery) error {
	if len(f.readers) == 0 {
		f.window.Admission.Claim(f.job.Components.Streams(), f.job.Config.Streams == 0)
	}
	r := f.readers[d.Stream.ID]
	if r == nil {
		r = &reader{name: d.Stream.Name, once: d.Once, room: sync.Cond{L: &f.mu}}
		f.readers[d.Stream.ID] = r
	}
	if r.bytes == d.ReaderBytes {
		return nil
	}
	f.readerBytes += d.ReaderBytes - r.bytes
	r.bytes = d.ReaderBytes
	return f.account.Set(job.ForSources, f.readerBytes)
}

// chargeReader is noteReader for the second reading.
func (f *firstReading) chargeReader(d line.Delivery) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.noteReader(d)
}

// close may be called while readers are still on their way out.
func (f *firstReading) close() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.window.Verdicts.decisions.close()
}

// awaitLog keeps findings from piling up. With window::whole nothing else does, and a member that has yet to join could miss them.
func (f *firstReading) awaitLog(id uint64) error {
	for r := f.readers[id]; f.ctx.Err() == nil && (!f.relay.hasRoom() || f.clock.Whole && !f.relay.begun); {
		f.waitingForLog = append(f.waitingForLog, r)
		r.room.Wait()
	}
	return context.Cause(f.ctx)
}

// hold puts lines in the window, once it has room.
func (f *firstReading) hold(id uint64, lines *Lines[*line.Block]) error {
	for admission := f.window.Admission; f.ctx.Err() == nil; {
		admission.aside = f.account.Except(job.ForLines)
		admitted, err := admission.Admit(id, lines.Bytes)
		switch {
		case err != nil:
			return fmt.Errorf("%w (in use: %s)", err, f.account)
		case admitted:
			if err := f.window.Add(id, lines); err != nil {
				return err
			}
			lines.Payload.Retain()
			return f.charge()
		case !f.publish(id, f.window.IsAwaited(id)):
			f.readers[id].room.Wait()
		}
	}
	return context.Cause(f.ctx)
}

// publish reports whether the stream had anything to tell.
func (f *firstReading) publish(stream uint64, flush bool) bool {
	messages := f.window.Evidence(stream, flush)
	for _, e := range messages {
		e.Channel, e.Policies = f.blank.Channel, f.blank.Policies
		f.relay.tell(e)
		f.learn(e)
	}
	if len(messages) > 0 {
		f.wake()
	}
	return len(messages) > 0
}

// learn wakes the sampler only if the evidence lets something leave.
func (f *firstReading) learn(e *wire.Evidence) {
	f.window.Hear(e)
	if f.window.HasReady() {
		f.releasing = true
		f.releasable.Send()
	}
}

// charge brings the account up to date with the window.
func (f *firstReading) charge() error {
	held, _ := f.window.Admission.Bytes()
	_ = f.account.Set(job.ForLines, held) // The next call checks the same sum.
	return f.window.Verdicts.decisions.explain(f.account.Set(job.ForTraces, f.window.Verdicts.bytes()))
}

// update makes a change to the window that does not come from a reader.
func (f *firstReading) update(change func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.ctx.Err() == nil {
		change()
		f.wake()
	}
}

// wake follows a change, and wakes the readers that it lets go on.
func (f *firstReading) wake() {
	f.job.Fail(f.charge())
	f.job.Progress.Kept.Store(int64(f.window.Verdicts.KeptTraces()))
	// Readers wait for a release that is under way, so that they fill its blocks, and not more.
	if !f.releasing {
		for _, id := range f.window.Admission.Woken() {
			f.readers[id].room.Signal()
		}
	}
	if f.relay.hasRoom() {
		for _, r := range f.waitingForLog {
			r.room.Signal()
		}
		f.waitingForLog = nil
	}
}

// abort wakes every reader, once the context has ended.
func (f *firstReading) abort() {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, r := range f.readers {
		r.room.Signal()
	}
}

func (f *firstReading) begin(plan job.Plan) {
	f.update(func() {
		f.window.Begin(plan.Streams)
		f.relay.begun = true
		f.relay.others = plan.OtherReaders
	})
	f.releasable.Send()
}

// hear ignores what comes once all evidence is in. It can only be a repeat, and the verdicts then belong to the second reading.
func (f *firstReading) hear(e *wire.Evidence) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.ctx.Err() == nil && !f.window.IsOver() {
		f.relay.hear(e, f.learn)
		f.wake()
	}
}

// flush tells all evidence so far, and writes it to the log.
func (f *firstReading) flush() {
	f.update(func() {
		for id := range f.readers {
			f.publish(id, true)
		}
		f.relay.flush()
	})
}

// release takes out what may leave, and reports whether that is the last. Each Release must then go to free.
func (f *firstReading) release() (releases []Release[*line.Block], isLast bool) {
	f.update(func() {
		releases, isLast = f.window.Release(), f.window.IsOver()
		f.releasing = len(releases) > 0
	})
	return releases, isLast
}

func (f *firstReading) free(r Release[*line.Block]) {
	for _, b := range r.Spent {
		b.Release()
	}
	f.update(func() {
		f.window.Admission.Free(r.SpentBytes)
		f.releasing = false
	})
}

// bytes is the memory of the blocks in the window, and of those on their way out.
func (f *firstReading) bytes() (held, leaving int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.window.Admission.Bytes()
}
