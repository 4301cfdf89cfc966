package sim

import (
	"context"

	"github.com/tailbatch/tailbatch/internal/live/spool"
)

// driver is a node's core.Driver.
type driver struct{ node *Node }

func (d driver) MaxMessage() int { return d.node.fleet.maxMessage() }

// Publish queues the message while the node is cut off, as a real connection does. The queue ends with the run.
func (d driver) Publish(message []byte) {
	d.node.unpublished = append(d.node.unpublished, message)
	d.node.flush()
}

func (n *Node) flush() {
	if n.Cut {
		return
	}
	for _, message := range n.unpublished {
		n.fleet.publish(message)
	}
	n.unpublished = nil
}

func (d driver) Backlog() (bytes int) {
	for _, message := range d.node.unpublished {
		bytes += len(message)
	}
	return bytes
}

func (d driver) Send(member uint64, data []byte) {
	f := d.node.fleet
	f.Sent.add(data)
	if !d.node.Cut && len(data) <= f.maxMessage() && (f.Loses == nil || !f.Loses()) {
		f.mail[member] = append(f.mail[member], data)
	}
}

func (d driver) Collect() { d.node.collect() }

func (d driver) StopExports() { d.node.paused = true }

func (d driver) AbortExports() {
	n := d.node
	for _, a := range n.out {
		n.Exports.Done(n.now(), a.Request, context.Canceled)
	}
	n.out = nil
}

func (d driver) IsExporting() bool { return len(d.node.out) > 0 }

func (d driver) Go(task spool.Task) { d.node.tasks = append(d.node.tasks, task) }
