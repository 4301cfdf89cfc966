// Package sim runs fleets of real cores on a virtual clock, with a log and a backend of its own. Only tests import it.
package sim

import (
	"fmt"
	"time"

	"go.opentelemetry.io/collector/pdata/ptrace"
	"go.uber.org/zap"

	"github.com/tailbatch/tailbatch/internal/live/core"
	"github.com/tailbatch/tailbatch/internal/live/decide"
	"github.com/tailbatch/tailbatch/internal/live/members"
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
	// Backend answers each request. If it is nil, or returns nil, the spans have arrived.
	Backend func(*Node, Export) error
	// Exports are those that have arrived.
	Exports []Export
	// Repeats, if set, says whether the log takes a message twice.
	Repeats func() bool
	// Bytes and Messages count what was published.
	Bytes, Messages int

	epoch             uint64
	log               []entry
	members, requests uint64
}

// Export is one request to the backend.
type Export struct {
	ptrace.Traces
	Tenant string
}

type entry struct {
	data []byte
	at   time.Duration
}

// New returns n nodes that have met.
func New(n int, configure func(*core.Config)) *Fleet {
	f := &Fleet{epoch: 1}
	for range n {
		f.Join(configure)
	}
	f.Run(time.Second)
	return f
}

// Join starts another node. configure must set the policies. If it sets a Store, the node has storage that outlasts it.
func (f *Fleet) Join(configure func(*core.Config)) *Node {
	n := &Node{Name: fmt.Sprint("n", len(f.Nodes)), fleet: f, configure: configure}
	f.Nodes = append(f.Nodes, n)
	n.Start()
	return n
}

func (n *Node) newConfig() core.Config {
	c := core.Config{
		Config: decide.Config{Wait: Wait, TTL: 4 * Wait},
		Member: members.Config{Node: n.Name, Heartbeat: Wait / 10, Timeout: 4 * Wait},
		Name:   "tailbatch", MaxBytes: 1 << 30, Logger: zap.NewNop(),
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
	}
}

// LoseLog is NATS restarting empty.
func (f *Fleet) LoseLog() {
	f.epoch, f.log = f.epoch+1, nil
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

// Close frees every node.
func (f *Fleet) Close() {
	for _, n := range f.Nodes {
		n.Crash()
	}
}

func (f *Fleet) append(data []byte) {
	f.log, f.Bytes, f.Messages = append(f.log, entry{data, f.Now}), f.Bytes+len(data), f.Messages+1
	if f.Repeats != nil && f.Repeats() {
		f.log = append(f.log, entry{data, f.Now})
	}
}
