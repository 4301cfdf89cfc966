package bench

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/tailbatch/tailbatch/internal/lab/replay"
	"github.com/tailbatch/tailbatch/internal/lab/testbed"
)

// layout is the collectors of one side of a comparison.
type layout struct {
	name    string
	sampler sampler
	// nodes is how many collectors sample. Several of ours share a NATS server, and several of upstream's have a load balancer in front.
	nodes int
	// base, overlay and config are those of a testbed.NodeSpec. An empty base is preset:live-single, or preset:live-fleet for several.
	base, overlay string
	config        []string
	// diskVariable, if set, is the variable that gives each node a folder of its own.
	diskVariable string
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
	keepRate       = "{name: rate, type: rate_limiting, rate_limiting: {spans_per_second: 500}}"
	commonPolicies = keepErrors + `,
  {name: some, type: probabilistic, probabilistic: {sampling_percentage: 5}},
  {name: health, type: drop, drop: {drop_sub_policy: [
    {type: string_attribute, string_attribute: {key: url.path, values: ["^/(health|ready)"], enabled_regex_matching: true}}]}}`

	allSummaries = "processors::tailbatch::summaries: all"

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
	receiveOnly = layout{name: "receiving only", sampler: noSampler, nodes: 1, config: []string{"exporters::nop: {}", "service::pipelines::traces: {processors: [], exporters: [nop]}"}}

	stockNode  = nodes(1, "otlp, tailbatch")
	rawNode    = nodes(1, "otlp_raw, tailbatch").overlaid("preset:raw")
	storedNode = nodes(1, "storage", testbed.StorageConfig...).with("service::extensions: [file_storage]")
	// profiledNode records every wait for a lock.
	profiledNode = rawNode.named("otlp_raw, tailbatch, locks profiled").with(
		`extensions::pprof: {endpoint: "${env:STATUS_ENDPOINT}", mutex_profile_fraction: 1}`, "service::extensions: [pprof]")

	// These two have nothing set but their backend and their window.
	oneGateway     = layout{name: "preset:gateway", nodes: 1, base: "preset:gateway"}
	twelveGateways = layout{name: "preset:gateway, twelve nodes", nodes: 12, base: "preset:gateway"}
	roomyGateway   = oneGateway.with(ampleMemory)

	tailSampling = layout{name: "tail_sampling", sampler: upstreamSampler, nodes: 1}
	twoTiers     = layout{name: "load_balancing and two tail_sampling", sampler: upstreamSampler, nodes: 2}
)

const ampleMemory = "processors::tailbatch::max_memory_mib: 4096"

// nodes is n of our collectors, which keep errors.
func nodes(n int, name string, config ...string) layout {
	return layout{name: name, nodes: n, config: append([]string{ampleMemory}, config...)}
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

// deployment is a layout that is running.
type deployment struct {
	*testbed.Rig
	// entries are the nodes that take the traffic.
	entries []*testbed.Node
	nats    []*testbed.Process
	// proxies carry all that the processes send each other.
	proxies []*testbed.Proxy
}

// deploy starts a backend and a layout, and aims the rig's traffic at it.
func (b Live) deploy(r *testbed.Rig, l layout) *deployment {
	d := &deployment{Rig: r}
	spec := r.ServeBackend(0, b.Collector, b.Window)
	if l.sampler == upstreamSampler {
		spec.Command = []string{b.Baseline}
		spec.Base = upstreamBase
		d.startUpstream(spec, l.nodes, slices.Concat(b.tailSamplingConfig(), l.config))
	} else {
		spec.Base = l.base
		spec.Overlay = l.overlay
		d.startOurs(spec.With(l.config...), l, b.NATS)
	}
	r.SendTo(d.entries...)
	return d
}

// startOurs gives a fleet NATS as a process of its own, so that all its traffic can be counted.
func (d *deployment) startOurs(spec testbed.NodeSpec, l layout, nats string) {
	if l.nodes > 1 {
		cluster := testbed.Must(d.Fleet.StartNATS(d.Ctx, nats, 1))
		d.nats = cluster.Servers
		spec = cluster.Member(spec, d.proxy(cluster.Addresses[0]))
	}
	spec.Base = cmp.Or(spec.Base, "preset:live-single")
	for i := range l.nodes {
		own := spec
		if l.diskVariable != "" {
			own = spec.WithEnv(l.diskVariable + "=" + filepath.Join(d.diskDir(), strconv.Itoa(i)))
		}
		d.entries = append(d.entries, d.add(own))
	}
	if l.nodes > 1 {
		testbed.Check(testbed.AwaitPeers(d.Ctx, d.entries))
	}
}

func (d *deployment) startUpstream(spec testbed.NodeSpec, samplers int, config []string) {
	entry := spec.With(config...)
	if samplers > 1 {
		var addresses []string
		for range samplers {
			addresses = append(addresses, strconv.Quote(d.proxy(d.add(entry).GRPC)))
		}
		entry = spec.With("service::pipelines::traces::exporters: [load_balancing]", fmt.Sprintf(
			"exporters::load_balancing: {protocol: {otlp: {tls: {insecure: true}}}, resolver: {static: {hostnames: [%s]}}}", strings.Join(addresses, ", ")))
	}
	d.entries = append(d.entries, d.add(entry))
}

// tailSamplingConfig gives tail_sampling room for every trace, both caches, and a shard for each of two cores.
func (b Live) tailSamplingConfig() []string {
	traces := map[pcommon.TraceID]bool{}
	for _, td := range b.Requests {
		for span := range replay.Spans(td) {
			traces[span.TraceID()] = true
		}
	}
	perSecond := int(b.SpansPerSecond)*len(traces)/replay.SpanCount(b.Requests) + 1
	held := perSecond * int(b.Window.Seconds()+2)
	return []string{"service::pipelines::traces::processors: [tail_sampling]", fmt.Sprintf(
		"processors::tail_sampling: {decision_wait: %v, num_traces: %d, expected_new_traces_per_sec: %d, num_shards: 2, policies: [%s], "+
			"decision_cache: {sampled_cache_size: %[5]d, non_sampled_cache_size: %[5]d}}", b.Window, held*3/2, perSecond, keepErrors, held)}
}

func (d *deployment) add(spec testbed.NodeSpec) *testbed.Node {
	return testbed.Must(d.Fleet.Add(d.Ctx, spec))
}

func (d *deployment) diskDir() string { return filepath.Join(d.Fleet.Dir, "disk") }

// proxy returns an address that leads to another, and whose bytes are counted.
func (d *deployment) proxy(to string) string {
	p := testbed.Must(d.Fleet.Proxy(to))
	d.proxies = append(d.proxies, p)
	return p.Address
}

// checkAnswer stops nodes until the backend has all that it expects, since a sampler that stops decides what it holds. A load balancer stops first.
func (d *deployment) checkAnswer() {
	for _, n := range slices.Backward(d.Fleet.Nodes) {
		if d.Traffic().Tally(nil).Complete() {
			break
		}
		testbed.Check(n.Stop(d.Ctx))
	}
	t, refused := d.Traffic().Tally(nil), d.Traffic().Refused.Load()
	testbed.Require(t.Complete() && t.Whole > 0 && t.Duplicated+t.Foreign == 0 && refused == 0, "wrong answer: %v; %d spans refused", t, refused)
}
