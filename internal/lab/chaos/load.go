package chaos

import (
	"fmt"
	"math"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/tailbatch/tailbatch/internal/lab/replay"
	"github.com/tailbatch/tailbatch/internal/lab/testbed"
)

// The faults of these scenarios are in the traffic and the backend.

const (
	// smallWindowMiB holds the usual traffic about four times over.
	smallWindowMiB = 2
	// Most of rssLimit is for the program itself.
	rssLimit = 200 << 20
)

var smallWindow = fmt.Sprint("processors::tailbatch::max_memory_mib: ", smallWindowMiB)

// expectBounded watches the nodes' memory for a while.
func expectBounded(s *scenario, d time.Duration) {
	fill := s.peak(d, "window_bytes") / (smallWindowMiB << 20)
	rss := s.peak(time.Millisecond, "otelcol_process_memory_rss")
	s.expect(fill < 1.1 && rss < rssLimit, "a window was %.0f%% full, in %.0f MB of RSS", 100*fill, rss/1e6)
}

// endRefusing is end, for a scenario in which spans may be refused during the fault, but not two windows after it.
func endRefusing(s *scenario) {
	s.Sleep(2 * window)
	refused := s.Traffic().Refused.Load()
	s.end()
	testbed.Require(s.Traffic().Refused.Load() == refused, "spans were still refused two windows later")
	testbed.Require(s.tally.Complete() && s.tally.Duplicated == 0, "traces are partial, lost or duplicated")
	counted := s.Sum(s.live, "spans", "outcome=refused")
	s.expect(int64(counted) == refused, "%d spans refused, %.0f counted", refused, counted)
}

func backendDown(s *scenario) {
	s.begin(3, smallWindow)
	s.Traffic().Down.Store(true)
	expectBounded(s, either(s, 30*time.Second, 5*time.Second))
	s.Traffic().Down.Store(false)
	s.endWhole()
}

// With a journal the window has only its tables, which this load does not fill.
func overload(s *scenario) {
	s.spec = s.inMemory
	s.begin(3, smallWindow)
	s.setRate(10 * spanRate)
	expectBounded(s, either(s, 10*time.Second, 4*time.Second))
	s.setRate(spanRate)
	endRefusing(s)
	testbed.Require(s.Traffic().Refused.Load() > 0, "it was no overload: nothing was refused")
}

func skew(s *scenario) {
	s.begin(3, smallWindow)
	s.SendTo(slices.Concat(slices.Repeat(s.live[:1], 18), s.live[1:])...)
	expectBounded(s, either(s, 10*time.Second, 4*time.Second))
	s.SendTo(s.live...)
	endRefusing(s)
}

func allErrors(s *scenario) {
	// The cap lets a burst through and then makes up for it, so its rate is promised over half a minute.
	const limit, period, calm = 400, 30 * time.Second, 3 * time.Second
	s.begin(3, fmt.Sprint("processors::tailbatch::max_kept_spans_per_second: ", limit))
	s.Traffic().Change(func(t *replay.Traffic) { t.ErrorShare = 1 })
	from := time.Now()
	s.Sleep(period)
	to := time.Now()
	s.Traffic().Change(func(t *replay.Traffic) { t.ErrorShare = errorShare })
	s.Sleep(calm)
	lifted := time.Now()
	s.end()
	testbed.Require(s.tally.Partial+s.tally.Duplicated == 0, "traces are partial or duplicated")
	rate := float64(s.Traffic().Tally(func(d replay.Delivery) bool { return d.At.Before(from) || d.At.After(to) }).Spans) / to.Sub(from).Seconds()
	s.expect(math.Abs(rate/limit-1) < 0.2, "%.0f spans a second under a cap of %d, which is what the lost ones are", rate, limit)
	after := s.Traffic().Tally(func(d replay.Delivery) bool { return d.At.Before(lifted) })
	s.expect(after.Complete() && after.Whole > 0, "afterwards %d lost", after.Lost)
}

func steady(s *scenario) {
	const wait = time.Second
	s.setRate(3 * spanRate)
	member := s.spec.With("processors::tailbatch: {decision_wait: 1s, verdict_ttl: 2s}")
	s.startNATS()
	s.add(member.With(`extensions::pprof::endpoint: "${env:STATUS_ENDPOINT}"`, "service::extensions: [coordinator, pprof]"))
	s.add(member)
	s.add(member)
	s.startTraffic()
	// Each reading follows a collection. Their median leaves out the moments at which the load has stalled, or is catching up.
	liveHeap := func(d time.Duration) float64 {
		var readings []float64
		for end := time.Now().Add(d); time.Now().Before(end); s.Sleep(200 * time.Millisecond) {
			profile := testbed.Must(s.live[0].Call(s.Ctx, http.MethodGet, "/debug/pprof/heap?gc=1&debug=1", ""))
			_, rest, _ := strings.Cut(string(profile), "# HeapAlloc = ")
			var bytes float64
			testbed.Must(fmt.Sscan(rest, &bytes))
			readings = append(readings, bytes)
		}
		slices.Sort(readings)
		return readings[len(readings)/2]
	}
	windows := either[time.Duration](s, 100, 24)
	s.Sleep(windows / 6 * wait)
	first := liveHeap(windows / 3 * wait)
	s.Sleep(windows / 6 * wait)
	last := liveHeap(windows / 3 * wait)
	s.expect(last < first*1.2, "the heap went from %.1f to %.1f MB", first/1e6, last/1e6)
	s.endWhole()
	for _, table := range []string{"window_traces", "window_bytes"} {
		testbed.Check(testbed.AwaitMetric(s.Ctx, s.live, 0, table))
	}
	s.notes = append(s.notes, "then every table was empty")
}
