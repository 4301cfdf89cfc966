// Package testbed runs collectors, NATS servers and backends on loopback, sends them traffic, and measures them.
// A Fleet owns the processes and servers. A Rig adds a sender and a backend, for scripts such as scenarios and benchmarks.
package testbed

import (
	"context"
	"fmt"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/tailbatch/tailbatch/internal/lab/replay"
)

// Rig is what a script works with. Its methods end the script if they fail.
type Rig struct {
	// Ctx ends with the script, or earlier if its time runs out or its sender fails.
	Ctx   context.Context
	Fleet *Fleet

	cancel  context.CancelCauseFunc
	traffic atomic.Pointer[replay.Replay]
}

// Run gives a script a new rig, and stops all that it started once it ends. An error quotes the end of each node's log.
func Run(ctx context.Context, script func(*Rig)) error {
	fleet, err := NewFleet()
	if err != nil {
		return err
	}
	defer fleet.Close()
	r := &Rig{Fleet: fleet}
	r.Ctx, r.cancel = context.WithCancelCause(ctx)
	defer r.cancel(nil)
	err = Try(func() { script(r) })
	for _, n := range fleet.Nodes {
		if err != nil && n.Process != nil {
			err = fmt.Errorf("%w\n  node %s:%s", err, n.Name, quoteEnd(n.Stderr(), 6))
		}
	}
	return err
}

// Use chooses the traffic that is sent, and that the backend records.
func (r *Rig) Use(traffic *replay.Replay) { r.traffic.Store(traffic) }

// Traffic returns what Use was last given.
func (r *Rig) Traffic() *replay.Replay { return r.traffic.Load() }

// ServeBackend starts the backend on a port, or on any if that is zero. It returns the spec of a collector that exports to it.
func (r *Rig) ServeBackend(port int, collector string, decisionWait time.Duration) NodeSpec {
	server := Must(r.Fleet.Serve(port, http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) { r.Traffic().ServeHTTP(w, request) })))
	return NodeSpec{Command: []string{collector}, Env: []string{"BACKEND_URL=http://" + Loopback(server.Port), "DECISION_WAIT=" + decisionWait.String()}}
}

// SendTo aims the traffic at the nodes. One that is given twice gets twice as much.
func (r *Rig) SendTo(nodes ...*Node) {
	r.Traffic().Change(func(t *replay.Traffic) {
		t.Targets = URLs(nodes)
		if t.GRPC {
			for i, n := range nodes {
				t.Targets[i] = "http://" + n.GRPC
			}
		}
	})
}

// Play sends the traffic until stop is called, which waits for the end of the round.
func (r *Rig) Play() (stop func()) {
	stopped, played := make(chan struct{}), make(chan error, 1)
	go func() {
		err := r.Traffic().Play(r.Ctx, stopped)
		if err != nil {
			r.cancel(err)
		}
		played <- err
	}()
	return func() {
		close(stopped)
		Check(<-played)
	}
}

// Sleep lets time pass.
func (r *Rig) Sleep(d time.Duration) { Check(Sleep(r.Ctx, d)) }

// Sum adds up a metric of the nodes, as SumMetric does.
func (r *Rig) Sum(nodes []*Node, name string, labels ...string) float64 {
	return Must(SumMetric(r.Ctx, nodes, name, labels...))
}

// AwaitKept waits until the backend has every trace that it expects.
func (r *Rig) AwaitKept(ctx context.Context) error {
	return Until(ctx, "the kept traces", func() (bool, error) { return r.Traffic().Tally(nil).Complete(), nil })
}
