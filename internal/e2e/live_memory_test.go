//go:build linux

package e2e

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/tailbatch/tailbatch/internal/lab/testbed"
)

const limit64 = "processors::tailbatch::max_memory_mib: 64"

func TestErrorStormForgetsNoVerdict(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		traces int
		config []string
	}{"64 MiB": {40_000, []string{limit64}}, "the defaults": {300_000, nil}} {
		t.Run(name, func(t *testing.T) {
			computes(t)
			r := newRig(t)
			n := r.alone(append(c.config, "processors::tailbatch::decision_wait: 10s")...)
			for _, name := range []string{"first!", "second"} {
				for i := 0; i < c.traces; i += 1000 {
					eventually(t, func() bool { return r.offer(n, traces(i, i+1000, name, 0)) > 0 }, "room")
				}
				eventually(t, func() bool { return r.counts()["first!"] == c.traces }, "the errors")
			}
			r.requireExported(map[string]int{"first!": c.traces, "second": c.traces})
			assert.LessOrEqual(t, r.sum(n, "window_bytes"), 64*c.traces, "a remembered keep")
			r.requireBalance(n, 0)
		})
	}
}

// scoped gives each span a scope of its own, under one large resource.
func scoped(i int) ptrace.Traces {
	td := ptrace.NewTraces()
	rs := td.ResourceSpans().AppendEmpty()
	rs.Resource().Attributes().PutStr("large", noise(rand.New(rand.NewPCG(1, 1)), 500_000))
	for j := 1000 * i; j < 1000*i+1000; j++ {
		traces(j, j+1, "e!", 0).ResourceSpans().At(0).ScopeSpans().MoveAndAppendTo(rs.ScopeSpans())
	}
	return td
}

// withStackTraces compresses a hundred times over.
func withStackTraces(i int) ptrace.Traces {
	td, stack := traces(100*i, 100*i+100, "e!", 0), noise(rand.New(rand.NewPCG(1, 1)), 4096)
	for _, span := range td.ResourceSpans().At(0).ScopeSpans().At(0).Spans().All() {
		span.Attributes().PutStr("exception.stacktrace", stack)
	}
	return td
}

// eventful decodes to fifty times its size.
func eventful(i int) ptrace.Traces {
	td := traces(10*i, 10*i+10, "e!", 0)
	for _, span := range td.ResourceSpans().At(0).ScopeSpans().At(0).Spans().All() {
		for range 5000 {
			span.Events().AppendEmpty()
		}
	}
	return td
}

func TestMemoryIsBoundedWhileTheBackendIsDown(t *testing.T) {
	t.Parallel()
	small := func(i int) ptrace.Traces { return traces(1000*i, 1000*i+1000, "e!", 0) }
	for name, c := range map[string]struct {
		requests int
		request  func(int) ptrace.Traces
		config   []string
	}{
		"stack traces, with a drop": {1200, withStackTraces, []string{withDrop}},
		"noise, with a drop":        {1200, func(i int) ptrace.Traces { return traces(100*i, 100*i+100, "e!", 4096) }, []string{withDrop}},
		"small spans":               {800, small, nil},
		"small spans, with a drop":  {800, small, []string{withDrop}},
		"a large resource":          {1, scoped, nil},
		"many large resources":      {200, scoped, []string{withDrop, "processors::tailbatch::record_policies: true"}},
		"empty events":              {200, eventful, nil},
	} {
		t.Run(name, func(t *testing.T) {
			computes(t)
			r := newRig(t)
			r.down.Store(true)
			n := r.alone(append(c.config, limit64)...)
			idle, err := n.Usage()
			require.NoError(t, err)
			taken := 0
			for i := range c.requests {
				taken += r.offer(n, c.request(i))
			}
			r.awaitSum(n, taken, "spans", "outcome=kept")
			eventually(t, func() bool { return r.refused.Load() > 2 }, "some attempts")
			assert.LessOrEqual(t, r.sum(n, "window_bytes"), 64<<20)
			r.down.Store(false)
			r.requireExported(map[string]int{"e!": taken})
			assertGrowthFits(t, n, 64, idle.RSS, taken)
		})
	}
}

// Traces of one span that compresses well fill the window with tables, which lie on the heap. The wait is
// long enough for a slow sender too, which goes on until the window is full and the first requests are out.
func TestMemoryIsBoundedWhenTheWindowIsAllTables(t *testing.T) {
	t.Parallel()
	for _, limitMiB := range []int64{32, 64} {
		t.Run(fmt.Sprint(limitMiB, " MiB"), func(t *testing.T) {
			waits(t)
			r := newRig(t)
			r.down.Store(true)
			n := r.alone(withDrop, fmt.Sprint("processors::tailbatch::max_memory_mib: ", limitMiB), "processors::tailbatch::decision_wait: 10s")
			idle, err := n.Usage()
			require.NoError(t, err)
			taken, filled := 0, false
			for i, ctx := 0, patiently(t); !filled || r.refused.Load() < 20; i++ {
				require.NoError(t, ctx.Err())
				spans := r.offerAndYield(n, withStackTraces(i))
				taken, filled = taken+spans, filled || spans == 0
			}
			r.down.Store(false)
			r.requireExported(map[string]int{"e!": taken})
			assertGrowthFits(t, n, limitMiB, idle.RSS, taken)
		})
	}
}

// assertGrowthFits kills the node.
func assertGrowthFits(t *testing.T, n *testbed.Node, limitMiB, idleRSS int64, taken int) {
	grown := (n.Kill().PeakRSS - idleRSS) >> 20
	t.Logf("%d spans taken; the process grew by %d MiB", taken, grown)
	assert.LessOrEqual(t, grown, 2*limitMiB+32)
}

func TestFullWindowOfOneNodeOnlyRefuses(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(*rig, ...string){
		"alone":              func(r *rig, config ...string) { r.alone(config...) },
		"with a coordinator": func(r *rig, config ...string) { r.embedded(1, config...) },
	} {
		t.Run(name, func(t *testing.T) {
			waits(t)
			r := newRig(t)
			start(r, "processors::tailbatch::max_memory_mib: 8")
			n, refused := r.Nodes[0], 0
			// Until the window has turned over twice while full.
			ctx := patiently(t)
			for i, taken := 0, 0; taken < 40_000 || refused == 0; i++ {
				require.NoError(t, ctx.Err())
				spans := r.offerAndYield(n, traces(200*i, 200*i+200, "plain", 200))
				taken, refused = taken+spans, refused+200-spans
			}
			require.NoError(t, testbed.AwaitEmpty(patiently(t), r.Nodes))
			assert.Positive(t, refused)
			assert.Equal(t, refused, r.sum(n, "spans", "outcome=refused"))
			r.requireBalance(n, 0)
		})
	}
}
