package bench

import (
	"context"
	"fmt"
	"time"

	"github.com/tailbatch/tailbatch/internal/lab/testbed"
	"github.com/tailbatch/tailbatch/internal/status/progress"
)

// sizingExamples are those of docs/sizing.md.
var sizingExamples = []struct {
	name           string
	nodes          int
	spansPerSecond float64
}{
	{"one node", 1, 5000},
	{"three nodes", 3, 30_000},
	{"six nodes", 6, 48_000},
}

// measureSizes runs preset:gateway with its own decision_wait.
func measureSizes(ctx context.Context, b Live) {
	b.Window = 30 * time.Second
	table := newTable(b.Out, "example\tspans a second in all\tkept\tcores\twindow\tRSS\tjournal\tjournal a span\tNATS cores\tNATS RSS\tNATS traffic")
	for i, example := range sizingExamples {
		progress.Steps(ctx, i, len(sizingExamples), "examples")
		b.SpansPerSecond = example.spansPerSecond
		l := layout{nodes: example.nodes, base: "preset:gateway", config: []string{ampleMemory}}
		within(example.name, func() {
			b.underLoad(ctx, l, load{}, func(d *deployment) { fmt.Fprintf(table, "%s\t%.0f\t%s\n", example.name, b.SpansPerSecond, b.sizes(d)) })
		})
	}
	testbed.Check(table.Flush())
}

// sizes watches a deployment whose windows are full, and returns the rest of its row.
func (b Live) sizes(d *deployment) string {
	spans := func(outcome string) float64 { return d.Sum(d.entries, "spans", "outcome="+outcome) }
	before := d.usage()
	receivedBefore, keptBefore := spans("received"), spans("kept")
	d.Sleep(b.Measure)
	now := d.usage()
	received, kept := spans("received")-receivedBefore, spans("kept")-keptBefore
	seconds := now.at.Sub(before.at).Seconds()
	b.checkRate(received / seconds)
	onDisk := d.Sum(d.entries, "journal_bytes")
	nodes := float64(len(d.entries))
	return fmt.Sprintf("%.1f%%\t%.2f\t%.0f MiB\t%.0f MiB\t%.0f MiB\t%.0f B\t%.3f\t%.0f MiB\t%.0f KiB/s",
		100*kept/received, (now.nodes.CPU-before.nodes.CPU).Seconds()/seconds/nodes,
		d.Sum(d.entries, "window_bytes")/nodes/mib, float64(now.nodes.RSS)/nodes/mib, onDisk/nodes/mib, onDisk/spans("received"),
		(now.nats.CPU-before.nats.CPU).Seconds()/seconds, float64(now.nats.RSS)/mib, (now.bytes-before.bytes)/seconds/1024)
}
