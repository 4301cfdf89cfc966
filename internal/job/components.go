package job

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync/atomic"

	"github.com/tailbatch/tailbatch/internal/job/line"
	"github.com/tailbatch/tailbatch/internal/wire"
)

// Plan is the whole job, once every stream has a reader.
type Plan struct {
	Streams []wire.Stream
	// Channels have the greatest MaxBytes of any reader.
	Channels []wire.Channel
	// OtherReaders are the members, but for this one, that read streams.
	OtherReaders []uint64
}

// Reporters describes the checksum exporters that take one channel's spans.
type Reporters struct {
	// Here is set if one is in this collector, and Elsewhere if one is in another.
	Here, Elsewhere bool
	// Strict is set if one of them would not report a trace as incomplete.
	Strict bool
}

// Listener follows the log. Its methods are called one at a time, and must not wait.
type Listener interface {
	// Begin is called once. Evidence may be heard before it.
	Begin(Plan)
	// Hear gets each message once, in the log's order.
	Hear(*wire.Message)
	// Checked is called once every member has named its wide traces. It is given the reporters of each channel, by its name.
	Checked(map[string]Reporters)
}

// Processor is a tailbatch processor. It must call Job.Checked, and then Job.Finish.
type Processor interface {
	Listener
	// HearDirectly gets evidence that came outside the log. It may be called beside the other methods.
	HearDirectly(*wire.Evidence)
	// Rereading waits until it is known what has to be read again.
	Rereading(context.Context) (Rereading, error)
}

// Rereading is what a second reading has to cover.
type Rereading struct {
	// Needed says that there is one. Every stream's end must then be delivered again, even if none of it is read.
	Needed bool
	// All asks for every run. Otherwise Runs lists them, by stream, in ascending order.
	All  bool
	Runs map[uint64][]int
}

// Reporter is the checksum exporter. It must call Job.Checked, and notify the job once it has delivered the report.
type Reporter interface {
	Listener
	// ConsumeBundles takes kept lines outside the pipeline, and keeps no part of them. Its metrics count them as so many spans.
	ConsumeBundles(ctx context.Context, bundles []line.Bundle, spans int) error
}

// Components lists the components of this collector that take part in its job. It needs no lock: they register
// in their Start, which the Collector calls one at a time, and all before the job's own.
type Components struct {
	// Processors describes the tailbatch processors, sorted by name. They all start before their receiver.
	Processors []wire.Channel

	// Reporter is nil unless this collector has one.
	Reporter Reporter

	listeners  []Listener
	processors []Processor
	accounts   map[string]*MemoryAccount
	// checksumOnly lists the processors whose spans go straight to a checksum exporter, and nowhere else.
	checksumOnly []string
	// unfinished counts the receiver and the processors that have yet to call Job.Finish, and streams those that Job.Claim took.
	unfinished, streams atomic.Int64
	// unchecked counts the processors and the reporter that have yet to call Job.Checked. reports is what the reporter said.
	unchecked atomic.Int64
	reports   atomic.Pointer[wire.Checked]
}

// AddReceiver registers the receiver, which must call Job.Claim and Job.Finish.
func (c *Components) AddReceiver() { c.unfinished.Add(1) }

// AddProcessor registers a processor.
func (c *Components) AddProcessor(channel wire.Channel, p Processor) {
	c.unfinished.Add(1)
	c.unchecked.Add(1)
	c.listeners = append(c.listeners, p)
	c.processors = append(c.processors, p)
	c.Processors = append(c.Processors, channel)
	slices.SortFunc(c.Processors, func(a, b wire.Channel) int { return cmp.Compare(a.Name, b.Name) })
}

// AddReporter registers the checksum exporter.
func (c *Components) AddReporter(r Reporter) error {
	if c.Reporter != nil {
		return errors.New("a collector can have only one checksum exporter")
	}
	c.Reporter = r
	c.unchecked.Add(1)
	c.listeners = append(c.listeners, r)
	return nil
}

// Rereading waits for every processor's, and joins them.
func (c *Components) Rereading(ctx context.Context) (Rereading, error) {
	all := Rereading{Runs: map[uint64][]int{}}
	for _, p := range c.processors {
		r, err := p.Rereading(ctx)
		if err != nil {
			return all, err
		}
		all.Needed = all.Needed || r.Needed
		all.All = all.All || r.All
		for stream, runs := range r.Runs {
			all.Runs[stream] = slices.Compact(slices.Sorted(slices.Values(append(all.Runs[stream], runs...))))
		}
	}
	return all, nil
}

// Account returns the account that a processor shares with a checksum exporter in the same collector. The first to ask
// sets the limit. Once the job has started, only a Listener may call it.
func (c *Components) Account(processor string, limit int) *MemoryAccount {
	if c.accounts[processor] == nil {
		c.accounts[processor] = NewMemoryAccount(limit)
	}
	return c.accounts[processor]
}

// SetChecksumOnly names the processors whose spans nothing sees but a checksum exporter.
func (c *Components) SetChecksumOnly(processors []string) { c.checksumOnly = processors }

// IsChecksumOnly reports whether SetChecksumOnly has named a processor.
func (c *Components) IsChecksumOnly(processor string) bool {
	return slices.Contains(c.checksumOnly, processor)
}

// Streams is how many streams this member has claimed. Any goroutine may call it.
func (c *Components) Streams() int { return int(c.streams.Load()) }
