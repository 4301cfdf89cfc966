package bench

import (
	"context"
	"fmt"
	"io"
	"slices"
	"time"

	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/tailbatch/tailbatch/internal/lab/replay"
	"github.com/tailbatch/tailbatch/internal/lab/testbed"
)

// Live describes benchmarks of live collectors. They need Linux.
type Live struct {
	Programs
	// Only names the benchmarks to run.
	Only []string
	// Requests are the sample that is sent.
	Requests       []ptrace.Traces
	SpansPerSecond float64
	// Window is decision_wait. Measure is how long each run is measured, once its window has turned over.
	Window, Measure time.Duration
	Runs            int
	// Size is the share of their full size at which disk, outage, day and search run.
	Size float64
	Out  io.Writer
}

// load is how a comparison's traffic differs from the sample sent over HTTP, with errors in 1% of the traces.
type load struct {
	// grpc sends with gRPC and gzip.
	grpc bool
	// large joins requests until they have 400 spans, which is nearly the 512 of a busy SDK.
	large bool
	// single gives each span a request of its own.
	single bool
	// allErrors puts an error in every trace.
	allErrors bool
	// latency is how long the backend takes.
	latency time.Duration
}

const largeRequest = 400

// traffic returns a sender and a backend for a load. The seed decides its ids and errors.
func (b Live) traffic(l load, seed uint64) *replay.Replay {
	errorShare := 0.01
	if l.allErrors {
		errorShare = 1
	}
	traffic := testbed.Must(replay.New(b.requests(l), seed, replay.Traffic{GRPC: l.grpc, SpansPerSecond: b.SpansPerSecond, ErrorShare: errorShare}))
	traffic.Latency = l.latency
	return traffic
}

func (b Live) requests(l load) []ptrace.Traces {
	if l.large {
		return replay.Batched(b.Requests, largeRequest)
	}
	if l.single {
		return replay.Single(b.Requests)
	}
	return b.Requests
}

var liveBenchmarks = []struct {
	name, about string
	run         func(context.Context, Live)
}{
	{"scan", "one core", compareScan},
	{"flood", "HTTP, errors only", flooded(load{large: true}, rawNode, stockNode, tailSampling, profiledNode)},
	{"flood-small", "HTTP, errors only, the sample's own requests", flooded(load{}, rawNode, stockNode, tailSampling)},
	{"flood-grpc", "gRPC and gzip; errors, latency, 5% and a drop", flooded(load{grpc: true, large: true},
		rawNode.keeping(keepSlow, commonPolicies), stockNode.keeping(keepSlow, commonPolicies))},
	{"flood-gateway", "HTTP, preset:gateway", flooded(load{large: true},
		roomyGateway.named("gateway"), roomyGateway.named("with span metrics").overlaid("preset:span-metrics"))},
	{"disk", "the files of preset:gateway", measureDisk},
	{"outage", "preset:gateway with MEMORY_LIMIT_MIB=256, every trace an error, and the backend down", measureOutage},
	{"capacity", "the full window of preset:gateway with MEMORY_LIMIT_MIB=256, 1% errors", measureCapacity},
	{"day", "preset:gateway with MEMORY_LIMIT_MIB=512, and a day of 20,000 spans a second in its journal", measureDay},
	{"search", "preset:gateway, with 15 minutes of 20,000 spans a second in its journal", measureSearch},
	{"pages", "three nodes that drop health checks, and keep errors and 5%", comparePages},
	{"sizing", "preset:gateway, with errors in 1% of the traces; figures are for each node, or for NATS", measureSizes},
	{"gateway", "preset:gateway, gRPC and gzip, 1% errors", paced(load{grpc: true, large: true}, oneGateway, oneGateway.inMemory(), upstreamGateway)},
	{"storm", "preset:gateway, gRPC and gzip, every trace an error", paced(load{grpc: true, large: true, allErrors: true}, oneGateway, upstreamGateway)},
	{"crash", "kill -9 under load, gRPC and gzip, 1% errors", compareCrash},
	{"gateway-three", "three of preset:gateway, gRPC and gzip, 1% errors", paced(load{grpc: true, large: true}, threeGateways, upstreamFleet)},
	{"gateway-twelve", "twelve of preset:gateway, gRPC and gzip, 1% errors", paced(load{grpc: true, large: true}, twelveGateways)},
	{"metrics", "preset:gateway and preset:span-metrics, gRPC and gzip, 1% errors", paced(load{grpc: true, large: true},
		oneGateway.counting(), upstreamGateway.with(upstreamConnectors).named("tail_sampling, span_metrics and service_graph"))},
	{"metrics-twelve", "twelve of those", paced(load{grpc: true, large: true}, twelveGateways.counting())},
	{"logs", "log records, gRPC and gzip, 1% warnings", compareLogs},
	{"gateway-small", "preset:gateway, gRPC and gzip, 1% errors, the sample's own requests", paced(load{grpc: true}, oneGateway, twelveGateways)},
	{"one", "one node, 1% kept", paced(load{}, rawNode, nodes(1, "tailbatch"), tailSampling)},
	{"three", "three nodes, 1% kept", paced(load{}, nodes(3, "tailbatch"), twoTiers)},
	{"all", "one node, everything kept", paced(load{allErrors: true}, nodes(1, "tailbatch"), tailSampling)},
	{"slow", "one node, everything kept, a backend that takes 300 ms", paced(load{allErrors: true, latency: 300 * time.Millisecond},
		nodes(1, "tailbatch"), nodes(1, "tailbatch, with a drop").keeping(commonPolicies))},
	{"twelve", "twelve nodes that keep errors, slow traces and more", paced(load{},
		nodes(12, "5% and a drop").keeping(keepSlow, commonPolicies),
		nodes(12, "5% and a drop, slow is 5 s").keeping(keepSlowest, commonPolicies),
		nodes(12, "a limiter").keeping(keepErrors, keepSlow, keepRate),
		nodes(12, "summaries: all", allSummaries).keeping(keepErrors, keepSlow))},
	{"common", "drop health checks, keep errors and 5%", paced(load{},
		nodes(1, "tailbatch").keeping(commonPolicies), nodes(3, "tailbatch, three nodes").keeping(commonPolicies), tailSampling.keeping(commonPolicies))},
	{"options", "1% kept, with the costly option", paced(load{},
		nodes(3, "summaries: all, three nodes", allSummaries).keeping(keepErrors, keepSlow))},
	{"long", "one node, 1% kept, ten times the window", func(ctx context.Context, b Live) {
		b.Window *= 10
		paced(load{}, nodes(1, "tailbatch"), tailSampling)(ctx, b)
	}},
}

// LiveNames lists the live benchmarks.
func LiveNames() (names []string) {
	for _, benchmark := range liveBenchmarks {
		names = append(names, benchmark.name)
	}
	return names
}

// Run prints the figures of each benchmark.
func (b Live) Run(ctx context.Context) error {
	return testbed.Try(func() {
		testbed.Require(b.Runs > 0 && b.SpansPerSecond >= 1 && b.Window > 0 && b.Measure > 0 && b.Size > 0, "the runs, the rate, the size, the window and the time to measure must all be positive")
		for _, benchmark := range liveBenchmarks {
			if slices.Contains(b.Only, benchmark.name) {
				fmt.Fprintf(b.Out, "\n%s: %s\n", benchmark.name, benchmark.about)
				within(benchmark.name, func() { benchmark.run(ctx, b) })
			}
		}
	})
}
