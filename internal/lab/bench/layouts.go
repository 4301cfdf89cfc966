package bench

import (
	"fmt"
	"slices"
	"strings"
)

// layout is the collectors of one side of a comparison.
type layout struct {
	name    string
	sampler sampler
	// nodes is how many collectors sample. Several of ours share a NATS server, and several of upstream's have a load balancer in front.
	nodes int
	// base, overlay, config and env are those of a testbed.NodeSpec. An empty base is preset:live-single, or preset:live-fleet for several.
	base, overlay string
	config, env   []string
}

// sampler says what decides in a layout.
type sampler int

const (
	ourSampler sampler = iota
	upstreamSampler
	noSampler
)

const (
	keepErrors     = "{name: errors, type: status_code, status_code: {status_codes: [ERROR]}}"
	keepSlow       = "{name: slow, type: latency, latency: {threshold_ms: 500}}"
	keepSlowest    = "{name: slow, type: latency, latency: {threshold_ms: 5000}}"
	keepOverSecond = "{name: slow, type: latency, latency: {threshold_ms: 1000}}"
	keepOnePercent = "{name: baseline, type: probabilistic, probabilistic: {sampling_percentage: 1}}"
	keepRate       = "{name: rate, type: rate_limiting, rate_limiting: {spans_per_second: 500}}"
	commonPolicies = keepErrors + `,
  {name: some, type: probabilistic, probabilistic: {sampling_percentage: 5}},
  {name: health, type: drop, drop: {drop_sub_policy: [
    {type: string_attribute, string_attribute: {key: url.path, values: ["^/(health|ready)"], enabled_regex_matching: true}}]}}`

	ampleMemory = "processors::tailbatch::max_memory_mib: 4096"
	// stockExporter replaces the presets' otlp_raw, so that only the sampler differs from upstream's collector.
	stockExporter = `
exporters::otlp_http:
  endpoint: ${env:BACKEND_URL}
  sending_queue: {wait_for_result: true, block_on_overflow: true, num_consumers: 64}
  retry_on_failure: {max_elapsed_time: 0s, initial_interval: 200ms, max_interval: 2s}
service::pipelines::traces::exporters: [otlp_http]`
	allSummaries = "processors::tailbatch::summaries: all"

	// upstreamConnectors count every span, in a pipeline beside the sampler's. Their metrics go nowhere.
	upstreamConnectors = `
connectors: {span_metrics: {}, service_graph: {store: {ttl: 10s, max_items: 1000000}}}
exporters::nop: {}
service::pipelines:
  traces/counted: {receivers: [otlp], exporters: [span_metrics, service_graph]}
  metrics: {receivers: [span_metrics, service_graph], exporters: [nop]}`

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

var (
	// receiveOnly is the first side of every comparison. The others' memory is counted from its, and their CPU is given as a multiple of its.
	receiveOnly = layout{name: "receiving only", sampler: noSampler, nodes: 1, config: []string{ampleMemory, "exporters::nop: {}", "service::pipelines::traces: {processors: [], exporters: [nop]}"}}

	stockNode = nodes(1, "otlp, tailbatch")
	rawNode   = nodes(1, "otlp_raw, tailbatch").overlaid("preset:raw")
	// profiledNode records every wait for a lock.
	profiledNode = rawNode.named("otlp_raw, tailbatch, locks profiled").with(
		`extensions::pprof: {endpoint: "${env:STATUS_ENDPOINT}", mutex_profile_fraction: 1}`, "service::extensions: [pprof]")

	// These three have nothing set but their backend and their window.
	oneGateway     = layout{name: "preset:gateway", nodes: 1, base: "preset:gateway"}
	threeGateways  = layout{name: "preset:gateway, three nodes", nodes: 3, base: "preset:gateway"}
	twelveGateways = layout{name: "preset:gateway, twelve nodes", nodes: 12, base: "preset:gateway"}
	roomyGateway   = oneGateway.with(ampleMemory)
	smallGateway   = oneGateway.withEnv("MEMORY_LIMIT_MIB=256")

	tailSampling = layout{name: "tail_sampling", sampler: upstreamSampler, nodes: 1}
	twoTiers     = layout{name: "load_balancing and two tail_sampling", sampler: upstreamSampler, nodes: 2}
	// These have the three of the gateway's policies that keep anything of the sample.
	upstreamGateway = tailSampling.keeping(keepErrors, keepOverSecond, keepOnePercent)
	upstreamFleet   = twoTiers.keeping(keepErrors, keepOverSecond, keepOnePercent)
)

// nodes is n of our collectors, which keep errors and have the stock exporter.
func nodes(n int, name string, config ...string) layout {
	return layout{name: name, nodes: n, config: append([]string{ampleMemory, stockExporter}, config...)}
}

func (l layout) named(name string) layout {
	l.name = name
	return l
}

func (l layout) overlaid(overlay string) layout {
	l.overlay = overlay
	return l
}

func (l layout) with(config ...string) layout {
	l.config = slices.Concat(l.config, config)
	return l
}

func (l layout) withEnv(env ...string) layout {
	l.env = slices.Concat(l.env, env)
	return l
}

func (l layout) counting() layout {
	return l.overlaid("preset:span-metrics").named(l.name + ", with span metrics and a service graph")
}

// inMemory takes a gateway's journal away.
func (l layout) inMemory() layout {
	return l.withEnv("STORAGE_DIR=off").named(l.name + ", memory only")
}

func (l layout) keeping(policies ...string) layout {
	processor := "tailbatch"
	if l.sampler == upstreamSampler {
		processor = "tail_sampling"
	}
	return l.with(fmt.Sprintf("processors::%s::policies: [%s]", processor, strings.Join(policies, ", ")))
}

func namesOf(layouts []layout) (names []string) {
	for _, l := range layouts {
		names = append(names, l.name)
	}
	return names
}
