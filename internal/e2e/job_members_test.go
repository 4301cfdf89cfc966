//go:build unix

package e2e

import (
	"fmt"
	"net"
	"os"
	"slices"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tailbatch/tailbatch/internal/lab/scorer"
	"github.com/tailbatch/tailbatch/internal/lab/testbed"
)

func TestLostMemberStopsTheOthers(t *testing.T) {
	t.Parallel()
	for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGINT} {
		for _, victim := range []scorer.Role{scorer.Filter2, scorer.Backend} {
			t.Run(fmt.Sprint(victim, " ", signal), func(t *testing.T) {
				waits(t)
				cfg, stuck := contestOn(t, small(t)), newGate("/trace2.data")
				cfg.Wrap, cfg.FilterArgs = stuck.wrap, config(waitForSource)
				cfg.Ports.HTTP[scorer.Filter2] = freePort(t)
				// An interrupted member says so, and nobody has to wait for a timeout.
				timeout := map[syscall.Signal]string{syscall.SIGKILL: "3s", syscall.SIGINT: "1h"}[signal]
				store := t.TempDir()
				cfg.Args, cfg.Env = config("extensions::coordinator::job::peer_timeout: "+timeout), []string{"TMPDIR=" + store}
				contest, finish := begin(t, cfg)
				await(t, stuck.reached, "the job to begin")
				require.NoError(t, contest.Process(victim).Signal(signal))

				result, err := finish()
				require.ErrorIs(t, err, scorer.ErrNoReport)
				name := `member "backend"`
				if victim == scorer.Filter2 {
					name = fmt.Sprintf(`member "filter-%d"`, cfg.Ports.HTTP[victim])
				}
				for role, exit := range result.Exits {
					if scorer.Role(role) != victim {
						requireFailure(t, exit, name)
					} else if signal == syscall.SIGINT {
						requireFailure(t, exit, "interrupted")
					}
				}
				if victim != scorer.Backend || signal != syscall.SIGKILL {
					requireEmptyFolder(t, store)
				}
			})
		}
	}
}

func requireEmptyFolder(t *testing.T, dir string) {
	t.Helper()
	left, err := os.ReadDir(dir)
	require.NoError(t, err)
	require.Empty(t, left)
}

func TestBackendRemovesItsStore(t *testing.T) {
	computes(t)
	cfg, store := contestOn(t, small(t)), t.TempDir()
	cfg.Env = []string{"TMPDIR=" + store}
	win(t, cfg)
	requireEmptyFolder(t, store)
}

// Standard input stays open, so the reader is waiting when the signal comes.
func TestSignalStopsAJobWithNoReport(t *testing.T) {
	waits(t)
	for _, signal := range []syscall.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP} {
		t.Run(signal.String(), func(t *testing.T) {
			spec := filesSpec([]string{small(t).files[0], "-"}, busyConsole)
			spec.Stdin, _ = pipe(t)
			process := start(t, spec)
			awaitStderr(t, process, "KiB read")
			require.NoError(t, process.Signal(signal))
			requireFailure(t, wait(t, process), "interrupted before the end")
		})
	}
}

func TestStreamClaimedTwice(t *testing.T) {
	computes(t)
	cfg := contestOn(t, small(t))
	cfg.Customize = func(_ scorer.Role, spec *testbed.ProcessSpec) { spec.Env = append(spec.Env, "TRACE_FILE=trace1.data") }
	lose(t, cfg, `/trace1.data" is claimed twice`)
}

func TestFiltersThatDisagreeOnTheWindow(t *testing.T) {
	computes(t)
	cfg := contestOn(t, small(t))
	cfg.Customize = func(role scorer.Role, spec *testbed.ProcessSpec) {
		if role == scorer.Filter2 {
			spec.Args = append(spec.Args, config("processors::tailbatch::window::lines: 500")...)
		}
	}
	lose(t, cfg, "all readers need the same ids, window and policies")
}

const briefJoin = "extensions::coordinator::job::join_timeout: 2s"

func TestMemberThatNeverComes(t *testing.T) {
	t.Parallel()
	t.Run("a filter", func(t *testing.T) {
		waits(t)
		d := small(t)
		exit := runFiles(t, d.files, briefJoin, "extensions::coordinator::job::streams: 3")
		requireFailure(t, exit, "a member is missing", "2 of 3 streams", d.files[0])
	})
	t.Run("the backend", func(t *testing.T) {
		waits(t)
		nats := freePort(t)
		requireFailure(t, filterAlone(t, nats, freePort(t)), "could not reach the coordinator", loopback(nats))
	})
}

// filterAlone runs a filter until it gives up on the backend.
func filterAlone(t *testing.T, nats, otlp int) testbed.Exit {
	t.Helper()
	return wait(t, start(t, testbed.ProcessSpec{
		Args: slices.Concat([]string{"--config", "preset:contest-filter"}, config(briefJoin)),
		Env: []string{
			"TRACE_FILE=trace1.data",
			fmt.Sprint("SERVER_PORT=", freePort(t)), fmt.Sprint("NATS_PORT=", nats), fmt.Sprint("OTLP_PORT=", otlp),
		},
	}))
}

// A dial that fails because the backend starts later would hold up the first spans by its backoff.
func TestFilterDoesNotDialBeforeItHasSpans(t *testing.T) {
	waits(t)
	listener, err := net.Listen("tcp", loopback(0))
	require.NoError(t, err)
	defer listener.Close()
	requireFailure(t, filterAlone(t, freePort(t), listener.Addr().(*net.TCPAddr).Port), "could not reach the coordinator")

	own, err := net.Dial("tcp", listener.Addr().String())
	require.NoError(t, err)
	defer own.Close()
	first, err := listener.Accept()
	require.NoError(t, err)
	defer first.Close()
	require.Equal(t, own.LocalAddr().String(), first.RemoteAddr().String(), "the filter came first")
}
