// Package jobtest runs the members of a job in one process, for the tests of components.
package jobtest

import (
	"context"
	"io"
	"sync"
	"testing"
	"time"

	"go.opentelemetry.io/collector/component"

	"github.com/tailbatch/tailbatch/internal/exchange"
	"github.com/tailbatch/tailbatch/internal/job"
	"github.com/tailbatch/tailbatch/internal/wire"
)

// Patience is how long a test waits for what must happen. Only a failing test waits that long.
const Patience = time.Minute

// CoordinatorID is the id of the extension that owns a Member's job.
var CoordinatorID = component.MustNewID("coordinator")

// Exchange is a replayable log in memory.
type Exchange struct {
	streams int
	mu      sync.Mutex
	entries [][]byte
	logs    []exchange.Log
	// listeners has each member's way to hear direct messages, and sent counts those.
	listeners map[uint64]func([]byte)
	sent      int
}

// NewExchange returns the empty log of a job with that many streams.
func NewExchange(streams int) *Exchange {
	return &Exchange{streams: streams, listeners: map[uint64]func([]byte){}}
}

// Messages returns what the log holds.
func (e *Exchange) Messages() []wire.Message {
	e.mu.Lock()
	defer e.mu.Unlock()
	messages := make([]wire.Message, len(e.entries))
	for i, data := range e.entries {
		messages[i], _ = wire.Decode(data) // jobs write only what Encode gave
	}
	return messages
}

// Member is a host whose only extension owns a job.
type Member struct{ *job.Job }

// Join returns a member that has not started, and that leaves when the test ends.
func (e *Exchange) Join(t testing.TB, node string) Member {
	config := job.Config{ID: "test", Streams: e.streams, JoinTimeout: time.Hour, PeerTimeout: time.Hour}
	j := job.New(job.Options{Config: config, Node: node, Log: e.connect(), Console: io.Discard})
	t.Cleanup(func() {
		_ = j.Leave(context.Background()) // a test that cares has asked Outcome
		j.Log.Close()
	})
	return Member{j}
}

// GetExtensions implements component.Host.
func (m Member) GetExtensions() map[component.ID]component.Component {
	return map[component.ID]component.Component{CoordinatorID: &owner{job: m.Job}}
}

// Outcome waits for the job to end, and returns why it failed.
func (m Member) Outcome(t testing.TB) error {
	t.Helper()
	Await(t, m.Context().Done(), "the job's end")
	return m.Leave(context.Background())
}

// Await returns the next value from c, or fails the test.
func Await[T any](t testing.TB, c <-chan T, what string) (value T) {
	t.Helper()
	select {
	case value = <-c:
	case <-time.After(Patience):
		t.Fatalf("waited in vain for %s", what)
	}
	return value
}

type owner struct {
	component.StartFunc
	component.ShutdownFunc
	job *job.Job
}

func (o *owner) Job() *job.Job { return o.job }

// connection is one member's view of an Exchange: a local log that every member writes to.
type connection struct {
	exchange.Log
	shared *Exchange
}

func (c connection) Publish(data []byte) {
	c.shared.mu.Lock()
	defer c.shared.mu.Unlock()
	c.shared.entries = append(c.shared.entries, data)
	for _, log := range c.shared.logs {
		log.Publish(data)
	}
}

func (c connection) Listen(member uint64, hear func([]byte)) {
	c.shared.mu.Lock()
	defer c.shared.mu.Unlock()
	c.shared.listeners[member] = hear
}

// Send loses one message in three, and keeps the others in no order.
func (c connection) Send(member uint64, data []byte) {
	c.shared.mu.Lock()
	defer c.shared.mu.Unlock()
	c.shared.sent++
	if hear := c.shared.listeners[member]; hear != nil && c.shared.sent%3 != 0 {
		go hear(data)
	}
}

// connect returns a log that begins with the entries so far.
func (e *Exchange) connect() exchange.Log {
	e.mu.Lock()
	defer e.mu.Unlock()
	log := exchange.NewLocal()
	for _, data := range e.entries {
		log.Publish(data)
	}
	e.logs = append(e.logs, log)
	return connection{log, e}
}
