package engine

import (
	"container/list"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tailbatch/tailbatch/internal/live/intake"
	"github.com/tailbatch/tailbatch/internal/memory"
)

const (
	// A request that has got no further for stallAfter gives way to one that waits. That one waits for up to waitFor.
	stallAfter = 500 * time.Millisecond
	waitFor    = 3 * stallAfter
	// Of the requests that have reported no progress yet, the oldest has longer, so that slow senders cannot all cut each other off.
	oldestStallsAfter = 10 * time.Second
)

// RequestMemory reserves memory for requests while they are read and unpacked. Together they may have three eighths
// of the account, so that the window can still take them, and the large ones a quarter. It is safe for concurrent use.
//
// It is a weighted semaphore, but x/sync's would not do. That one serves the oldest waiter first, so senders that
// stall would keep everyone out, and it deadlocks when holders ask for more, which every growing request does.
type RequestMemory struct {
	account *memory.Account
	// makeRoom calls try until that succeeds or the window can release no more.
	makeRoom func(try func() error) error
	tooLarge func(why string) error
	refusals *Refusals

	mu       sync.Mutex
	inFlight int
	// waiting is oldest first. The newest goes first, since a sender that stalls is never the newest for long.
	waiting []waiter
	// reading has each *Reservation that holds memory and can still be aborted, oldest first.
	reading list.List
	// nextStall calls grant when a request will have stalled. It runs only while another waits.
	nextStall *time.Timer
}

// waiter is a request that wants more bytes. It gets one answer, which is nil if it has them.
type waiter struct {
	*Reservation
	wants  int
	answer chan error
}

// Reservation is one request's memory. Only that request's goroutine may call its methods.
type Reservation struct {
	memory  *RequestMemory
	ctx     context.Context
	refused bool
	// progress is when the request last got further, or nil.
	progress atomic.Pointer[time.Time]

	// The RequestMemory's lock guards writes to the rest.
	bytes   int
	abort   func()
	aborted bool
	began   time.Time
	reading *list.Element
}

// UnlimitedMemory is for requests that go to no sampler. Their refusals are counted with those of counter, if that is not nil.
func UnlimitedMemory(counter *Input) *RequestMemory {
	m := &RequestMemory{account: memory.NewAccount(math.MaxInt / 4), makeRoom: func(try func() error) error { return try() }, refusals: new(Refusals)}
	m.tooLarge = func(why string) error { return &RefusalError{Reason: TooLarge, Cause: why} }
	if counter != nil {
		m.refusals = counter.refusals
	}
	return m
}

// Reserve returns a reservation of no bytes. Until EndReading, another request may call abort, which must make the reading fail.
func (m *RequestMemory) Reserve(ctx context.Context, abort func()) *Reservation {
	return &Reservation{memory: m, ctx: ctx, abort: abort}
}

// Limit is max_memory_mib, in bytes.
func (m *RequestMemory) Limit() int { return m.account.Limit() }

// acquire adds bytes to r's part of the share, and waits for them if it must.
func (m *RequestMemory) acquire(r *Reservation, bytes int) error {
	m.mu.Lock()
	if m.fits(r, bytes) {
		m.add(r, bytes)
		m.mu.Unlock()
		return nil
	}
	w := waiter{r, bytes, make(chan error, 1)}
	m.waiting = append(m.waiting, w)
	m.grant()
	m.mu.Unlock()

	select {
	case err := <-w.answer:
		return err
	case <-r.ctx.Done():
	case <-time.After(waitFor):
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.refuse(r)
	m.grant()
	return <-w.answer
}

func (m *RequestMemory) release(r *Reservation, bytes int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.inFlight -= bytes
	r.bytes -= bytes
	m.grant()
}

// fits is always true of a request that is alone. It, and the methods below, are called with the lock held.
func (m *RequestMemory) fits(r *Reservation, bytes int) bool {
	share := m.Limit() * 3 / 8
	if r.bytes+bytes > m.Limit()/64 {
		share = m.Limit() / 4
	}
	return m.inFlight+bytes <= share || m.inFlight == r.bytes
}

func (m *RequestMemory) add(r *Reservation, bytes int) {
	m.inFlight += bytes
	r.bytes += bytes
	if r.reading == nil && r.abort != nil {
		r.began = time.Now()
		r.reading = m.reading.PushBack(r)
	}
}

// grant gives memory to every waiter that can have it now. For the others it looks for a request that has stalled.
func (m *RequestMemory) grant() {
	admit := func(i int) {
		w := m.waiting[i]
		m.waiting = slices.Delete(m.waiting, i, i+1)
		m.add(w.Reservation, w.wants)
		w.answer <- nil
	}
	for i, w := range slices.Backward(m.waiting) {
		// A request that is under way goes on as soon as it can, since it holds memory meanwhile.
		if (i == len(m.waiting)-1 || w.bytes > 0) && m.fits(w.Reservation, w.wants) {
			admit(i)
		}
	}
	if i := m.firstOfDeadlock(); i >= 0 {
		admit(i)
	}
	if len(m.waiting) > 0 {
		m.abortStalled(m.waiting[len(m.waiting)-1].Reservation)
	}
}

// firstOfDeadlock returns the oldest waiter that holds memory, if waiters hold all the memory in flight. Otherwise it returns -1.
func (m *RequestMemory) firstOfDeadlock() int {
	held := 0
	for _, w := range m.waiting {
		held += w.bytes
	}
	if held != m.inFlight {
		return -1
	}
	return slices.IndexFunc(m.waiting, func(w waiter) bool { return w.bytes > 0 })
}

// abortStalled aborts the oldest request that has stalled, other than the one that needs its memory, and sets the time to look again.
func (m *RequestMemory) abortStalled(needy *Reservation) {
	next, patience := stallAfter, oldestStallsAfter
	for e := m.reading.Front(); e != nil; e = e.Next() {
		r := e.Value.(*Reservation)
		var left time.Duration
		if progress := r.progress.Load(); progress != nil {
			left = stallAfter - time.Since(*progress)
		} else {
			left = patience - time.Since(r.began)
			patience = stallAfter
		}
		if r == needy {
			continue
		}
		if left <= 0 {
			r.aborted = true
			r.abort()
			m.stopWatching(r)
			m.refuse(r)
			break // when it has given its memory back, grant sees whether that was enough
		}
		next = min(next, left)
	}
	if m.nextStall != nil {
		m.nextStall.Stop()
	}
	m.nextStall = time.AfterFunc(next, func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.grant()
	})
}

// refuse ends r's wait, if it has had no answer yet.
func (m *RequestMemory) refuse(r *Reservation) {
	i := slices.IndexFunc(m.waiting, func(w waiter) bool { return w.Reservation == r })
	if i < 0 {
		return
	}
	why := ErrBusy
	if errors.Is(context.Cause(r.ctx), ErrTooLate) {
		why = ErrTooLate
	}
	m.waiting[i].answer <- why
	m.waiting = slices.Delete(m.waiting, i, i+1)
}

func (m *RequestMemory) stopWatching(r *Reservation) {
	if r.reading != nil {
		m.reading.Remove(r.reading)
	}
	r.reading = nil
	r.abort = nil
}

// Refuse counts the request as refused before its spans were known, if err is not nil, and returns err.
func (r *Reservation) Refuse(err error) error {
	if err != nil && !r.refused {
		r.refused = true
		r.memory.refusals.note(err, 0)
	}
	return err
}

// Progress says that a fair part of the request has just been read.
func (r *Reservation) Progress() { r.progress.Store(new(time.Now())) }

// Grow reserves more. It may wait a little for other requests, but not for the window.
func (r *Reservation) Grow(bytes int) error {
	m := r.memory
	if bytes == 0 {
		return nil
	}
	if r.bytes+bytes > m.account.InputLimit() {
		return r.Refuse(m.tooLarge(fmt.Sprintf("reading it takes over %d bytes", r.bytes+bytes)))
	}
	if err := m.acquire(r, bytes); err != nil {
		return r.Refuse(err)
	}
	try := func() error {
		if m.account.Reserve(bytes) {
			return nil
		}
		return intake.ErrFull
	}
	var err error
	if r.bytes > m.Limit()*3/8 {
		// No spans are hurried out of the window for a request that is past the whole share, and may yet be refused for its size.
		err = try()
	} else {
		err = m.makeRoom(try)
	}
	if err != nil {
		m.release(r, bytes)
	}
	return r.Refuse(err)
}

// EndReading says that the request can no longer be aborted. It returns ErrBusy if it has been.
func (r *Reservation) EndReading() error {
	r.memory.mu.Lock()
	defer r.memory.mu.Unlock()
	r.memory.stopWatching(r)
	if r.aborted {
		return r.Refuse(ErrBusy)
	}
	return nil
}

// Shrink gives some bytes back.
func (r *Reservation) Shrink(bytes int) {
	if bytes > 0 {
		r.memory.account.Release(bytes)
		r.memory.release(r, bytes)
	}
}

// Close gives them all back.
func (r *Reservation) Close() {
	_ = r.EndReading() // the caller has asked already, if it matters
	r.Shrink(r.bytes)
}
