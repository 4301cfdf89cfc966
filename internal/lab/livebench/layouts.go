package livebench

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/tailbatch/tailbatch/internal/lab/replay"
	"github.com/tailbatch/tailbatch/internal/lab/testbed"
)

// layout is some processes, and how they are joined.
type layout struct {
	name           string
	start          func(context.Context, *run) error
	samplesNothing bool
	// grpc has a paced load sent with gRPC and gzip.
	grpc bool
	// spans is the least in a request of a paced load, or 0 to send the sample's requests as they are.
	spans int
	// latency is how long the backend takes.
	latency time.Duration
	// mayLag has it checked that kept spans do not pile up, which would leave their cost out.
	mayLag bool
}

const (
	keepErrors     = "{name: errors, type: status_code, status_code: {status_codes: [ERROR]}}"
	keepSlow       = "{name: slow, type: latency, latency: {threshold_ms: 500}}"
	keepSlowest    = "{name: slow, type: latency, latency: {threshold_ms: 5000}}"
	keepRate       = "{name: rate, type: rate_limiting, rate_limiting: {spans_per_second: 500}}"
	commonSet      = "[" + commonPolicies + "]"
	commonPolicies = keepErrors + `,
  {name: some, type: probabilistic, probabilistic: {sampling_percentage: 5}},
  {name: health, type: drop, drop: {drop_sub_policy: [
    {type: string_attribute, string_attribute: {key: url.path, values: ["^/(health|ready)"], enabled_regex_matching: true}}]}}`

	// upstreamBase is preset:live-single, as far as upstream's collector can read it, with an exporter that batches its single traces.
	upstreamBase = `yaml:
receivers:
  otlp: {protocols: {grpc: {endpoint: "${env:OTLP_GRPC_ENDPOINT}"}, http: {endpoint: "${env:OTLP_HTTP_ENDPOINT}"}}}
exporters:
  otlp_http: {endpoint: "${env:BACKEND_URL}", sending_queue: {block_on_overflow: true, sizer: items, queue_size: 100000, batch: {min_size: 2000}}}
service:
  pipelines: {traces: {receivers: [otlp], exporters: [otlp_http]}}
  telemetry: {metrics: {readers: [{pull: {exporter: {prometheus: {host: 127.0.0.1, port: "${env:METRICS_PORT}"}}}}]}}`
)

func (r *run) ours(config ...string) testbed.NodeSpec {
	return testbed.NodeSpec{
		Command: []string{r.Collector}, Base: "preset:live-single",
		Config: slices.Concat([]string{"processors::tailbatch::max_memory_mib: 4096"}, config),
		Env:    []string{"BACKEND_URL=" + r.backend, "DECISION_WAIT=" + r.Window.String()},
	}
}

func (r *run) theirs(config ...string) testbed.NodeSpec {
	return testbed.NodeSpec{Command: []string{r.Baseline}, Base: upstreamBase, Config: config, Env: []string{"BACKEND_URL=" + r.backend}}
}

// sampler is tail_sampling with room for every trace, both caches, and a shard for each of two cores.
func (r *run) sampler(config ...string) testbed.NodeSpec {
	spans := 0
	traces := map[[16]byte]bool{}
	for _, td := range r.Requests {
		for span := range replay.Spans(td) {
			spans, traces[span.TraceID()] = spans+1, true
		}
	}
	perSecond := int(r.SpansPerSecond)*len(traces)/spans + 1
	held := perSecond * int(r.Window.Seconds()+2)
	return r.theirs(slices.Concat([]string{"service::pipelines::traces::processors: [tail_sampling]", fmt.Sprintf(
		"processors::tail_sampling: {decision_wait: %v, num_traces: %d, expected_new_traces_per_sec: %d, num_shards: 2, policies: [%s], "+
			"decision_cache: {sampled_cache_size: %[5]d, non_sampled_cache_size: %[5]d}}", r.Window, held*3/2, perSecond, keepErrors, held)}, config)...)
}

func (r *run) enter(ctx context.Context, s testbed.NodeSpec) error {
	n, err := r.Add(ctx, s)
	r.entries = append(r.entries, n)
	return err
}

func alone(name string, config ...string) layout {
	return layout{name: name, start: func(ctx context.Context, r *run) error { return r.enter(ctx, r.ours(config...)) }}
}

// raw is alone, behind otlp_raw.
func raw(name string, config ...string) layout {
	return layout{name: name, start: func(ctx context.Context, r *run) error {
		spec := r.ours(config...)
		spec.Overlay = "preset:raw"
		return r.enter(ctx, spec)
	}}
}

// gateway is that preset, and overlays.
func gateway(name, overlays string) layout {
	return layout{name: name, start: func(ctx context.Context, r *run) error {
		spec := r.ours()
		spec.Base, spec.Overlay = "preset:gateway", overlays
		return r.enter(ctx, spec)
	}}
}

// asItComes is preset:gateway, with nothing set but its backend and its window.
func (r *run) asItComes() testbed.NodeSpec {
	spec := r.ours()
	spec.Base, spec.Config = "preset:gateway", nil
	return spec
}

func overGRPC(l layout) layout {
	l.grpc = true
	return l
}

// likeAnSDK sends requests as large as those of the floods, and nearly as large as a busy SDK's, which have 512 spans.
func likeAnSDK(l layout) layout {
	l.spans = 400
	return overGRPC(l)
}

func slowly(l layout) layout {
	l.latency, l.mayLag = 300*time.Millisecond, true
	return l
}

func upstream(config ...string) layout {
	return layout{name: "tail_sampling", start: func(ctx context.Context, r *run) error { return r.enter(ctx, r.sampler(config...)) }}
}

var (
	receiveOnly = layout{
		name: "receiving only", samplesNothing: true,
		start: alone("", "exporters::nop: {}", "service::pipelines::traces: {processors: [], exporters: [nop]}").start,
	}
	stored    = alone("storage", slices.Concat(testbed.StorageConfig, []string{"service::extensions: [file_storage]"})...)
	unwatched = alone("no metrics, no page", "service::telemetry::metrics: {level: none, readers: []}")
	watched   = layout{name: "scraped, and the page open", start: startWatched}
	twoTiers  = layout{name: "load_balancing and two tail_sampling", start: startTwoTiers}

	oneGateway     = layout{name: "preset:gateway", mayLag: true, start: func(ctx context.Context, r *run) error { return r.enter(ctx, r.asItComes()) }}
	twelveGateways = fleetOf(12, "preset:gateway, twelve nodes", (*run).asItComes)
)

// twelve are the policies that the exchange is measured with.
var twelve = []layout{
	several(12, "5% and a drop", "processors::tailbatch::policies: ["+keepSlow+", "+commonPolicies+"]"),
	several(12, "5% and a drop, slow is 5 s", "processors::tailbatch::policies: ["+keepSlowest+", "+commonPolicies+"]"),
	several(12, "a limiter", "processors::tailbatch::policies: ["+keepErrors+", "+keepSlow+", "+keepRate+"]"),
	several(12, "summaries: all", "processors::tailbatch: {summaries: all, policies: ["+keepErrors+", "+keepSlow+"]}"),
}

func several(nodes int, name string, config ...string) layout {
	return fleetOf(nodes, name, func(r *run) testbed.NodeSpec {
		spec := r.ours(config...)
		spec.Base = "preset:live-fleet"
		return spec
	})
}

// fleetOf has NATS as a process of its own, so that all its traffic can be counted.
func fleetOf(nodes int, name string, node func(*run) testbed.NodeSpec) layout {
	return layout{name: name, start: func(ctx context.Context, r *run) error {
		cluster, err := r.StartNATS(ctx, r.NATS, 1)
		if err != nil {
			return err
		}
		r.helpers = cluster.Servers
		address, err := r.tap(ctx, cluster.Addresses[0])
		spec := node(r)
		member := cluster.Member(spec, address)
		member.Base = spec.Base
		for i := 0; i < nodes && err == nil; i++ {
			err = r.enter(ctx, member)
		}
		if err != nil {
			return err
		}
		return testbed.AwaitPeers(ctx, r.Nodes)
	}}
}

func startTwoTiers(ctx context.Context, r *run) error {
	var addresses []string
	for range 2 {
		n, err := r.Add(ctx, r.sampler())
		if err != nil {
			return err
		}
		address, err := r.tap(ctx, n.GRPC)
		if err != nil {
			return err
		}
		addresses = append(addresses, fmt.Sprintf("%q", address))
	}
	return r.enter(ctx, r.theirs("service::pipelines::traces::exporters: [load_balancing]", fmt.Sprintf(
		"exporters::load_balancing: {protocol: {otlp: {tls: {insecure: true}}}, resolver: {static: {hostnames: [%s]}}}", strings.Join(addresses, ", "))))
}

// startWatched fetches the metrics and the page as often as a browser fetches the page.
func startWatched(ctx context.Context, r *run) error {
	port, err := testbed.FreePort()
	if err != nil {
		return err
	}
	if err := r.enter(ctx, r.ours("extensions::tailbatch_status::endpoint: "+testbed.Loopback(port), "service::extensions: [tailbatch_status]")); err != nil {
		return err
	}
	fetch := func() error {
		for _, url := range []string{r.entries[0].MetricsURL(), "http://" + testbed.Loopback(port)} {
			response, err := http.Get(url)
			if err != nil {
				return err
			}
			_, err = io.Copy(io.Discard, response.Body)
			response.Body.Close()
			if err != nil || response.StatusCode != http.StatusOK {
				return fmt.Errorf("%s: %s: %w", url, response.Status, err)
			}
		}
		return nil
	}
	go func() {
		for testbed.Sleep(ctx, 2*time.Second) == nil {
			_ = fetch() // it fails once the node is stopped
		}
	}()
	return fetch()
}
