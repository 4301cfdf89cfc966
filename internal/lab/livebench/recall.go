package livebench

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/tailbatch/tailbatch/internal/lab/bench"
	"github.com/tailbatch/tailbatch/internal/lab/replay"
	"github.com/tailbatch/tailbatch/internal/lab/testbed"
	"github.com/tailbatch/tailbatch/internal/status/progress"
)

const (
	recallSpans = 10_000_000
	stormSpans  = 500_000
)

var withRecall = raw("otlp_raw, tailbatch, recall", append(slices.Clip(testbed.RecallConfig), "service::extensions: [tailbatch_status]")...)

// recallBench is a node with many dropped spans on disk, and one without recall.
type recallBench struct {
	*run
	// current takes what the nodes export.
	current atomic.Pointer[replay.Recording]
	seed    uint64
}

func (b *recallBench) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	b.current.Load().ServeHTTP(w, r)
}

func (b *recallBench) record(spans int, errorShare float64) (*replay.Recording, error) {
	b.seed++
	player, err := replay.New(replay.Batched(b.Requests, 400), b.seed, replay.Traffic{ErrorShare: errorShare})
	if err != nil {
		return nil, err
	}
	return player.Record(spans, false), nil
}

// flood returns the CPU time a span, up to when every trace that is owed has arrived and the window is empty.
func (b *recallBench) flood(ctx context.Context, n *testbed.Node, recording *replay.Recording) (micros float64, err error) {
	b.current.Store(recording)
	before, beforeErr := n.Usage()
	if err = errors.Join(beforeErr, recording.Flood(ctx, strings.TrimPrefix(n.URL, "http://"), floodSenders)); err == nil {
		err = errors.Join(testbed.Sleep(ctx, b.Window+time.Second), testbed.AwaitEmpty(ctx, []*testbed.Node{n}), arrive(ctx, recording))
	}
	after, afterErr := n.Usage()
	return float64((after.CPU - before.CPU).Microseconds()) / float64(recording.Spans), errors.Join(err, afterErr)
}

func arrive(ctx context.Context, recording *replay.Recording) error {
	if err := testbed.Until(ctx, "the kept traces", func() (bool, error) { return recording.Tally(nil).Complete(), nil }); err != nil {
		return err
	}
	if t := recording.Tally(nil); t.Whole == 0 || t.Duplicated+t.Foreign+t.Others > 0 {
		return fmt.Errorf("wrong answer: %v", t)
	}
	return nil
}

func measureRecall(ctx context.Context, cfg Config) error {
	ctx, cancel := context.WithTimeout(ctx, 15*time.Minute)
	defer cancel()
	cfg.Window = floodWindow
	b, both := new(recallBench), layout{start: func(ctx context.Context, r *run) error {
		return errors.Join(withRecall.start(ctx, r), raw("").start(ctx, r))
	}}
	var stop func()
	var err error
	if b.run, stop, err = begin(ctx, cfg, both, b); err != nil {
		return err
	}
	defer stop()
	fmt.Fprintf(cfg.Out, "\nrecall: one node, errors only, at saturation, beside one without recall\n")

	// The first is small, so that it is quick to see when its traces have arrived.
	oldest, err := b.record(10_000, 0.01)
	if err == nil {
		_, err = b.flood(ctx, b.Nodes[0], oldest)
	}
	if err == nil {
		err = b.compare(ctx, "1% errors", recallSpans/floodSpans, floodSpans*102/100, 0.01)
	}
	if err == nil {
		err = b.describeDisk(ctx)
	}
	for _, traces := range []int{1, 1000} {
		if err == nil {
			err = b.timeRequest(ctx, oldest, traces)
		}
	}
	if err == nil {
		err = b.compare(ctx, "every trace an error", cfg.Runs, stormSpans, 1)
	}
	return err
}

// compare gives both nodes the same spans, in turn.
func (b *recallBench) compare(ctx context.Context, name string, runs, spans int, errorShare float64) error {
	var micros [2][]float64
	var added []float64
	for turn := range runs {
		progress.Steps(ctx, turn, runs, "the pairs of recall, "+name)
		recording, err := b.record(spans, errorShare)
		for k := 0; k < 2 && err == nil; k++ {
			i := (k + turn) % 2
			micros[i] = append(micros[i], 0)
			micros[i][turn], err = b.flood(ctx, b.Nodes[i], recording)
		}
		if err != nil {
			return err
		}
		added = append(added, micros[0][turn]-micros[1][turn])
	}
	fmt.Fprintf(b.Out, "%s: %.2f µs a span with recall, %.2f without; %.2f added (medians of %d pairs)\n", name, bench.Median(micros[0]), bench.Median(micros[1]), bench.Median(added), runs)
	return nil
}

func (b *recallBench) describeDisk(ctx context.Context) error {
	metrics, err := b.Nodes[0].Scrape(ctx)
	get := func(name string) float64 {
		value, sumErr := metrics.Sum(name)
		err = errors.Join(err, sumErr)
		return value
	}
	spans := get("recall_spans")
	fmt.Fprintf(b.Out, "%.0f spans on disk: %.1f bytes of disk and %.2f of memory each\n", spans, get("recall_disk_bytes")/spans, get("recall_memory_bytes")/spans)
	if faults := get("recall_faults"); err == nil && (faults > 0 || spans < recallSpans) {
		err = fmt.Errorf("recall has skipped %.0f spans", faults)
	}
	return err
}

func (b *recallBench) timeRequest(ctx context.Context, from *replay.Recording, traces int) error {
	b.current.Store(from)
	ids, spans := from.Owe(traces, func(replay.Trace) bool { return true })
	began := time.Now()
	answer, err := b.Nodes[0].Recall(ctx, ids...)
	if err == nil && answer.Spans() != spans {
		err = fmt.Errorf("it found %d of %d spans", answer.Spans(), spans)
	}
	if err == nil {
		err = arrive(ctx, from)
	}
	fmt.Fprintf(b.Out, "the oldest %d traces: %v from the request to the backend\n", len(ids), time.Since(began).Round(time.Millisecond))
	return err
}
