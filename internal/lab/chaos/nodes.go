package chaos

import (
	"net/http"
	"os/exec"
	"runtime"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tailbatch/tailbatch/internal/lab/replay"
	"github.com/tailbatch/tailbatch/internal/lab/testbed"
)

// The faults of these scenarios are in the nodes.

func rollingRestart(s *scenario) {
	s.begin(3)
	for _, n := range s.live {
		s.restart(n, 0)
		s.Sleep(time.Second)
	}
	s.endWhole()
}

// The new drop policy matches nothing, but it renumbers the others, and makes every keep wait for its window.
func reload(s *scenario) {
	const changed = `processors::tailbatch::policies:
  - {name: nothing, type: drop, drop: {drop_sub_policy: [{type: string_attribute, string_attribute: {key: http.route, values: [/nowhere]}}]}}
  - {name: errors, type: status_code, status_code: {status_codes: [ERROR]}}`
	s.begin(3)
	var longest time.Duration
	for i, n := range s.live {
		began := time.Now()
		testbed.Check(n.Reload(s.Ctx, changed))
		longest = max(longest, time.Since(began))
		s.Sleep(window)
		testbed.Require(i > 0 || s.Sum(s.live, "peers", "policies=other") == 4, "the mismatch is not in the metrics")
	}
	s.endWhole()
	s.expect(longest < window, "the longest reload took %v", longest.Round(10*time.Millisecond))
}

func scale(s *scenario) {
	s.begin(3)
	for range either(s, 7, 3) {
		s.add(s.spec)
		s.SendTo(s.live...)
	}
	s.Sleep(window)
	// The first nodes leave, so that the survivors are all new.
	leaving := s.live[:len(s.live)-3]
	s.live = s.live[len(leaving):]
	var stopping errgroup.Group
	for _, n := range leaving {
		stopping.Go(func() error { return n.Stop(s.Ctx) })
	}
	testbed.Check(stopping.Wait())
	s.SendTo(s.live...)
	s.endWhole()
}

func kill(s *scenario) {
	s.useGateways()
	s.begin(3)
	for _, n := range s.live {
		s.crash(n)
		s.Sleep(time.Second)
	}
	s.end()
	testbed.Require(s.tally.Complete(), "acknowledged spans of kept traces are lost")
	// To repeat each node's whole window would be a fifth.
	s.expect(s.tally.Repeated <= s.tally.Spans/20, "%d of %d kept spans were repeated", s.tally.Repeated, s.tally.Spans)
}

func killInMemory(s *scenario) {
	s.spec = s.inMemory
	s.begin(3, "processors::tailbatch::peer_timeout: 10s")
	dead := s.crash(s.live[0])
	s.end()
	rest := s.Traffic().Tally(func(d replay.Delivery) bool {
		return d.Target == s.live[0].URL && d.At.Before(dead) && dead.Sub(d.At) < window+3*time.Second
	})
	s.expect(rest.Complete() && rest.Whole > 0, "leaving out that node's window: %v", rest)
}

// Go reads the clock without libc, so libfaketime can shift it only through an emulator.
func clocks(s *scenario) {
	emulator := map[string]string{"amd64": "qemu-x86_64", "arm64": "qemu-aarch64"}[runtime.GOARCH]
	for _, program := range []string{"faketime", emulator} {
		_, err := exec.LookPath(program)
		testbed.Require(err == nil, "%w: it needs faketime and qemu-user", errSkipped)
	}
	// The library is preloaded here, since the faketime command would not pass signals on to the node.
	library := testbed.Must(exec.Command("faketime", "-m", "-f", "+0", "printenv", "LD_PRELOAD").Output())
	ahead := s.spec.WithEnv("LD_PRELOAD="+strings.TrimSpace(string(library)), "FAKETIME=+5m", "FAKETIME_DONT_FAKE_MONOTONIC=1")
	ahead.Command = []string{emulator, s.cfg.Collector}
	s.setRate(spanRate / 2)
	s.startNATS()
	s.add(s.spec)
	s.add(s.spec)
	s.add(ahead)
	s.startTraffic()
	s.Sleep(2 * window)
	response, err := http.Head(s.live[2].URL)
	testbed.Check(err)
	defer response.Body.Close()
	lead := time.Until(testbed.Must(http.ParseTime(response.Header.Get("Date"))))
	s.expect(lead > 4*time.Minute, "node %s is %v ahead", s.live[2].Name, lead.Round(10*time.Second))
	s.endUnhurried()
}
