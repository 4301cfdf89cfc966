package exchange_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/tailbatch/tailbatch/internal/exchange"
)

func TestErrNamesWhatIsFull(t *testing.T) {
	t.Parallel()
	account := func(limits string) string {
		return withJetStream + "accounts {A {users: [{user: tailbatch, password: secret}], " + limits + "}}"
	}
	// In each case there is room for one member, and then for none with this name.
	for _, c := range []struct{ limits, name, want string }{
		{"jetstream {max_memory: 100MB}", "other", "is full: raise max_memory"},
		{"jetstream {max_streams: 1}", "other", "the NATS account is full: raise max_streams"},
		{"jetstream: enabled, limits {max_connections: 1}", fleetName, "the NATS account is full: raise its max_connections"},
	} {
		t.Run(c.limits, func(t *testing.T) {
			t.Parallel()
			s := serve(t, account(c.limits))
			s.join(asDocumented).requireEcho([]string{"room"})
			s.join(asDocumented, named(c.name)).awaitErr(c.want)
		})
	}
	t.Run("consumers", func(t *testing.T) {
		t.Parallel()
		s := serve(t, account("jetstream {max_consumers: 1}"))
		admin := s.admin(nats.UserInfo("tailbatch", "secret"))
		stream, err := admin.CreateStream(t.Context(), jetstream.StreamConfig{Name: streamName, Subjects: []string{"tailbatch." + fleetName}})
		require.NoError(t, err)
		_, err = stream.CreateConsumer(t.Context(), jetstream.ConsumerConfig{Durable: "taken"})
		require.NoError(t, err)
		m := s.join(asDocumented)
		m.awaitErr("the NATS account is full: each node needs a consumer, so raise max_consumers")
		require.NoError(t, stream.DeleteConsumer(t.Context(), "taken"))
		m.requireEcho([]string{"room"})
	})
	t.Run("subscriptions", func(t *testing.T) {
		t.Parallel()
		s := serve(t, account("jetstream: enabled, limits {max_subscriptions: 1}"))
		m := s.join(asDocumented)
		m.listen(1)
		m.awaitErr("the NATS account is full: raise its max_subscriptions")
		s.reload(account("jetstream: enabled, limits {max_subscriptions: 3}"))
		m.requireEcho([]string{"room"})
	})
}

func TestErrNamesAServerThatCannotHoldTheLog(t *testing.T) {
	t.Parallel()
	const user = "users: [{user: tailbatch, password: secret}]"
	for want, config := range map[string]string{
		"max_memory_store":                  "jetstream {store_dir: STORE, max_memory_store: 1MB}",
		"raise memory_max_stream_bytes":     withJetStream + "accounts {A {jetstream {memory_max_stream_bytes: 1MB}, " + user + "}}",
		"the NATS account has no JetStream": withJetStream + "accounts {A {" + user + "}}",
		"JetStream answers: enable it":      "",
		"max_payload is too small":          withJetStream + "max_payload: 128",
	} {
		t.Run(want, func(t *testing.T) {
			t.Parallel()
			serve(t, config).join(asDocumented).awaitErr(want)
		})
	}
}

func TestErrNamesAWriteThatKeepsFailing(t *testing.T) {
	t.Parallel()
	s := serve(t, withJetStream)
	stream, err := s.admin().CreateStream(t.Context(), jetstream.StreamConfig{
		Name: streamName, Subjects: []string{"tailbatch." + fleetName}, MaxMsgs: 1, Discard: jetstream.DiscardNew,
	})
	require.NoError(t, err)
	m := s.join()
	m.requireEcho([]string{"fits"})
	m.Publish([]byte("refused"))
	m.awaitErr("write to stream " + streamName)
	m.awaitErr("maximum messages exceeded")

	require.NoError(t, stream.Purge(t.Context()))
	require.Equal(t, []string{"refused"}, m.texts(1))
	m.awaitErr("<nil>")
}

func TestSecretInAURLIsNeverShown(t *testing.T) {
	t.Parallel()
	for credentials, config := range map[string]string{"user:hunter2": "authorization {user: user, password: right}", "hunter2": "authorization {token: right}"} {
		s, link := serve(t, withJetStream+config), new(cable)
		url := strings.Replace(s.ClientURL(), "//", "//"+credentials+"@", 1)
		m := s.join(with(nats.SetCustomDialer(link)), func(o *exchange.NATSOptions) { o.URLs = []string{url} })
		requireHidden := func(cause string) {
			require.Eventually(t, func() bool {
				shown := strings.ToLower(fmt.Sprint(m.Err(), m.logs.All()))
				return strings.Contains(shown, cause) && !strings.Contains(shown, "hunter2")
			}, patience, poll, cause)
		}
		requireHidden("authorization violation")
		link.unplug()
		requireHidden("unplugged")
	}
}

func TestSecretInAMalformedURLIsNeverShown(t *testing.T) {
	t.Parallel()
	for _, credentials := range []string{"user:hunter2 x", "user:hunter2%zz", "user:hunter2/x", "user:hunter2#x", "user:hunter2,x"} {
		_, err := exchange.NewNATS(exchange.NATSOptions{
			URLs: []string{"nats://" + credentials + "@place.invalid"}, Name: "log",
			Connect: []nats.Option{nats.SetCustomDialer(&cable{unplugged: true}), nats.SkipHostLookup()},
		})
		require.ErrorContains(t, err, "urls")
		require.NotContains(t, err.Error(), "hunter2")
	}
}
