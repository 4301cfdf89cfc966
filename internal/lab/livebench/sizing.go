package livebench

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/tailbatch/tailbatch/internal/lab/replay"
	"github.com/tailbatch/tailbatch/internal/lab/testbed"
	"github.com/tailbatch/tailbatch/internal/status/progress"
)

// example is one of docs/sizing.md: nodes of preset:gateway, with its own window.
type example struct {
	name           string
	nodes          int
	spansPerSecond float64
	// env is for each node. In it, DIR stands for a folder of the node's own.
	env []string
}

const gatewayWait = 30 * time.Second

var examples = []example{
	{name: "one node", nodes: 1, spansPerSecond: 5000},
	{name: "three nodes, recall", nodes: 3, spansPerSecond: 30_000, env: []string{"RECALL_DIR=DIR/recall"}},
	{name: "six nodes, storage", nodes: 6, spansPerSecond: 48_000, env: []string{"STORAGE_DIR=DIR/storage"}},
}

func (e example) start(ctx context.Context, r *run) error {
	spec := r.ours()
	if e.nodes > 1 {
		cluster, err := r.StartNATS(ctx, r.NATS, 1)
		if err != nil {
			return err
		}
		address, err := r.tap(ctx, cluster.Addresses[0])
		r.helpers, spec = cluster.Servers, cluster.Member(spec, address)
		if err != nil {
			return err
		}
	}
	spec.Base = "preset:gateway"
	for i := range e.nodes {
		own := spec
		own.Env = slices.Clone(spec.Env)
		for _, setting := range e.env {
			own.Env = append(own.Env, strings.Replace(setting, "=DIR", "="+filepath.Join(r.Dir, fmt.Sprint("disk", i)), 1))
		}
		if err := r.enter(ctx, own); err != nil {
			return err
		}
	}
	return testbed.AwaitPeers(ctx, r.Nodes)
}

func measureSizes(ctx context.Context, cfg Config) error {
	cfg.Window = gatewayWait
	fmt.Fprintf(cfg.Out, "\nsizing: preset:gateway, with errors in 1%% of the traces; figures are for each node, or for NATS\n")
	table := tabwriter.NewWriter(cfg.Out, 0, 0, 3, ' ', 0)
	fmt.Fprintln(table, "example\tspans a second in all\tkept\tcores\twindow\tRSS\tfiles\trecall a span\tNATS cores\tNATS RSS\tNATS traffic")
	for i, e := range examples {
		progress.Steps(ctx, i, len(examples), "the examples of sizing")
		cfg.SpansPerSecond = e.spansPerSecond
		err := underLoad(ctx, cfg, layout{start: e.start}, 0.01, func(r *run, _ *replay.Replay) error {
			row, err := r.size(ctx)
			fmt.Fprintf(table, "%s\t%.0f\t%s\n", e.name, e.spansPerSecond, row)
			return err
		})
		if err != nil {
			return fmt.Errorf("%s: %w", e.name, err)
		}
	}
	return table.Flush()
}

// size watches a run whose windows are full, and returns the rest of its row.
func (r *run) size(ctx context.Context) (string, error) {
	var err error
	sum := func(name string, labels ...string) float64 {
		value, sumErr := testbed.SumMetric(ctx, r.Nodes, name, labels...)
		err = errors.Join(err, sumErr)
		return value
	}
	began, all, nats, between := time.Now(), r.usage(), r.usageOf(r.helpers), r.between.Load()
	received, kept := sum("spans", "outcome=received"), sum("spans", "outcome=kept")
	err = errors.Join(err, testbed.Sleep(ctx, r.Measure))
	seconds, allNow, natsNow, nodes := time.Since(began).Seconds(), r.usage(), r.usageOf(r.helpers), float64(len(r.Nodes))
	received, kept = sum("spans", "outcome=received")-received, sum("spans", "outcome=kept")-kept
	if received/seconds < 0.9*r.SpansPerSecond {
		err = errors.Join(err, fmt.Errorf("it took only %.0f spans a second", received/seconds))
	}
	var files int64
	err = errors.Join(err, filepath.WalkDir(r.Dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() || !strings.HasPrefix(path, filepath.Join(r.Dir, "disk")) {
			return err
		}
		info, err := entry.Info()
		if err == nil {
			files += info.Size()
		}
		return err
	}))
	recall := "-"
	if onDisk, off := testbed.SumMetric(ctx, r.Nodes, "recall_spans"); off == nil {
		recall = fmt.Sprintf("%.0f B", sum("recall_disk_bytes")/onDisk)
	}
	const mib = 1 << 20
	natsCores := (natsNow.CPU - nats.CPU).Seconds() / seconds
	row := fmt.Sprintf("%.1f%%\t%.2f\t%.0f MiB\t%.0f MiB\t%.0f MiB\t%s\t%.3f\t%.0f MiB\t%.0f KiB/s", 100*kept/received,
		((allNow.CPU-all.CPU).Seconds()/seconds-natsCores)/nodes, sum("window_bytes")/nodes/mib, float64(allNow.RSS-natsNow.RSS)/nodes/mib, float64(files)/nodes/mib, recall,
		natsCores, float64(natsNow.RSS)/mib, float64(r.between.Load()-between)/seconds/1024)
	return row, errors.Join(err, r.usageErr)
}
