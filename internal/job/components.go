package job

import (
	"cmp"
	"errors"
	"slices"
	"sync/atomic"

	"github.com/tailbatch/tailbatch/internal/wire"
)

// Plan is the whole job, once every stream has a reader.
type Plan struct {
	Streams []wire.Stream
	// Channels have the greatest MaxBytes of any reader.
	Channels []wire.Channel
}

// Listener follows the log. Its methods are called one at a time, and must not wait.
type Listener interface {
	// Begin is called once. Evidence may be heard before it.
	Begin(Plan)
	// Hear gets each message once, in the log's order.
	Hear(*wire.Message)
}

// Components lists the components of this collector that take part in its job. It needs no lock: they register
// in their Start, which the Collector calls one at a time, and all before the job's own.
type Components struct {
	// Processors describes the tailbatch processors, sorted by name. They all start before their receiver.
	Processors []wire.Channel

	listeners   []Listener
	hasReporter bool
	accounts    map[string]*MemoryAccount
	// checksumOnly lists the processors whose spans go to a checksum exporter and nowhere else.
	checksumOnly []string
	// unfinished counts the receiver and the processors that have yet to call Job.Finish, and streams those that Job.Claim took.
	unfinished, streams atomic.Int64
}

// AddReceiver registers the receiver, which must call Job.Claim and Job.Finish.
func (c *Components) AddReceiver() { c.unfinished.Add(1) }

// AddProcessor registers a processor, which must call Job.Finish.
func (c *Components) AddProcessor(channel wire.Channel, l Listener) {
	c.unfinished.Add(1)
	c.listeners = append(c.listeners, l)
	c.Processors = append(c.Processors, channel)
	slices.SortFunc(c.Processors, func(a, b wire.Channel) int { return cmp.Compare(a.Name, b.Name) })
}

// AddReporter registers the checksum exporter, which must notify the job once it has delivered the report.
func (c *Components) AddReporter(l Listener) error {
	if c.hasReporter {
		return errors.New("a collector can have only one checksum exporter")
	}
	c.hasReporter = true
	c.listeners = append(c.listeners, l)
	return nil
}

// Account returns the account that a processor shares with a checksum exporter in the same collector. The first to ask
// sets the limit. Once the job has started, only a Listener may call it.
func (c *Components) Account(processor string, limit int) *MemoryAccount {
	if c.accounts[processor] == nil {
		c.accounts[processor] = NewMemoryAccount(limit)
	}
	return c.accounts[processor]
}

// SetChecksumOnly names the processors whose spans nothing sees or counts but a checksum exporter.
func (c *Components) SetChecksumOnly(processors []string) { c.checksumOnly = processors }

// IsChecksumOnly reports whether SetChecksumOnly has named a processor.
func (c *Components) IsChecksumOnly(processor string) bool {
	return slices.Contains(c.checksumOnly, processor)
}

// Streams is how many streams this member has claimed. Any goroutine may call it.
func (c *Components) Streams() int { return int(c.streams.Load()) }
