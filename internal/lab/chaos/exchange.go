package chaos

import (
	"context"
	"strings"

	toxiproxy "github.com/Shopify/toxiproxy/v2"
	"github.com/rs/zerolog"

	"github.com/tailbatch/tailbatch/internal/lab/testbed"
)

// These scenarios do things to the exchange.

func killLeader(r *rig) {
	r.begin(3)
	r.do(func(ctx context.Context) error {
		leader, err := r.cluster.Leader(ctx)
		if err == nil {
			r.cluster.Servers[leader].Kill()
		}
		return err
	})
	r.pause(2 * window)
	r.endConfirmed()
}

// endConfirmed also checks that the exchange came back before any node gave up on it.
func (r *rig) endConfirmed() {
	r.endWhole()
	r.check(r.sum(r.live, "hurried_spans") == 0, "spans left without the full wait")
}

func restartNATS(r *rig) {
	r.begin(3)
	r.do(func(context.Context) error {
		for _, server := range r.cluster.Servers {
			server.Kill()
		}
		return nil
	})
	r.pause(window + window/2)
	r.check(r.sum(r.live, "exchange_up") == 0, "the outage is not in the metrics")
	for i := range 3 {
		r.do(func(ctx context.Context) error { return r.cluster.Start(ctx, i) })
	}
	r.endConfirmed()
}

// The first node takes the log with it.
func restartEmbedded(r *rig) {
	r.do(func(ctx context.Context) error { return r.Embedded(ctx, 3, r.spec()) })
	r.live = r.Nodes
	r.startTraffic()
	r.on(0, (*testbed.Node).Stop)
	r.pause(window + window/2)
	r.on(0, (*testbed.Node).Start)
	r.endConfirmed()
}

// One node's packets to and from NATS vanish for two windows, while it goes on taking spans.
func partition(r *rig) {
	r.startNATS()
	var proxy *toxiproxy.Proxy
	r.do(func(context.Context) error {
		proxy = toxiproxy.NewProxy(toxiproxy.NewServer(toxiproxy.NewMetricsContainer(nil), zerolog.Nop()), "nats", "127.0.0.1:0", r.cluster.Addresses[0])
		return proxy.Start()
	})
	if r.err != nil {
		return
	}
	defer proxy.Stop()
	r.add(r.spec(), proxy.Listen)
	r.add(r.spec())
	r.add(r.spec())
	r.startTraffic()
	directions := []string{"upstream", "downstream"}
	for _, direction := range directions {
		r.do(func(context.Context) error {
			_, err := proxy.Toxics.AddToxicJson(strings.NewReader(`{"type": "timeout", "name": "` + direction + `", "stream": "` + direction + `"}`))
			return err
		})
	}
	lag := r.peak(2*window, "exchange_lag")
	r.expect(lag > window.Seconds(), "the lag reached %.1f s", lag)
	for _, direction := range directions {
		r.do(func(ctx context.Context) error { return proxy.Toxics.RemoveToxic(ctx, direction) })
	}
	r.endConfirmed()
}

func credentials(r *rig) {
	r.begin(2)
	r.add(r.spec("extensions::coordinator::auth::token: wrong"))
	r.add(r.spec(`extensions::coordinator::auth::token: ""`))
	if r.err != nil {
		return
	}
	outsiders := r.live[2:]
	r.live = r.live[:2]
	r.endWhole()
	read, peers := r.sum(outsiders, "exchange_bytes", "direction=received"), r.sum(r.live, "peers")
	r.expect(read == 0 && peers == 2, "the outsiders read %.0f bytes, and %.0f of them were heard", read, (peers-2)/2)
	for _, n := range outsiders {
		r.check(strings.Contains(strings.ToLower(n.Stderr()), "authorization violation"), "an outsider's log does not say why")
	}
}
