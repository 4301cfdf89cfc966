package chaos

import (
	"fmt"
	"strings"

	"github.com/tailbatch/tailbatch/internal/lab/testbed"
)

// The faults of these scenarios are in the exchange.

func killLeader(s *scenario) {
	s.begin(3)
	s.cluster.Servers[testbed.Must(s.cluster.Leader(s.Ctx))].Kill()
	s.Sleep(2 * window)
	s.endUnhurried()
}

// The stream's leader is frozen, with its connections open, for two windows and until another leads. Then that one is shut down.
func stopLeader(s *scenario) {
	s.useGateways()
	s.begin(3)
	first, err := s.cluster.Leader(s.Ctx)
	testbed.Check(err)
	testbed.Check(s.cluster.Servers[first].Freeze())
	s.Sleep(2 * window)
	var second int
	testbed.Check(testbed.Until(s.Ctx, "another leader", func() (bool, error) {
		second, err = s.cluster.Leader(s.Ctx)
		return err == nil && second != first, nil
	}))
	testbed.Check(s.cluster.Servers[first].Thaw())
	s.Sleep(window)
	testbed.Check(s.cluster.Servers[second].Stop(s.Ctx))
	s.Sleep(window)
	s.endUnhurried()
	s.notes = append(s.notes, fmt.Sprintf("server %d was frozen, and then %d stopped", first, second))
}

func restartNATS(s *scenario) {
	s.begin(3)
	for _, server := range s.cluster.Servers {
		server.Kill()
	}
	s.Sleep(window + window/2)
	testbed.Require(s.Sum(s.live, "exchange_up") == 0, "the outage is not in the metrics")
	for i := range s.cluster.Servers {
		testbed.Check(s.cluster.Start(s.Ctx, i))
	}
	s.endUnhurried()
}

// The first node embeds NATS, so the log is lost when it stops.
func restartEmbedded(s *scenario) {
	testbed.Check(s.Fleet.Embedded(s.Ctx, 3, s.spec))
	s.live = s.Fleet.Nodes
	s.startTraffic()
	s.restart(s.live[0], window+window/2)
	s.endUnhurried()
}

// One node's packets to and from NATS vanish for two windows, while it goes on taking spans.
func partition(s *scenario) {
	s.startNATS()
	proxy := testbed.Must(s.Fleet.Proxy(s.cluster.Addresses[0]))
	s.add(s.spec, proxy.Address)
	s.add(s.spec)
	s.add(s.spec)
	s.startTraffic()
	proxy.Cut()
	lag := s.peak(2*window, "exchange_lag")
	s.expect(lag > window.Seconds(), "the lag reached %.1f s", lag)
	proxy.Restore()
	s.endUnhurried()
}

// NATS runs in a network namespace. The first gateway has a cable of its own to it, which is cut while its senders and its backend stay.
func cutCable(s *scenario) {
	island, err := s.Fleet.Island(s.Ctx)
	testbed.Require(err == nil, "%w: %w", errSkipped, err)
	own, shared := testbed.Must(island.Connect(s.Ctx)), testbed.Must(island.Connect(s.Ctx))
	s.cluster = testbed.Must(s.Fleet.StartNATSOn(s.Ctx, island, s.cfg.NATS, 3))
	s.useGateways()
	for _, cable := range []*testbed.Cable{own, shared, shared} {
		s.add(s.spec, s.cluster.Over(cable)...)
	}
	s.startTraffic()

	alone := s.live[:1]
	testbed.Check(own.Cut(s.Ctx))
	testbed.Check(testbed.AwaitMetric(s.Ctx, alone, 0, "exchange_up"))
	received, exported := s.Sum(alone, "spans", "outcome=received"), s.Sum(alone, "spans", "outcome=exported")
	s.Sleep(either(s, 4*window, window))
	received, exported = s.Sum(alone, "spans", "outcome=received")-received, s.Sum(alone, "spans", "outcome=exported")-exported
	s.expect(received > 0 && exported > 0 && s.Sum(alone, "exchange_up") == 0, "while cut off, it took %.0f spans and sent on %.0f", received, exported)
	testbed.Check(own.Mend(s.Ctx))
	s.endUnhurried()
}

func credentials(s *scenario) {
	s.begin(2)
	s.add(s.spec.With("extensions::coordinator::auth::token: wrong"))
	s.add(s.spec.With(`extensions::coordinator::auth::token: ""`))
	outsiders := s.live[2:]
	s.live = s.live[:2]
	s.endWhole()
	read, peers := s.Sum(outsiders, "exchange_bytes", "direction=received"), s.Sum(s.live, "peers")
	s.expect(read == 0 && peers == 2, "the outsiders read %.0f bytes, and %.0f of them were heard", read, (peers-2)/2)
	for _, n := range outsiders {
		testbed.Require(strings.Contains(strings.ToLower(n.Stderr()), "authorization violation"), "an outsider's log does not say why")
	}
}
