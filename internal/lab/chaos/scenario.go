package chaos

import (
	"context"
	"fmt"
	"time"

	"github.com/tailbatch/tailbatch/internal/lab/replay"
	"github.com/tailbatch/tailbatch/internal/lab/testbed"
)

const (
	window     = 3 * time.Second
	spanRate   = 2000
	errorShare = 0.05
)

// scenario is one script's fleet and traffic, and what it has found.
type scenario struct {
	*testbed.Rig
	cfg     Config
	cluster *testbed.Cluster
	// spec is what every node's spec is made from. It is inMemory with the journal that a gateway has by default.
	spec, inMemory testbed.NodeSpec
	// live are the nodes that should be running.
	live        []*testbed.Node
	stopTraffic func()

	tally replay.Tally
	notes []string
}

func (s *scenario) run(ctx context.Context, script func(*scenario)) error {
	return testbed.Run(ctx, func(rig *testbed.Rig) {
		s.Rig = rig
		s.Use(testbed.Must(replay.New(replay.Generate(1), 1, replay.Traffic{SpansPerSecond: spanRate, ErrorShare: errorShare})))
		s.inMemory = s.ServeBackend(0, s.cfg.Collector, window).With("processors::tailbatch::peer_timeout: 30s")
		s.spec = s.inMemory.With("processors::tailbatch::recall: {}")
		script(s)
	})
}

// either chooses by the form of the run.
func either[T any](s *scenario, full, short T) T {
	if s.cfg.Short {
		return short
	}
	return full
}

// expect is testbed.Require with a text that the scenario's row shows even if it passes.
func (s *scenario) expect(holds bool, format string, args ...any) {
	s.notes = append(s.notes, fmt.Sprintf(format, args...))
	testbed.Require(holds, "not as expected: "+format, args...)
}

// useGateways makes the nodes gateways as they come, but for the baseline, which would keep traces that have no error.
func (s *scenario) useGateways() {
	s.spec = s.inMemory.WithEnv("BASELINE_PERCENT=0")
	s.spec.Base = "preset:gateway"
}

// begin starts the cluster, n nodes and the traffic.
func (s *scenario) begin(n int, config ...string) {
	s.startNATS()
	for range n {
		s.add(s.spec.With(config...))
	}
	s.startTraffic()
}

func (s *scenario) startNATS() { s.cluster = testbed.Must(s.Fleet.StartNATS(s.Ctx, s.cfg.NATS, 3)) }

// add starts a member of the cluster. It connects to the addresses, or to every server if none is given.
func (s *scenario) add(spec testbed.NodeSpec, addresses ...string) {
	if addresses == nil {
		addresses = s.cluster.Addresses
	}
	s.live = append(s.live, testbed.Must(s.Fleet.Add(s.Ctx, s.cluster.Member(spec, addresses...))))
}

// startTraffic returns once every window is full.
func (s *scenario) startTraffic() {
	testbed.Check(testbed.AwaitPeers(s.Ctx, s.live))
	s.SendTo(s.live...)
	s.stopTraffic = s.Play()
	s.Sleep(window + time.Second)
}

func (s *scenario) setRate(spansPerSecond float64) {
	s.Traffic().Change(func(t *replay.Traffic) { t.SpansPerSecond = spansPerSecond })
}

// restart stops a node, leaves it down for a while, and starts it again.
func (s *scenario) restart(n *testbed.Node, down time.Duration) {
	testbed.Check(n.Stop(s.Ctx))
	s.Sleep(down)
	testbed.Check(n.Start(s.Ctx))
}

// crash kills a node, and starts it again. It returns a time at which the node was dead.
func (s *scenario) crash(n *testbed.Node) (dead time.Time) {
	n.Kill()
	s.Sleep(time.Second)
	dead = time.Now()
	testbed.Check(n.Start(s.Ctx))
	return dead
}

// peak watches a metric for a while, and returns the greatest value that any live node had.
func (s *scenario) peak(d time.Duration, name string) (peak float64) {
	for end := time.Now().Add(d); time.Now().Before(end); s.Sleep(250 * time.Millisecond) {
		for i := range s.live {
			peak = max(peak, s.Sum(s.live[i:i+1], name))
		}
	}
	return peak
}

// end stops the traffic after another window, waits for the nodes to empty, and counts what was kept.
func (s *scenario) end() {
	s.Sleep(window + time.Second)
	s.stopTraffic()
	// This is done twice, since spans on their way from one queue to the next are in neither.
	for range 2 {
		testbed.Check(testbed.AwaitEmpty(s.Ctx, s.live))
		s.Sleep(250 * time.Millisecond)
	}
	s.tally = s.Traffic().Tally(nil)
	testbed.Require(s.tally.Whole > 0, "no trace was kept")
	testbed.Require(s.tally.Others+s.tally.Foreign == 0, "traces with no error were kept")
}

// endWhole is end, for a scenario in which nothing may be lost, refused or repeated.
func (s *scenario) endWhole() {
	s.end()
	testbed.Require(s.tally.Complete(), "traces are partial or lost")
	testbed.Require(s.tally.Duplicated == 0, "traces are duplicated")
	testbed.Require(s.Traffic().Refused.Load() == 0, "spans were refused")
}

// endUnhurried is endWhole, for a scenario in which no node may have stopped waiting for its peers.
func (s *scenario) endUnhurried() {
	s.endWhole()
	testbed.Require(s.Sum(s.live, "hurried_spans") == 0, "spans left without the full wait")
}
