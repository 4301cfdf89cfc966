package job

import (
	"cmp"
	"errors"
	"slices"
	"sync"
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

// Components lists the components of this collector that take part in its job. They register in
// their Start, which the Collector calls before the job's own. It is safe for concurrent use.
type Components struct {
	// unfinished counts the receiver and the processors that have yet to call Job.Finish.
	unfinished atomic.Int64

	mu        sync.Mutex
	listeners []Listener
	reporter  Listener
	// channels has one entry for each processor, sorted by name.
	channels []wire.Channel
	accounts map[string]*MemoryAccount
	// checksumOnly lists the processors whose spans go to a checksum exporter and nowhere else.
	checksumOnly []string
	streams      int
}

// AddReceiver registers the receiver, which must call Job.Claim and Job.Finish.
func (c *Components) AddReceiver() { c.unfinished.Add(1) }

// AddProcessor registers a processor, which must call Job.Finish.
func (c *Components) AddProcessor(channel wire.Channel, l Listener) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.unfinished.Add(1)
	c.listeners = append(c.listeners, l)
	c.channels = append(c.channels, channel)
	slices.SortFunc(c.channels, func(a, b wire.Channel) int { return cmp.Compare(a.Name, b.Name) })
}

// AddReporter registers the checksum exporter, which must notify the job once it has delivered the report.
func (c *Components) AddReporter(l Listener) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.reporter != nil {
		return errors.New("a collector can have only one checksum exporter")
	}
	c.reporter = l
	c.listeners = append(c.listeners, l)
	return nil
}

// Account returns the account that a processor shares with a checksum exporter in the same collector. The first to ask sets the limit.
func (c *Components) Account(processor string, limit int) *MemoryAccount {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.accounts[processor] == nil {
		c.accounts[processor] = NewMemoryAccount(limit)
	}
	return c.accounts[processor]
}

// SetChecksumOnly names the processors whose spans nothing sees or counts but a checksum exporter.
func (c *Components) SetChecksumOnly(processors []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.checksumOnly = processors
}

// IsChecksumOnly reports whether SetChecksumOnly has named a processor.
func (c *Components) IsChecksumOnly(processor string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Contains(c.checksumOnly, processor)
}

// Processors describes the processors that have registered. They all start before their receiver.
func (c *Components) Processors() []wire.Channel {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.channels)
}

// Streams is how many streams this member has claimed.
func (c *Components) Streams() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.streams
}

func (c *Components) claim(streams []wire.Stream) *wire.Claim {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.streams = len(streams)
	return &wire.Claim{Streams: streams, Channels: c.channels}
}

func (c *Components) hasReporter() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.reporter != nil
}

func (c *Components) allListeners() []Listener {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.listeners
}
