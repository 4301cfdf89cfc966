package bench

import (
	"context"
	"fmt"
	"time"

	"github.com/tailbatch/tailbatch/internal/lab/replay"
	"github.com/tailbatch/tailbatch/internal/lab/testbed"
)

const (
	recallSpans = 10_000_000
	stormSpans  = 500_000
)

// recallPair is a node that puts its dropped spans on disk, and then one without recall.
type recallPair struct {
	*testbed.Rig
	cfg Live
	// seed is new for each flood, so that no trace id comes twice.
	seed uint64
}

func compareRecall(ctx context.Context, b Live) {
	b.Window = floodWindow
	onRig(ctx, 15*time.Minute, func(r *testbed.Rig) {
		p := &recallPair{Rig: r, cfg: b}
		// The first flood is small, so that it is quick to see when its traces have arrived.
		oldest := p.newFlood(10_000, load{large: true})
		r.Use(oldest.Replay)
		withRecall := b.deploy(r, rawNode.with(testbed.RecallConfig...).with("service::extensions: [tailbatch_status]")).entries[0]
		b.deploy(r, rawNode)
		p.send(oldest, withRecall)
		p.compare("1% errors", recallSpans/floodSpans, floodSpans*102/100, load{large: true})
		p.describeDisk(withRecall)
		r.Use(oldest.Replay)
		p.timeRecall(withRecall, 1)
		p.timeRecall(withRecall, 1000)
		p.compare("every trace an error", b.Runs, stormSpans, load{large: true, allErrors: true})
	})
}

func (p *recallPair) newFlood(spans int, sent load) *replay.Flood {
	p.seed++
	return p.cfg.traffic(sent, p.seed).Flood(spans)
}

// send returns the CPU time a span, up to when every trace that is expected has arrived and the window is empty.
func (p *recallPair) send(flood *replay.Flood, n *testbed.Node) (micros float64) {
	p.Use(flood.Replay)
	p.SendTo(n)
	before := testbed.Must(n.Usage())
	testbed.Check(flood.Send(p.Ctx))
	p.Sleep(floodWindow + time.Second)
	testbed.Check(testbed.AwaitEmpty(p.Ctx, []*testbed.Node{n}))
	p.awaitAnswer()
	return float64((testbed.Must(n.Usage()).CPU - before.CPU).Microseconds()) / float64(flood.Spans)
}

func (p *recallPair) awaitAnswer() {
	testbed.Check(p.AwaitKept(p.Ctx))
	t := p.Traffic().Tally(nil)
	testbed.Require(t.Whole > 0 && t.Duplicated+t.Foreign+t.Others == 0, "wrong answer: %v", t)
}

// compare gives both nodes the same new spans in each turn.
func (p *recallPair) compare(name string, turns, spans int, sent load) {
	var flood *replay.Flood
	floods := 0
	micros := inTurns(p.Ctx, turns, []string{"with recall", "without recall"}, func(i, turn int) float64 {
		if turn == floods {
			flood = p.newFlood(spans, sent)
			floods++
		}
		return p.send(flood, p.Fleet.Nodes[i])
	})
	with, without := series(micros[0]), series(micros[1])
	fmt.Fprintf(p.cfg.Out, "%s: %.2f µs a span with recall, %.2f without; %.2f added (medians of %d pairs)\n",
		name, with.median(), without.median(), with.minus(1, without).median(), turns)
}

func (p *recallPair) describeDisk(n *testbed.Node) {
	metrics := testbed.Must(n.Scrape(p.Ctx))
	get := func(name string) float64 { return testbed.Must(metrics.Sum(name)) }
	spans, faults := get("recall_spans"), get("recall_faults")
	fmt.Fprintf(p.cfg.Out, "%.0f spans on disk: %.1f bytes of disk and %.2f of memory each\n", spans, get("recall_disk_bytes")/spans, get("recall_memory_bytes")/spans)
	testbed.Require(faults == 0 && spans >= recallSpans, "recall has skipped %.0f spans", faults)
}

func (p *recallPair) timeRecall(n *testbed.Node, traces int) {
	ids, spans := p.Traffic().Expect(traces, func(replay.Trace) bool { return true })
	began := time.Now()
	found := testbed.Must(n.Recall(p.Ctx, ids...)).Spans()
	testbed.Require(found == spans, "it found %d of %d spans", found, spans)
	p.awaitAnswer()
	fmt.Fprintf(p.cfg.Out, "the oldest %d traces: %v from the request to the backend\n", len(ids), time.Since(began).Round(time.Millisecond))
}
