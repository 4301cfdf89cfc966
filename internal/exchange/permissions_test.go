package exchange_test

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"
)

var asDocumented = with(nats.UserInfo("tailbatch", "secret"))

// documentedAccount is the server config in the manual.
func documentedAccount(t *testing.T) string {
	page, err := os.ReadFile("../../docs/nats.md")
	require.NoError(t, err)
	block := regexp.MustCompile("(?s)```text\n(accounts .*?)```").FindSubmatch(page)
	require.NotNil(t, block)
	return strings.Replace(string(block[1]), "$NATS_PASSWORD", "secret", 1)
}

// grant is one line of the documented user's permissions.
type grant struct {
	// permission is as an error names it.
	permission string
	optional   bool
	// without is the account without this line.
	without string
}

func documentedGrants(t *testing.T) (grants []grant) {
	account := documentedAccount(t)
	for _, at := range regexp.MustCompile(`(?m)^ +("[^"]+")( # optional)?\n`).FindAllStringSubmatchIndex(account, -1) {
		verb := "publish"
		if at[0] > strings.Index(account, "subscribe:") {
			verb = "subscribe"
		}
		grants = append(grants, grant{verb + " to " + account[at[2]:at[3]], at[4] >= 0, account[:at[0]] + account[at[1]:]})
	}
	require.NotEmpty(t, grants)
	return grants
}

// withAdmin adds a user who may do anything in the documented account.
func withAdmin(account string) string {
	return strings.Replace(account, "users: [", "users: [{user: admin, password: secret}, ", 1)
}

var asAdmin = nats.UserInfo("admin", "secret")

func TestErrNamesEachRequiredPermissionUntilItIsGranted(t *testing.T) {
	t.Parallel()
	for _, g := range documentedGrants(t) {
		if g.optional {
			continue
		}
		t.Run(g.permission, func(t *testing.T) {
			t.Parallel()
			// Each request must also fit the least max_payload that the manual allows.
			const base = withJetStream + "max_payload: 1024\n"
			s, link := serve(t, base+withAdmin(g.without)), new(cable)
			m := s.join(asDocumented, with(nats.SetCustomDialer(link)))
			if strings.Contains(g.permission, "STREAM.UPDATE") {
				m.requireEcho([]string{"lost", "also lost"})
				link.unplug()
				s.loseMessages()
				link.plug()
			}
			m.Publish([]byte("waiting"))
			m.awaitErr("the NATS user lacks the permission to " + g.permission)

			s.reload(base + withAdmin(documentedAccount(t)))
			require.Equal(t, []string{"waiting"}, m.texts(1))
			m.awaitErr("<nil>")
		})
	}
}

// loseMessages leaves the stream as a cluster does whose servers all restart.
func (s *configured) loseMessages() {
	admin := s.admin(asAdmin)
	stream, err := admin.Stream(s.t.Context(), streamName)
	require.NoError(s.t, err)
	require.NoError(s.t, admin.DeleteStream(s.t.Context(), streamName))
	_, err = admin.CreateStream(s.t.Context(), stream.CachedInfo().Config)
	require.NoError(s.t, err)
}

func TestEachOptionalPermissionCostsOneWarning(t *testing.T) {
	t.Parallel()
	for _, g := range documentedGrants(t) {
		if !g.optional {
			continue
		}
		t.Run(g.permission, func(t *testing.T) {
			t.Parallel()
			s := serve(t, withJetStream+withAdmin(g.without))
			s.join(with(asAdmin), named("fleet-prodution"))
			m := s.join(asDocumented)
			m.listen(1)
			m.requireEcho([]string{"before"})
			m.Send(2, []byte("one"))
			m.Send(3, []byte("another"))
			// A consumer is deleted when the log has been silent.
			require.Equal(t, g.permission, m.awaitWarning("lacks a permission").ContextMap()["permission"])
			require.NotContains(t, fmt.Sprint(m.Err()), "permission")
			m.requireEcho([]string{"after"})
			require.Equal(t, 1, m.logs.FilterMessageSnippet("lacks a permission").Len())
		})
	}
}

func TestUserWithNoOptionalPermissionKeepsWorking(t *testing.T) {
	t.Parallel()
	s := serve(t, withJetStream+`authorization {users: [{user: tailbatch, password: secret, permissions {subscribe: "_INBOX.>", publish: [
		"tailbatch.fleet-production", "$JS.API.STREAM.INFO.*", "$JS.API.STREAM.CREATE.*", "$JS.API.STREAM.UPDATE.*",
		"$JS.API.CONSUMER.CREATE.>", "$JS.API.CONSUMER.MSG.NEXT.>"]}}]}`)
	a, b := s.join(asDocumented), s.join(asDocumented)
	a.listen(1)
	a.requireEcho([]string{"before"}, b)
	a.Send(2, []byte("denied"))
	for _, lost := range []string{"far more traffic", "cannot warn", "left for the server"} {
		a.awaitWarning(lost)
	}
	a.requireEcho([]string{"after"}, b)
	require.NotContains(t, fmt.Sprint(a.Err()), "permission")
	require.Equal(t, 3, a.logs.Len())
}
