package bench

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"time"

	"github.com/tailbatch/tailbatch/internal/lab/testbed"
	"github.com/tailbatch/tailbatch/internal/status/progress"
)

// sizingExamples are those of docs/sizing.md.
var sizingExamples = []struct {
	name           string
	nodes          int
	spansPerSecond float64
	diskVariable   string
}{
	{"one node", 1, 5000, ""},
	{"three nodes, recall", 3, 30_000, "RECALL_DIR"},
	{"six nodes, storage", 6, 48_000, "STORAGE_DIR"},
}

// measureSizes runs preset:gateway with its own decision_wait.
func measureSizes(ctx context.Context, b Live) {
	b.Window = 30 * time.Second
	table := newTable(b.Out, "example\tspans a second in all\tkept\tcores\twindow\tRSS\tfiles\trecall a span\tNATS cores\tNATS RSS\tNATS traffic")
	for i, example := range sizingExamples {
		progress.Steps(ctx, i, len(sizingExamples), "examples")
		b.SpansPerSecond = example.spansPerSecond
		l := layout{nodes: example.nodes, base: "preset:gateway", config: []string{ampleMemory}, diskVariable: example.diskVariable}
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
	recall := "-"
	if onDisk, err := testbed.SumMetric(d.Ctx, d.entries, "recall_spans"); err == nil {
		recall = fmt.Sprintf("%.0f B", d.Sum(d.entries, "recall_disk_bytes")/onDisk)
	}
	const mib = 1 << 20
	nodes := float64(len(d.entries))
	return fmt.Sprintf("%.1f%%\t%.2f\t%.0f MiB\t%.0f MiB\t%.0f MiB\t%s\t%.3f\t%.0f MiB\t%.0f KiB/s",
		100*kept/received, (now.nodes.CPU-before.nodes.CPU).Seconds()/seconds/nodes,
		d.Sum(d.entries, "window_bytes")/nodes/mib, float64(now.nodes.RSS)/nodes/mib, folderSize(d.diskDir())/nodes/mib, recall,
		(now.nats.CPU-before.nats.CPU).Seconds()/seconds, float64(now.nats.RSS)/mib, (now.bytes-before.bytes)/seconds/1024)
}

// folderSize adds up the files under a folder, which need not exist.
func folderSize(dir string) (size float64) {
	testbed.Check(filepath.Walk(dir, func(_ string, info fs.FileInfo, err error) error {
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		if err == nil && !info.IsDir() {
			size += float64(info.Size())
		}
		return err
	}))
	return size
}
