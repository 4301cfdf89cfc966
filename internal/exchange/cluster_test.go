package exchange_test

import (
	"context"
	"fmt"
	"net"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/tailbatch/tailbatch/internal/exchange"
)

func replicas(n int) setting { return func(o *exchange.NATSOptions) { o.Replicas = n } }

// cluster is servers that have one config.
type cluster struct {
	t             *testing.T
	config, route string
	servers       []*configured
}

func newCluster(t *testing.T, servers int, account string) *cluster {
	// A server of a JetStream cluster must have a route. The first one's leads to a port that says nothing.
	mute, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, mute.Close()) })
	c := &cluster{t: t, config: withJetStream + "max_payload: 16384\n" + withAdmin(account), route: mute.Addr().String()}
	c.add(servers)
	return c
}

// add starts more servers, and waits until all have met.
func (c *cluster) add(servers int) {
	for range servers {
		c.servers = append(c.servers, serve(c.t, fmt.Sprintf("server_name: s%d, cluster {name: c, listen: \"127.0.0.1:-1\", routes: [\"nats://%s\"]}\n%s", len(c.servers), c.route, c.config)))
		c.route = c.servers[0].ClusterAddr().String()
	}
	require.Eventually(c.t, func() bool {
		return slices.ContainsFunc(c.servers, func(s *configured) bool { return len(s.JetStreamClusterPeers()) == len(c.servers) })
	}, patience, poll)
}

// serveCluster starts three servers with the documented account, and a member on each.
func serveCluster(t *testing.T) (servers []*configured, members []*member) {
	servers = newCluster(t, 3, documentedAccount(t)).servers
	for _, s := range servers {
		members = append(members, s.join(asDocumented, replicas(3)))
	}
	return servers, members
}

func leaderOf(t *testing.T, servers []*configured) (leader int) {
	require.Eventually(t, func() bool {
		leader = slices.IndexFunc(servers, func(s *configured) bool { return s.JetStreamIsStreamLeader("TRACING", streamName) })
		return leader >= 0
	}, patience, poll)
	return leader
}

func TestClusterWithLeastPermissionsSurvivesTheLossOfItsLeader(t *testing.T) {
	t.Parallel()
	servers, members := serveCluster(t)
	var heard []<-chan string
	for i, m := range members {
		heard = append(heard, m.listen(uint64(i)))
	}
	talk := func(when string) {
		for i, m := range members {
			next := (i + 1) % len(members)
			m.requireEcho(numbered(fmt.Sprint(when, i), 20, 50_000), slices.Delete(slices.Clone(members), i, i+1)...)
			m.requireDirect(uint64(next), heard[next], when)
		}
	}
	talk("before")
	lost := leaderOf(t, servers)
	servers[lost].stop()
	talk("after")
	awaitConsumers(t, servers[(lost+1)%len(servers)].admin(asAdmin), len(members), patience)
	for _, m := range members {
		m.awaitErr("<nil>")
		require.Empty(t, m.logs.All())
		require.Equal(t, 16384, m.MaxMessage())
	}
}

func TestErrNamesAClusterWithoutRoom(t *testing.T) {
	t.Parallel()
	servers, members := serveCluster(t)
	members[0].requireEcho([]string{"ready"})
	// The account would have room for both streams if it were not charged for each replica.
	servers[0].join(with(asAdmin), named("second"), replicas(3)).awaitErr("is full: raise")
	servers[0].join(with(asAdmin), named("wide"), replicas(5), func(o *exchange.NATSOptions) { o.MaxBytes = 2 << 20 }).awaitErr("too few NATS servers")
}

// A leader that has lost its followers tells of the stream for some time, and acknowledges no write.
func TestLostQuorumIsNotTakenForASizeLimit(t *testing.T) {
	t.Parallel()
	servers, members := serveCluster(t)
	members[0].requireEcho([]string{"ready"})
	leader := leaderOf(t, servers)
	for i, s := range servers {
		if i != leader {
			members[i].leave()
			s.stop()
		}
	}
	m := members[leader]
	m.Publish(make([]byte, 10_000))
	ctx, cancel := context.WithTimeout(t.Context(), 9*time.Second) // four tries
	defer cancel()
	require.Error(t, m.Flush(ctx))
	require.Equal(t, 16384, m.MaxMessage())
}
