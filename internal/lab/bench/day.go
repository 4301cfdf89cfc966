package bench

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/tailbatch/tailbatch/internal/lab/replay"
	"github.com/tailbatch/tailbatch/internal/lab/testbed"
)

const (
	daySpans = 20_000 * 24 * 60 * 60
	// dayGap is left after the oldest files. A file's number is a time in milliseconds, so this makes room for the copies' numbers.
	dayGap = 6 * time.Second
)

var dayGateway = oneGateway.withEnv("MEMORY_LIMIT_MIB=512", "RECALL_KEEP_FOR=25h", "RECALL_MIB=262144")

// day is a gateway whose journal has a day's spans.
type day struct {
	*deployment
	cfg  Live
	node *testbed.Node
	// oldest is the traffic of its oldest segment, whose ids are in no other.
	oldest  *replay.Replay
	peakRSS int64
}

func measureDay(ctx context.Context, b Live) {
	onRig(ctx, time.Hour, func(r *testbed.Rig) {
		d := &day{cfg: b, oldest: b.traffic(load{large: true}, 1)}
		d.fill(r)
		ordinary := b.traffic(load{grpc: true, large: true}, 3)
		r.Use(ordinary)
		testbed.Check(d.node.Configure("{}"))
		d.timeStart("after a stop", "Everything is ready")
		used, quota := d.Sum(d.entries, "journal_bytes"), d.Sum(d.entries, "journal_limit")
		testbed.Require(used < quota*7/8, "the disk has too little free space: the day counts as %.0f GB, and its quota is %.0f", used/1e9, quota/1e9)
		onDisk := d.Sum(d.entries, "recall_spans")
		d.compare(b.deploy(r, dayGateway))

		r.SendTo(d.node)
		stop := r.Play()
		r.Sleep(b.Window)
		d.kill()
		evict(journalFiles(d.node, "*"))
		d.timeStart("after kill -9 with a full window, with no file in the page cache", "Took over the window")
		stop()
		testbed.Check(testbed.AwaitEmpty(r.Ctx, d.entries))
		testbed.Require(ordinary.Tally(nil).Complete(), "wrong answer: %v", ordinary.Tally(nil))

		r.Use(d.oldest)
		evict(journalFiles(d.node, "*"))
		d.timeRecall(1, "with no file in the page cache")
		d.timeRecall(1, "then another")
		d.timeRecall(100, "then more")
		testbed.Require(onDisk >= b.Size*daySpans && d.Sum(d.entries, "recall_spans") >= onDisk && d.Sum(d.entries, "recall_faults") == 0, "the journal has not kept the day")
		d.kill()
		fmt.Fprintf(b.Out, "peak RSS: %d MiB\n", d.peakRSS/mib)
	})
}

// fill has the node write a small first segment and, in a second run, one full file of notes. It then multiplies those.
func (d *day) fill(r *testbed.Rig) {
	b := d.cfg
	first := d.oldest.Flood(10_000)
	r.Use(d.oldest)
	d.deployment = b.deploy(r, dayGateway)
	d.node = d.entries[0]
	// A verdict that was still remembered at the next start would look its trace up in every copy.
	testbed.Check(d.node.Reload(r.Ctx, "processors::tailbatch: {decision_wait: 1s, verdict_ttl: 1s}"))
	testbed.Check(first.Send(r.Ctx))
	d.settle()
	number := time.Now().UnixMilli()
	r.Sleep(dayGap)
	testbed.Check(d.node.Start(r.Ctx))
	testbed.Check(d.node.Until(r.Ctx, "to settle its first segment", func() bool { return len(journalFiles(d.node, "*.open")) == 0 }))
	oldest := journalFiles(d.node, "*.spans")

	b.SpansPerSecond = floodRate / 2
	r.Use(b.traffic(load{large: true}, 2))
	r.SendTo(d.node)
	var full string
	var spansOfNotes float64
	playUntil(r, "a full index", func() bool {
		for _, index := range journalFiles(d.node, "[0-9a-f]*.index") {
			if numberOf(index, 0) > number {
				full, spansOfNotes = strings.TrimSuffix(index, ".index"), d.Sum(d.entries, "recall_spans")
			}
		}
		return full != ""
	})
	d.settle()

	// A quota is at most half of the free space and the journal, so the day's segments could not have their true size on most disks.
	// They are never read, and so each is a link to the oldest, with the count of a full one in its name.
	segments := journalFiles(d.node, "*.spans")
	testbed.Require(len(segments) > len(oldest), "no segment was filled")
	model := segments[len(oldest)]
	_, counts, _ := strings.Cut(filepath.Base(model), "-")
	count := func(each float64) int64 { return int64(b.Size*daySpans/each) + 1 }
	links, copies := count(float64(numberOf(model, 1))), count(spansOfNotes)
	testbed.Require(max(links, copies) < dayGap.Milliseconds(), "%d segments and %d notes need more numbers than there are", links, copies)
	path := func(i int64, suffix string) string {
		return filepath.Join(filepath.Dir(model), fmt.Sprintf("%012x%s", number+1+i, suffix))
	}
	for i := range links {
		testbed.Check(os.Link(oldest[0], path(i, "-"+counts)))
	}
	// The indexes are true copies, since links would share their pages in the cache.
	index := testbed.Must(os.ReadFile(full + ".index"))
	for i := range copies {
		testbed.Check(errors.Join(os.Link(full+".notes", path(i, ".notes")), os.WriteFile(path(i, ".index"), index, 0o600)))
	}
	evict(journalFiles(d.node, "*.index")) // so that no measurement waits for these writes
	fmt.Fprintf(b.Out, "%.0f spans: %d segments that stand for %.0f GB, and %d files of notes with %.1f GB of indexes\n",
		b.Size*daySpans, links, float64(links)*sizeOf([]string{model})/1e9, copies, float64(copies)*float64(len(index))/1e9)
}

// settle stops the node once it holds nothing, and has forgotten its verdicts.
func (d *day) settle() {
	testbed.Check(testbed.AwaitEmpty(d.Ctx, d.entries))
	d.Sleep(3 * time.Second)
	testbed.Check(d.node.Stop(d.Ctx))
}

// numberOf returns one of those in the name of a journal's file.
func numberOf(path string, i int) int64 {
	stem := strings.TrimSuffix(filepath.Base(path), filepath.Ext(path))
	return testbed.Must(strconv.ParseInt(strings.Split(stem, "-")[i], 16, 64))
}

func (d *day) kill() { d.peakRSS = max(d.peakRSS, d.node.Kill().PeakRSS) }

// timeStart counts until the node listens, and has logged a text.
func (d *day) timeStart(when, logged string) {
	began := time.Now()
	testbed.Check(d.node.Start(d.Ctx))
	testbed.Check(d.node.AwaitLog(d.Ctx, logged, 1))
	fmt.Fprintf(d.cfg.Out, "a start %s: %v\n", when, time.Since(began).Round(10*time.Millisecond))
}

// compare sends to the two in turns. A node counts only its own CPU.
func (d *day) compare(empty *deployment) {
	sides := []*deployment{d.deployment, empty}
	micros := inTurns(d.Ctx, d.cfg.Runs, []string{"a day", "an empty journal"}, func(i, _ int) float64 {
		d.SendTo(sides[i].entries...)
		stop := d.Play()
		d.Sleep(d.cfg.Window + 2*time.Second)
		cost := d.cfg.watch(sides[i])
		stop()
		return cost.micros
	})
	testbed.Check(testbed.AwaitEmpty(d.Ctx, d.Fleet.Nodes))
	empty.checkAnswer()
	fmt.Fprintf(d.cfg.Out, "CPU a span at %.0f a second: %.2f µs, beside %.2f µs with an empty journal; ratio %.2f (medians of %d pairs)\n",
		d.cfg.SpansPerSecond, series(micros[0]).median(), series(micros[1]).median(), series(micros[0]).over(micros[1]).median(), d.cfg.Runs)
}

func (d *day) timeRecall(traces int, when string) {
	ids, spans := d.Traffic().Expect(traces, func(t replay.Trace) bool { return t.Arrived == 0 })
	began := time.Now()
	found := testbed.Must(d.node.Recall(d.Ctx, ids...)).Spans()
	testbed.Require(found == spans, "it found %d of %d spans", found, spans)
	testbed.Check(d.AwaitKept(d.Ctx))
	fmt.Fprintf(d.cfg.Out, "a recall of %d from the oldest segment, %s: %v from the request to the backend\n", len(ids), when, time.Since(began).Round(time.Millisecond))
}
