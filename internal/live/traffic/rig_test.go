package traffic_test

import (
	"encoding/binary"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/pmetric"
	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/tailbatch/tailbatch/internal/lab/corpus"
	"github.com/tailbatch/tailbatch/internal/live/traffic"
	"github.com/tailbatch/tailbatch/internal/memory"
	"github.com/tailbatch/tailbatch/internal/otlp"
	"github.com/tailbatch/tailbatch/internal/wire"
)

const (
	calls    = "traces.span.metrics.calls"
	requests = "traces_service_graph_request_total"
	wait     = 30 * time.Second
	tick     = 100 * time.Millisecond
)

func usualConfig() traffic.Config {
	return traffic.Config{Spans: new(traffic.DefaultSpanMetrics()), Graph: new(traffic.DefaultServiceGraph()), Wait: wait}
}

// fleet is counters on a network that loses and repeats a share of the messages. Their ids are from 1.
type fleet struct {
	t      *testing.T
	nodes  []*node
	now    time.Time
	random *rand.Rand
	faults float64
}

type node struct {
	*traffic.Counter
	account *memory.Account
	inbox   [][]byte
	// known is the members as it last heard of them.
	known []uint64
}

func newFleet(t *testing.T, size int, c traffic.Config, limit int) *fleet {
	f := &fleet{t: t, now: time.Unix(2e9, 0), random: rand.New(rand.NewPCG(1, 2))}
	for range size {
		f.join(c, limit)
	}
	return f
}

func (f *fleet) join(c traffic.Config, limit int) {
	account := memory.NewAccount(limit)
	f.nodes = append(f.nodes, &node{Counter: traffic.NewCounter(c, nil, account, uint64(len(f.nodes)+1), f.now), account: account})
}

func (f *fleet) reload(i int, c traffic.Config) {
	n := f.nodes[i]
	n.account, n.inbox = memory.NewAccount(n.account.Limit()), nil
	n.Counter = traffic.NewCounter(c, n.Counter, n.account, uint64(i+1), f.now)
}

func encode(td ptrace.Traces) []byte {
	data, _ := new(ptrace.ProtoMarshaler).MarshalTraces(td)
	return data
}

// add gives a request to any node that is not leaving.
func (f *fleet) add(td ptrace.Traces) {
	n := f.nodes[f.random.IntN(len(f.nodes))]
	for !n.PairsCalls() {
		n = f.nodes[f.random.IntN(len(f.nodes))]
	}
	reader, reading := n.NewReader(nil), new(traffic.Reading)
	data := encode(td)
	_, _, err := otlp.NewScanner(reader.Keys).Scan(data, math.MaxInt, func(span *otlp.Span) error {
		reader.Read(reading, 0, span, false)
		return nil
	})
	require.NoError(f.t, err)
	clear(data) // a reading must not borrow it
	n.Add(reading)
}

func (f *fleet) send(to uint64, data []byte) {
	copies := 1
	if f.random.Float64() < f.faults {
		copies = 2 * f.random.IntN(2)
	}
	f.nodes[to-1].inbox = append(f.nodes[to-1].inbox, slices.Repeat([][]byte{data}, copies)...)
}

func (f *fleet) pass(d time.Duration) {
	for end := f.now.Add(d); f.now.Before(end); {
		f.now = f.now.Add(tick)
		var members []uint64
		for i, n := range f.nodes {
			if n.PairsCalls() {
				members = append(members, uint64(i+1))
			}
		}
		for _, n := range f.nodes {
			if n.known == nil || !n.PairsCalls() || f.random.IntN(4) == 0 {
				n.known = members
			}
			inbox := n.inbox
			n.inbox = nil
			for _, data := range inbox {
				m, err := wire.Decode(data)
				require.NoError(f.t, err)
				n.Receive(&m, f.send)
			}
			n.Tick(f.now, n.known, f.send)
		}
	}
}

// report is a node's second, in which no series is new.
func (f *fleet) report(n *node) []pmetric.Metrics {
	_ = slices.Collect(n.Report(f.now))
	return slices.Collect(n.Report(f.now))
}

func (f *fleet) points() corpus.Points {
	points := corpus.Points{}
	for _, n := range f.nodes {
		for _, metrics := range f.report(n) {
			points.Add(metrics)
		}
	}
	return points
}

// one is a request of one span, which takes 5 ms.
func one(service, name string, edit ...func(ptrace.Span)) ptrace.Traces {
	td := ptrace.NewTraces()
	rs := td.ResourceSpans().AppendEmpty()
	rs.Resource().Attributes().PutStr("service.name", service)
	span := rs.ScopeSpans().AppendEmpty().Spans().AppendEmpty()
	span.SetName(name)
	span.SetTraceID(pcommon.TraceID{1})
	span.SetStartTimestamp(1e18)
	span.SetEndTimestamp(1e18 + 5e6)
	for _, e := range edit {
		e(span)
	}
	return td
}

// ofCall makes a span the client or producer, or else the server or consumer, of a numbered call.
func ofCall(kind ptrace.SpanKind, call int) func(ptrace.Span) {
	return func(span ptrace.Span) {
		span.SetKind(kind)
		if id := pcommon.SpanID(binary.LittleEndian.AppendUint64(nil, uint64(call)+1)); kind == ptrace.SpanKindClient || kind == ptrace.SpanKindProducer {
			span.SetSpanID(id)
		} else {
			span.SetParentSpanID(id)
		}
	}
}
