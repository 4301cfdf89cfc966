package exchange_test

import (
	"errors"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/tailbatch/tailbatch/internal/exchange"
)

const briefLease = 100 * time.Millisecond

func asJob(id string, lease time.Duration) setting {
	return func(o *exchange.NATSOptions) { o.Name, o.Lease = exchange.JobPrefix+id, lease }
}

func (s *configured) hasJob(js jetstream.JetStream, id string) bool {
	_, err := js.Stream(s.t.Context(), "tailbatch-job-"+id)
	return !errors.Is(err, jetstream.ErrStreamNotFound)
}

// abandon leaves a job's stream behind, and waits until its lease, if that is brief, has run out.
func (s *configured) abandon(js jetstream.JetStream, id string, lease time.Duration) {
	m := s.join(asJob(id, lease))
	m.requireEcho([]string{"old", "older"})
	m.leave()
	require.Eventually(s.t, func() bool {
		stream, err := js.Stream(s.t.Context(), "tailbatch-job-"+id)
		if err != nil {
			return false
		}
		info := stream.CachedInfo()
		return info.State.Consumers == 0 && info.TimeStamp.Sub(info.State.LastTime) > briefLease
	}, patience, poll)
}

func TestDeadJobMakesRoomForTheNext(t *testing.T) {
	t.Parallel()
	s := serve(t, "jetstream {store_dir: STORE, max_memory_store: 270MB}\n") // four logs
	js := s.admin()
	fleet, running := s.join(), s.join(asJob("running", briefLease))
	fleet.requireEcho([]string{"live"})
	running.requireEcho([]string{"slow"})
	// Its own consumer expires if the test is held up for some seconds, and with so brief a lease the stream would follow.
	_, err := js.CreateConsumer(t.Context(), "tailbatch-job-running", jetstream.ConsumerConfig{Durable: "steady"})
	require.NoError(t, err)
	s.abandon(js, "leased", time.Hour)
	s.abandon(js, "dead", briefLease)

	s.join(asJob("next", time.Hour)).requireEcho([]string{"new"})
	require.Equal(t, []bool{false, true, true}, []bool{s.hasJob(js, "dead"), s.hasJob(js, "leased"), s.hasJob(js, "running")})
	fleet.requireEcho([]string{"still live"})
}

func TestDeadJobsIDCanBeUsedAgain(t *testing.T) {
	t.Parallel()
	s := serve(t, withJetStream)
	for range 2 {
		s.abandon(s.admin(), "nightly", briefLease)
	}
	one, other := s.join(asJob("nightly", time.Hour)), s.join(asJob("nightly", time.Hour))
	one.say("new")
	for _, m := range []*member{one, other} {
		e := m.next()
		require.Equal(t, "new", string(e.Data))
		require.EqualValues(t, 1, e.Place.Sequence)
	}
}

func TestRetiredMemberDoesNotBringARemovedLogBack(t *testing.T) {
	t.Parallel()
	s := serve(t, withJetStream)
	first, last := s.join(asJob("a", time.Hour)), s.join(asJob("a", time.Hour))
	first.requireEcho([]string{"goodbye"}, last)
	first.Log.(exchange.Removable).Retire()
	last.Log.(exchange.Removable).Retire()
	last.Log.(exchange.Removable).Remove(t.Context())
	first.awaitErr("stream not found")
	require.False(t, s.hasJob(s.admin(), "a"))
}
