//go:build unix

package e2e

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/stretchr/testify/require"

	"github.com/tailbatch/tailbatch/internal/lab/testbed"
)

// natsForOneJob starts a server that has room for one log.
func natsForOneJob(t *testing.T) *server.Server {
	t.Helper()
	s, err := server.NewServer(&server.Options{Host: "127.0.0.1", Port: -1, JetStream: true, JetStreamMaxMemory: 100 << 20, StoreDir: t.TempDir(), NoSigs: true})
	require.NoError(t, err)
	s.Start()
	t.Cleanup(func() {
		s.Shutdown()
		s.WaitForShutdown()
	})
	require.True(t, s.ReadyForConnections(patience))
	return s
}

func onNATS(s *server.Server, id string, streams int) string {
	return fmt.Sprintf("extensions::coordinator: {urls: [%q], job: {id: %s, streams: %d}}", s.ClientURL(), id, streams)
}

func streamsOn(t *testing.T, s *server.Server) int {
	t.Helper()
	info, err := s.Jsz(nil)
	require.NoError(t, err)
	return info.Streams
}

func TestJobRemovesItsStreamWhenItEnds(t *testing.T) {
	computes(t)
	s, d := natsForOneJob(t), small(t)
	for range 3 {
		var members []*testbed.Process
		for _, path := range d.files {
			members = append(members, start(t, filesSpec([]string{path}, onNATS(s, "nightly", 2), "exporters::nop: {}", "service::pipelines::traces::exporters: [nop]")))
		}
		for _, member := range members {
			require.NoError(t, wait(t, member).Failure())
		}
		require.Zero(t, streamsOn(t, s))
	}
	requireFailure(t, runFiles(t, written(t, nil, "broken\n").files, onNATS(s, "nightly", 1)), "line 1")
	require.Zero(t, streamsOn(t, s))
}

func TestKilledJobsStreamExpires(t *testing.T) {
	waits(t)
	s, d := natsForOneJob(t), small(t)
	spec := filesSpec(slices.Concat(d.files, []string{"-"}), onNATS(s, "killed", 3), busyConsole, "extensions::coordinator::job::peer_timeout: 5s")
	spec.Stdin, _ = pipe(t)
	killed := start(t, spec)
	awaitStderr(t, killed, fmt.Sprint(len(d.want), " traces kept"))
	eventually(t, func() bool { return streamsOn(t, s) == 1 }, "its stream")
	killed.Kill()
	require.Equal(t, 1, streamsOn(t, s))

	requireReport(t, runFiles(t, d.files, onNATS(s, "next", 2)), d.want)
	require.Zero(t, streamsOn(t, s))
}

// A supervisor runs it again and again, and each run that is refused writes to the stream.
func TestRetriesDoNotKeepAKilledJobsIDBlocked(t *testing.T) {
	waits(t)
	s, d := natsForOneJob(t), small(t)
	settings := []string{onNATS(s, "nightly", 1), busyConsole, "extensions::coordinator::job::peer_timeout: 5s"}
	spec := filesSpec([]string{"-"}, settings...)
	stdin, feed := pipe(t)
	spec.Stdin = stdin
	killed := start(t, spec)
	_, err := feed.WriteString(filler(50_000))
	require.NoError(t, err)
	awaitStderr(t, killed, " read, ")
	eventually(t, func() bool { return streamsOn(t, s) == 1 }, "its stream")
	killed.Kill()
	require.Eventually(t, func() bool { return runFiles(t, d.files[:1], settings...).Code == 0 }, patience, 500*time.Millisecond)
}
