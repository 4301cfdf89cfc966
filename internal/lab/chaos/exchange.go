package chaos

import (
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
