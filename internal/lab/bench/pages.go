package bench

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"github.com/tailbatch/tailbatch/internal/lab/testbed"
)

const (
	// refreshEvery is as in the page's script.
	refreshEvery = 2 * time.Second
	// Short turns on one fleet can show a difference of a few percent, which separate runs differ by anyway.
	refreshesPerTurn, pagePairs = 2, 4
)

// comparePages opens and closes the status page on every node of one fleet, in turn.
func comparePages(ctx context.Context, b Live) {
	fmt.Fprintf(b.Out, "%.0f spans a second, a window of %v\n", b.SpansPerSecond, b.Window)
	pairs := b.Runs * pagePairs
	b.Measure = time.Duration(2*pairs*refreshesPerTurn) * refreshEvery
	fleet := nodes(3, "", `extensions::tailbatch_status::endpoint: "${env:STATUS_ENDPOINT}"`, "service::extensions: [coordinator, tailbatch_status]")
	b.underLoad(ctx, fleet.keeping(commonPolicies), load{}, func(d *deployment) {
		watched := [][]*testbed.Node{nil, d.entries}
		micros := inTurns(ctx, pairs, []string{"closed", "open"}, func(i, _ int) float64 {
			before := d.usage()
			ticks := time.Tick(refreshEvery)
			for range refreshesPerTurn {
				for _, n := range watched[i] {
					testbed.Must(n.Call(d.Ctx, http.MethodGet, "/", ""))
				}
				<-ticks
			}
			return d.usage().microsSince(before)
		})
		closed, open := series(micros[0]), series(micros[1])
		fmt.Fprintf(b.Out, "%.2f µs a span with the page open on every node, %.2f without; open / closed = %.3f (medians of %d pairs)\n",
			open.median(), closed.median(), open.over(closed).median(), pairs)
	})
}
