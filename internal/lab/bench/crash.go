package bench

import (
	"context"
	"fmt"
	"time"

	"github.com/tailbatch/tailbatch/internal/lab/testbed"
)

// compareCrash kills one sampler a window into the load, starts it again, and goes on for two more. Senders repeat what was not acknowledged.
func compareCrash(ctx context.Context, b Live) {
	fmt.Fprintf(b.Out, "%.0f spans a second, a window of %v\n", b.SpansPerSecond, b.Window)
	table := newTable(b.Out, "layout\tfailed traces\twhole\tpartial\tlost\twith a span twice")
	for _, l := range []layout{oneGateway, upstreamGateway} {
		within(l.name, func() {
			onRig(ctx, 5*b.Window+2*time.Minute, func(r *testbed.Rig) {
				r.Use(b.traffic(load{grpc: true, large: true}, 1))
				node := b.deploy(r, l).entries[0]
				stop := r.Play()
				r.Sleep(b.Window)
				node.Kill()
				testbed.Check(node.Start(r.Ctx))
				r.Sleep(2 * b.Window)
				stop()
				r.Sleep(b.Window + 2*time.Second)
				testbed.Check(node.Stop(r.Ctx))
				t := r.Traffic().Tally(nil)
				fmt.Fprintf(table, "%s\t%d\t%d\t%d\t%d\t%d\n", l.name, t.Whole+t.Partial+t.Lost, t.Whole, t.Partial, t.Lost, t.Duplicated)
			})
		})
	}
	testbed.Check(table.Flush())
}
