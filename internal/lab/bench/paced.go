package bench

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/tailbatch/tailbatch/internal/lab/testbed"
)

// usage is what a deployment has used up to a moment.
type usage struct {
	at          time.Time
	nodes, nats testbed.Usage
	// spans have been acknowledged, and the processes have sent each other bytes.
	spans, bytes float64
}

func (d *deployment) usage() usage {
	u := usage{at: time.Now(), spans: float64(d.Traffic().Acknowledged.Load())}
	for _, n := range d.nodes {
		u.nodes.Add(testbed.Must(n.Usage()))
	}
	for _, p := range d.nats {
		u.nats.Add(testbed.Must(p.Usage()))
	}
	for _, p := range d.proxies {
		u.bytes += float64(p.Bytes.Load())
	}
	return u
}

// microsSince returns the CPU time of all processes for each span since an earlier moment.
func (u usage) microsSince(before usage) float64 {
	return float64((u.nodes.CPU + u.nats.CPU - before.nodes.CPU - before.nats.CPU).Microseconds()) / (u.spans - before.spans)
}

// underLoad calls watch once a layout has warmed up, and sends it spans until that returns. Then it checks what was kept.
func (b Live) underLoad(ctx context.Context, l layout, sent load, watch func(*deployment)) {
	onRig(ctx, 5*b.Window+b.Measure+2*time.Minute, func(r *testbed.Rig) {
		r.Use(b.traffic(sent, 1))
		d := b.deploy(r, l)
		stop := r.Play()
		// A heap settles once the window has filled, and has then been replaced in part.
		warmUp := b.Window + min(b.Window, 20*time.Second)
		if l.sampler == noSampler {
			warmUp = 3 * time.Second
		}
		r.Sleep(warmUp)
		watch(d)
		stop()
		if l.sampler != noSampler {
			d.checkAnswer()
		}
	})
}

// pacedCost is what one run costs, over all its processes.
type pacedCost struct {
	// micros is CPU time a span, and between is bytes a span that the processes sent each other, both ways.
	micros, between float64
	// rss is the peak while it was measured.
	rss        float64
	collectors int
}

// paced returns a benchmark that sends to each layout at a steady rate.
func paced(sent load, layouts ...layout) func(context.Context, Live) {
	layouts = slices.Insert(layouts, 0, receiveOnly)
	return func(ctx context.Context, b Live) {
		fmt.Fprintf(b.Out, "%.0f spans a second, a window of %v, medians of %d\n", b.SpansPerSecond, b.Window, b.Runs)
		costs := inTurns(ctx, b.Runs, namesOf(layouts), func(i, _ int) (cost pacedCost) {
			b.underLoad(ctx, layouts[i], sent, func(d *deployment) {
				cost = b.watch(d)
				if layouts[i].sampler == ourSampler && layouts[i].nodes == 1 && (sent.grpc || sent.latency > 0) {
					b.checkKeepsUp(d)
				}
			})
			return cost
		})
		micros := func(i int) series { return seriesOf(costs[i], func(c pacedCost) float64 { return c.micros }) }
		rss := func(i int) series { return seriesOf(costs[i], func(c pacedCost) float64 { return c.rss }) }
		table := newTable(b.Out, "layout\tCPU a span\tx receiving\tRSS\tRSS a buffered span\tbetween processes, a span")
		for i, l := range layouts {
			fmt.Fprintf(table, "%s\t%.1f µs\t%.2f\t%.0f MB\t%.0f B\t%.1f B\n", l.name,
				micros(i).median(), micros(i).over(micros(0)).median(), rss(i).median()/1e6,
				rss(i).minus(float64(costs[i][0].collectors), rss(0)).median()/(b.SpansPerSecond*b.Window.Seconds()),
				seriesOf(costs[i], func(c pacedCost) float64 { return c.between }).median())
		}
		testbed.Check(table.Flush())
	}
}

func (b Live) watch(d *deployment) pacedCost {
	before := d.usage()
	now := before
	var rss int64
	for now.at.Sub(before.at) < b.Measure {
		rss = max(rss, now.nodes.RSS+now.nats.RSS)
		d.Sleep(100 * time.Millisecond)
		now = d.usage()
	}
	spans := now.spans - before.spans
	b.checkRate(spans / now.at.Sub(before.at).Seconds())
	return pacedCost{micros: now.microsSince(before), between: (now.bytes - before.bytes) / spans, rss: float64(rss), collectors: len(d.nodes)}
}

func (b Live) checkRate(spansPerSecond float64) {
	testbed.Require(spansPerSecond >= 0.9*b.SpansPerSecond, "it took only %.0f of %.0f spans a second", spansPerSecond, b.SpansPerSecond)
}

// checkKeepsUp fails if kept spans pile up, which would leave their cost out. It allows for two seconds of spans on their way to the backend.
func (b Live) checkKeepsUp(d *deployment) {
	metrics := testbed.Must(d.entries[0].Scrape(d.Ctx))
	waiting := testbed.Must(metrics.Sum("spans", "outcome=kept")) - testbed.Must(metrics.Sum("spans", "outcome=exported"))
	testbed.Require(waiting <= 2*b.SpansPerSecond, "it does not keep up: %.0f kept spans wait for the backend", waiting)
}
