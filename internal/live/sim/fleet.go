// Package sim runs fleets of real nodes on a virtual clock, with a log and a backend of its own. Tests and tracelab whatif use it.
package sim

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"go.opentelemetry.io/collector/pdata/plog"
	"go.opentelemetry.io/collector/pdata/ptrace"
	"go.uber.org/zap"

	"github.com/tailbatch/tailbatch/internal/live/core"
	"github.com/tailbatch/tailbatch/internal/live/decide"
	"github.com/tailbatch/tailbatch/internal/live/journal"
	"github.com/tailbatch/tailbatch/internal/live/peers"
	"github.com/tailbatch/tailbatch/internal/wire"
)

const (
	// Tick is one step.
	Tick = 100 * time.Millisecond
	// Wait is a node's decision_wait, unless its config says otherwise.
	Wait = 5 * time.Second
)

// Fleet is nodes, the log between them, and the time. Every message goes through its bytes.
type Fleet struct {
	Now   time.Duration
	Nodes []*Node
	// Backend answers each request. If it is nil, or returns nil, the spans have arrived. For a partial success, it removes those that have not.
	Backend func(*Node, Export) error
	// LogBackend takes kept log records, unless it returns an error. It must be set if there are any.
	LogBackend func(tenant string, ld plog.Logs) error
	// Exports are those that have arrived.
	Exports []Export
	// Repeats, if set, says whether the log takes a message twice.
	Repeats func() bool
	// Loses, if set, says whether a message to one member is lost.
	Loses func() bool
	// MaxMessage is the server's limit, or 0.
	MaxMessage int
	// Decoded gives every request as the stock receiver would. Otherwise every other one comes as from otlp_raw.
	Decoded bool
	// Disks, if set, gives the journal another disk than the node's own.
	Disks func(*Node) journal.Disk
	// Ending, if set, is shown a node whose run has ended, before its window is saved or freed.
	Ending func(*Node)
	// Published is what went to the log, and Sent what went to one member.
	Published, Sent Traffic

	epoch uint64
	// log follows the entries that are forgotten.
	log       []entry
	forgotten int
	// mail has the messages on their way to each member.
	mail              map[uint64][][]byte
	members, requests uint64
}

// Traffic counts messages.
type Traffic struct{ Bytes, Messages int }

func (t *Traffic) add(data []byte) { t.Bytes, t.Messages = t.Bytes+len(data), t.Messages+1 }

// Export is one request to the backend.
type Export struct {
	ptrace.Traces
	Tenant string
	// Sent is when the node began the request.
	Sent time.Duration
}

type entry struct {
	data []byte
	at   time.Duration
}

// New returns n nodes that have met.
func New(n int, configure func(*core.Config)) *Fleet {
	f := &Fleet{epoch: 1, mail: map[uint64][][]byte{}}
	for range n {
		f.Join(configure)
	}
	f.Run(time.Second)
	return f
}

// Join starts another node. configure must set the policies. If it sets DiskBytes, the node has a journal.
func (f *Fleet) Join(configure func(*core.Config)) *Node {
	n := &Node{Name: fmt.Sprint("n", len(f.Nodes)), fleet: f, configure: configure}
	f.Nodes = append(f.Nodes, n)
	n.Start()
	return n
}

func (n *Node) newConfig() core.Config {
	c := core.Config{
		Config: decide.Config{Wait: Wait, TTL: 4 * Wait},
		Member: peers.FleetConfig{Node: n.Name, Heartbeat: Wait / 10, Timeout: 4 * Wait, Features: wire.AllFeatures},
		Name:   "tailbatch", MaxBytes: 1 << 30, MaxServices: 100, Logger: zap.NewNop(), Started: time.Unix(1_800_000_000, 0).Add(n.fleet.Now + n.Skew),
	}
	n.configure(&c)
	return c
}

// Run lets time pass.
func (f *Fleet) Run(d time.Duration) {
	for end := f.Now + d; f.Now < end; {
		f.Now += Tick
		for _, n := range f.Nodes {
			n.step()
		}
		for _, n := range f.Nodes {
			n.read()
		}
		// Briefs, and then their receipts.
		for range 2 {
			mail := f.mail
			f.mail = map[uint64][][]byte{}
			for _, n := range f.Nodes {
				n.receive(mail[n.Fleet.ID])
			}
		}
	}
}

// LoseLog is NATS restarting empty.
func (f *Fleet) LoseLog() {
	f.epoch, f.log, f.forgotten = f.epoch+1, nil, 0
	for _, n := range f.Nodes {
		n.next = 0
	}
}

// TrimLog discards every entry but the last.
func (f *Fleet) TrimLog() {
	for i := range len(f.log) - 1 {
		f.log[i].data = nil
	}
}

// Forget lets go of the exports, and of the entries that every node has read, so that a long run needs no more memory than a short one.
func (f *Fleet) Forget() {
	read := len(f.log)
	for _, n := range f.Nodes {
		read = min(read, n.next)
	}
	for _, n := range f.Nodes {
		n.next -= read
	}
	f.Exports, f.log, f.forgotten = nil, slices.Delete(f.log, 0, read), f.forgotten+read
}

// Close frees every node.
func (f *Fleet) Close() {
	for _, n := range f.Nodes {
		n.Crash()
	}
}

// publish appends a message to the log.
func (f *Fleet) publish(message []byte) {
	for _, data := range wire.Split(message, f.maxMessage()) {
		f.Published.add(data)
		f.log = append(f.log, entry{data, f.Now})
		if f.Repeats != nil && f.Repeats() {
			f.log = append(f.log, entry{data, f.Now})
		}
	}
}

func (f *Fleet) maxMessage() int { return cmp.Or(f.MaxMessage, 1<<20) }
