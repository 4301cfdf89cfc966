package sim_test

import (
	"flag"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
)

var (
	firstSeed = flag.Uint64("seed", 1, "the simulator's first seed")
	seedCount = flag.Uint64("seeds", 300, "how many seeds to run")
	until     = flag.String("until", "", "stop at the first seed that breaks this invariant")
)

func playSeed(seed uint64) (c *checks, err error) {
	s := newStory(seed)
	defer func() {
		if cause := recover(); cause != nil {
			stack := make([]byte, 4096)
			s.checks.require(false, conservation, nil, "the node panicked: %v\n%s", cause, stack[:runtime.Stack(stack, false)])
		}
		if c = s.checks; c.broken != nil {
			err = fmt.Errorf("seed %d: %w\nreplay it with: go test ./internal/live/sim -run TestSeeds -seed %[1]d -seeds 1", seed, c.broken)
		}
	}()
	s.play()
	return s.checks, nil
}

func TestSeeds(t *testing.T) {
	const mostFailures = 5
	var (
		next, failures atomic.Uint64
		running        sync.WaitGroup
		mu             sync.Mutex
		judged         = map[string]int{}
	)
	for range runtime.GOMAXPROCS(0) {
		running.Go(func() {
			for i := next.Add(1) - 1; i < *seedCount && failures.Load() < mostFailures; i = next.Add(1) - 1 {
				c, err := playSeed(*firstSeed + i)
				if err != nil {
					if failures.Add(1); strings.Contains(err.Error(), fmt.Sprintf("invariant %q", *until)) {
						failures.Add(mostFailures)
					}
					t.Error(err)
				}
				mu.Lock()
				for kind, n := range c.judged {
					judged[kind] += n
				}
				mu.Unlock()
			}
		})
	}
	running.Wait()
	total := 0
	for _, kind := range slices.Sorted(maps.Keys(judged)) {
		t.Logf("%8d traces: %s", judged[kind], kind)
		if strings.Contains(kind, ":") || kind == "excused" { // the others count some traces again
			total += judged[kind]
		}
	}
	if *seedCount >= 100 && !t.Failed() {
		assert.Less(t, judged["excused"], total/3, "faults excuse too much")
		for _, kind := range []string{oracle + ": keep", oracle + ": drop", agreement + ": keep", agreement + ": drop", "kept by a rule", "kept by a late error", "asked for"} {
			assert.Greater(t, judged[kind], total/500, kind)
		}
	}
}
