package chaos

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/tailbatch/tailbatch/internal/lab/replay"
	"github.com/tailbatch/tailbatch/internal/lab/testbed"
)

const (
	window      = 3 * time.Second
	peerTimeout = 30 * time.Second
	spanRate    = 2000
	errorShare  = 0.05
)

// rig is one scenario's processes and traffic. After an error, its steps do nothing, so that a scenario reads as a script.
type rig struct {
	Config
	ctx context.Context
	err error

	*testbed.Fleet
	cluster *testbed.Cluster
	replay  *replay.Replay
	backend string
	// live are the nodes that should be running.
	live []*testbed.Node

	stop   chan struct{}
	played chan error
	tally  replay.Tally
	notes  []string
}

func (r *rig) play(scenario func(*rig)) error {
	var cancel context.CancelFunc
	r.ctx, cancel = context.WithCancel(r.ctx)
	defer cancel()
	var err error
	if r.replay, err = replay.New(replay.Generate(1), 1, replay.Traffic{SpansPerSecond: spanRate, ErrorShare: errorShare}); err != nil {
		return err
	}
	sink, err := testbed.Serve(0, r.replay)
	if err != nil {
		return err
	}
	defer sink.Close()
	if r.Fleet, err = testbed.NewFleet(); err != nil {
		return err
	}
	defer r.Close()
	r.backend = "http://" + testbed.Loopback(sink.Port)
	scenario(r)
	if r.err == nil || errors.Is(r.err, errSkipped) {
		return r.err
	}
	for _, n := range r.Nodes {
		if n.Process != nil {
			lines := strings.Split(strings.TrimSpace(n.Stderr()), "\n")
			r.err = fmt.Errorf("%w\n  node %s:\n    %s", r.err, n.Name, strings.Join(lines[max(len(lines)-6, 0):], "\n    "))
		}
	}
	return r.err
}

func (r *rig) do(step func(context.Context) error) {
	if r.err == nil {
		r.err = step(r.ctx)
	}
}

// expect fails the scenario unless holds. Either way, the text is shown.
func (r *rig) expect(holds bool, format string, args ...any) {
	text := fmt.Sprintf(format, args...)
	r.notes = append(r.notes, text)
	if r.err == nil && !holds {
		r.err = errors.New("not as expected: " + text)
	}
}

func (r *rig) pause(d time.Duration) {
	r.do(func(ctx context.Context) error { return testbed.Sleep(ctx, d) })
}

func either[T any](r *rig, full, short T) T {
	if r.Short {
		return short
	}
	return full
}

func (r *rig) spec(config ...string) testbed.NodeSpec {
	return testbed.NodeSpec{
		Command: []string{r.Collector},
		Env:     []string{"BACKEND_URL=" + r.backend, "DECISION_WAIT=" + window.String()},
		Config:  slices.Concat([]string{"processors::tailbatch::peer_timeout: " + peerTimeout.String()}, config),
	}
}

// begin starts the cluster, n nodes and the traffic.
func (r *rig) begin(n int, config ...string) {
	r.startNATS()
	for range n {
		r.add(r.spec(config...))
	}
	r.startTraffic()
}

func (r *rig) startNATS() {
	r.do(func(ctx context.Context) (err error) {
		r.cluster, err = r.StartNATS(ctx, r.NATS, 3)
		return err
	})
}

// add starts a member of the cluster, which it reaches at the addresses, if any are given.
func (r *rig) add(s testbed.NodeSpec, addresses ...string) {
	r.do(func(ctx context.Context) error {
		if addresses == nil {
			addresses = r.cluster.Addresses
		}
		n, err := r.Add(ctx, r.cluster.Member(s, addresses...))
		r.live = append(r.live, n)
		return err
	})
}

// startTraffic returns once every window is full.
func (r *rig) startTraffic() {
	r.meet()
	r.sendTo(r.live...)
	r.do(func(ctx context.Context) error {
		r.stop, r.played = make(chan struct{}), make(chan error, 1)
		go func() { r.played <- r.replay.Play(ctx, r.stop) }()
		return nil
	})
	r.pause(window + time.Second)
}

func (r *rig) meet() {
	r.do(func(ctx context.Context) error { return testbed.AwaitPeers(ctx, r.live) })
}

func (r *rig) sendTo(nodes ...*testbed.Node) {
	if r.err == nil {
		r.replay.Change(func(t *replay.Traffic) { t.Targets = testbed.URLs(nodes) })
	}
}

// on does a step with the ith live node.
func (r *rig) on(i int, step func(*testbed.Node, context.Context) error) {
	r.do(func(ctx context.Context) error { return step(r.live[i], ctx) })
}

func (r *rig) sum(nodes []*testbed.Node, name string, labels ...string) (sum float64) {
	r.do(func(ctx context.Context) (err error) {
		sum, err = testbed.SumMetric(ctx, nodes, name, labels...)
		return err
	})
	return sum
}

// peak is the greatest that any live node's metric gets for a while.
func (r *rig) peak(d time.Duration, name string) (peak float64) {
	for end := time.Now().Add(d); r.err == nil && time.Now().Before(end); r.pause(250 * time.Millisecond) {
		for i := range r.live {
			peak = max(peak, r.sum(r.live[i:i+1], name))
		}
	}
	return peak
}

// end stops the traffic after another window, and waits for the nodes to empty.
func (r *rig) end() {
	r.pause(window + time.Second)
	r.do(func(context.Context) error {
		close(r.stop)
		return <-r.played
	})
	// Twice, since spans on their way from one queue to the next are in neither.
	for range 2 {
		r.do(func(ctx context.Context) error { return testbed.AwaitEmpty(ctx, r.live) })
		r.pause(250 * time.Millisecond)
	}
	r.tally = r.replay.Tally(nil)
	r.check(r.tally.Whole > 0, "no trace was kept")
	r.check(r.tally.Others+r.tally.Foreign == 0, "traces with no error were kept")
}

func (r *rig) check(holds bool, otherwise string) {
	if r.err == nil && !holds {
		r.err = errors.New(otherwise)
	}
}

// endWhole is end, for a scenario in which nothing may be lost, refused or repeated.
func (r *rig) endWhole() {
	r.end()
	r.check(r.tally.Complete(), "traces are partial or lost")
	r.check(r.tally.Duplicated == 0, "traces are duplicated")
	r.check(r.replay.Refused.Load() == 0, "spans were refused")
}
