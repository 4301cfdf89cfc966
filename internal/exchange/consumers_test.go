package exchange_test

import (
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// beforeTheServerWould is less than the time after which a server removes an idle consumer.
const beforeTheServerWould = 4 * time.Second

func awaitConsumers(t *testing.T, admin jetstream.JetStream, want int, within time.Duration) {
	t.Helper()
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		stream, err := admin.Stream(t.Context(), streamName)
		require.NoError(c, err)
		require.Equal(c, want, stream.CachedInfo().State.Consumers)
	}, within, 5*poll)
}

func TestNodeThatClosesRemovesItsConsumer(t *testing.T) {
	t.Parallel()
	s := serve(t, withJetStream)
	admin, m := s.admin(), s.join()
	m.requireEcho([]string{"here"})
	awaitConsumers(t, admin, 1, patience)
	m.leave()
	awaitConsumers(t, admin, 0, beforeTheServerWould)
}

func TestNodeThatReconnectsRemovesItsOldConsumers(t *testing.T) {
	t.Parallel()
	s, link := serve(t, withJetStream), new(cable)
	admin, m := s.admin(), s.join(with(nats.SetCustomDialer(link)))
	m.requireEcho([]string{"before"})
	link.unplug()
	m.awaitErr("unplugged")
	link.plug()
	m.requireEcho([]string{"after"})
	stream, err := admin.Stream(t.Context(), streamName)
	require.NoError(t, err)
	require.LessOrEqual(t, stream.CachedInfo().State.Consumers, 1)
}

func TestServerRemovesTheConsumerOfANodeThatVanished(t *testing.T) {
	t.Parallel()
	s, link := serve(t, withJetStream), new(cable)
	admin, m := s.admin(), s.join(with(nats.SetCustomDialer(link)))
	m.requireEcho([]string{"here"})
	link.unplug()
	awaitConsumers(t, admin, 1, patience)
	awaitConsumers(t, admin, 0, 15*time.Second)
}
