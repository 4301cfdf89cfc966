// Package exchange is the ordered, replayable log that members talk through.
// It carries bytes, in fragments if need be, and knows nothing of what they mean.
package exchange

import (
	"context"
	"sync"
	"time"

	"github.com/tailbatch/tailbatch/internal/wire"
)

// Entry is one message of the log.
type Entry struct {
	// Place has a new epoch, and starts again at sequence 1, if the log was lost.
	Place wire.Place
	// Age is how long, by the log's own clock, the entry had been there when
	// this reader connected. It is zero for entries written since.
	Age  time.Duration
	Data []byte
	// Partial says that it is a fragment, and has no Data. The message comes with its last one.
	Partial bool
}

// Log is this process's connection to the exchange. It is safe for concurrent use.
type Log interface {
	// Publish queues data and returns at once. Messages reach the log in order,
	// and may be repeated there.
	Publish(data []byte)
	// MaxMessage is the most bytes that NATS takes, as of the last write. Publish and Send write a longer message in fragments.
	MaxMessage() int
	// Backlog is how many bytes are queued.
	Backlog() int
	// Flush waits until nothing is queued.
	Flush(ctx context.Context) error
	// Follow starts to pass every entry, from the oldest kept, to hear, one at a
	// time. It must be called at most once.
	Follow(hear func(Entry))
	// Listen starts to pass what is sent to a member to hear, which may be called once more after Close. It must be called at most once.
	Listen(member uint64, hear func([]byte))
	// Send is for one member alone, outside the log. It never waits, and the message may be lost.
	Send(member uint64, data []byte)
	// Err says why the log is out of reach, or is nil.
	Err() error
	// Close discards what is queued, and returns once hear is no longer called.
	Close()
}

// Connector is the extension that knows where the log is.
type Connector interface {
	// Node is this collector's name.
	Node() string
	// Connect returns a new connection, for the caller to close.
	Connect() (Log, error)
}

// outbox is the queue between Publish and whatever writes to the log.
type outbox struct {
	mu    sync.Mutex
	queue [][]byte
	bytes int
	// changed is closed and replaced when the queue stops or starts being empty.
	changed chan struct{}
}

func newOutbox() *outbox { return &outbox{changed: make(chan struct{})} }

func (o *outbox) signal() {
	close(o.changed)
	o.changed = make(chan struct{})
}

func (o *outbox) Publish(data []byte) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.bytes += len(data)
	o.queue = append(o.queue, data)
	if len(o.queue) == 1 {
		o.signal()
	}
}

func (o *outbox) Backlog() int {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.bytes
}

func (o *outbox) Flush(ctx context.Context) error {
	_, err := o.await(ctx, true)
	return err
}

// await returns the queue once it is empty, or once it is not.
func (o *outbox) await(ctx context.Context, empty bool) ([][]byte, error) {
	for ctx.Err() == nil {
		o.mu.Lock()
		queue, changed := o.queue, o.changed
		o.mu.Unlock()
		if (len(queue) == 0) == empty {
			return queue, nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
	return nil, ctx.Err()
}

// drain offers the oldest message to write until that returns true, then the next, until ctx ends.
func (o *outbox) drain(ctx context.Context, write func([]byte) bool) {
	for {
		queue, err := o.await(ctx, false)
		if err != nil {
			return
		}
		if !write(queue[0]) {
			continue
		}
		o.mu.Lock()
		o.bytes -= len(o.queue[0])
		o.queue[0] = nil
		o.queue = o.queue[1:]
		if len(o.queue) == 0 {
			o.signal()
		}
		o.mu.Unlock()
	}
}
