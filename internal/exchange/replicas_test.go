package exchange_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var unasked = replicas(0)

// awaitReplicas waits until the stream has that many, and each has caught up.
func (s *configured) awaitReplicas(want int) {
	s.t.Helper()
	admin := s.admin(asAdmin)
	require.EventuallyWithT(s.t, func(t *assert.CollectT) {
		ctx, cancel := context.WithTimeout(s.t.Context(), time.Second)
		defer cancel()
		stream, err := admin.Stream(ctx, streamName)
		require.NoError(t, err)
		info := stream.CachedInfo()
		require.Equal(t, want, info.Config.Replicas)
		require.Len(t, info.Cluster.Replicas, want-1)
		require.False(t, slices.ContainsFunc(info.Cluster.Replicas, func(p *jetstream.PeerInfo) bool { return !p.Current }))
	}, patience, 10*poll)
}

// createAsReleased makes the stream as 3ed6df7 did by default, and writes to it.
func (s *configured) createAsReleased(text string) {
	admin := s.admin(asAdmin)
	require.EventuallyWithT(s.t, func(t *assert.CollectT) {
		_, err := admin.CreateStream(s.t.Context(), jetstream.StreamConfig{
			Name: streamName, Subjects: []string{"tailbatch." + fleetName}, Storage: jetstream.MemoryStorage,
			Replicas: 1, MaxAge: time.Hour, MaxBytes: 64 << 20, Metadata: map[string]string{"tailbatch.epoch": "1f"},
		})
		require.NoError(t, err)
	}, patience, poll)
	_, err := admin.Publish(s.t.Context(), "tailbatch."+fleetName, []byte(text))
	require.NoError(s.t, err)
}

func TestUnaskedStreamIsCreatedWithThreeReplicas(t *testing.T) {
	t.Parallel()
	s := newCluster(t, 3, documentedAccount(t)).servers[0]
	m := s.join(asDocumented, unasked)
	m.requireEcho([]string{"ready"})
	s.awaitReplicas(3)
}

func TestStreamWithOneReplicaGrowsAndOutlastsItsServer(t *testing.T) {
	t.Parallel()
	for _, asked := range []int{0, 3} {
		t.Run(fmt.Sprint("asked for ", asked), func(t *testing.T) {
			t.Parallel()
			servers := newCluster(t, 3, documentedAccount(t)).servers
			servers[0].createAsReleased("old")
			first := leaderOf(t, servers)
			other := servers[(first+1)%3]
			a, b := other.join(asDocumented, replicas(asked)), other.join(asDocumented, replicas(asked))
			for _, m := range []*member{a, b} {
				require.Equal(t, []string{"old"}, m.texts(1))
			}
			a.requireEcho([]string{"during"}, b)
			other.awaitReplicas(3)

			servers[first].stop()
			a.requireEcho([]string{"after"}, b)
			require.Equal(t, []string{"old", "during", "after"}, other.join(asDocumented, replicas(asked)).texts(3))
		})
	}
}

func TestStreamGrowsWhenTheThirdServerComesUp(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 2, documentedAccount(t))
	m := c.servers[0].join(asDocumented, unasked)
	m.requireEcho([]string{"before"})
	assert.Contains(t, m.awaitWarning("has one replica").ContextMap()["error"], "too few NATS servers")
	asking := c.servers[1].join(asDocumented, replicas(3))
	asking.awaitWarning("NATS refuses")
	asking.awaitErr("<nil>")
	asking.leave()

	c.add(1)
	c.servers[0].awaitReplicas(3)
	m.requireEcho([]string{"after"})
	assert.Equal(t, 1, m.logs.FilterMessageSnippet("has one replica").Len())
}

func TestUnaskedStreamHasOneReplicaInAnAccountWithoutRoom(t *testing.T) {
	t.Parallel()
	s := newCluster(t, 3, strings.Replace(documentedAccount(t), "256MB", "100MB", 1)).servers[0]
	m := s.join(asDocumented, unasked)
	m.requireEcho([]string{"ready"})
	assert.Contains(t, m.awaitWarning("has one replica").ContextMap()["error"], "is full")
	s.awaitReplicas(1)
}

func TestOneServerIsWorthAWarningOnlyIfMoreWereAskedFor(t *testing.T) {
	t.Parallel()
	s := serve(t, withJetStream+withAdmin(documentedAccount(t)))
	m := s.join(asDocumented, unasked)
	m.requireEcho([]string{"ready"})
	asking := s.join(asDocumented, replicas(3))
	assert.Contains(t, asking.awaitWarning("NATS refuses").ContextMap()["error"], "not in a cluster")
	asking.awaitErr("<nil>")
	assert.Empty(t, m.logs.All())
}

func TestMembersThatAskForDifferentNumbersDoNotFight(t *testing.T) {
	t.Parallel()
	s := newCluster(t, 3, documentedAccount(t)).servers[0]
	three := s.join(asDocumented, replicas(3))
	three.requireEcho([]string{"first"})
	s.awaitReplicas(3)
	one := s.join(asDocumented, replicas(1))
	s.awaitReplicas(1)
	indifferent := s.join(asDocumented, unasked)
	three.awaitWarning("Another node has since asked")
	for _, m := range []*member{one, indifferent} {
		require.Equal(t, []string{"first"}, m.texts(1))
	}
	three.requireEcho([]string{"second"}, one, indifferent)
	s.awaitReplicas(1)

	two := s.join(asDocumented, replicas(2))
	one.awaitWarning("Another node has since asked")
	s.awaitReplicas(2)
	for m, changes := range map[*member]int{three: 0, one: 1, indifferent: 0, two: 1} {
		assert.Equal(t, changes, m.logs.FilterMessageSnippet("Changed the stream's replicas").Len())
	}
}

func TestMemberThatMayNotChangeTheReplicasSaysSoAndGoesOn(t *testing.T) {
	t.Parallel()
	grants := documentedGrants(t)
	update := grants[slices.IndexFunc(grants, func(g grant) bool { return strings.Contains(g.permission, "STREAM.UPDATE") })]
	s := newCluster(t, 3, update.without).servers[0]
	s.createAsReleased("old")
	m := s.join(asDocumented, unasked)
	assert.Equal(t, update.permission, m.awaitWarning("keeps the number of replicas").ContextMap()["permission"])
	require.Equal(t, []string{"old"}, m.texts(1))
	m.requireEcho([]string{"new"})
	require.NoError(t, m.Err())
	s.awaitReplicas(1)
}
