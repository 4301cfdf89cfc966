package chaos

import (
	"context"
	"fmt"
	"net/http"
	"os/exec"
	"runtime"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tailbatch/tailbatch/internal/lab/replay"
	"github.com/tailbatch/tailbatch/internal/lab/testbed"
)

// These scenarios do things to the nodes.

func rollingRestart(r *rig) {
	r.begin(3)
	for i := range r.live {
		r.on(i, (*testbed.Node).Stop)
		r.on(i, (*testbed.Node).Start)
		r.pause(time.Second)
	}
	r.endWhole()
}

// The new drop matches nothing, but it changes every bit, and makes keeps wait.
func reload(r *rig) {
	const changed = `processors::tailbatch::policies:
  - {name: nothing, type: drop, drop: {drop_sub_policy: [{type: string_attribute, string_attribute: {key: http.route, values: [/nowhere]}}]}}
  - {name: errors, type: status_code, status_code: {status_codes: [ERROR]}}`
	r.begin(3)
	var longest time.Duration
	for i := range r.live {
		began := time.Now()
		r.on(i, func(n *testbed.Node, ctx context.Context) error { return n.Reload(ctx, changed) })
		longest = max(longest, time.Since(began))
		r.pause(window)
		r.check(i > 0 || r.sum(r.live, "peers", "policies=other") == 4, "the mismatch is not in the metrics")
	}
	r.endWhole()
	r.expect(longest < window, "the longest reload took %v", longest.Round(10*time.Millisecond))
}

func scale(r *rig) {
	r.begin(3)
	for range either(r, 7, 3) {
		r.add(r.spec())
		r.sendTo(r.live...)
	}
	r.pause(window)
	r.do(func(ctx context.Context) error {
		// The first nodes go, so that the survivors are all new.
		leaving := r.live[:len(r.live)-3]
		r.live = r.live[len(leaving):]
		var stopping errgroup.Group
		for _, n := range leaving {
			stopping.Go(func() error { return n.Stop(ctx) })
		}
		return stopping.Wait()
	})
	r.sendTo(r.live...)
	r.endWhole()
}

// crash kills a node, and starts it again. It returns when the node was dead.
func (r *rig) crash(i int) (dead time.Time) {
	r.on(i, func(n *testbed.Node, _ context.Context) error {
		n.Kill()
		return nil
	})
	r.pause(time.Second)
	dead = time.Now()
	r.on(i, (*testbed.Node).Start)
	return dead
}

func killWithStorage(r *rig) {
	r.begin(3, testbed.StorageConfig...)
	for i := range r.live {
		r.crash(i)
		r.pause(time.Second)
	}
	r.end()
	r.check(r.tally.Complete(), "acknowledged spans of kept traces are lost")
}

func killWithoutStorage(r *rig) {
	r.begin(3, "processors::tailbatch::peer_timeout: 10s")
	dead := r.crash(0)
	r.end()
	rest := r.replay.Tally(func(d replay.Delivery) bool {
		return d.Target == r.live[0].URL && d.At.Before(dead) && dead.Sub(d.At) < window+3*time.Second
	})
	r.expect(rest.Complete() && rest.Whole > 0, "leaving out that node's window: %v", rest)
}

// Go reads the clock without libc, so libfaketime can shift it only through an emulator.
func clocks(r *rig) {
	emulator := map[string]string{"amd64": "qemu-x86_64", "arm64": "qemu-aarch64"}[runtime.GOARCH]
	if slices.ContainsFunc([]string{"faketime", emulator}, func(program string) bool {
		_, err := exec.LookPath(program)
		return err != nil
	}) {
		r.err = fmt.Errorf("%w: it needs faketime and qemu-user", errSkipped)
		return
	}
	// The library is preloaded here, since the faketime command would stand between us and the node's signals.
	library, err := exec.Command("faketime", "-m", "-f", "+0", "printenv", "LD_PRELOAD").Output()
	r.err = err
	r.replay.Change(func(t *replay.Traffic) { t.SpansPerSecond = spanRate / 2 })
	r.startNATS()
	r.add(r.spec())
	r.add(r.spec())
	ahead := r.spec()
	ahead.Command = []string{emulator, r.Collector}
	ahead.Env = append(ahead.Env, "LD_PRELOAD="+string(library[:max(len(library)-1, 0)]), "FAKETIME=+5m", "FAKETIME_DONT_FAKE_MONOTONIC=1")
	r.add(ahead)
	r.startTraffic()
	r.pause(2 * window)
	r.on(2, func(n *testbed.Node, _ context.Context) error {
		response, err := http.Head(n.URL)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		theirs, err := http.ParseTime(response.Header.Get("Date"))
		r.expect(time.Until(theirs) > 4*time.Minute, "node %s is %v ahead", n.Name, time.Until(theirs).Round(10*time.Second))
		return err
	})
	r.endWhole()
	r.check(r.sum(r.live, "hurried_spans") == 0, "spans left without the full wait")
}
