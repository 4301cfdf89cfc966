package exchange_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/tailbatch/tailbatch/internal/exchange"
)

// serveHub starts a server with JetStream in the domain "hub". It and its leaf nodes wait long for each other's greeting:
// on a busy machine a second try can look like a loop, after which a leaf node stays away for 30 s.
func serveHub(t *testing.T, config string) *configured {
	return serve(t, "server_name: hub, jetstream {store_dir: STORE, domain: hub}, leafnodes {listen: \"127.0.0.1:-1\", authorization {timeout: 60}}\n"+config)
}

// serveLeaf starts a leaf node of hub, which waits for reconnect after the hub has hung up.
func (s *configured) serveLeaf(reconnect, config string) *configured {
	state, err := s.Varz(nil)
	require.NoError(s.t, err)
	leaf := serve(s.t, fmt.Sprintf("server_name: leaf, leafnodes {reconnect: %q, remotes: [{url: \"nats://127.0.0.1:%d\", first_info_timeout: \"1m\"}]}\n%s", reconnect, state.LeafNode.Port, config))
	require.Eventually(s.t, func() bool { return leaf.NumLeafNodes() == 1 }, patience, poll)
	return leaf
}

func TestLeafNodeUsesTheHubsDomain(t *testing.T) {
	t.Parallel()
	for name, config := range map[string]string{"without JetStream": "", "with its own": "jetstream {store_dir: STORE, domain: edge}"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			hub := serveHub(t, "")
			far := hub.serveLeaf("1s", config).join(inDomain("hub"))
			far.say("first")
			_, err := hub.admin().Stream(t.Context(), streamName)
			require.NoError(t, err)
			near := hub.join()
			far.requireEcho([]string{"first"}, near)
			near.requireEcho([]string{"second"}, far)
			far.requireDirect(1, near.listen(1), "up")
			near.requireDirect(2, far.listen(2), "down")
		})
	}
}

func TestErrNamesAWrongDomain(t *testing.T) {
	t.Parallel()
	leaf := serveHub(t, "").serveLeaf("1s", "")
	leaf.join(inDomain("hbu")).awaitErr("check domain")
	leaf.join().awaitErr("domain")
}

func TestLeastPermissionsWithADomain(t *testing.T) {
	t.Parallel()
	t.Run("on the leaf node", func(t *testing.T) {
		t.Parallel()
		account := strings.ReplaceAll(documentedAccount(t), "$JS.API", "$JS.hub.API")
		users := account[strings.Index(account, "users:"):strings.LastIndex(account, "]")] + "]"
		m := serveHub(t, "").serveLeaf("1s", "authorization {"+users+"}").join(asDocumented, inDomain("hub"))
		m.requireEcho([]string{"allowed"})
	})
	t.Run("on the hub", func(t *testing.T) {
		t.Parallel()
		serveHub(t, documentedAccount(t)).join(asDocumented, inDomain("hub")).requireEcho([]string{"allowed"})
	})
}

func TestWriterLearnsThatTheHubTakesLess(t *testing.T) {
	t.Parallel()
	// The longer wait outlasts that for a write's acknowledgement.
	for _, reconnect := range []string{"1s", "3s"} {
		t.Run(reconnect, func(t *testing.T) {
			t.Parallel()
			hub := serveHub(t, "max_payload: 16384")
			far, near := hub.serveLeaf(reconnect, "").join(inDomain("hub")), hub.join()
			far.requireEcho(numbered("a", 10_000, 500_000, 10), near)
			far.awaitWarning("log::max_message_size")
			require.Equal(t, 10_000, far.MaxMessage(), "the most that has passed")
			far.requireDirect(1, near.listen(1), numbered("direct", 100_000)[0])
		})
	}
}

func TestMaxMessageSizeGetsPastASmallerLeafNode(t *testing.T) {
	t.Parallel()
	hub := serveHub(t, "")
	far := hub.serveLeaf("1h", "max_payload: 4096").join(inDomain("hub"))
	near := hub.join(func(o *exchange.NATSOptions) { o.MaxMessage = 4096 })
	near.requireEcho(numbered("a", 100_000), far)
	near.requireDirect(1, far.listen(1), numbered("direct", 100_000)[0])
}

func TestErrLastsWhileALeafNodeRefusesAnEntry(t *testing.T) {
	t.Parallel()
	hub := serveHub(t, "")
	hub.join().say(numbered("a", 100_000)...)
	far := hub.serveLeaf("1s", "max_payload: 4096").join(inDomain("hub"))
	far.awaitErr("the log fell silent")
	require.Never(t, func() bool { return far.Err() == nil }, 4*time.Second, poll, "not even on its next consumer")

	stream, err := hub.admin().Stream(t.Context(), streamName)
	require.NoError(t, err)
	require.NoError(t, stream.Purge(t.Context()))
	far.requireEcho([]string{"small"})
	far.awaitErr("<nil>")
}

// JetStream's replies are not cut to max_payload, and a leaf node hangs up on one that is longer.
func TestLookingForOtherFleetsKeepsTheLeafConnected(t *testing.T) {
	t.Parallel()
	hub := serveHub(t, "max_payload: 16384")
	admin := hub.admin()
	for i := range 50 {
		name := fmt.Sprint("job-", i)
		_, err := admin.CreateStream(t.Context(), jetstream.StreamConfig{Name: "tailbatch-" + name, Subjects: []string{"tailbatch." + name}, Storage: jetstream.MemoryStorage})
		require.NoError(t, err)
	}
	hub.join(named("fleet-prodution"))
	m := hub.serveLeaf("1h", "max_payload: 16384").join(inDomain("hub"))
	m.awaitWarning(nearlyOurName)
	m.requireEcho([]string{"still connected"})
}
