package livebench

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/tailbatch/tailbatch/internal/lab/bench"
	"github.com/tailbatch/tailbatch/internal/lab/replay"
	"github.com/tailbatch/tailbatch/internal/status/progress"
)

const (
	// refreshEvery is as in the page's script.
	refreshEvery = 2 * time.Second
	// A turn is two refreshes. Short turns of one fleet see a few percent, which separate runs differ by anyway.
	pageTurn, pagePairs = 2 * refreshEvery, 4
)

// measurePages opens and closes the page on every node of one fleet, in turn.
func measurePages(ctx context.Context, cfg Config) error {
	fmt.Fprintf(cfg.Out, "\npages: three nodes that drop health checks, and keep errors and 5%%; %.0f spans a second, a window of %v\n", cfg.SpansPerSecond, cfg.Window)
	cfg.Measure = time.Duration(cfg.Runs) * 2 * pagePairs * pageTurn
	nodes := several(3, "", "processors::tailbatch::policies: "+commonSet,
		`extensions::tailbatch_status::endpoint: "${env:STATUS_ENDPOINT}"`, "service::extensions: [coordinator, tailbatch_status]")
	return underLoad(ctx, cfg, nodes, 0.01, func(r *run, player *replay.Replay) error { return r.comparePages(ctx, player) })
}

func (r *run) comparePages(ctx context.Context, player *replay.Replay) error {
	var micros [2][]float64
	var ratios []float64
	for pair := range r.Runs * pagePairs {
		progress.Steps(ctx, pair, r.Runs*pagePairs, "the pairs of pages")
		for _, open := range []int{pair % 2, 1 - pair%2} {
			before, spans, err := r.usage().CPU, player.Acknowledged.Load(), error(nil)
			for ticks, i := time.Tick(refreshEvery), 0; i < int(pageTurn/refreshEvery) && err == nil; i++ {
				for _, n := range r.Nodes[:open*len(r.Nodes)] {
					_, callErr := n.Call(ctx, http.MethodGet, "/", "")
					err = errors.Join(err, callErr)
				}
				<-ticks
			}
			micros[open] = append(micros[open], float64((r.usage().CPU-before).Microseconds())/float64(player.Acknowledged.Load()-spans))
			if err = errors.Join(err, r.usageErr); err != nil {
				return err
			}
		}
		ratios = append(ratios, micros[1][pair]/micros[0][pair])
	}
	fmt.Fprintf(r.Out, "%.2f µs a span with the page open on every node, %.2f without; open / closed = %.3f (medians of %d pairs)\n",
		bench.Median(micros[1]), bench.Median(micros[0]), bench.Median(ratios), len(ratios))
	return nil
}
