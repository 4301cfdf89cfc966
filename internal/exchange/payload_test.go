package exchange_test

import (
	"fmt"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"
)

func TestMessagesFitMaxPayload(t *testing.T) {
	t.Parallel()
	for _, limit := range []int{16384, 1024} {
		t.Run(fmt.Sprint(limit), func(t *testing.T) {
			t.Parallel()
			s := serve(t, fmt.Sprint(withJetStream, "max_payload: ", limit))
			a, b := s.join(), s.join()
			a.requireEcho(numbered("a", 10, 200_000, limit-1, limit, limit+1, 10), b)
			require.Equal(t, limit, a.MaxMessage())
			heard := b.listen(2)
			for _, text := range numbered("direct", limit, 200_000) {
				a.requireDirect(2, heard, text)
			}
			require.Empty(t, a.logs.All())
		})
	}
}

func TestFragmentsOfTwoWritersDoNotMix(t *testing.T) {
	t.Parallel()
	s := serve(t, withJetStream+"max_payload: 1024")
	a, b, texts := s.join(), s.join(), numbered("both", 100_000, 100_000)
	a.requireEcho([]string{"ready"}, b)
	a.Publish([]byte(texts[0]))
	b.Publish([]byte(texts[1]))
	require.ElementsMatch(t, texts, a.texts(2))
}

func TestMaxPayloadLoweredByAReload(t *testing.T) {
	t.Parallel()
	s := serve(t, withJetStream)
	writer, sender, reader := s.join(), s.join(), s.join()
	heard, heardByWriter := reader.listen(3), writer.listen(1)
	writer.requireEcho(numbered("before", 100_000), sender, reader)

	s.reload(withJetStream + "max_payload: 16384")
	sender.requireDirect(3, heard, numbered("direct", 100_000)[0])
	writer.requireEcho(numbered("after", 100_000, 10), sender, reader)
	require.Equal(t, 16384, writer.MaxMessage())
	sender.requireDirect(1, heardByWriter, "its new connection listens too")
}

func TestMessagesFitTheAccountsMaxPayload(t *testing.T) {
	t.Parallel()
	s := serve(t, withJetStream+"accounts {A {jetstream: enabled, limits {max_payload: 2048}, users: [{user: u, password: p}]}}")
	m := s.join(with(nats.UserInfo("u", "p")))
	m.requireEcho(numbered("a", 50_000))
	require.Equal(t, 2048, m.MaxMessage())
}

func TestMessagesFitTheStreamsMaxMsgSize(t *testing.T) {
	t.Parallel()
	s := serve(t, withJetStream)
	admin, config := s.admin(), jetstream.StreamConfig{Name: streamName, Subjects: []string{"tailbatch." + fleetName}, Storage: jetstream.MemoryStorage, MaxMsgSize: 8000}
	_, err := admin.CreateStream(t.Context(), config)
	require.NoError(t, err)
	m := s.join()
	m.requireEcho([]string{"ready"})
	require.Equal(t, 8000, m.MaxMessage())

	config.MaxMsgSize = 3000
	_, err = admin.UpdateStream(t.Context(), config)
	require.NoError(t, err)
	m.requireEcho(numbered("a", 50_000))
	require.LessOrEqual(t, m.MaxMessage(), 3000)
}
