package bench

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/tailbatch/tailbatch/internal/lab/replay"
	"github.com/tailbatch/tailbatch/internal/lab/testbed"
)

// deployment is a layout that is running.
type deployment struct {
	*testbed.Rig
	// entries are those of the nodes that take the traffic.
	nodes, entries []*testbed.Node
	nats           []*testbed.Process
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
		d.startOurs(spec.With(l.config...).WithEnv(l.env...), l, b.NATS)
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
	for range l.nodes {
		d.entries = append(d.entries, d.add(spec))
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
	n := testbed.Must(d.Fleet.Add(d.Ctx, spec))
	d.nodes = append(d.nodes, n)
	return n
}

// proxy returns an address that leads to another, and whose bytes are counted.
func (d *deployment) proxy(to string) string {
	p := testbed.Must(d.Fleet.Proxy(to))
	d.proxies = append(d.proxies, p)
	return p.Address
}

// checkAnswer stops nodes until the backend has all that it expects, since a sampler that stops decides what it holds. A load balancer stops first.
func (d *deployment) checkAnswer() {
	for _, n := range slices.Backward(d.nodes) {
		if d.Traffic().Tally(nil).Complete() {
			break
		}
		testbed.Check(n.Stop(d.Ctx))
	}
	t, refused := d.Traffic().Tally(nil), d.Traffic().Refused.Load()
	testbed.Require(t.Complete() && t.Whole > 0 && t.Duplicated+t.Foreign == 0 && refused == 0, "wrong answer: %v; %d spans refused", t, refused)
}
