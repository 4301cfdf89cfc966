package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tailbatch/tailbatch/internal/live/intake"
)

const (
	// A request that has got no further for stallAfter gives way to one that waits, which it does for up to waitFor.
	stallAfter = 500 * time.Millisecond
	waitFor    = 3 * stallAfter
	// Of those whose progress cannot be seen, the oldest has longer, so that slow senders cannot all cut each other off.
	oldestStallsAfter = 10 * time.Second
	pollEvery         = 2 * time.Millisecond
)

// Door reserves memory for requests while they are read and unpacked. They may have three eighths of the account between
// them, so that the window can still take them, and the large ones a quarter. It takes no lock unless one has to wait.
type Door struct {
	engine   *Engine
	inFlight atomic.Int64
	// open is held for reading by each request that is at work on the core, and for good by Close.
	open    sync.RWMutex
	closing sync.Once

	mu sync.Mutex
	// Both are oldest first. The newest that waits goes first, since a sender that stalls is never the newest for long.
	waiting, slow []*Ticket
}

// Ticket is one request's memory. It belongs to that request's goroutine.
type Ticket struct {
	door    *Door
	ctx     context.Context
	bytes   int
	refused bool
	// These are set while it is read. aborted is guarded by the door's lock.
	abort    func()
	stall    *time.Timer
	began    time.Time
	progress atomic.Int64
	aborted  bool
}

// Enter returns a ticket for no bytes. Until Read, another request may call abort, which must make the reading fail.
func (d *Door) Enter(ctx context.Context, abort func()) *Ticket {
	return &Ticket{door: d, ctx: ctx, abort: abort}
}

// Close waits for the requests that are at work on the core, and refuses all later ones. Call it before Stop or HandOver,
// since a receiver may have given up on a handler that still runs.
func (d *Door) Close() { d.closing.Do(d.open.Lock) }

// whileOpen does a request's work on the core, or returns ErrTooLate.
func (d *Door) whileOpen(work func() error) error {
	if !d.open.TryRLock() {
		return ErrTooLate
	}
	defer d.open.RUnlock()
	return work()
}

// Limit is max_memory_mib, in bytes.
func (d *Door) Limit() int { return d.engine.core.Account.Limit() }

// Bytes is what t has reserved.
func (t *Ticket) Bytes() int { return t.bytes }

// Refuse counts the request as refused before its spans were known, if err is not nil, and returns err.
func (t *Ticket) Refuse(err error) error {
	if err != nil && !t.refused {
		t.refused = true
		t.door.engine.refusals.note(err, 0)
	}
	return err
}

// Progress says that a fair part of the request has just been read.
func (t *Ticket) Progress() { t.progress.Store(max(int64(t.door.engine.now()), 1)) }

// Grow reserves more. It may wait a little for other requests, but not for the window.
func (t *Ticket) Grow(bytes int) error { return t.Refuse(t.grow(bytes)) }

// GrowToDecode reserves what a request weighs once it is decoded, but no more than keeps a second as heavy out of the door.
// So only one at a time takes more than it has reserved, and the window still has room for its spans.
func (t *Ticket) GrowToDecode(weight int) error {
	return t.Grow(min(weight, max(t.door.Limit()*3/16-t.bytes, 0)))
}

func (t *Ticket) grow(bytes int) error {
	d := t.door
	if bytes == 0 {
		return nil
	}
	if t.bytes+bytes > d.engine.core.Account.InputLimit() {
		return d.engine.core.Admission.TooLarge(fmt.Sprintf("reading it takes over %d bytes", t.bytes+bytes))
	}
	if !t.take(bytes) {
		if err := t.await(bytes); err != nil {
			return err
		}
	}
	if err := t.reserve(bytes); err != nil {
		d.inFlight.Add(-int64(bytes))
		return err
	}
	t.bytes += bytes
	if t.stall == nil && t.abort != nil {
		t.began = time.Now()
		t.stall = time.AfterFunc(stallAfter, t.noteSlow)
	}
	return nil
}

// reserve hurries no spans out of the window for a request that is past the door's whole share, and may yet be refused for its size.
func (t *Ticket) reserve(bytes int) error {
	e := t.door.engine
	try := func() error {
		if e.core.Account.Reserve(bytes) {
			return nil
		}
		return intake.ErrFull
	}
	if t.bytes+bytes > t.door.Limit()*3/8 {
		return try()
	}
	return t.door.whileOpen(func() error { return e.admit(try) })
}

// take always succeeds for a request that is alone.
func (t *Ticket) take(bytes int) bool {
	d, limit := t.door, int64(t.door.Limit())
	share := limit * 3 / 8
	if int64(t.bytes+bytes) > limit/64 {
		share = limit / 4
	}
	if all := d.inFlight.Add(int64(bytes)); all <= share || all == int64(t.bytes+bytes) {
		return true
	}
	d.inFlight.Add(-int64(bytes))
	return false
}

func (t *Ticket) await(bytes int) error {
	d := t.door
	d.mu.Lock()
	defer d.mu.Unlock()
	d.waiting = append(d.waiting, t)
	defer func() { d.waiting = slices.DeleteFunc(d.waiting, func(other *Ticket) bool { return other == t }) }()
	for end := time.Now().Add(waitFor); time.Now().Before(end) && t.ctx.Err() == nil && !t.aborted; {
		// One that is under way goes on as soon as it can, since it holds memory meanwhile.
		newest := d.waiting[len(d.waiting)-1] == t
		if (newest || t.bytes > 0) && t.take(bytes) {
			return nil
		}
		if d.firstOfDeadlock() == t {
			d.inFlight.Add(int64(bytes))
			return nil
		}
		if newest {
			d.abortStalled(t)
		}
		d.mu.Unlock()
		time.Sleep(pollEvery)
		d.mu.Lock()
	}
	if errors.Is(context.Cause(t.ctx), ErrTooLate) {
		return ErrTooLate
	}
	return ErrBusy
}

// firstOfDeadlock returns the oldest that waits and holds memory, if all the memory in flight is held by those that wait.
func (d *Door) firstOfDeadlock() (first *Ticket) {
	held := 0
	for _, t := range d.waiting {
		held += t.bytes
		if first == nil && t.bytes > 0 {
			first = t
		}
	}
	if int64(held) != d.inFlight.Load() {
		return nil
	}
	return first
}

func (d *Door) abortStalled(but *Ticket) {
	unseen := 0
	for i, t := range d.slow {
		progress := time.Duration(t.progress.Load())
		if progress == 0 {
			unseen++
		}
		spared := progress == 0 && unseen == 1 && time.Since(t.began) < oldestStallsAfter
		if t != but && !spared && (progress == 0 || d.engine.now()-progress >= stallAfter) {
			t.aborted = true
			t.abort()
			d.slow = slices.Delete(d.slow, i, i+1)
			return
		}
	}
}

func (t *Ticket) noteSlow() {
	t.door.mu.Lock()
	defer t.door.mu.Unlock()
	if t.abort != nil {
		t.door.slow = append(t.door.slow, t)
	}
}

// Read says that the reading is over. It returns ErrBusy if that was aborted.
func (t *Ticket) Read() error {
	if t.stall != nil && !t.stall.Stop() {
		d := t.door
		d.mu.Lock()
		defer d.mu.Unlock()
		d.slow = slices.DeleteFunc(d.slow, func(other *Ticket) bool { return other == t })
	}
	t.abort, t.stall = nil, nil
	if t.aborted {
		return t.Refuse(ErrBusy)
	}
	return nil
}

// Shrink gives some bytes back.
func (t *Ticket) Shrink(bytes int) {
	t.bytes -= bytes
	t.door.inFlight.Add(-int64(bytes))
	t.door.engine.core.Account.Release(bytes)
}

// Close gives them all back.
func (t *Ticket) Close() {
	_ = t.Read() // the caller has asked, if it matters
	t.Shrink(t.bytes)
}
