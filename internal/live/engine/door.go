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
	// A request that has been read for stallAfter gives way to one that waits, which it does for up to waitFor.
	stallAfter = 500 * time.Millisecond
	waitFor    = 3 * stallAfter
	pollEvery  = 2 * time.Millisecond
)

// ErrBusy refuses a request for want of room among those in flight, or takes that room from one that has stalled.
var ErrBusy = errors.New("the requests in flight take their whole share of max_memory_mib; try again later")

// Door reserves memory for requests while they are read and unpacked. They may have three eighths of the account between
// them, so that the window can still take them, and the large ones a quarter. It takes no lock unless one has to wait.
type Door struct {
	engine   *Engine
	inFlight atomic.Int64

	mu sync.Mutex
	// Both are oldest first. The newest that waits goes first, since a sender that stalls is never the newest for long.
	waiting, stalled []*Ticket
}

// Ticket is one request's memory. It belongs to that request's goroutine.
type Ticket struct {
	door  *Door
	ctx   context.Context
	bytes int
	// These are set while it is read. aborted is guarded by the door's lock.
	abort   func()
	stall   *time.Timer
	aborted bool
}

// Enter returns a ticket for no bytes. Until Read, another request may call abort, which must make the reading fail.
func (d *Door) Enter(ctx context.Context, abort func()) *Ticket {
	return &Ticket{door: d, ctx: ctx, abort: abort}
}

// Limit is max_memory_mib, in bytes.
func (d *Door) Limit() int { return d.engine.core.Account.Limit() }

// Bytes is what t has reserved.
func (t *Ticket) Bytes() int { return t.bytes }

// Grow reserves more. It may wait a little for other requests, but not for the window.
func (t *Ticket) Grow(bytes int) error {
	d := t.door
	if bytes == 0 {
		return nil
	}
	if t.bytes+bytes > d.engine.core.Account.InputLimit() {
		return d.engine.core.Gate.TooLarge(fmt.Sprintf("reading it takes over %d bytes", t.bytes+bytes))
	}
	if !t.take(bytes) {
		if err := t.await(bytes); err != nil {
			return err
		}
	}
	err := d.engine.admit(func() error {
		if d.engine.core.Account.Reserve(bytes) {
			return nil
		}
		return intake.ErrFull
	})
	if err != nil {
		d.inFlight.Add(-int64(bytes))
		return err
	}
	if t.bytes += bytes; t.stall == nil && t.abort != nil {
		t.stall = time.AfterFunc(stallAfter, t.noteStalled)
	}
	return nil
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
		if newest := d.waiting[len(d.waiting)-1] == t; (newest || t.bytes > 0) && t.take(bytes) {
			return nil
		} else if i := slices.IndexFunc(d.stalled, func(other *Ticket) bool { return other != t }); newest && i >= 0 {
			d.stalled[i].aborted = true
			d.stalled[i].abort()
			d.stalled = slices.Delete(d.stalled, i, i+1)
		}
		d.mu.Unlock()
		time.Sleep(pollEvery)
		d.mu.Lock()
	}
	return ErrBusy
}

func (t *Ticket) noteStalled() {
	t.door.mu.Lock()
	defer t.door.mu.Unlock()
	if t.abort != nil {
		t.door.stalled = append(t.door.stalled, t)
	}
}

// Read says that the reading is over. It returns ErrBusy if that was aborted.
func (t *Ticket) Read() error {
	if t.stall != nil && !t.stall.Stop() {
		d := t.door
		d.mu.Lock()
		defer d.mu.Unlock()
		d.stalled = slices.DeleteFunc(d.stalled, func(other *Ticket) bool { return other == t })
	}
	if t.abort, t.stall = nil, nil; t.aborted {
		return ErrBusy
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
