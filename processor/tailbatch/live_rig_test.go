package tailbatch

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/client"
	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/component/componentstatus"
	"go.opentelemetry.io/collector/component/componenttest"
	"go.opentelemetry.io/collector/consumer"
	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/ptrace"
	"go.opentelemetry.io/collector/processor/processortest"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/tailbatch/tailbatch/internal/exchange"
	"github.com/tailbatch/tailbatch/internal/job"
	"github.com/tailbatch/tailbatch/internal/job/jobtest"
	"github.com/tailbatch/tailbatch/internal/lab/replay"
	"github.com/tailbatch/tailbatch/internal/lab/testbed"
)

const (
	// livePatience is how long only a failing test waits.
	livePatience = time.Minute

	keepErrors = "{name: errors, type: status_code, status_code: {status_codes: [ERROR]}}"
	dropHealth = "{name: health, type: drop, drop: {drop_sub_policy: [{type: string_attribute, string_attribute: {key: route, values: [/health]}}]}}"
	onErrors   = "policies: [" + keepErrors + "]"
)

// liveFleet is processors around a real NATS server, and all that they exported.
type liveFleet struct {
	t     *testing.T
	port  int
	nodes []*liveNode

	mu       sync.Mutex
	exported []delivery
	// refusal is what the pipeline answers, unless nil.
	refusal error
}

type delivery struct {
	ptrace.Traces
	tenant []string
}

// liveNode is a processor, and its host.
type liveNode struct {
	*live
	component.StartFunc
	component.ShutdownFunc
	fleet     *liveFleet
	name      string
	telemetry *componenttest.Telemetry
	logs      *observer.ObservedLogs
	statuses  chan componentstatus.Status
	stopped   bool
}

func (n *liveNode) GetExtensions() map[component.ID]component.Component {
	return map[component.ID]component.Component{component.MustNewID("coordinator"): n}
}

func (n *liveNode) Report(e *componentstatus.Event) {
	select {
	case n.statuses <- e.Status():
	default:
	}
}

func (n *liveNode) peers() (same int64) {
	for _, m := range n.engine.Stats().Members {
		if m.IsPeer() && m.SamePolicies {
			same++
		}
	}
	return same
}

func (*liveNode) Job() *job.Job { return nil }

func (n *liveNode) Node() string { return n.name }

func (n *liveNode) Connect() (exchange.Log, error) {
	return exchange.NewNATS(exchange.NATSOptions{URLs: []string{n.fleet.url()}, Name: "test", Replicas: 1, MaxAge: time.Hour, MaxBytes: 64 << 20})
}

func (f *liveFleet) url() string { return fmt.Sprint("nats://127.0.0.1:", f.port) }

func newLiveFleet(t *testing.T) *liveFleet {
	port, err := testbed.FreePort()
	require.NoError(t, err)
	return &liveFleet{t: t, port: port}
}

func (f *liveFleet) startNATS() (stop func()) {
	s, err := exchange.StartServer(&server.Options{Host: "127.0.0.1", Port: f.port}, zap.NewNop())
	require.NoError(f.t, err)
	stop = sync.OnceFunc(func() { assert.NoError(f.t, s.Close()) })
	f.t.Cleanup(stop)
	return stop
}

// startFleet returns once n nodes have met.
func startFleet(t *testing.T, n int, yaml string) *liveFleet {
	f := newLiveFleet(t)
	f.startNATS()
	for range n {
		f.add("coordinator: coordinator, " + yaml)
	}
	f.until(func(node *liveNode) bool { return node.peers() == int64(n-1) })
	return f
}

func startAlone(t *testing.T, yaml string) (*liveFleet, *liveNode) {
	f := newLiveFleet(t)
	return f, f.add(yaml)
}

func (f *liveFleet) add(yaml string) *liveNode {
	t := f.t
	core, logs := observer.New(zap.InfoLevel)
	n := &liveNode{fleet: f, name: fmt.Sprint("n", len(f.nodes)), telemetry: componenttest.NewTelemetry(), logs: logs, statuses: make(chan componentstatus.Status, 10)}
	next, err := consumer.NewTraces(func(ctx context.Context, td ptrace.Traces) error {
		f.mu.Lock()
		defer f.mu.Unlock()
		if f.refusal == nil {
			f.exported = append(f.exported, delivery{td, client.FromContext(ctx).Metadata.Get("tenant")})
		}
		return f.refusal
	})
	require.NoError(t, err)
	set := processortest.NewNopSettings(NewFactory().Type())
	set.ID, set.TelemetrySettings = component.MustNewID("tailbatch"), n.telemetry.NewTelemetrySettings()
	set.Logger = zap.New(core)
	config := jobtest.Config(t, NewFactory(), yaml)
	require.NoError(t, config.(*Config).Validate())
	p, err := NewFactory().CreateTraces(t.Context(), set, config, next)
	require.NoError(t, err)
	require.NoError(t, p.Start(t.Context(), n))
	n.live, f.nodes = p.(*tailbatch).live.Load(), append(f.nodes, n)
	t.Cleanup(func() {
		if !n.stopped {
			_ = p.Shutdown(expired()) // what it still holds is of no interest
		}
		assert.NoError(t, n.telemetry.Shutdown(context.Background()))
	})
	return n
}

func (f *liveFleet) refuse(err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.refusal = err
}

// until waits for something to hold of every node.
func (f *liveFleet) until(holds func(*liveNode) bool) {
	f.t.Helper()
	for _, n := range f.nodes {
		require.Eventually(f.t, func() bool { return holds(n) }, livePatience, 5*time.Millisecond, n.name)
	}
}

// settle waits until every span is dropped, lost or exported.
func (f *liveFleet) settle() {
	f.t.Helper()
	require.Eventually(f.t, func() bool {
		var open int64
		for _, n := range f.nodes {
			s := n.engine.Stats()
			open += s.Intake + s.Held + s.Export.Waiting
		}
		return open == 0
	}, livePatience, 10*time.Millisecond)
}

func (f *liveFleet) exportedSpans() (n int) {
	for _, td := range f.traces() {
		n += td.SpanCount()
	}
	return n
}

func (f *liveFleet) traces() []ptrace.Traces {
	f.mu.Lock()
	defer f.mu.Unlock()
	var all []ptrace.Traces
	for _, e := range f.exported {
		all = append(all, e.Traces)
	}
	return all
}

// describe returns a text for each exported span, sorted.
func (f *liveFleet) describe(text func(span ptrace.Span, tenant []string) string) []string {
	f.mu.Lock()
	defer f.mu.Unlock()
	var all []string
	for _, e := range f.exported {
		for span := range replay.Spans(e.Traces) {
			all = append(all, text(span, e.tenant))
		}
	}
	slices.Sort(all)
	return all
}

func (f *liveFleet) names() []string {
	return f.describe(func(span ptrace.Span, _ []string) string { return span.Name() })
}

func (f *liveFleet) await(names ...string) {
	f.t.Helper()
	require.EventuallyWithT(f.t, func(t *assert.CollectT) { assert.Equal(t, names, f.names()) }, livePatience, 5*time.Millisecond)
}

// inject writes to the log as a stranger.
func (f *liveFleet) inject(data []byte) {
	conn, err := nats.Connect(f.url())
	require.NoError(f.t, err)
	defer conn.Close()
	// Nobody answers until a node has made the stream, which it does after its Start has returned.
	require.Eventually(f.t, func() bool {
		_, err = conn.Request("tailbatch.test", data, livePatience)
		return !errors.Is(err, nats.ErrNoResponders)
	}, livePatience, 5*time.Millisecond)
	require.NoError(f.t, err)
}

// named makes a request. The first byte of a span's name is its trace, a last "!" makes it an error, and "h" a health check.
func named(names ...string) (ptrace.Traces, ptrace.SpanSlice) {
	td := ptrace.NewTraces()
	spans := td.ResourceSpans().AppendEmpty().ScopeSpans().AppendEmpty().Spans()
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
	return td, spans
}

func (n *liveNode) give(td ptrace.Traces) {
	n.fleet.t.Helper()
	require.NoError(n.fleet.t, n.engine.Input.ConsumeTraces(n.fleet.t.Context(), td))
}

func (n *liveNode) send(names ...string) {
	n.fleet.t.Helper()
	td, _ := named(names...)
	n.give(td)
}
