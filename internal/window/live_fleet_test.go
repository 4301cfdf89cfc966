package window_test

import (
	"context"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/confmap"
	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/tailbatch/tailbatch/internal/evidence"
	"github.com/tailbatch/tailbatch/internal/policy"
	"github.com/tailbatch/tailbatch/internal/policy/policytest"
	"github.com/tailbatch/tailbatch/internal/window"
	"github.com/tailbatch/tailbatch/internal/wire"
)

const (
	fleetTick = 100 * time.Millisecond
	fleetWait = 5 * time.Second

	keepErrors = "{name: errors, type: status_code, status_code: {status_codes: [ERROR]}}"
	dropHealth = "{name: health, type: drop, drop: {drop_sub_policy: [{type: string_attribute, string_attribute: {key: route, values: [/health]}}]}}"
)

// fleet is windows, the log between them, and the time. Every message goes through its bytes.
type fleet struct {
	t     require.TestingT
	now   time.Duration
	nodes []*node
	epoch uint64
	log   []wire.Message
	// bytes counts what was published, and kept has every span that was released with a verdict.
	bytes int
	kept  []keptSpan
}

type keptSpan struct {
	ptrace.Span
	verdict evidence.Verdict
}

type node struct {
	*window.Live[[]ptrace.Span]
	// clock is what this node's differs by, and read how much of the log it has heard.
	clock time.Duration
	read  int
	// cut off, it neither writes nor reads. gone, it does nothing.
	cut, gone bool
}

// compile takes policies as YAML mappings.
func compile(t require.TestingT, policies ...string) *policy.Set {
	return compileWith(t, policy.Options{}, policies...)
}

func compileWith(t require.TestingT, o policy.Options, policies ...string) *policy.Set {
	var raw []map[string]any
	for _, text := range policies {
		parsed, err := confmap.NewRetrievedFromYAML([]byte(text))
		require.NoError(t, err)
		conf, err := parsed.AsConf()
		require.NoError(t, err)
		raw = append(raw, conf.ToStringMap())
	}
	return compileRaw(t, o, raw)
}

func compileRaw(t require.TestingT, o policy.Options, raw []map[string]any) *policy.Set {
	configs, err := policytest.Load(raw)
	require.NoError(t, err)
	set, err := policy.Compile(configs, o)
	require.NoError(t, err)
	return set
}

// newFleet returns n nodes that have met.
func newFleet(t require.TestingT, n int, policies ...string) *fleet {
	return fleetOf(t, n, func(c *window.LiveConfig) { c.Policies = compile(t, policies...) })
}

func fleetOf(t require.TestingT, n int, configure func(*window.LiveConfig)) *fleet {
	f := &fleet{t: t, epoch: 1}
	for range n {
		f.join(configure)
	}
	f.run(time.Second)
	return f
}

// join adds a node whose clock is five minutes on from the last one's.
func (f *fleet) join(configure func(*window.LiveConfig)) {
	i := len(f.nodes)
	c := window.LiveConfig{
		Member: uint64(i + 1), Node: fmt.Sprint("n", i), MaxBytes: 1 << 30,
		Wait: fleetWait, Heartbeat: fleetWait / 10, PeerTimeout: 4 * fleetWait, Remember: 4 * fleetWait,
	}
	configure(&c)
	n := &node{clock: time.Duration(i) * 5 * time.Minute}
	n.Live = window.NewLive[[]ptrace.Span](c, f.now+n.clock)
	f.nodes = append(f.nodes, n)
}

func (f *fleet) run(d time.Duration) {
	for end := f.now + d; f.now < end; {
		f.now += fleetTick
		for _, n := range f.nodes {
			if !n.gone {
				n.Tick(f.now + n.clock)
				f.publish(n, false)
			}
		}
		for _, n := range f.nodes {
			for ; !n.gone && !n.cut && n.read < len(f.log); n.read++ {
				n.Hear(f.now+n.clock, wire.Place{Epoch: f.epoch, Sequence: uint64(n.read + 1)}, 0, &f.log[n.read])
			}
			f.collect(n)
		}
	}
}

// settle runs until every window must be empty, and checks that each span is accounted for.
func (f *fleet) settle() {
	f.run(3 * fleetWait)
	var kept int64
	for _, n := range f.nodes {
		require.True(f.t, n.gone || n.Stats.Held == 0, "%s holds %d spans", n.Node, n.Stats.Held)
		kept += n.Stats.Kept
	}
	require.Len(f.t, f.kept, int(kept))
}

func (f *fleet) publish(n *node, leaving bool) {
	if n.cut {
		return
	}
	for _, m := range n.Messages(f.now+n.clock, leaving) {
		data := wire.Encode(m)
		require.Less(f.t, len(data), 1<<20)
		m, err := wire.Decode(data)
		require.NoError(f.t, err)
		f.log, f.bytes = append(f.log, m), f.bytes+len(data)
	}
}

func (f *fleet) collect(n *node) {
	for _, r := range n.Release() {
		for _, outcome := range r.Traces {
			for _, span := range r.Payload {
				if span.TraceID() == outcome.ID {
					f.kept = append(f.kept, keptSpan{span, *outcome.Verdict})
				}
			}
		}
	}
}

// loseLog is NATS restarting empty.
func (f *fleet) loseLog() {
	f.epoch, f.log = f.epoch+1, nil
	for _, n := range f.nodes {
		n.read = 0
	}
}

// give hands a node one batch, at 100 bytes a span.
func (f *fleet) give(i int, tenant uint64, td ptrace.Traces) {
	n := f.nodes[i]
	batch := window.Batch[[]ptrace.Span]{Tenant: tenant, Bytes: 100 * td.SpanCount()}
	index := map[pcommon.TraceID]int{}
	n.Policies.Summarize(context.Background(), td, func(span ptrace.Span, sum evidence.Summary) {
		at, ok := index[span.TraceID()]
		if !ok {
			at, index[span.TraceID()] = len(batch.Traces), len(batch.Traces)
			batch.Traces = append(batch.Traces, window.TraceSpans{ID: span.TraceID()})
		}
		batch.Traces[at].Summary.Merge(sum)
		for _, link := range span.Links().All() {
			batch.Traces[at].Links = append(batch.Traces[at].Links, link.TraceID())
		}
		batch.Payload = append(batch.Payload, span)
	})
	if len(batch.Traces) > 0 {
		n.Add(f.now+n.clock, batch)
	}
}

// send gives a node spans by name. The first byte is the trace, "!" makes an error, and "h" a health check.
func (f *fleet) send(i int, names ...string) { f.give(i, 0, named(names...)) }

func named(names ...string) ptrace.Traces {
	td, spans := emptyRequest()
	for _, name := range names {
		span := spans.AppendEmpty()
		span.SetName(name)
		span.SetTraceID(pcommon.TraceID{name[0]})
		switch name[len(name)-1] {
		case '!':
			span.Status().SetCode(ptrace.StatusCodeError)
		case 'h':
			span.Attributes().PutStr("route", "/health")
		}
	}
	return td
}

func emptyRequest() (ptrace.Traces, ptrace.SpanSlice) {
	td := ptrace.NewTraces()
	return td, td.ResourceSpans().AppendEmpty().ScopeSpans().AppendEmpty().Spans()
}

func (f *fleet) names() []string {
	var names []string
	for _, span := range f.kept {
		names = append(names, span.Name())
	}
	slices.Sort(names)
	return names
}

// traffic runs for a while, and scatters new traces over the nodes at each tick. fill gets each span, and its place in its trace.
func (f *fleet) traffic(d time.Duration, tracesPerTick, spansPerTrace int, random *rand.Rand, fill func(ptrace.Span, int)) {
	for range d / fleetTick {
		requests := map[int]ptrace.Traces{}
		for range tracesPerTick {
			var id pcommon.TraceID
			binary.BigEndian.PutUint64(id[:], random.Uint64())
			binary.BigEndian.PutUint64(id[8:], random.Uint64())
			for place := range spansPerTrace {
				i := random.IntN(len(f.nodes))
				if _, ok := requests[i]; !ok {
					requests[i], _ = emptyRequest()
				}
				span := requests[i].ResourceSpans().At(0).ScopeSpans().At(0).Spans().AppendEmpty()
				span.SetTraceID(id)
				span.SetStartTimestamp(pcommon.Timestamp(1_800_000_000*time.Second + f.now))
				span.SetEndTimestamp(span.StartTimestamp() + pcommon.Timestamp(20*time.Millisecond))
				fill(span, place)
			}
		}
		for i, td := range requests {
			f.give(i, 0, td)
		}
		f.run(fleetTick)
	}
}

// requireWhole checks that every kept trace has all its spans.
func (f *fleet) requireWhole(spansPerTrace int) {
	counts := map[pcommon.TraceID]int{}
	for _, span := range f.kept {
		counts[span.TraceID()]++
	}
	for id, n := range counts {
		require.Equal(f.t, spansPerTrace, n, "trace %s", id)
	}
}
