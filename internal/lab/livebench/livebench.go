// Package livebench measures live collectors under the same replayed load, beside upstream's. The
// layouts of a comparison take turns, and every run's kept traces are checked. It needs Linux.
package livebench

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/tailbatch/tailbatch/internal/lab/bench"
	"github.com/tailbatch/tailbatch/internal/status/progress"
)

// Config describes a benchmark.
type Config struct {
	// Collector is ours, Baseline is upstream's, and NATS is the server.
	Collector, Baseline, NATS string
	Requests                  []ptrace.Traces
	SpansPerSecond            float64
	// Window is decision_wait. Measure is how long each run is measured, once its window has turned over.
	Window, Measure time.Duration
	Runs            int
	// Only names the comparisons to run. Empty means all.
	Only []string
	Out  io.Writer
}

// comparison's first layout samples nothing. The others' memory is counted from its, and their CPU is given as a multiple of its.
type comparison struct {
	name, about string
	errorShare  float64
	windows     int
	layouts     []layout
}

var comparisons = []comparison{
	{"gateway", "preset:gateway, gRPC and gzip, 1% errors", 0.01, 1, []layout{likeAnSDK(receiveOnly), likeAnSDK(oneGateway)}},
	{"storm", "preset:gateway, gRPC and gzip, every trace an error", 1, 1, []layout{likeAnSDK(receiveOnly), likeAnSDK(oneGateway)}},
	{"gateway-twelve", "twelve of preset:gateway, gRPC and gzip, 1% errors", 0.01, 1, []layout{likeAnSDK(receiveOnly), likeAnSDK(twelveGateways)}},
	{"gateway-small", "preset:gateway, gRPC and gzip, 1% errors, the sample's own requests", 0.01, 1, []layout{
		overGRPC(receiveOnly), overGRPC(oneGateway), overGRPC(twelveGateways),
	}},
	{"one", "one node, 1% kept", 0.01, 1, []layout{receiveOnly, raw("otlp_raw, tailbatch"), alone("tailbatch"), upstream()}},
	{"three", "three nodes, 1% kept", 0.01, 1, []layout{receiveOnly, several(3, "tailbatch"), twoTiers}},
	{"tenth", "one node, 10% kept", 0.1, 1, []layout{receiveOnly, alone("tailbatch"), upstream()}},
	{"all", "one node, everything kept", 1, 1, []layout{receiveOnly, alone("tailbatch"), upstream()}},
	{"slow", "one node, everything kept, a backend that takes 300 ms", 1, 1, []layout{
		receiveOnly, slowly(alone("tailbatch")), slowly(alone("tailbatch, with a drop", "processors::tailbatch::policies: "+commonSet)),
	}},
	{"twelve", "twelve nodes that keep errors, slow traces and more", 0.01, 1, append([]layout{receiveOnly}, twelve...)},
	{"common", "drop health checks, keep errors and 5%", 0.01, 1, []layout{
		receiveOnly, alone("tailbatch", "processors::tailbatch::policies: "+commonSet),
		several(3, "tailbatch, three nodes", "processors::tailbatch::policies: "+commonSet),
		upstream("processors::tail_sampling::policies: " + commonSet),
	}},
	{"options", "1% kept, with the costly options", 0.01, 1, []layout{
		receiveOnly, stored, several(3, "summaries: all, three nodes", "processors::tailbatch: {summaries: all, policies: ["+keepErrors+", "+keepSlow+"]}"),
	}},
	{"long", "one node, 1% kept, ten times the window", 0.01, 10, []layout{receiveOnly, alone("tailbatch"), upstream()}},
	{"watched", "one node, 1% kept, with and without metrics and the status page", 0.01, 1, []layout{receiveOnly, unwatched, watched}},
}

// inTurn measures each layout that many times, and starts each turn with another.
func inTurn[Cost any](ctx context.Context, name string, runs int, layouts []layout, measure func(layout) (Cost, error)) ([][]Cost, error) {
	costs := make([][]Cost, len(layouts))
	for turn := range runs {
		for k := range layouts {
			i := (k + turn) % len(layouts)
			progress.Steps(ctx, turn*len(layouts)+k, runs*len(layouts), "the runs of "+name)
			measured, err := measure(layouts[i])
			if err != nil {
				return nil, fmt.Errorf("%s: %w", layouts[i].name, err)
			}
			costs[i] = append(costs[i], measured)
		}
	}
	return costs, nil
}

// medianOf returns a function for the median, over the turns, of a figure of one layout, which may be set beside the first layout's.
func medianOf[Cost any](costs [][]Cost, layout int) func(of func(own, base Cost) float64) float64 {
	return func(of func(own, base Cost) float64) float64 {
		var values []float64
		for turn, own := range costs[layout] {
			values = append(values, of(own, costs[0][turn]))
		}
		return bench.Median(values)
	}
}

type benchmark struct {
	name string
	run  func(context.Context, Config) error
}

func benchmarks() []benchmark {
	all := []benchmark{{scanName, func(_ context.Context, cfg Config) error { return compareScan(cfg) }}}
	for _, f := range floods {
		all = append(all, benchmark{f.name, f.run})
	}
	all = append(all, benchmark{"recall", measureRecall}, benchmark{"pages", measurePages}, benchmark{"sizing", measureSizes})
	for _, c := range comparisons {
		all = append(all, benchmark{c.name, c.run})
	}
	return all
}

// Names lists the comparisons.
func Names() (names []string) {
	for _, b := range benchmarks() {
		names = append(names, b.name)
	}
	return names
}

// Run prints a table for each comparison.
func Run(ctx context.Context, cfg Config) error {
	for _, name := range cfg.Only {
		if !slices.Contains(Names(), name) {
			return fmt.Errorf("there is no comparison %q: choose from %s", name, strings.Join(Names(), ", "))
		}
	}
	if cfg.Runs < 1 || cfg.SpansPerSecond < 1 || cfg.Window <= 0 || cfg.Measure <= 0 {
		return fmt.Errorf("the runs, the rate, the window and the time to measure must all be positive")
	}
	for _, c := range benchmarks() {
		if len(cfg.Only) == 0 || slices.Contains(cfg.Only, c.name) {
			if err := c.run(ctx, cfg); err != nil {
				return fmt.Errorf("%s: %w", c.name, err)
			}
		}
	}
	return nil
}

func (c comparison) run(ctx context.Context, cfg Config) error {
	cfg.Window *= time.Duration(c.windows)
	fmt.Fprintf(cfg.Out, "\n%s: %s; %.0f spans a second, a window of %v, medians of %d\n", c.name, c.about, cfg.SpansPerSecond, cfg.Window, cfg.Runs)
	costs, err := inTurn(ctx, c.name, cfg.Runs, c.layouts, func(l layout) (cost, error) { return measure(ctx, cfg, l, c.errorShare) })
	if err != nil {
		return err
	}
	table := tabwriter.NewWriter(cfg.Out, 0, 0, 3, ' ', 0)
	fmt.Fprintln(table, "layout\tCPU a span\tx receiving\tRSS\tRSS a buffered span\tbetween processes, a span")
	for i, l := range c.layouts {
		median := medianOf(costs, i)
		fmt.Fprintf(table, "%s\t%.1f µs\t%.2f\t%.0f MB\t%.0f B\t%.1f B\n", l.name,
			median(func(own, _ cost) float64 { return own.micros }),
			median(func(own, base cost) float64 { return own.micros / base.micros }),
			median(func(own, _ cost) float64 { return own.rss / 1e6 }),
			median(func(own, base cost) float64 {
				return (own.rss - float64(own.collectors)*base.rss) / (cfg.SpansPerSecond * cfg.Window.Seconds())
			}),
			median(func(own, _ cost) float64 { return own.between }))
	}
	return table.Flush()
}
