package traffic_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/tailbatch/tailbatch/internal/lab/corpus"
	"github.com/tailbatch/tailbatch/internal/live/traffic"
	"github.com/tailbatch/tailbatch/internal/otlp"
)

func TestFleetCountsWhatOneNodeWould(t *testing.T) {
	for seed := range uint64(12) {
		config := usualConfig()
		config.Graph.Dimensions = []string{"code", "region"}[:seed%3]
		alone, f := newFleet(t, 1, config, 1<<30), newFleet(t, 2+int(seed%4), config, 1<<30)
		f.faults = float64(seed%2) / 10
		for i, td := range corpus.Calls(seed, 400) {
			alone.add(td)
			f.add(td)
			switch {
			case i == 200:
				f.join(config, 1<<30)
			case i == 600:
				f.nodes[0].Leave()
			case i%150 == 0:
				f.reload(f.random.IntN(len(f.nodes)-1)+1, config)
			case i%8 == 0:
				f.pass(tick)
			}
		}
		alone.pass(2 * wait)
		f.pass(3 * wait)
		require.Empty(t, alone.points().Differences(f.points()), "seed %d", seed)
		require.Greater(t, f.points().Sum(requests), 600.0)
		require.False(t, f.nodes[0].HasHalvesForPeers())
	}
}

func TestFleetCountsTheDemoAsOneNodeWould(t *testing.T) {
	alone, f := newFleet(t, 1, usualConfig(), 1<<30), newFleet(t, 12, usualConfig(), 1<<30)
	served := map[pcommon.SpanID]bool{}
	for _, td := range corpus.DemoRequests(t) {
		// One client has two servers, and which of their durations counts depends on the order.
		otlp.Walk(td, nil, func(s *otlp.Span, span ptrace.Span) {
			if s.Kind == ptrace.SpanKindServer && !s.Root {
				if served[s.Parent] {
					span.SetKind(ptrace.SpanKindInternal)
				}
				served[s.Parent] = true
			}
		})
		alone.add(td)
		f.add(td)
	}
	alone.pass(2 * wait)
	f.pass(2 * wait)
	assert.Empty(t, alone.points().Differences(f.points()))
}

func TestEveryConsumerOfAMessageIsAnEdge(t *testing.T) {
	for before := range 4 {
		f := newFleet(t, 1, usualConfig(), 1<<30)
		for i := range 4 {
			if i == before {
				f.add(one("shop", "send", ofCall(ptrace.SpanKindProducer, 1)))
			} else {
				f.add(one("mail", "read", ofCall(ptrace.SpanKindConsumer, 1)))
			}
		}
		f.pass(2 * wait)
		assert.InDelta(t, 3, f.points().Sum(requests, "client:shop", "server:mail", "messaging_system"), 0)
		assert.Zero(t, f.nodes[0].Stats().Unpaired)
	}
}

func TestHalvesThatNeverMeetAreCountedAndFreed(t *testing.T) {
	f := newFleet(t, 1, usualConfig(), 1<<30)
	f.add(one("shop", "call", ofCall(ptrace.SpanKindClient, 0)))
	f.pass(2 * wait)
	used := f.nodes[0].account.Used()
	for i := range 5 {
		f.add(one("shop", "call", ofCall(ptrace.SpanKindClient, i)))
	}
	assert.Greater(t, f.nodes[0].account.Used(), used)
	f.pass(2 * wait)
	assert.Equal(t, used, f.nodes[0].account.Used())
	f.add(one("cart", "serve", ofCall(ptrace.SpanKindServer, 1)))
	f.pass(wait - time.Second)
	assert.Equal(t, traffic.Unpaired{NoServer: 6}, f.nodes[0].Stats().Unpaired)
	f.pass(wait / 4)
	assert.Equal(t, traffic.Unpaired{NoServer: 6, NoClient: 1}, f.nodes[0].Stats().Unpaired)
	assert.InDelta(t, 6, f.points().Sum(requests, "server:unknown", "virtual_node"), 0)
}

func TestCallsWithNoRoomStayInTheTotal(t *testing.T) {
	const limit, flood = 1 << 20, 20_000
	f := newFleet(t, 1, usualConfig(), limit)
	for i := range flood {
		f.add(one("crawler", "get", ofCall(ptrace.SpanKindClient, i)))
		if i%100 == 0 {
			f.add(one("shop", "call", ofCall(ptrace.SpanKindClient, flood+i)))
			f.pass(tick)
			f.add(one("cart", "serve", ofCall(ptrace.SpanKindServer, flood+i)))
		}
		require.Less(t, f.nodes[0].account.Used(), limit/4)
	}
	f.pass(2 * wait)
	points, stats := f.points(), f.nodes[0].Stats()
	assert.InDelta(t, flood, points.Sum(requests, "client:crawler"), 0)
	assert.InDelta(t, flood/100, points.Sum(requests, "client:shop", "server:cart"), 0, "the flood crowded out calls that pair")
	assert.InDelta(t, stats.Unpaired.NoRoom, points.Sum(requests, "overflow"), 0)
	assert.ErrorContains(t, stats.HalvesBlame, `"crawler"`)
}

func TestPeerWithOtherDimensionsGivesNoWrongLabel(t *testing.T) {
	config := func(dimension string) traffic.Config {
		c := usualConfig()
		c.Graph.Dimensions = []string{dimension}
		return c
	}
	f := newFleet(t, 1, config("region"), 1<<30)
	f.join(config("code"), 1<<30)
	for _, td := range corpus.Calls(1, 200) {
		f.add(td)
	}
	f.pass(2 * wait)
	assert.Positive(t, f.points().Sum(requests, "_region:north"))
	assert.Zero(t, f.points().Sum(requests, "_code:north")+f.points().Sum(requests, "_region:20"))
}

func TestLastNodeToStopCountsTheCallsThatWait(t *testing.T) {
	f := newFleet(t, 1, usualConfig(), 1<<30)
	f.add(one("shop", "charge", ofCall(ptrace.SpanKindClient, 1), func(span ptrace.Span) { span.Attributes().PutStr("peer.service", "bank") }))
	f.pass(tick)
	f.nodes[0].Leave()
	assert.InDelta(t, 1, f.points().Sum(requests, "server:bank"), 0)
}
