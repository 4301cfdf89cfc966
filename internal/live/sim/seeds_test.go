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
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/confmap"

	"github.com/tailbatch/tailbatch/provider/preset"
)

var (
	firstSeed    = flag.Uint64("seed", 1, "the simulator's first seed")
	seedCount    = flag.Uint64("seeds", 300, "how many seeds to run")
	mostFailures = flag.Uint64("failures", 5, "stop after this many seeds have failed")
	until        = flag.String("until", "", "stop at the first seed that breaks this invariant")
)

func gatewayPolicies(t *testing.T) []map[string]any {
	t.Setenv("BACKEND_URL", "http://127.0.0.1:1")
	t.Setenv("MEMORY_LIMIT_MIB", "1024")
	resolver := must(confmap.NewResolver(confmap.ResolverSettings{URIs: []string{"preset:gateway"}, ProviderFactories: []confmap.ProviderFactory{preset.NewFactory()}}))
	var config struct {
		Policies []map[string]any `mapstructure:"policies"`
	}
	require.NoError(t, must(must(resolver.Resolve(t.Context())).Sub("processors::tailbatch")).Unmarshal(&config, confmap.WithIgnoreUnused()))
	require.NotEmpty(t, config.Policies)
	return config.Policies
}

func playSeed(seed uint64, gateway []map[string]any) (c *checks, err error) {
	s := newStory(seed, gateway)
	defer func() {
		if cause := recover(); cause != nil {
			stack := make([]byte, 4096)
			s.checks.require(false, conservation, nil, "the node panicked: %v\n%s", cause, stack[:runtime.Stack(stack, false)])
		}
		c = s.checks
		if c.broken != nil {
			err = fmt.Errorf("seed %d: %w\nreplay it with: go test ./internal/live/sim -run TestSeeds -seed %[1]d -seeds 1", seed, c.broken)
		}
	}()
	s.play()
	return s.checks, nil
}

func TestSeeds(t *testing.T) {
	var (
		next, failures  atomic.Uint64
		running         sync.WaitGroup
		mu              sync.Mutex
		judged, excused = map[string]int{}, map[string]int{}
	)
	gateway := gatewayPolicies(t)
	for range runtime.GOMAXPROCS(0) {
		running.Go(func() {
			for i := next.Add(1) - 1; i < *seedCount && failures.Load() < *mostFailures; i = next.Add(1) - 1 {
				c, err := playSeed(*firstSeed+i, gateway)
				if err != nil {
					failures.Add(1)
					if strings.Contains(err.Error(), fmt.Sprintf("invariant %q", *until)) {
						failures.Add(*mostFailures)
					}
					t.Error(err)
				}
				mu.Lock()
				for kind, n := range c.judged {
					judged[kind] += n
				}
				for fault, n := range c.excused {
					excused[fault] += n
				}
				mu.Unlock()
			}
		})
	}
	running.Wait()
	total, touched := 0, 0
	for _, kind := range slices.Sorted(maps.Keys(judged)) {
		t.Logf("%8d traces: %s", judged[kind], kind)
		if strings.Contains(kind, ":") { // the others count some traces again
			total += judged[kind]
		}
	}
	for _, fault := range slices.Sorted(maps.Keys(excused)) {
		t.Logf("%8d traces: excused for %s", excused[fault], fault)
		touched += excused[fault]
	}
	t.Logf("%.1f%% of the traces were excused", 100*float64(touched)/float64(max(total+touched, 1)))
	if *seedCount >= 100 && !t.Failed() {
		for _, kind := range []string{oracle + ": keep", oracle + ": drop", agreement + ": keep", agreement + ": drop", "kept by a rule", "kept by a late error", "asked for"} {
			assert.Greater(t, judged[kind], total/500, kind)
		}
		assert.Positive(t, judged["matched to a counter"], "no fault has cost a trace")
		assert.Positive(t, judged["with a span given up"], "no bad span was ever blamed")
	}
}
