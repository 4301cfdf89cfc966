package chaos

import (
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/tailbatch/tailbatch/internal/lab/replay"
	"github.com/tailbatch/tailbatch/internal/lab/testbed"
)

// These scenarios do things to the traffic, and to the backend.

const (
	// smallWindow holds the usual traffic about four times over.
	smallWindowMiB = 2
	// rssLimit is mostly the program itself.
	rssLimit = 200 << 20
)

var smallWindow = fmt.Sprint("processors::tailbatch::max_memory_mib: ", smallWindowMiB)

// expectBounded watches the nodes' memory for a while.
func (r *rig) expectBounded(d time.Duration) {
	fill := r.peak(d, "window_bytes") / (smallWindowMiB << 20)
	rss := r.peak(time.Millisecond, "otelcol_process_memory_rss")
	r.expect(fill < 1.1 && rss < rssLimit, "a window was %.0f%% full, in %.0f MB of RSS", 100*fill, rss/1e6)
}

// endRefusing is end, for a scenario in which spans may be refused, but then must not be once it is over.
func (r *rig) endRefusing() {
	r.pause(2 * window)
	refused := r.replay.Refused.Load()
	r.end()
	r.check(r.replay.Refused.Load() == refused, "spans were still refused two windows later")
	r.check(r.tally.Complete() && r.tally.Duplicated == 0, "traces are partial, lost or duplicated")
	counted := r.sum(r.live, "spans", "outcome=refused")
	r.expect(int64(counted) == refused, "%d spans refused, %.0f counted", refused, counted)
}

func backendDown(r *rig) {
	r.begin(3, smallWindow)
	r.replay.Down.Store(true)
	r.expectBounded(either(r, 30*time.Second, 5*time.Second))
	r.replay.Down.Store(false)
	r.endRefusing()
}

func overload(r *rig) {
	r.begin(3, smallWindow)
	r.replay.Change(func(t *replay.Traffic) { t.SpansPerSecond = 10 * spanRate })
	r.expectBounded(either(r, 10*time.Second, 4*time.Second))
	r.replay.Change(func(t *replay.Traffic) { t.SpansPerSecond = spanRate })
	r.endRefusing()
	r.check(r.replay.Refused.Load() > 0, "it was no overload: nothing was refused")
}

func skew(r *rig) {
	r.begin(3, smallWindow)
	if r.err == nil {
		r.sendTo(slices.Concat(slices.Repeat(r.live[:1], 18), r.live[1:])...)
	}
	r.expectBounded(either(r, 10*time.Second, 4*time.Second))
	r.sendTo(r.live...)
	r.endRefusing()
}

func allErrors(r *rig) {
	// The cap lets a burst through and then makes up for it, so its rate is promised over half a minute.
	const limit, period, calm = 400, 30 * time.Second, 3 * time.Second
	r.begin(3, fmt.Sprint("processors::tailbatch::max_kept_spans_per_second: ", limit))
	r.replay.Change(func(t *replay.Traffic) { t.ErrorShare = 1 })
	from := time.Now()
	r.pause(period)
	to := time.Now()
	r.replay.Change(func(t *replay.Traffic) { t.ErrorShare = errorShare })
	r.pause(calm)
	lifted := time.Now()
	r.end()
	r.check(r.tally.Partial+r.tally.Duplicated == 0, "traces are partial or duplicated")
	rate := float64(r.replay.Tally(func(d replay.Delivery) bool { return d.At.Before(from) || d.At.After(to) }).Spans) / to.Sub(from).Seconds()
	r.expect(math.Abs(rate/limit-1) < 0.2, "%.0f spans a second under a cap of %d, which is what the lost ones are", rate, limit)
	after := r.replay.Tally(func(d replay.Delivery) bool { return d.At.Before(lifted) })
	r.expect(after.Complete() && after.Whole > 0, "afterwards %d lost", after.Lost)
}

func steady(r *rig) {
	const wait = time.Second
	r.replay.Change(func(t *replay.Traffic) { t.SpansPerSecond = 3 * spanRate })
	member := r.spec("processors::tailbatch: {decision_wait: 1s, verdict_ttl: 2s}")
	// The collector reads its heap's size at most once a second, so the one that is measured must never hold much garbage.
	measured := member
	measured.Env = slices.Concat(member.Env, []string{"GOGC=10"})
	r.startNATS()
	for _, s := range []testbed.NodeSpec{measured, member, member} {
		r.add(s)
	}
	r.startTraffic()
	// The least that a heap gets to in a while is what is live in it.
	liveHeap := func(d time.Duration) float64 {
		least := math.Inf(1)
		for end := time.Now().Add(d); r.err == nil && time.Now().Before(end); r.pause(100 * time.Millisecond) {
			least = min(least, r.sum(r.live[:1], "otelcol_process_runtime_heap_alloc_bytes"))
		}
		return least
	}
	windows := either[time.Duration](r, 100, 24)
	r.pause(windows / 6 * wait)
	first := liveHeap(windows / 3 * wait)
	r.pause(windows / 6 * wait)
	last := liveHeap(windows / 3 * wait)
	r.expect(last < first*1.2, "the heap went from %.1f to %.1f MB", first/1e6, last/1e6)
	r.endWhole()
	for _, table := range []string{"window_traces", "window_bytes"} {
		r.do(func(ctx context.Context) error { return testbed.AwaitMetric(ctx, r.live, 0, table) })
	}
	r.notes = append(r.notes, "then every table was empty")
}
